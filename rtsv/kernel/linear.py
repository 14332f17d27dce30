"""Linear algebra on arrays that are padded and tiled for SIMD."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsv.kernel.decorators import inlined
from rtsv.kernel.records import LANES, Floats, pad_to_lanes
from rtsv.kernel.simd import broadcast, exp, load, maximum, reduce_max, reduce_sum, store


def tile_matrix(matrix: ArrayLike) -> Floats:
    """Return an (inputs, outputs) `matrix` as tiles of shape (outputs / LANES, inputs, LANES)."""
    columns = pad_to_lanes(matrix)
    return np.ascontiguousarray(columns.reshape(len(columns), -1, LANES).swapaxes(0, 1))


def quantize_int8(values: NDArray[Any], axis: int = -1) -> tuple[NDArray[np.int8], Floats]:
    """Return `values` as symmetric int8, and the scale of each vector along `axis`."""
    scales = np.maximum(np.abs(values).max(axis, keepdims=True, initial=0), 1e-20) / 127
    return np.rint(values / scales).astype(np.int8), scales.squeeze(axis).astype(np.float32)


@inlined
def matvec_tile(tile: Floats, x: Floats) -> Any:
    """Return the vector `x @ tile`. Four independent accumulators hide the latency of the additions."""
    a, b, c, d = broadcast(0), broadcast(0), broadcast(0), broadcast(0)
    for group in range(len(tile) // 4):
        i = 4 * group
        a += load(tile, i * LANES) * x[i]
        b += load(tile, (i + 1) * LANES) * x[i + 1]
        c += load(tile, (i + 2) * LANES) * x[i + 2]
        d += load(tile, (i + 3) * LANES) * x[i + 3]
    for i in range(len(tile) - len(tile) % 4, len(tile)):
        a += load(tile, i * LANES) * x[i]
    return (a + b) + (c + d)


@inlined
def dot(a: NDArray[Any], b: Floats) -> Any:
    """Return the inner product of `a` and `b`, whose length is a multiple of `LANES`. `a` may be int8."""
    first, second, third, fourth = broadcast(0), broadcast(0), broadcast(0), broadcast(0)
    size = len(b)
    for group in range(size // (4 * LANES)):
        i = 4 * LANES * group
        first += load(a, i) * load(b, i)
        second += load(a, i + LANES) * load(b, i + LANES)
        third += load(a, i + 2 * LANES) * load(b, i + 2 * LANES)
        fourth += load(a, i + 3 * LANES) * load(b, i + 3 * LANES)
    for i in range(size - size % (4 * LANES), size, LANES):
        first += load(a, i) * load(b, i)
    return reduce_sum((first + second) + (third + fourth))


@inlined
def scale_vector(values: NDArray[Any], factor: float, out: Floats) -> None:
    for i in range(0, out.size, LANES):
        store(out, i, load(values, i) * factor)


@inlined
def add_scaled(values: NDArray[Any], factor: float, out: Floats) -> None:
    for i in range(0, out.size, LANES):
        store(out, i, load(out, i) + load(values, i) * factor)


@inlined
def decay_sums(values: Floats, decay: float) -> None:
    """Multiply `values` by `decay` in place, avoiding denormals, which are a hundred times slower on some CPUs."""
    if decay != 1.0:
        for i in range(0, values.size, LANES):
            store(values, i, (load(values, i) + 1e-15) * decay)


@inlined
def softmax(values: Floats) -> Any:
    """Convert the log-weights `values` to probabilities in place, and return their log-sum-exp."""
    peaks = load(values, 0)
    for i in range(LANES, len(values), LANES):
        peaks = maximum(peaks, load(values, i))
    peak, sums = reduce_max(peaks), broadcast(0)
    for i in range(0, len(values), LANES):
        weights = exp(load(values, i) - peak)
        store(values, i, weights)
        sums += weights
    normalizer = reduce_sum(sums)
    scale_vector(values, 1.0 / normalizer, values)
    return peak + np.log(normalizer)
