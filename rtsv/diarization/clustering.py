"""Clusters one window of blocks, together with the speakers of earlier windows, each of whom is a single row.

The window is split into more clusters than it has speakers. The two most similar are then merged, and the blocks
resegmented, until no two are alike. Spans that are unlike their cluster are found last.
"""

from typing import NamedTuple

import numpy as np

from rtsv.diarization.descriptors import Describer
from rtsv.diarization.features import MIN_SPEECH_LOGIT, BlockFeatures, compute_voicing_weights
from rtsv.diarization.outliers import OutlierSpan, find_outlier_spans
from rtsv.diarization.resegmentation import (
    build_membership,
    cluster_by_ward,
    decode_speakers,
    renumber_labels,
    split_into_chunks,
)
from rtsv.diarization.similarity import ChunkAgreement, ClusterSums, VoiceSpace, compute_distance_ratios
from rtsv.diarization.viterbi import Labels
from rtsv.kernel.records import Floats

MAX_SPEAKERS = 100
NOT_SPEECH = -1  # a label

_INITIAL_CLUSTER_MASS, _INITIAL_COUNTS, _INITIAL_PASSES = 20.0, (4, 30), 3
_MAX_LOG_RATIO = 3.0
_MIN_OUTLIER_SIMILARITY = 0.5  # to another cluster, which an outlier span then joins
_DISTANCE_WEIGHT, _MIN_DISTANCE_RATIO = 0.15, 0.5
# A cluster with little voicing is a whisper or a noise, so the network must be more certain that it is speech.
_VOICED_FRACTIONS, _MIN_SPEECH_LOGITS = (0.05, 0.25), (8.0, MIN_SPEECH_LOGIT)


class ClusteringRule(NamedTuple):
    """When two clusters are one speaker. Masses are in blocks, of about a quarter of a second."""

    min_similarity: float
    margin: float  # is added to the similarity, divided by the square root of the smaller mass: it is weak evidence
    # A small part of a large cluster was split off for being its least typical, so they are more alike than they seem.
    imbalance_margin: float  # is added too, times the log of the ratio of the masses
    min_mass: float  # a smaller cluster is not a speaker
    max_margin_mass: float = np.inf  # the margin shrinks no further, since a voice also drifts
    min_outlier_evidence: float = np.inf  # a span with this much is a new speaker, even under `min_mass`


