import numpy as np
import pytest

from rtsv.compiler.jit import entry
from rtsv.kernel import layers
from rtsv.kernel.integers import matvec_int8
from rtsv.kernel.records import aligned_zeros


@entry
def run_matvec(weights, inputs, out):
    matvec_int8(weights, inputs, out)


@entry
def run_layer(weights, terms, values, scratch, out):
    layers.apply_layer(weights, terms, 0, len(weights), values, scratch[0], out)


@pytest.mark.parametrize("seed", range(6))
def test_int8_matvec_is_exact_at_extreme_values(seed):
    rng = np.random.default_rng(seed)
    rows, columns = 4 * rng.integers(1, 20), 32 * rng.integers(1, 40)
    weights, inputs = rng.integers(-127, 128, (rows, columns), np.int8), rng.integers(0, 128, columns, np.int8)
    if seed < 2:
        weights[:], inputs[:] = (127, -127)[seed], 127
    run_matvec(weights, inputs, out := np.zeros(rows, np.int32))
    assert np.array_equal(out, weights.astype(int) @ inputs.astype(int))


@pytest.mark.parametrize("magnitude", [0, 1e-6, 1, 1e6])
def test_int8_layer_matches_the_float_product_at_any_scale(magnitude):
    rng = np.random.default_rng(0)
    weights, scales = rng.integers(-127, 128, (47, 256), np.int8), rng.random(47, np.float32)
    values, biases = (magnitude * rng.standard_t(3, count).astype(np.float32) for count in (256, 47))
    scratch, out = aligned_zeros(1, layers.build_scratch_type(256, 48)), np.ones(48, np.float32)
    run_layer(*layers.build_layer_params("a", weights, scales, biases).values(), values, scratch, out)
    expected = np.append(weights @ values.astype(float) * scales + biases, 0)
    assert np.abs(out - expected).max() <= 1e-3 * np.abs(expected).max() + 1e-9
