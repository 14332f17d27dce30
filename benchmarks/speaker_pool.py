"""A manifest's enrolled speakers, and seeded excerpts of their speech for building test scenarios."""

import contextlib

import numpy as np

import rtsv
from benchmarks.common import WIDE_RATE, is_cross_session_pair, is_impostor_pair, load_sessions
from rtsv.parallel import map_with_progress

SPEECH_RMS = np.float32(0.05)


def generate_silence(seconds, rng):
    """Return `seconds` of white noise, 54 dB below `SPEECH_RMS`."""
    return SPEECH_RMS * np.float32(2e-3) * rng.standard_normal(round(seconds * WIDE_RATE), np.float32)


def sample_excerpt(samples, seconds, rng):
    """Return `seconds` of `samples` at `SPEECH_RMS`: the most active of four random excerpts, to avoid pauses."""
    sample_count = int(seconds * WIDE_RATE)
    candidates = [samples[start : start + sample_count] for start in rng.integers(len(samples) - sample_count, size=4)]
    excerpt = max(candidates, key=lambda candidate: np.quantile(np.abs(candidate[::8]), 0.4))
    return excerpt * (SPEECH_RMS / excerpt.std())


def try_enrol(samples, model):
    """Return the voiceprint of `samples`, or None if they fail the enrolment checks."""
    with contextlib.suppress(rtsv.EnrolmentError):
        return rtsv.enroll(samples, WIDE_RATE, model)
    return None


class SpeakerPool:
    """The sessions of 30 s or more, each enrolled on its first 30 s. Target trials are always cross-session."""

    def __init__(self, manifest, model):
        self.model = rtsv.load_model(model)
        long_sessions = [
            (recording, samples)
            for recording, samples in load_sessions(manifest, WIDE_RATE)
            if len(samples) >= 30 * WIDE_RATE
        ]
        self.recordings, self.audio = zip(*long_sessions, strict=True)
        self.voiceprints = map_with_progress(
            lambda samples: try_enrol(samples[: 30 * WIDE_RATE], self.model), self.audio, "Enrolling"
        )
        self.target_pairs = [
            (enrolment_index, test_index)
            for enrolment_index, enrolment_recording in enumerate(self.recordings)
            for test_index, test_recording in enumerate(self.recordings)
            if self.voiceprints[enrolment_index] and is_cross_session_pair(enrolment_recording, test_recording)
        ]

    def sample_target_pair(self, rng):
        """Return one speaker's (enrolment, test) session indices. All speakers are equally likely."""
        speaker = rng.choice(
            sorted({self.recordings[enrolment_index].speaker for enrolment_index, _ in self.target_pairs})
        )
        return tuple(rng.choice([pair for pair in self.target_pairs if self.recordings[pair[0]].speaker == speaker]))

    def sample_impostor(self, rng, *excluded_sessions):
        """Return the index of a session that forms an impostor pair with each of `excluded_sessions`."""
        candidates = [
            index
            for index, recording in enumerate(self.recordings)
            if all(is_impostor_pair(self.recordings[excluded], recording) for excluded in excluded_sessions)
        ]
        return rng.choice(candidates)

    def sample_household(self, size, rng):
        """Return the target pairs of `size` different speakers of the same sex."""
        while True:
            members = [self.sample_target_pair(rng)]
            for pair in (self.sample_target_pair(rng) for _ in range(30)):
                if all(
                    is_impostor_pair(self.recordings[pair[0]], self.recordings[enrolment_index])
                    for enrolment_index, _ in members
                ):
                    members.append(pair)
                if len(members) == size:
                    return members

    def sample_speech(self, session_index, seconds, rng):
        return sample_excerpt(self.audio[session_index], seconds, rng)

    def add_background_speech(self, samples, snr_db, rng, *excluded_sessions):
        """Return `samples` plus the speech of an impostor for `excluded_sessions`, `snr_db` below `SPEECH_RMS`."""
        background = self.sample_speech(
            self.sample_impostor(rng, *excluded_sessions), len(samples) / WIDE_RATE + 0.01, rng
        )
        return samples + background[: len(samples)] * np.float32(10 ** (-snr_db / 20))


def run_cases(run_case, case_count, label):
    """Return a float array of `run_case(rng)` for each seed in `range(case_count)`."""
    return np.array(
        map_with_progress(lambda seed: run_case(np.random.default_rng(seed)), range(case_count), label), float
    )