class WindowClustering:
    """The clusters of the earlier `speakers` and of the blocks of `speech`, which must not be empty.

    `labels` has those rows in that order. `agreement` is that of this window's chunks.
    """

    def __init__(
        self,
        describer: Describer,
        speakers: ClusterSums,
        speech: BlockFeatures,
        whitening: Floats,
        earlier_agreement: ChunkAgreement,
        min_count: int,
    ) -> None:
        self._describer, self._whitening, self._min_count = describer, whitening, min_count
        self._rows, self._speaker_count = speakers.append_blocks(speech), len(speakers.masses)
        self._points, self._masses = speech.features @ whitening, speech.masses
        self._speech, self._gap_seconds = speech, speech.gap_seconds
        is_wideband = describer.describe_sums(self._rows.sums.sum(0, keepdims=True))["wideband"][0] > 0.5
        self._embedding_field = "wide_embedding" if is_wideband else "embedding"

        chunks = split_into_chunks(speech)
        chunk_sums = self._rows.pool_rows(np.append(np.full(self._speaker_count, NOT_SPEECH), chunks))
        initial_labels = self._speaker_count + self._cluster_chunks(chunk_sums)[chunks]
        self.labels = np.append(np.arange(self._speaker_count), initial_labels)
        for _ in range(_INITIAL_PASSES):
            self._resegment_blocks()
        self.agreement = self._measure_agreement(chunks, chunk_sums)
        self._space = VoiceSpace(
            describer, self._embedding_field, whitening, earlier_agreement.add_sums(self.agreement)
        )

    @property
    def _cluster_count(self) -> int:
        return int(self.labels.max()) + 1

    def _cluster_chunks(self, chunks: ClusterSums) -> Labels:
        """Cluster by direction from the recording's mean, which removes what its room adds to every voice."""
        mean = self._rows.features.sum(0) / self._rows.masses.sum()
        points = (chunks.means - mean) @ self._whitening
        count = int(np.clip(chunks.masses.sum() / _INITIAL_CLUSTER_MASS, *_INITIAL_COUNTS))
        points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-6
        return cluster_by_ward(points, max(count, self._min_count))

    def _measure_agreement(self, chunks: Labels, chunk_sums: ClusterSums) -> ChunkAgreement:
        embeddings = np.array(self._describer.describe_sums(chunk_sums.sums)[self._embedding_field])
        middle_blocks = np.searchsorted(chunks, np.arange(len(embeddings))) + np.bincount(chunks) // 2
        labels, pair_masses = self.labels[self._speaker_count + middle_blocks], np.sqrt(chunk_sums.masses)
        pair_masses = np.outer(pair_masses, pair_masses)
        weights = np.triu(pair_masses * (labels[:, None] == labels), 1)
        return ChunkAgreement(*(float(np.sum(weights * each)) for each in (1, embeddings @ embeddings.T, pair_masses)))

    def _resegment_blocks(self, dissolved_label: int | None = None) -> None:
        """Relabel the blocks, unless that leaves too few clusters. None of them keeps `dissolved_label`."""
        membership = build_membership(self.labels, self._cluster_count)
        totals, labels = membership @ self._rows.masses, self.labels.copy()
        means = (membership @ self._rows.features / totals[:, None]) @ self._whitening
        if dissolved_label is not None:
            means[dissolved_label] = 1e4
        block_labels = labels[self._speaker_count :]
        is_kept = block_labels != NOT_SPEECH
        blocks = self._points[is_kept], self._masses[is_kept], self._gap_seconds[is_kept]
        block_labels[is_kept] = decode_speakers(*blocks, means, totals, block_labels[is_kept])
        if dissolved_label is not None or len(np.unique(labels[labels != NOT_SPEECH])) >= self._min_count:
            self._set_labels(labels)

    def _set_labels(self, labels: Labels) -> None:
        labels[labels != NOT_SPEECH] = renumber_labels(labels[labels != NOT_SPEECH])
        self.labels = labels

    def _find_closest_pair(self, rule: ClusteringRule) -> tuple[float, int, int]:
        """Return the highest similarity between two clusters, with the margins of `rule`, and their labels."""
        clusters = self._rows.pool_rows(self.labels)
        embeddings = self._space.compute_embeddings(clusters.masses, clusters.sums)
        margins = rule.margin / np.sqrt(np.minimum(clusters.masses, rule.max_margin_mass))
        similarities = embeddings @ embeddings.T + np.maximum.outer(margins, margins)
        means = clusters.means @ self._whitening
        distances = np.sum((means[:, None] - means) ** 2, axis=2)
        ratios = compute_distance_ratios(distances, clusters.masses[:, None], clusters.masses)
        similarities -= _DISTANCE_WEIGHT * np.log(np.maximum(ratios, _MIN_DISTANCE_RATIO))
        log_ratios = np.abs(np.log(clusters.masses[:, None] / clusters.masses))
        similarities += rule.imbalance_margin * np.minimum(log_ratios, _MAX_LOG_RATIO)
        np.fill_diagonal(similarities, -np.inf)
        first, second = divmod(int(similarities.argmax()), len(similarities))
        return float(similarities[first, second]), first, second

    def merge_clusters(self, rule: ClusteringRule, max_count: int) -> None:
        """Merge the clusters that are alike, and then the most similar until there are at most `max_count`."""
        while self._cluster_count > self._min_count:
            similarity, kept, removed = self._find_closest_pair(rule)
            if similarity < rule.min_similarity and self._cluster_count <= max_count:
                return
            self._set_labels(np.where(self.labels == removed, kept, self.labels))
            self._resegment_blocks()

    def _average_blocks(self, values: Floats) -> Floats:
        """Return the mean of the blocks' `values` for each cluster, weighted by mass."""
        membership = build_membership(self.labels[self._speaker_count :], self._cluster_count) * self._masses
        return np.asarray(membership @ values / np.maximum(membership.sum(1), 1e-6))

    def remove_non_speech(self) -> None:
        """Label the blocks of each new cluster that is not speech as a whole, such as music, as `NOT_SPEECH`."""
        logits = self._describer.describe_sums(self._rows.pool_rows(self.labels).sums)["speech_logit"]
        # Varied sounds resemble speech more when pooled than they do block by block.
        logits = (logits + self._average_blocks(self._speech.speech_logits)) / 2
        min_logits = np.interp(
            self._average_blocks(self._speech.voiced_fractions), _VOICED_FRACTIONS, _MIN_SPEECH_LOGITS
        )
        rejected = np.setdiff1d(np.flatnonzero(logits < min_logits), self.labels[: self._speaker_count])
        self._set_labels(np.where(np.isin(self.labels, rejected), NOT_SPEECH, self.labels))

    def dissolve_small_clusters(self, min_mass: float) -> None:
        """Give the blocks of each new cluster under `min_mass` to the others. Unvoiced sound counts for little."""
        while self._cluster_count > self._min_count:
            masses = build_membership(self.labels, self._cluster_count) @ self._rows.masses
            masses *= compute_voicing_weights(self._average_blocks(self._speech.voiced_fractions))
            masses[self.labels[: self._speaker_count]] = np.inf
            if masses.min() >= min_mass:
                return
            self._resegment_blocks(int(masses.argmin()))

    def separate_outliers(self, rule: ClusteringRule, max_count: int) -> list[OutlierSpan]:
        """Return the spans that are unlike their cluster. Each moves to a cluster that it matches, or to a new one."""
        labels, clusters = self.labels.copy(), self._rows.pool_rows(self.labels)
        block_labels = labels[self._speaker_count :]
        spans = find_outlier_spans(self._space, self._speech, block_labels, clusters)
        embeddings = self._space.compute_embeddings(clusters.masses, clusters.sums)
        for span in spans:
            similarities = embeddings @ span.embedding
            similarities[block_labels[span.start]] = -np.inf
            if similarities.max() >= _MIN_OUTLIER_SIMILARITY:
                block_labels[span.start : span.stop] = similarities.argmax()
            elif span.evidence >= rule.min_outlier_evidence and len(embeddings) < max_count:
                block_labels[span.start : span.stop] = len(embeddings)
                embeddings = np.vstack([embeddings, span.embedding])
        if len(np.unique(labels[labels != NOT_SPEECH])) >= self._min_count:
            self._set_labels(labels)
        return spans
