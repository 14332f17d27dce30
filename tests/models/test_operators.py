"""The kernels of the operators against NumPy, on random networks, and the checks on a list of operators."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import rtsv
from rtsv.compiler.layout import ExternalFields
from rtsv.compiler.program import compile_stages
from rtsv.execution.executor import Executor
from rtsv.kernel.hop import RESET
from rtsv.kernel.records import aligned_zeros
from rtsv.models.neural import network
from rtsv.models.neural import operators as ops
from rtsv.models.neural.memory_plan import plan_memory
from rtsv.models.neural.operator_table import TABLE, decode_operators, encode_operators

BANDS = 48
# It has every kind of operator, padding, strides, dilations, a tensor that outlives others, and two poolings.
OPERATORS = [
    ops.Input(BANDS),
    ops.Convolution(0, 16, 2, frequency_size=8, stride=2, padding=3),
    ops.Activation(1),
    ops.Convolution(2, 32, 2, 2, frequency_size=3, stride=3, padding=1),
    ops.Activation(3),
    ops.Convolution(4, 32, 3, frequency_size=3, padding=1),
    ops.ResidualSum(3, 5),
    ops.Activation(6),
    ops.Convolution(7, 64, frequency_size=8),
    ops.Activation(8),
    ops.Gate(9),
    ops.Convolution(9, 64, 3, 5),
    ops.ResidualSum(8, 11, 10),
    ops.Activation(12),
    ops.Convolution(13, 96),
    ops.Pooling(14, 13),
    ops.Pooling(8, 9),
]


def generate_arrays(seed):
    rng, shapes, arrays = np.random.default_rng(seed), ops.infer_shapes(OPERATORS), {}
    for index, (operator, (_, channels)) in enumerate(zip(OPERATORS, shapes, strict=True)):
        own = {
            "scale": rng.uniform(0.5, 1.5, channels),
            "bias": rng.normal(0, 0.3, channels),
            "gain": np.full(channels, 2),
        }
        if isinstance(operator, ops.Convolution | ops.Gate):
            shape = (channels, channels) if isinstance(operator, ops.Gate) else ops.get_weight_shape(operator, shapes)
            arrays[f"network.{index}.weights"] = rng.integers(-127, 128, shape).astype(np.int8)
            own["scale"] /= 2500 * shape[1] ** 0.5
        elif isinstance(operator, ops.Activation):
            own = {name: 40 * values for name, values in own.items()}
        elif isinstance(operator, ops.Pooling):
            own |= {
                "attention_weights": rng.normal(0, 0.005, shapes[operator.attention].channels),
                "attention_bias": 0.3,
            }
        arrays |= {f"network.{index}.{name}": np.asarray(values, np.float32) for name, values in own.items()}
    return arrays | {TABLE: encode_operators(OPERATORS)}


def quantize(values):
    return np.floor(np.clip(values, 0, 127) + 0.5)


def convolve(inputs, operator, weights):
    """`inputs` is (steps, positions, channels)."""
    span, fill = (operator.time_size - 1) * operator.dilation, 0 if operator.source else 64
    padded = np.pad(inputs, [(span, 0), (operator.padding,) * 2, (0, 0)], constant_values=fill)
    patches = sliding_window_view(padded, (span + 1, operator.frequency_size), (0, 1))
    kernel = weights.reshape(len(weights), operator.frequency_size, operator.time_size, -1)
    return np.einsum("spctf,oftc->spo", patches[:, :: operator.stride, :, :: operator.dilation], kernel)


def run_reference(bands, arrays):
    """Return the activations and the attention at each step of one segment."""
    outputs, attention = [quantize(bands / 0.15 + 64)[: len(bands) // 2 * 2].reshape(-1, 2, BANDS).swapaxes(1, 2)], []
    ages = np.arange(len(outputs[0]))[:, None] // 8 * 8 - np.arange(len(outputs[0]))
    decay = 0.97 ** np.maximum(ages, 0) * (ages >= 0)
    for index, operator in enumerate(OPERATORS[1:], 1):
        own = {name.removeprefix(f"network.{index}."): array.astype(float) for name, array in arrays.items()}
        source = outputs[operator.source]
        match operator:
            case ops.Convolution():
                outputs.append(convolve(source, operator, own["weights"]) * own["scale"] + own["bias"])
            case ops.Activation():
                outputs.append(quantize(source * own["scale"] + own["bias"]))
            case ops.Gate():
                means = quantize(2 * decay @ source[:, 0] / decay.sum(1, keepdims=True))
                outputs.append(
                    own["gain"] * special.expit(means @ own["weights"].T * own["scale"] + own["bias"])[:, None]
                )
            case ops.ResidualSum(_, branch, gate):
                outputs.append(source + outputs[branch] * (outputs[gate] if gate else 1))
            case ops.Pooling():
                outputs.append(np.maximum(source * own["scale"] + own["bias"], 0)[:, 0])
                logits = outputs[operator.attention][:, 0] @ own["attention_weights"] + own["attention_bias"]
                attention.append(special.expit(logits))
    return np.hstack(outputs[-2:]), np.column_stack(attention)


def run_kernels(segments, arrays, reset_after=None):
    """Return the hops on which a step finished. A pause follows each of `segments`, and a reset the given hop."""
    fields = ExternalFields([("centred_fine", "f4", BANDS)], header=[("speech", "i4"), ("onset", "i4")])
    program = compile_stages([network.build_stage(arrays, BANDS)], fields)
    executor, steps = Executor(program), []
    for bands in segments:
        hops, rows = aligned_zeros(len(bands) + 2, program.hop_type), np.arange(len(bands))
        if reset_after:
            rows[reset_after:] += 1
            hops["kind"][reset_after] = RESET
        hops["centred_fine"][rows], hops["speech"][rows], hops["onset"][0] = bands, 1, 1
        executor.run(hops)
        steps.append(hops[hops["attention"][:, 0] > 0])
    return np.concatenate(steps)


@pytest.mark.parametrize("seed", range(4))
def test_kernels_match_the_reference_and_each_segment_starts_afresh(seed):
    rng, arrays = np.random.default_rng(seed), generate_arrays(seed)
    segments = [rng.normal(0, 4, (length, BANDS)).astype(np.float32) for length in rng.integers(3, 150, 3)]
    steps = run_kernels(segments, arrays)
    references = map(np.concatenate, zip(*(run_reference(bands, arrays) for bands in segments), strict=True))
    for field, expected in zip(("activations", "attention"), references, strict=True):
        assert expected.std() > 0.05
        assert np.median(np.abs(steps[field] - expected)) < 1e-4
        assert np.abs(steps[field] - expected).mean() < 0.005 * expected.mean()  # quantisation may round the other way


def test_a_reset_in_the_middle_of_a_step_drops_only_that_steps_output():
    arrays, bands = generate_arrays(0), np.random.default_rng(0).normal(0, 4, (80, BANDS))
    expected = np.delete(run_kernels([bands], arrays)["activations"], 19, axis=0)
    assert np.array_equal(run_kernels([bands], arrays, reset_after=40)["activations"], expected)


def test_the_table_round_trips():
    assert decode_operators({TABLE: encode_operators(OPERATORS)}) == OPERATORS


@pytest.mark.parametrize(
    ("index", "operator"),
    [
        (0, ops.Input(BANDS + 16)),
        (1, ops.Input(BANDS)),
        (1, ops.Convolution(1, 16, 2, frequency_size=8)),  # reads itself
        (1, ops.Convolution(0, 16, 2, frequency_size=64)),  # wider than its input
        (1, ops.Convolution(0, 16, 2, frequency_size=8, stride=0)),
        (1, ops.Convolution(0, 16, 1, frequency_size=8, stride=2, padding=3)),  # a patch of 16 bytes
        (3, ops.Convolution(1, 32, 2, frequency_size=3, stride=3, padding=1)),  # reads floats
        (6, ops.ResidualSum(3, 1)),
        (10, ops.Gate(7)),
        (11, ops.Convolution(9, 64, 3, 40)),  # beyond the history
        (12, ops.ResidualSum(8, 11, 9)),
        (15, ops.Pooling(6, 13)),
        (16, ops.Pooling(8, 15)),
    ],
)
def test_an_operator_that_the_kernels_cannot_run_is_refused(index, operator):
    table = encode_operators([*OPERATORS[:index], operator, *OPERATORS[index + 1 :]])
    with pytest.raises(rtsv.RtsvError, match=r"operator \d+ of the network cannot be|should read 48 bands|should be"):
        plan_memory(generate_arrays(0) | {TABLE: table}, BANDS)


def test_a_mutated_table_is_refused_or_stays_within_its_buffers():
    rng, arrays, refused_count = np.random.default_rng(0), generate_arrays(0), 0
    for _ in range(300):
        table = arrays[TABLE].copy()
        table[rng.integers(len(table)), rng.integers(8)] = rng.choice([-1, 0, 0.5, 1, 2, 3, 5, 9, 16, 32, 4096, np.nan])
        try:
            plan = plan_memory(arrays | {TABLE: table}, BANDS)
        except rtsv.RtsvError:
            refused_count += 1
            continue
        sizes, rows = {name: size for name, _, size in plan.buffers}, plan.params["operators"]
        ends = rows["output"] + (rows["history_mask"] + 1) * rows["positions"] * rows["channels"]
        assert ends[np.isin(rows["kind"], (0, 2))].max() <= sizes["history"]
        assert ends[np.isin(rows["kind"], (1, 3, 4))].max() <= sizes["floats"]
    assert 100 < refused_count < 300
