"""Where each operator's parameters and output lie in the flat buffers of the network's stage."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsv.errors import RtsvError
from rtsv.kernel.records import ALIGNMENT, Arrays, Fields, round_up
from rtsv.models.neural import operators as ops
from rtsv.models.neural.operator_table import OPERATOR_CLASSES, decode_operators, get_operator_arrays

_OPERANDS = ("source", "branch", "gate", "attention")
# An operator as the kernels read it. `weights`, `terms` and `output` are offsets into the buffers.
_COLUMNS = (
    *("kind", "positions", "channels", "time_size", "dilation", "frequency_size", "stride", "padding", *_OPERANDS),
    *("weights", "terms", "output", "history_mask", "pooling_index"),
)
_ROW = np.dtype([(name, "i4") for name in _COLUMNS], align=True)


class NetworkLayout(NamedTuple):
    params: dict[str, Any]
    buffers: Fields  # of the stage's state
    outputs: Fields  # of the hop


def _concatenate_aligned(parts: Sequence[Sequence[NDArray[Any]]], dtype: type) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return one flat array of all `parts`, and the offset of each part, which starts on a cache line."""
    flat = [np.concatenate([np.zeros(0, dtype), *map(np.ravel, part)]) for part in parts]
    aligned = [np.pad(each, (0, -len(each) % (ALIGNMENT // each.itemsize))) for each in flat]
    return np.concatenate(aligned), np.cumsum([0, *map(len, aligned[:-1])])


def _allocate_floats(table: NDArray[Any], operators: Sequence[ops.Operator]) -> int:
    """Set the `output` of each operator that writes floats, and return the size of their buffer.

    A tensor's memory is reused after its last reader, which keeps the working set within the L1 cache.
    """
    last_readers = {int(row[name]): index for index, row in enumerate(table) for name in _OPERANDS}
    allocations: list[tuple[int, int, int]] = []  # start, stop, and the index of the last reader
    gates = [i for i, each in enumerate(operators) if isinstance(each, ops.Gate)]  # they last from step to step
    for index in [
        *gates,
        *(i for i, each in enumerate(operators) if isinstance(each, ops.Convolution | ops.ResidualSum)),
    ]:
        size, start = int(table["positions"][index] * table["channels"][index]) * (2 if index in gates else 1), 0
        for other_start, other_stop, _ in sorted(each for each in allocations if each[2] >= index):
            if start + size > other_start:
                start = max(start, other_stop)
        table["output"][index] = start
        allocations.append((start, start + size, len(operators) if index in gates else last_readers.get(index, index)))
    return max(stop for _, stop, _ in allocations)


def _allocate_history(table: NDArray[Any], operators: Sequence[ops.Operator]) -> int:
    """Give each quantised tensor a ring of as many steps as its readers need, and return the size of them all."""
    size = 0
    for index, (row, operator) in enumerate(zip(table, operators, strict=True)):
        if isinstance(operator, ops.Input | ops.Activation):
            readers = table[table["source"] == index]
            past_steps = int(((readers["time_size"] - 1) * readers["dilation"]).max(initial=0))
            # The next step's input starts to arrive before this step has finished.
            step_count = 1 << (past_steps + isinstance(operator, ops.Input)).bit_length()
            row["output"], row["history_mask"] = size, step_count - 1
            size += round_up(step_count * int(row["positions"] * row["channels"]), ALIGNMENT)
    return size


def plan_memory(arrays: Arrays, band_count: int) -> NetworkLayout:
    """Return the plan for the network in a model's `arrays`, which must read `band_count` bands."""
    operators = decode_operators(arrays)
    if operators[0] != ops.Input(band_count):
        raise RtsvError(f"the data does not fit the model's recipe: the network should read {band_count} bands")
    table = np.zeros(len(operators), _ROW)
    for row, operator, shape in zip(table, operators, ops.infer_shapes(operators), strict=True):
        values = {"kind": OPERATOR_CLASSES.index(type(operator)), **dataclasses.asdict(operator), **shape._asdict()}
        for name in values.keys() & _COLUMNS:
            row[name] = values[name]
    terms = [get_operator_arrays(arrays, operators, index) for index in range(len(operators))]
    weights, table["weights"] = _concatenate_aligned(
        [[each.pop("weights")] if "weights" in each else [] for each in terms], np.int8
    )
    flat_terms, table["terms"] = _concatenate_aligned([list(each.values()) for each in terms], np.float32)

    poolings = np.flatnonzero([isinstance(each, ops.Pooling) for each in operators])
    widths = table["channels"][poolings]
    table["pooling_index"][poolings], table["output"][poolings] = np.arange(len(poolings)), np.cumsum(widths) - widths
    work = np.cumsum(ops.count_multiplications(operators))
    split_index = min(np.abs(2 * work - work[-1]).argmin() + 1, poolings[0])  # all outputs appear on the second hop

    sources = table[table["source"]]
    patch_sizes = (
        (sources["positions"] + 2 * table["padding"]) * sources["channels"] * np.maximum(table["time_size"], 1)
    )
    buffers = [
        ("floats", "f4", _allocate_floats(table, operators)),
        ("history", "i1", _allocate_history(table, operators)),
        ("patches", "i1", round_up(int(patch_sizes.max()), ALIGNMENT)),
        ("products", "i4", int(table["channels"].max())),
    ]
    params = {"operators": table, "weights": weights, "terms": flat_terms, "split_index": np.int32(split_index)}
    return NetworkLayout(
        params, buffers, [("attention", "f4", (len(poolings),)), ("activations", "f4", int(widths.sum()))]
    )
