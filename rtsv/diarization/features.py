"""The features of blocks, the statistics of the recording that normalise them, and speech detection among them."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from rtsv.diarization.descriptors import Describer
from rtsv.diarization.viterbi import decode_states
from rtsv.kernel.records import Floats, Records
from rtsv.models.neural.turns import BLOCK_HOPS, FEATURE_SIZE
from rtsv.scoring.windows import HOPS, LEVEL_DB

type Matrix = NDArray[np.float64]

# The network is trained to ignore the channel, but within a recording a position or a telephone identifies a speaker.
# So a block also has the cepstrum of its mean spectrum.
_CEPSTRUM_COUNT = 32
FEATURE_COUNT = FEATURE_SIZE + _CEPSTRUM_COUNT  # the LDA's outputs, the level, and the cepstra
PAUSE_SECONDS = 0.3  # a gap between blocks that ends a run of speech
# The log-odds that pooled speech needs: 97%. The network gives babble, crying and animals even odds or slightly more.
MIN_SPEECH_LOGIT = 3.5

# A block's log-odds of speech is a weighted sum of three bounded cues. The network's logit has the least weight,
# because its scale differs between networks.
_LOGIT_WEIGHT, _MAX_LOGIT = 0.1, 6.0
_VOICING_WEIGHT, _MAX_VOICED_FRACTION = 4.0, 0.5
_LEVEL_WEIGHT, _MIN_RELATIVE_DB = 0.12, -35.0
_SPEECH_BIAS, _CLEAR_VOICED_FRACTION = -0.15, 0.4
_LOCAL_LEVEL_BLOCKS = 19  # of clear speech. A quiet talker who fills half of these sets the reference level.
_MAX_LOCAL_DROP_DB = 10.0  # so that a distant voice in the background stays out
_CHANGE_COST, _CHANGE_COST_AT_PAUSE = 2.0, 0.3

_DIFFERENCE_LAG = 2  # adjacent blocks may share a syllable
_DIAGONAL_PRIOR_COUNT, _MIN_SHRINKAGE = 100.0, 0.05


class BlockFeatures(NamedTuple):
    """Consecutive blocks, one per row."""

    start_seconds: Matrix
    end_seconds: Matrix
    masses: Floats  # each block's speech, as a fraction of a full block's
    features: Floats
    speech_logits: Floats
    voiced_fractions: Floats
    backgrounds: Floats
    sums: Floats

    @property
    def gap_seconds(self) -> Matrix:
        """The time between each block and the one before it, which is infinite for the first."""
        return np.asarray(self.start_seconds - np.append(-np.inf, self.end_seconds)[:-1])

    @property
    def levels_db(self) -> Floats:
        return self.features[:, FEATURE_SIZE - 1]

    @property
    def is_clear(self) -> NDArray[np.bool_]:
        """Which blocks are speech, whatever their level."""
        return (self.speech_logits > 0) & (self.voiced_fractions > _CLEAR_VOICED_FRACTION)

    def select_rows(self, index: slice | NDArray[np.bool_]) -> BlockFeatures:
        return BlockFeatures(*(cast(Any, column)[index] for column in self))

    def append_rows(self, other: BlockFeatures) -> BlockFeatures:
        pairs: Iterable[Any] = zip(self, other, strict=True)
        return BlockFeatures(*map(np.concatenate, pairs))


def compute_voicing_weights(voiced_fractions: Floats) -> Floats:
    """Return weights from 0 to 1 for masses. Unvoiced sound, such as a breath, says little about the speaker."""
    return np.asarray(np.minimum(voiced_fractions / _CLEAR_VOICED_FRACTION, 1) ** 2)


@functools.cache
def _build_cosine_transform(band_count: int) -> Floats:
    angles = np.pi / band_count * np.outer(np.arange(band_count) + 0.5, np.arange(1, _CEPSTRUM_COUNT + 1))
    return np.asarray(np.sqrt(2 / band_count) * np.cos(angles), np.float32)


def compute_features(blocks: Records, describer: Describer, hop_seconds: float) -> BlockFeatures:
    """Return the features of the `blocks` of a `BlockExtractor`."""
    sums, descriptions = np.array(blocks["sums"]), describer.describe_sums(blocks["sums"])
    hop_counts = sums[:, HOPS]
    cepstra = blocks["spectrum"] @ _build_cosine_transform(blocks["spectrum"].shape[1])
    means = np.column_stack([sums[:, LEVEL_DB], cepstra]) / hop_counts[:, None]
    return BlockFeatures(
        blocks["start_hop"] * hop_seconds,
        blocks["end_hop"] * hop_seconds,
        hop_counts / BLOCK_HOPS,
        np.hstack([descriptions["lda"][:, : FEATURE_SIZE - 1], means]),
        np.array(descriptions["speech_logit"]),
        blocks["voiced_hops"].astype(np.float32) / hop_counts,
        np.array(blocks["background"]),
        sums,
    )


class RecordingStatistics(NamedTuple):
    """Sums over a recording so far: of the level of its clear speech, and of the variation within a voice."""

    level_sum_db: float = 0.0
    level_count: int = 0
    scatter: Matrix = np.eye(FEATURE_COUNT)
    scatter_count: int = 1

    def add_levels(self, blocks: BlockFeatures) -> Self:
        levels_db = blocks.levels_db[blocks.is_clear]
        return self._replace(
            level_sum_db=self.level_sum_db + float(levels_db.sum()), level_count=self.level_count + len(levels_db)
        )

    def add_scatter(self, speech: BlockFeatures) -> Self:
        """Add the differences between nearby blocks of `speech`. Few pairs span two voices, so they need no labels."""
        earlier, later = slice(None, -_DIFFERENCE_LAG), slice(_DIFFERENCE_LAG, None)
        weights = np.sqrt(np.minimum(speech.masses[earlier], speech.masses[later]) / 2)
        differences = (speech.features[later] - speech.features[earlier]) * weights[:, None]
        return self._replace(
            scatter=self.scatter + differences.T @ differences, scatter_count=self.scatter_count + len(differences)
        )

    def compute_whitening(self) -> Floats:
        """Return the matrix that gives the features of one voice unit covariance in this recording."""
        shrinkage = min(_DIAGONAL_PRIOR_COUNT / (_DIAGONAL_PRIOR_COUNT + self.scatter_count) + _MIN_SHRINKAGE, 1.0)
        scatter = (1 - shrinkage) * self.scatter + shrinkage * np.diag(np.diag(self.scatter))
        return np.linalg.inv(np.linalg.cholesky(scatter / self.scatter_count)).T.astype(np.float32)

    def _compute_reference_db(self, blocks: BlockFeatures) -> Matrix:
        """Return the level of speech at each block: the recording's mean, or the local median if that is lower."""
        mean_db = self.level_sum_db / self.level_count if self.level_count else -np.inf
        if not len(clear := np.flatnonzero(blocks.is_clear)):
            return np.full(len(blocks.masses), mean_db)
        padded = np.pad(blocks.levels_db[clear], _LOCAL_LEVEL_BLOCKS // 2, constant_values=mean_db)
        medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, _LOCAL_LEVEL_BLOCKS), axis=1)
        return np.clip(np.interp(np.arange(len(blocks.masses)), clear, medians), mean_db - _MAX_LOCAL_DROP_DB, mean_db)

    def detect_speech(self, blocks: BlockFeatures) -> NDArray[np.bool_]:
        """Return which `blocks` are speech. The VAD goes by energy, so it also passes breath, typing and hum."""
        log_odds = (
            _LOGIT_WEIGHT * np.clip(blocks.speech_logits, -_MAX_LOGIT, _MAX_LOGIT)
            + _VOICING_WEIGHT * np.minimum(blocks.voiced_fractions, _MAX_VOICED_FRACTION)
            + _LEVEL_WEIGHT * np.clip(blocks.levels_db - self._compute_reference_db(blocks), _MIN_RELATIVE_DB, 0)
            + _SPEECH_BIAS
        )
        costs = np.where(blocks.gap_seconds > PAUSE_SECONDS, _CHANGE_COST_AT_PAUSE, _CHANGE_COST)
        return decode_states(np.outer(log_odds * blocks.masses, [0, 1]), costs) > 0
