"""A linear layer with int8 weights and float inputs, computed with integer multiply-adds.

Each input is quantised to two 7-bit digits. One digit would be accurate enough, but a difference of one ULP between
two CPUs could then change it, and with it an LLR.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsv.kernel.decorators import inlined
from rtsv.kernel.integers import matvec_int8
from rtsv.kernel.records import LANES, Floats, Record, RecordType, build_record_type, round_up
from rtsv.kernel.simd import broadcast, load, maximum, reduce_max, store

_ZERO_POINT, _MAX_MAGNITUDE, _BASE = 64.0, 63.0, 126.0
_ROW_SUM, _SCALE, _BIAS = range(3)


def build_layer_params(name: str, weights: NDArray[np.int8], scales: Floats, biases: ArrayLike = 0) -> dict[str, Any]:
    """Return the parameters `name` and `name_terms`, with the outputs zero-padded to a multiple of 16."""
    padding = (0, round_up(len(weights), 16) - len(weights))
    terms = np.broadcast_arrays(weights.sum(1) * (_ZERO_POINT + _ZERO_POINT / _BASE), scales, biases)
    return {
        name: np.pad(weights, [padding, (0, 0)]),
        f"{name}_terms": np.pad(np.array(terms, np.float32), [(0, 0), padding]),
    }


def build_scratch_type(inputs: int, outputs: int) -> RecordType:
    return build_record_type([("digits", "i1", (2, inputs)), ("products", "i4", (2, outputs))])


@inlined
def apply_layer(
    weights: Any, terms: Floats, first: int, last: int, values: Floats, scratch: Record, out: Floats
) -> None:
    """Write the layer's outputs for the input `values` to `out[first:last]`. `weights` starts at row `first`."""
    high, low, peaks = scratch.digits[0], scratch.digits[1], broadcast(1e-12)
    for i in range(0, len(values), LANES):
        peaks = maximum(peaks, maximum(load(values, i), 0 - load(values, i)))
    step_size = reduce_max(peaks) / _MAX_MAGNITUDE
    for i in range(0, len(values), LANES):
        quantized = load(values, i) * (1.0 / step_size) + _ZERO_POINT
        store(high, i, quantized)
        store(low, i, (quantized - load(high, i)) * _BASE + _ZERO_POINT)
    for digit in range(2):
        matvec_int8(weights, scratch.digits[digit, : len(values)], scratch.products[digit, : last - first])
    for i in range(first, last, LANES):
        sums = load(scratch.products[0], i - first) - load(terms[_ROW_SUM], i)
        sums += load(scratch.products[1], i - first) * (1.0 / _BASE)
        store(out, i, sums * step_size * load(terms[_SCALE], i) + load(terms[_BIAS], i))
