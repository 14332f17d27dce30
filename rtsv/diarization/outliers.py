"""Finds short spans of speech that are unlike the rest of their cluster, such as a guest's only sentence.

Clustering gives such a span to the nearest speaker, because it has too little speech for a cluster of its own.
"""

from typing import NamedTuple

import numpy as np

from rtsv.diarization.features import FEATURE_COUNT, BlockFeatures, Matrix, compute_voicing_weights
from rtsv.diarization.similarity import ClusterSums, VoiceSpace, compute_distance_ratios
from rtsv.diarization.turn import MAX_PAUSE_SECONDS
from rtsv.diarization.viterbi import Labels
from rtsv.kernel.records import Floats

_MAX_SPAN_BLOCKS = 12  # about 3 s
_MIN_SPAN_MASS, _MIN_REST_MASS = 1.0, 4.0
_MIN_DISTANCE_RATIO = 1.2  # a closer span is no outlier, which saves computing most embeddings
_BATCH_SIZE = 512  # spans, whose pooled statistics are in memory at once
# A span's evidence is sqrt(mass) x (_NEUTRAL_SIMILARITY - similarity), less a cost for each end that is inside a turn.
_NEUTRAL_SIMILARITY, _DISTANCE_WEIGHT = 0.5, 0.3
_BOUNDARY_GAP_SECONDS, _BOUNDARY_COSTS = (0.0, 0.2, MAX_PAUSE_SECONDS), (0.4, 0.15, 0.0)
_WIDENING_RATIO = 0.6  # of its evidence, which a span keeps when it is widened


class OutlierSpan(NamedTuple):
    start: int  # an index of the blocks
    stop: int
    evidence: float  # above 0
    embedding: Floats


def _accumulate_rows(values: Floats) -> Matrix:
    """Return the sums of the first 0, 1, 2... rows of `values`."""
    return np.cumsum(np.insert(values, 0, 0, axis=0), axis=0, dtype=np.float64)


def _list_spans(labels: Labels, gap_seconds: Matrix) -> tuple[Labels, Labels]:
    """Return the start and the stop index of every short span within a turn. `gap_seconds` is infinite at a change."""
    turn_indices = np.cumsum(gap_seconds >= MAX_PAUSE_SECONDS)
    starts, extra_counts = np.divmod(np.arange(len(labels) * _MAX_SPAN_BLOCKS), _MAX_SPAN_BLOCKS)
    last_turn_indices = np.append(turn_indices, np.full(_MAX_SPAN_BLOCKS, -1))[starts + extra_counts]
    is_valid = (last_turn_indices == turn_indices[starts]) & (labels[starts] >= 0)
    return starts[is_valid], (starts + extra_counts + 1)[is_valid]


def find_outlier_spans(
    space: VoiceSpace, speech: BlockFeatures, labels: Labels, clusters: ClusterSums
) -> list[OutlierSpan]:
    """Return disjoint outlier spans of `speech`, the clearest first. `labels` are rows of `clusters`, or negative."""
    gap_seconds = np.where(np.diff(labels, prepend=-2) != 0, np.inf, speech.gap_seconds)
    starts, stops = _list_spans(labels, gap_seconds)
    points = speech.features @ space.whitening
    totals = _accumulate_rows(
        np.c_[np.ones_like(speech.masses), speech.voiced_fractions, points] * speech.masses[:, None]
    )
    span_totals = (totals[stops] - totals[starts]).astype(np.float32)
    masses, cluster_masses = span_totals[:, 0], clusters.masses[labels[starts]]
    rest_masses = np.maximum(cluster_masses - masses, 1e-3)
    offsets = span_totals[:, -FEATURE_COUNT:] / masses[:, None] - (clusters.means @ space.whitening)[labels[starts]]
    ratios = compute_distance_ratios(
        np.sum(offsets**2, axis=1) * (cluster_masses / rest_masses) ** 2, masses, rest_masses
    )
    weights = masses * compute_voicing_weights(span_totals[:, 1] / masses)
    costs = np.interp(np.append(gap_seconds, np.inf), _BOUNDARY_GAP_SECONDS, _BOUNDARY_COSTS)
    candidates = np.flatnonzero(
        (weights >= _MIN_SPAN_MASS)
        & (rest_masses >= np.maximum(masses, _MIN_REST_MASS))
        & (ratios > _MIN_DISTANCE_RATIO)
    )
    spans, cumulative_sums = list[OutlierSpan](), _accumulate_rows(speech.sums)
    for first in range(0, len(candidates), _BATCH_SIZE):
        batch = candidates[first : first + _BATCH_SIZE]
        sums = (cumulative_sums[stops[batch]] - cumulative_sums[starts[batch]]).astype(np.float32)
        embeddings = space.compute_embeddings(masses[batch], sums)
        rest_embeddings = space.compute_embeddings(rest_masses[batch], clusters.sums[labels[starts[batch]]] - sums)
        similarities = np.sum(embeddings * rest_embeddings, axis=1) - _DISTANCE_WEIGHT * np.log(ratios[batch])
        evidence = (
            np.sqrt(weights[batch]) * (_NEUTRAL_SIMILARITY - similarities) - costs[starts[batch]] - costs[stops[batch]]
        )
        spans += [
            OutlierSpan(starts[batch[index]], stops[batch[index]], evidence[index], embeddings[index])
            for index in np.flatnonzero(evidence > 0)
        ]
    return _select_disjoint_spans(spans, len(labels))


def _select_disjoint_spans(spans: list[OutlierSpan], block_count: int) -> list[OutlierSpan]:
    """Return the clearest spans. Each is widened, because the evidence peaks at a guest's most distinct words."""
    selected, is_taken = [], np.zeros(block_count, bool)
    bounds = np.array([(span.start, span.stop, span.evidence) for span in spans]).reshape(-1, 3)
    for span in sorted(spans, key=lambda span: -span.evidence):
        if is_taken[span.start : span.stop].any():
            continue
        is_wider = (bounds[:, 0] <= span.start) & (bounds[:, 1] >= span.stop)
        options = (spans[i] for i in np.flatnonzero(is_wider & (bounds[:, 2] >= _WIDENING_RATIO * span.evidence)))
        widest = max(
            (each for each in options if not is_taken[each.start : each.stop].any()),
            key=lambda each: each.stop - each.start,
        )
        is_taken[widest.start : widest.stop] = True
        selected.append(span._replace(start=widest.start, stop=widest.stop))
    return selected


def pool_outlier_sums(speech: BlockFeatures, outlier_ids: Labels) -> dict[int, Floats]:
    """Return the pooled statistics of the blocks of `speech` that have each non-zero id of `outlier_ids`."""
    return {key: speech.sums[outlier_ids == key].sum(0) for key in set(outlier_ids.tolist()) - {0}}
