"""Fitting a mixture by expectation maximisation, for UBMs and for speakers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsv.compiler.jit import entry
from rtsv.frontend.gaussians import (
    VARIANCE_FLOOR,
    DiagGmm,
    accumulate_statistics,
    compute_log_likelihood,
    compute_moments,
    untile_statistics,
)
from rtsv.kernel.records import LANES, Floats

_BLOCK_FRAMES = 8192  # frames log_likelihood in float32 before the sums move to float64
_VARIANCE_FLOOR = 0.01  # of the data's variance, so that a component cannot collapse onto a few frames


@entry
def _accumulate_statistics(tiles: Floats, moments: Floats, posterior: Floats, stats: Floats) -> float:
    """The E-step: add the frames' statistics to `stats`, and return their total log-likelihood."""
    log_likelihood = np.float64(0)
    for frame in range(len(moments)):
        log_likelihood += compute_log_likelihood(tiles, moments[frame], posterior)
        accumulate_statistics(posterior, moments[frame], 1.0, stats)
    return log_likelihood


def compute_statistics(mixture: DiagGmm, moments: Floats) -> tuple[NDArray[Any], float]:
    """Return the (components, moments) statistics of the frames in `moments`, and their mean log-likelihood."""
    tiles = mixture.build_tiles()
    stats, log_likelihood = np.zeros(tiles.shape), 0.0
    posterior = np.zeros(len(tiles) * LANES, np.float32)
    for start in range(0, len(moments), _BLOCK_FRAMES):
        block = np.zeros_like(tiles)
        log_likelihood += _accumulate_statistics(tiles, moments[start : start + _BLOCK_FRAMES], posterior, block)
        stats += block
    return untile_statistics(stats, len(mixture.weights)), log_likelihood / max(len(moments), 1)


def refine_gmm(mixture: DiagGmm, features: NDArray[Any], iterations: int) -> DiagGmm:
    """Return `mixture` after `iterations` of EM on `features`."""
    moments, floor = compute_moments(features), np.maximum(_VARIANCE_FLOOR * features.var(0), VARIANCE_FLOOR)
    for _ in range(iterations):
        stats, _ = compute_statistics(mixture, moments)
        # The M-step is MAP with a negligible prior, so that a component without frames keeps its parameters.
        _, means, variances = mixture.adapt_to(stats, relevance=1e-3)
        weights = (stats[:, 0] + 1e-3) / (stats[:, 0] + 1e-3).sum()
        mixture = DiagGmm(weights.astype(np.float32), means, np.maximum(variances, floor).astype(np.float32))
    return mixture


def fit_gmm(features: NDArray[Any], components: int, iterations: int = 10) -> DiagGmm:
    """Return a GMM of `features`, grown by splitting the components with the largest weights.

    It is deterministic, so nearly equal data gives nearly equal mixtures.
    """
    variances = np.maximum(features.var(0, keepdims=True), VARIANCE_FLOOR)
    mixture = DiagGmm(np.ones(1, np.float32), features.mean(0, keepdims=True), variances)
    while (size := len(mixture.weights)) < components:
        weights, means, variances = (part.copy() for part in mixture)
        split = np.argsort(-weights, kind="stable")[: components - size]
        step = (
            0.5 * variances[split] / np.sqrt(variances[split].sum(1, keepdims=True))
        )  # mostly along high-variance axes
        weights[split] /= 2
        means[split] -= step
        new_components = (weights[split], means[split] + 2 * step, variances[split])
        mixture = DiagGmm(
            *(np.concatenate(pair) for pair in zip((weights, means, variances), new_components, strict=True))
        )
        mixture = refine_gmm(mixture, features, iterations if len(mixture.weights) == components else 5)
    return mixture
