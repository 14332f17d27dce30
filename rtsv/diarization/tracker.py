"""The speakers of one recording or stream, updated window by window in fixed memory."""

from typing import NamedTuple

import numpy as np

from rtsv.diarization.clustering import MAX_SPEAKERS, NOT_SPEECH, ClusteringRule, WindowClustering
from rtsv.diarization.descriptors import Describer
from rtsv.diarization.features import FEATURE_COUNT, BlockFeatures, Matrix, RecordingStatistics, compute_features
from rtsv.diarization.resegmentation import decode_speakers, renumber_labels
from rtsv.diarization.similarity import ChunkAgreement, ClusterSums
from rtsv.diarization.viterbi import Labels
from rtsv.kernel.records import Floats, Records
from rtsv.models.neural.pooling import get_sums_size
from rtsv.storage.model import Model


class Labelling(NamedTuple):
    """A proposal for a window. Labels are cluster indices, which mean nothing outside it."""

    block_labels: Labels  # `NOT_SPEECH` for a block without a speaker
    outlier_ids: Labels  # for each block, a number from 1 if it is in a span that is unlike its cluster, or else 0
    speaker_labels: Labels  # of the tracker's speakers; two that share a label are to be merged
    agreement: ChunkAgreement


class SpeakerTracker:
    """`speakers` has a row for each speaker so far, and `ids` a number that stays theirs while rows are merged."""

    def __init__(self, model: Model, rule: ClusteringRule, speaker_count: int | None = None) -> None:
        self._rule, self._speaker_count, self._hop_seconds = rule, speaker_count, model.recipe.hop_seconds
        self._describer, self._statistics, self._agreement = Describer(model), RecordingStatistics(), ChunkAgreement()
        shapes = (0,), (0, FEATURE_COUNT), (0, get_sums_size(model.arrays))
        self.speakers = ClusterSums._make(np.zeros(shape, np.float32) for shape in shapes)
        self.ids, self._next_id = np.zeros(0, np.int64), 0

    def compute_features(self, blocks: Records) -> BlockFeatures:
        return compute_features(blocks, self._describer, self._hop_seconds)

    def label_window(self, blocks: BlockFeatures, *, is_last: bool = False) -> Labelling:
        """Return the labels of `blocks`, and change nothing. Only the last window is held to the speaker count."""
        statistics, speaker_count = self._statistics.add_levels(blocks), len(self.ids)
        is_speech, block_labels = statistics.detect_speech(blocks), np.full(len(blocks.masses), NOT_SPEECH)
        speech, outlier_ids = blocks.select_rows(is_speech), np.zeros_like(block_labels)
        if not (is_speech.any() or (is_last and speaker_count)):
            return Labelling(block_labels, outlier_ids, np.arange(speaker_count), ChunkAgreement())
        whitening, min_count = statistics.add_scatter(speech).compute_whitening(), self._speaker_count or 1
        clustering = WindowClustering(self._describer, self.speakers, speech, whitening, self._agreement, min_count)
        clustering.merge_clusters(self._rule, MAX_SPEAKERS)
        clustering.remove_non_speech()
        clustering.dissolve_small_clusters(self._rule.min_mass)
        if is_last and self._speaker_count:
            clustering.merge_clusters(self._rule, self._speaker_count)
        spans = clustering.separate_outliers(self._rule, self._speaker_count or MAX_SPEAKERS)
        for number, span in enumerate(spans, 1):
            outlier_ids[np.flatnonzero(is_speech)[span.start : span.stop]] = number
        block_labels[is_speech] = clustering.labels[speaker_count:]
        return Labelling(block_labels, outlier_ids, clustering.labels[:speaker_count], clustering.agreement)

    def commit_blocks(self, blocks: BlockFeatures, labelling: Labelling) -> Labels:
        """Add `blocks`, which are the first of a labelled window. Return each one's row of `speakers`, or -1."""
        labels = np.append(labelling.speaker_labels, labelling.block_labels[: len(blocks.masses)])
        labels[labels != NOT_SPEECH] = renumber_labels(labels[labels != NOT_SPEECH])
        speaker_labels, block_labels = np.split(labels, [len(self.ids)])
        ids = np.full(labels.max(initial=-1) + 1, -1)
        for row in np.argsort(self.speakers.masses):  # of merged speakers, the one with the most speech keeps its id
            ids[speaker_labels[row]] = self.ids[row]
        for label in np.flatnonzero(ids < 0):
            ids[label], self._next_id = self._next_id, self._next_id + 1
        self.speakers, self.ids = self.speakers.append_blocks(blocks).pool_rows(labels), ids
        speech = blocks.select_rows(block_labels != NOT_SPEECH)
        self._statistics = self._statistics.add_levels(blocks).add_scatter(speech)
        self._agreement = self._agreement.add_sums(labelling.agreement)
        return block_labels

    def relabel_blocks(self, features: Floats, masses: Floats, gap_seconds: Matrix) -> Labels:
        """Return the best row of `speakers` for each of these blocks of speech."""
        whitening, totals = self._statistics.compute_whitening(), self.speakers.masses
        return decode_speakers(features @ whitening, masses, gap_seconds, self.speakers.means @ whitening, totals)
