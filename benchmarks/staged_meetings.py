"""Seeded meetings, staged from the sessions of a manifest in the corpus's measured rooms and noise."""

import functools
from collections import defaultdict

import numpy as np
import soundfile
from pyannote.core import Annotation, Segment
from scipy.signal import oaconvolve

from benchmarks.common import WIDE_RATE
from rtsv.audio.files import load_samples
from rtsv.evaluation.manifest import read_manifest

TURN_SECONDS, GAP_SECONDS = (0.5, 15.0), (-0.3, 1.0)  # turn lengths are log-uniform, so a fifth are under 1 s
SECONDS_PER_SPEAKER, MIN_MEETING_SECONDS, MIN_SESSION_SECONDS = 35, 90, 50
GAIN_DB, SNR_DB = (-5.0, 5.0), (15.0, 30.0)
_FRAME_SAMPLES, _MAX_PAUSE_SECONDS = WIDE_RATE // 100, 1.0


@functools.cache
def _load_audio(path):
    return load_samples(path, WIDE_RATE)


@functools.cache
def _read_duration(path):
    return soundfile.info(path).duration


def _find_speech(samples, threshold):
    """Return the spans of `samples` whose 10 ms frames exceed the power `threshold`, joined over short pauses."""
    frames = samples[: len(samples) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
    times = np.flatnonzero(np.mean(frames**2, axis=1) > threshold) / 100
    runs = np.split(times, np.flatnonzero(np.diff(times) > _MAX_PAUSE_SECONDS) + 1)
    return [(run[0], run[-1] + 0.01) for run in runs if len(run)]


def _choose_room(directory, rng):
    """Return the impulse responses of one room, each measured at another position."""
    rooms = defaultdict(list)
    for path in sorted(directory.glob("room-*")):
        rooms["_".join(path.stem.split("_")[:2])].append(path)
    paths = [path for each in rooms.values() for path in each]
    chosen = paths[rng.integers(len(paths))]
    return next(each for each in rooms.values() if chosen in each)


def stage_meeting(manifest, speaker_count, seed):
    """Return the samples and the reference annotation of one meeting. No speech is used twice."""
    rng, sessions = np.random.default_rng((speaker_count, seed)), defaultdict(list)
    for recording in read_manifest(manifest):
        if _read_duration(recording.path) >= MIN_SESSION_SECONDS:
            sessions[recording.speaker].append(recording.path)
    names = rng.choice(sorted(sessions), speaker_count, replace=False)
    voices = [_load_audio(sessions[name][rng.integers(len(sessions[name]))]) for name in names]
    room = rng.permutation(_choose_room(manifest.parent / "impulses" / manifest.stem, rng))
    length = max(SECONDS_PER_SPEAKER * speaker_count, MIN_MEETING_SECONDS) * WIDE_RATE
    tracks = np.zeros((speaker_count, length + 17 * WIDE_RATE), np.float32)
    reference, offsets, position, speaker = Annotation(), np.zeros(speaker_count, int), WIDE_RATE // 2, None
    while position < length:
        remaining = np.array([len(voice) for voice in voices]) - offsets
        weights = (remaining > WIDE_RATE) * np.where(offsets, 1.0, 20.0)  # everyone speaks, mostly early
        if speaker_count > 1 and speaker is not None:
            weights[speaker] = 0
        if not weights.any():
            break
        speaker = rng.choice(speaker_count, p=weights / weights.sum())
        turn = voices[speaker][offsets[speaker] :][: int(np.exp(rng.uniform(*np.log(TURN_SECONDS))) * WIDE_RATE)]
        offsets[speaker] += len(turn)
        tracks[speaker, position : position + len(turn)] += turn
        for start, end in _find_speech(turn, voices[speaker].var() / 100):
            reference[Segment(position / WIDE_RATE + start, position / WIDE_RATE + end), speaker] = str(names[speaker])
        position += len(turn) + int(rng.uniform(*GAP_SECONDS) * WIDE_RATE)
    mixture = np.zeros(position + WIDE_RATE, np.float32)
    for index, track in enumerate(tracks[:, : len(mixture)]):
        impulse = _load_audio(room[index % len(room)])
        wet = oaconvolve(track, impulse)[max(np.abs(impulse).argmax() - 16, 0) :][: len(track)]
        power = np.sum(wet**2) / max(offsets[index], 1) + 1e-12
        mixture[: len(wet)] += wet * 10 ** (rng.uniform(*GAIN_DB) / 20) / np.sqrt(power)
    noise = _load_audio(rng.choice(sorted((manifest.parent / "noise" / manifest.stem).iterdir())))
    noise = np.resize(np.roll(noise, rng.integers(len(noise))), len(mixture))
    mixture += noise * 10 ** (-rng.uniform(*SNR_DB) / 20) / noise.std()
    return mixture * np.float32(0.9 / np.abs(mixture).max()), reference


def write_meetings(manifest, directory, speaker_counts):
    """Return the path of a meeting for each of `speaker_counts`, staging those that `directory` lacks.

    Each has its reference beside it, as RTTM.
    """
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{manifest.stem}-{count}-{seed}.wav" for seed, count in enumerate(speaker_counts)]
    for seed, (path, count) in enumerate(zip(paths, speaker_counts, strict=True)):
        if not path.with_suffix(".rttm").exists():
            samples, reference = stage_meeting(manifest, count, seed)
            soundfile.write(path, samples, WIDE_RATE)
            reference.uri = path.stem
            path.with_suffix(".rttm").write_text(reference.to_rttm())
    _load_audio.cache_clear()
    return paths
