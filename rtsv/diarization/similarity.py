"""The similarity of two clusters, which is near 1 for one speaker with any network.

It is the cosine of their pooled embeddings, divided by the cosine that one voice gives in this recording for those
durations. The distance between their mean features adjusts it, since those also hold a speaker's position and line.
"""

from typing import NamedTuple

import numpy as np

from rtsv.diarization.descriptors import Describer
from rtsv.diarization.features import FEATURE_COUNT, BlockFeatures
from rtsv.diarization.resegmentation import build_membership
from rtsv.diarization.viterbi import Labels
from rtsv.kernel.records import Floats

_MIN_CHUNK_COSINE = 0.05
_DRIFT_DISTANCE = 10.0  # the squared distance between two long parts of one voice, in whitened features


class ChunkAgreement(NamedTuple):
    """Weighted sums over the pairs of chunks that share a cluster."""

    weight: float = 0.0
    cosine: float = 0.0
    mass: float = 0.0

    def add_sums(self, other: ChunkAgreement) -> ChunkAgreement:
        return ChunkAgreement(*np.add(self, other).tolist())

    def compute_reliability(self, masses: Floats) -> Floats:
        """Return the expected cosine between two embeddings of one voice, for each of `masses` (Spearman-Brown)."""
        if not self.weight:
            return np.ones_like(masses)
        noise_mass = self.mass / self.weight * (1 / max(self.cosine / self.weight, _MIN_CHUNK_COSINE) - 1)
        return masses / (masses + noise_mass)


class ClusterSums(NamedTuple):
    """Additive statistics, one cluster per row."""

    masses: Floats
    features: Floats  # each block's, times its mass
    sums: Floats

    @property
    def means(self) -> Floats:
        return self.features / self.masses[:, None]

    def pool_rows(self, labels: Labels) -> ClusterSums:
        """Return the sum of the rows that have each label. Rows with a negative label are left out."""
        membership = build_membership(labels, int(labels.max(initial=-1)) + 1)
        return ClusterSums(*(membership @ column for column in self))

    def append_blocks(self, blocks: BlockFeatures) -> ClusterSums:
        columns = blocks.masses, blocks.features * blocks.masses[:, None], blocks.sums
        return ClusterSums(*map(np.concatenate, zip(self, columns, strict=True)))


def compute_distance_ratios(squared_distances: Floats, first_masses: Floats, second_masses: Floats) -> Floats:
    """Return `squared_distances` between whitened means, divided by their expected values for one voice."""
    expected = _DRIFT_DISTANCE + FEATURE_COUNT * (1 / first_masses + 1 / second_masses)
    return np.asarray(squared_distances / expected)


class VoiceSpace(NamedTuple):
    """Maps the clusters of one recording to embeddings and to whitened features."""

    describer: Describer
    embedding_field: str
    whitening: Floats
    agreement: ChunkAgreement

    def compute_embeddings(self, masses: Floats, sums: Floats) -> Floats:
        """Return embeddings that are scaled so that the dot product of two is near 1 for one voice."""
        embeddings = self.describer.describe_sums(sums)[self.embedding_field]
        return np.asarray(embeddings / np.sqrt(self.agreement.compute_reliability(masses))[:, None])
