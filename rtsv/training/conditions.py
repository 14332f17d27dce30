"""The audio of calibration's trials: labelled recordings, cut to several lengths and passed through channels."""

import functools
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsv.evaluation.manifest import Recording
from rtsv.evaluation.metrics import Indices, Labels
from rtsv.kernel.records import Floats
from rtsv.training import channels
from rtsv.training.augmentation import Augmenter
from rtsv.training.corpus import Clip

TEST_SECONDS = (1.5, 3.0, 7.0)
_ENROLMENT_SECONDS = (12, 20, 30)
_MIN_POPULATION_SPEAKERS, _SPEAKERS_PER_CHANNEL = 20, 14


class Condition(NamedTuple):
    name: str
    channel: channels.Channel
    is_shared: bool  # whether both sides pass through one channel; otherwise only the test does


CONDITIONS = (
    AS_RECORDED := Condition("as recorded", channels.keep_samples, False),
    Condition("degraded test", channels.apply_any_channel, False),
    Condition("shared room", channels.apply_room, True),
    Condition("shared filter", channels.apply_band_pass, True),
    Condition("shared microphone", channels.apply_microphone, True),
    Condition("shared codec or clipping", channels.apply_distortion, True),
)


def get_source(recording: Recording) -> str:
    """Return the part of the speaker's name before a hyphen."""
    return recording.speaker.partition("-")[0]


@dataclass(frozen=True)
class CalibrationData:
    """Labelled clips. A non-target trial is of the hard kind: within one population, and never across known sexes."""

    clips: Sequence[Clip]
    augmenter: Augmenter
    seed: int
    is_sparse: bool = False  # whether each clip takes part in only one simulated condition, as a slow model needs

    @functools.cached_property
    def labels(self) -> dict[str, NDArray[Any]]:
        """For each clip: its speaker, session, sex and population, and the index of the channel that it shares."""
        recordings, populations = [clip.recording for clip in self.clips], np.full(len(self.clips), "others", object)
        for get_name in (lambda each: f"{get_source(each)} {each.language}".strip(), get_source):
            names = {index: get_name(recordings[index]) for index in np.flatnonzero(populations == "others")}
            sizes = Counter(name for name, _ in {(name, recordings[i].speaker) for i, name in names.items()})
            for index, name in names.items():
                populations[index] = name if sizes[name] >= _MIN_POPULATION_SPEAKERS else "others"
        keys = {
            r.speaker: (populations[i], r.sex, zlib.crc32(ascii(r.speaker).encode())) for i, r in enumerate(recordings)
        }
        ranks = {speaker: rank for rank, speaker in enumerate(sorted(keys, key=keys.__getitem__))}
        return {
            **{name: np.array([getattr(r, name) for r in recordings], str) for name in ("speaker", "session", "sex")},
            "population": populations.astype(str),
            "channel": np.array([ranks[r.speaker] // _SPEAKERS_PER_CHANNEL for r in recordings], int),
        }

    @functools.cached_property
    def is_single_session(self) -> Labels:
        """For each clip, whether its population has one session for each speaker, as if recorded on one set-up."""
        sessions = set(zip(*(self.labels[name] for name in ("population", "speaker", "session")), strict=True))
        repeated = [population for (population, _), count in Counter(key[:2] for key in sessions).items() if count > 1]
        return np.isin(self.labels["population"], repeated, invert=True)

    def select_clips(self, condition: Condition) -> Indices:
        """Return the clips of `condition`. Those that already share a set-up get no simulated channel on top."""
        is_assigned = self.labels["channel"] % (len(CONDITIONS) - 1) + 1 == CONDITIONS.index(condition)
        is_simulated = ~self.is_single_session & (is_assigned | (not self.is_sparse))
        return np.flatnonzero(is_simulated | (condition == AS_RECORDED))

    def select_pairs(self, condition: Condition, enrolments: Indices, test: int) -> tuple[Indices, Labels]:
        """Return the indices into `enrolments` of the trials of the clip `test`, and whether each is a target."""
        is_same = {name: values[enrolments] == values[test] for name, values in self.labels.items()}
        sexes = self.labels["sex"]
        is_hard = is_same["population"] & (is_same["sex"] | (sexes[enrolments] == "") | (sexes[test] == ""))
        is_hard &= is_same["channel"] | (not condition.is_shared)
        indices = np.flatnonzero(np.where(is_same["speaker"], ~is_same["session"], is_hard))
        return indices, is_same["speaker"][indices]

    def render_chunk(self, condition: Condition, clip: int, seconds: float = 0.0) -> Floats:
        """Return a test of `seconds`, or by default an enrolment. Equal arguments give equal samples."""
        key = self.seed, zlib.crc32(condition.name.encode())
        rng = np.random.default_rng((*key, clip, round(10 * seconds) + 1))
        sample_count = int(self.augmenter.sample_rate * (seconds or rng.choice(_ENROLMENT_SECONDS)))
        chunk = self.clips[clip].read_random_chunk(sample_count, rng)
        rng = np.random.default_rng((*key, self.labels["channel"][clip])) if condition.is_shared else rng
        return condition.channel(self.augmenter, chunk, rng)
