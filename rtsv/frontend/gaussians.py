"""Diagonal-covariance GMMs: log-likelihoods, sufficient statistics and MAP adaptation.

A frame is represented by its moments [1, x, x^2], so that log-likelihoods and statistics are both matrix products.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsv.kernel.decorators import inlined
from rtsv.kernel.linear import matvec_tile, softmax, tile_matrix
from rtsv.kernel.records import LANES, Arrays, Floats, pad_to_lanes, round_up
from rtsv.kernel.simd import load, reduce_max, store
from rtsv.kernel.validation import get_validated_array

PADDING_LOG_WEIGHT = -1e30  # the log-weight of a padding component
VARIANCE_FLOOR = 1e-4
_TWO_PI = 2 * np.pi
_POSTERIOR_THRESHOLD = 1e-4  # a vector of posteriors that are all below this is pruned from the statistics


def count_moments(dimensions: int) -> int:
    return round_up(2 * dimensions + 1, 4)


def compute_log_weights(weights: Floats) -> Floats:
    return np.log(np.maximum(weights, np.float32(1e-30)))


def compute_density_terms(mean: Any, variance: Any) -> tuple[Any, Any, Any]:
    """Return the coefficients of 1, x and x^2 in a Gaussian log-density. It works on arrays and in kernels."""
    return -0.5 * (np.log(_TWO_PI * variance) + mean * mean / variance), mean / variance, -0.5 / variance


def adapt_map(count: Any, sums: Any, squares: Any, mean: Any, variance: Any, relevance: Any) -> tuple[Any, Any]:
    """Return the MAP-adapted mean and variance (Reynolds, Quatieri and Dunn, 2000). It works on arrays and in kernels.

    The prior has the weight of `relevance` frames drawn from the component's own distribution.
    """
    count = np.maximum(count, 0.0) + relevance
    adapted = (sums + relevance * mean) / count
    square = (squares + relevance * (variance + mean * mean)) / count
    return adapted, np.maximum(square - adapted * adapted, VARIANCE_FLOOR)


class DiagGmm(NamedTuple):
    weights: Floats  # (components,)
    means: Floats  # (components, dimensions)
    variances: Floats

    def build_tiles(self) -> Floats:
        """Return the tiled matrix that maps a frame's moments to each component's weighted log-density."""
        constant, linear, quadratic = compute_density_terms(
            self.means.astype(np.float64), self.variances.astype(np.float64)
        )
        offsets = pad_to_lanes(compute_log_weights(self.weights) + constant.sum(1), PADDING_LOG_WEIGHT)
        return tile_matrix(np.vstack([offsets, pad_to_lanes(linear.T), pad_to_lanes(quadratic.T)]))

    def adapt_to(self, stats: NDArray[Any], relevance: float) -> DiagGmm:
        """Return the GMM after MAP adaptation to `stats`, of shape (components, moments)."""
        size = self.means.shape[1]
        sums = stats[:, :1], stats[:, 1 : 1 + size], stats[:, 1 + size : 1 + 2 * size]
        means, variances = adapt_map(*sums, self.means.astype(np.float64), self.variances, relevance)
        return DiagGmm(self.weights, means.astype(np.float32), variances.astype(np.float32))


def unpack_gmms(arrays: Arrays, name: str, count: int, components: int, dimensions: int) -> list[DiagGmm]:
    """Return the `count` GMMs that `arrays` stores under the prefix `name`, after validating them."""
    weights = get_validated_array(arrays, f"{name}.weights", count, components, min_value=0)
    means = get_validated_array(arrays, f"{name}.means", count, components, dimensions)
    variances = get_validated_array(
        arrays, f"{name}.variances", count, components, dimensions, min_value=VARIANCE_FLOOR / 2
    )
    return [DiagGmm(*parts) for parts in zip(weights, means, variances, strict=True)]


def pack_gmms(name: str, mixtures: list[DiagGmm]) -> dict[str, Floats]:
    """Return the arrays that store `mixtures` under the prefix `name`."""
    return {
        f"{name}.{part}": np.stack([getattr(m, part) for m in mixtures], dtype=np.float32) for part in DiagGmm._fields
    }


def compute_moments(features: NDArray[Any]) -> Floats:
    """Return the padded moments [1, x, x^2] of each row x of `features`."""
    size = features.shape[1]
    moments = np.zeros((len(features), count_moments(size)), np.float32)
    moments[:, 0], moments[:, 1 : 1 + size], moments[:, 1 + size : 1 + 2 * size] = 1, features, features**2
    return moments


def untile_statistics(stats: NDArray[Any], components: int) -> NDArray[Any]:
    """Return the tiled `stats`, of shape (vectors, moments, lanes), as (components, moments)."""
    return stats.swapaxes(1, 2).reshape(-1, stats.shape[1])[:components]


@inlined
def compute_log_likelihood(tiles: Floats, moments: Floats, posterior: Floats) -> Any:
    """Return ln p(x) under the GMM `tiles`, and write each component's posterior to `posterior`."""
    for block in range(len(tiles)):
        store(posterior, block * LANES, matvec_tile(tiles[block], moments))
    return softmax(posterior[: len(tiles) * LANES])


@inlined
def accumulate_statistics(posterior: Floats, moments: Floats, weight: float, stats: Floats) -> None:
    """Compute stats[k, m] += weight * posterior[k] * moments[m], for as many moments as `stats` holds."""
    for block in range(len(stats)):
        posteriors = load(posterior, block * LANES)
        if reduce_max(posteriors) > _POSTERIOR_THRESHOLD:
            posteriors *= weight
            tile = stats[block]
            for m in range(len(tile)):
                store(tile, m * LANES, load(tile, m * LANES) + posteriors * moments[m])
