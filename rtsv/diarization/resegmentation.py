"""Labels blocks by their whitened features: a first split by Ward's method, and Viterbi resegmentation."""

import numpy as np

from rtsv.diarization.features import PAUSE_SECONDS, BlockFeatures, Matrix
from rtsv.diarization.viterbi import Labels, decode_states
from rtsv.kernel.records import Floats

_CHUNK_MASS = 5.0  # about 1.2 s
_LIKELIHOOD_SCALE = 0.3  # blocks are neither independent nor Gaussian
_CHANGE_COST, _CHANGE_COST_AT_GAP, _GAP_SECONDS = 8.0, 4.0, 0.1
_UNCERTAINTY_WEIGHT = 0.25  # a mean of few blocks is far from any other block, by its own noise


def build_membership(labels: Labels, label_count: int) -> Floats:
    """Return a matrix with a row for each label, which is 1 in the columns that have it."""
    return np.asarray(labels == np.arange(label_count)[:, None], np.float32)


def renumber_labels(labels: Labels) -> Labels:
    """Return `labels` numbered from 0 without gaps, in the same order."""
    return np.asarray(np.cumsum(np.bincount(labels) > 0)[labels] - 1, np.int64)


def split_into_chunks(blocks: BlockFeatures) -> Labels:
    """Return each block's chunk: an equal part of a run of speech, short enough that it seldom holds two voices."""
    runs = np.cumsum(blocks.gap_seconds > PAUSE_SECONDS) - 1
    sizes = np.bincount(runs)
    chunk_counts = np.maximum(np.rint(np.bincount(runs, blocks.masses) / _CHUNK_MASS), 1).astype(int)
    offsets = np.arange(len(runs)) - (np.cumsum(sizes) - sizes)[runs]
    return renumber_labels((np.cumsum(chunk_counts) - chunk_counts)[runs] + offsets * chunk_counts[runs] // sizes[runs])


def cluster_by_ward(points: Floats, cluster_count: int) -> Labels:
    """Return the labels that Ward's agglomerative method gives `points`, using the Lance-Williams update."""
    norms, labels, sizes = np.sum(points**2, axis=1), np.arange(len(points)), np.ones(len(points), np.float32)
    costs = norms[:, None] + norms - 2 * points @ points.T
    np.fill_diagonal(costs, np.inf)
    for _ in range(len(points) - cluster_count):
        kept, removed = divmod(int(costs.argmin()), len(points))
        merged = (sizes + sizes[kept]) * costs[kept] + (sizes + sizes[removed]) * costs[removed]
        sizes[kept] += sizes[removed]
        costs[kept] = costs[:, kept] = (merged - sizes * costs[kept, removed]) / (sizes + sizes[kept])
        costs[removed] = costs[:, removed] = np.inf
        labels[labels == removed] = kept
    return renumber_labels(labels)


def decode_speakers(
    points: Floats, masses: Floats, gap_seconds: Matrix, means: Floats, totals: Floats, labels: Labels | None = None
) -> Labels:
    """Return the best of the clusters' `means` for each of `points`. `totals` holds the clusters' masses.

    Given the `labels` that the means were computed with, each point is scored as if it were left out of its own mean.
    """
    distances = np.sum(points**2, axis=1)[:, None] - 2 * points @ means.T + np.sum(means**2, axis=1)
    if labels is not None:
        distances[np.arange(len(labels)), labels] *= (totals[labels] / np.maximum(totals[labels] - masses, 0.1)) ** 2
    scores = _UNCERTAINTY_WEIGHT * points.shape[1] / np.maximum(totals, 1) - 0.5 * distances
    costs = np.where(gap_seconds > _GAP_SECONDS, _CHANGE_COST_AT_GAP, _CHANGE_COST)
    return decode_states(_LIKELIHOOD_SCALE * masses[:, None] * scores, costs)
