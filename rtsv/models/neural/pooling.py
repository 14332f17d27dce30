"""Attentive statistics pooling, as running sums.

After the header, a vector of sums has for each pooling operator the weighted sums of its activations, and then those of
their squares. The header holds each operator's total attention.
"""

import numpy as np
from numpy.typing import NDArray

from rtsv.kernel.decorators import inlined
from rtsv.kernel.records import LANES, Arrays, Floats, Record
from rtsv.kernel.simd import load, maximum, sqrt, store
from rtsv.models.neural.operator_table import decode_operators, get_pooling_widths
from rtsv.models.neural.operators import VARIANCE_FLOOR
from rtsv.scoring.windows import HEADER_SIZE, add_hop_to_header

_FIRST_ATTENTION = 1  # its index in the header

type Offsets = NDArray[np.int32]


def get_pooling_offsets(arrays: Arrays) -> Offsets:
    """Return where each pooling operator's channels start in `hop.activations`, and then their total count."""
    return np.cumsum([0, *get_pooling_widths(decode_operators(arrays))], dtype=np.int32)


def get_sums_size(arrays: Arrays) -> int:
    """Return the length of a vector of sums, for the network in a model's `arrays`."""
    return HEADER_SIZE + 2 * int(get_pooling_offsets(arrays)[-1])


@inlined
def add_step(activations: Floats, weight: float, sums: Floats) -> None:
    """Add `activations`, and after them their squares, to `sums` with `weight`."""
    width = len(activations)
    for i in range(0, width, LANES):
        values = load(activations, i)
        store(sums, i, load(sums, i) + values * weight)
        store(sums, width + i, load(sums, width + i) + values * values * weight)


@inlined
def compute_moments(sums: Floats, total_weight: float, out: Floats) -> None:
    """Write the means and then the standard deviations to `out`, which may be `sums`."""
    reciprocal, width = 1.0 / max(total_weight, 1e-9), len(out) // 2
    for i in range(0, width, LANES):
        mean = load(sums, i) * reciprocal
        store(out, i, mean)
        store(out, width + i, sqrt(maximum(load(sums, width + i) * reciprocal - mean * mean, 0) + VARIANCE_FLOOR))


@inlined
def add_hop(hop: Record, offsets: Offsets, sums: Floats) -> None:
    """Add `hop` to `sums`, with the network's step if one finished on it."""
    add_hop_to_header(hop, sums)
    if hop.attention[0] > 0.0:
        for index in range(len(hop.attention)):
            start, stop = offsets[index], offsets[index + 1]
            sums[_FIRST_ATTENTION + index] += hop.attention[index]
            add_step(hop.activations[start:stop], hop.attention[index], sums[HEADER_SIZE + 2 * start :])


@inlined
def compute_statistics(sums: Floats, offsets: Offsets, out: Floats) -> None:
    """Write the means and standard deviations of each pooling operator in turn to `out`."""
    for index in range(len(offsets) - 1):
        start, stop = 2 * offsets[index], 2 * offsets[index + 1]
        compute_moments(sums[HEADER_SIZE + start :], sums[_FIRST_ATTENTION + index], out[start:stop])
