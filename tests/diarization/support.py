"""A conversation among the demo voices, with its reference."""

import numpy as np
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

from tests.support import load_clip

RATE = 16000
SCRIPT = [
    ("owner-enrol", 0, 7),
    ("stranger-2", 0, 4.5),
    ("stranger-1", 0, 4),
    ("owner-enrol", 7, 12),
    ("stranger-2", 4.5, 5.3),
    ("owner-enrol", 12, 18),
    ("stranger-1", 4, 8),
    ("stranger-2", 5.3, 8.7),
]


def stage_conversation(gap_seconds=0.3, gains=None):
    """Return the samples of `SCRIPT` and their annotation. `gains` maps a clip's name to its gain."""
    parts, reference, position = [], Annotation(), 0.0
    for name, start, end in SCRIPT:
        speech = load_clip(name, RATE)[int(start * RATE) : int(end * RATE)] * (gains or {}).get(name, 1)
        reference[Segment(position, position + len(speech) / RATE)] = name
        parts += [speech, np.zeros(int(gap_seconds * RATE), np.float32)]
        position += len(speech) / RATE + gap_seconds
    samples = np.concatenate(parts)
    return samples + 1e-4 * np.random.default_rng(0).standard_normal(len(samples), np.float32), reference


def compute_error_rate(reference, turns):
    hypothesis = Annotation()
    for turn in turns:
        hypothesis[Segment(turn.start_seconds, turn.end_seconds)] = turn.label
    return DiarizationErrorRate(collar=0.5)(reference, hypothesis, uem=Timeline([Segment(0, 1e6)]))


def list_labels(turns):
    return list(dict.fromkeys(turn.label for turn in turns))


def synthesize_music(seconds=12):
    """Return a melody of plucked harmonic notes over a bass line."""
    rng, time = np.random.default_rng(0), np.arange(int(0.4 * RATE)) / RATE

    def pluck_note(hz):
        return sum(np.sin(2 * np.pi * hz * k * time) / k for k in range(1, 8)) * np.exp(-6 * time)

    pitches = 220 * 2 ** (rng.choice([0, 2, 4, 7, 9, 12], int(seconds / 0.4)) / 12)
    return 0.1 * np.concatenate([pluck_note(hz) + pluck_note(hz / 3) for hz in pitches]).astype(np.float32)


def synthesize_babble(seconds=10, seed=0, voice_count=12):
    """Return a second of silence, and then `voice_count` voices at once: the demo clips at random speeds."""
    rng, total = np.random.default_rng(seed), np.zeros(seconds * RATE)
    for name in rng.choice(["owner-enrol", "stranger-1", "stranger-2"], voice_count):
        clip = load_clip(name, RATE)
        positions = (rng.integers(len(clip)) + np.arange(len(total)) * rng.uniform(0.8, 1.25)) % len(clip)
        total += np.interp(positions, np.arange(len(clip)), clip) / clip.std()
    return np.append(np.zeros(RATE), 0.05 * total / total.std()).astype(np.float32)


def stage_guest(name, seconds, gap_seconds):
    """Return the owner's speech with `seconds` of the clip `name` in its middle, and the segment of that guest."""
    owner, gap = load_clip("owner-enrol", RATE), np.zeros(int(gap_seconds * RATE), np.float32)
    guest = load_clip(name, RATE)[RATE : int((1 + seconds) * RATE)]
    samples = np.concatenate([owner[: 12 * RATE], gap, guest, gap, owner[12 * RATE :]])
    samples += 1e-4 * np.random.default_rng(0).standard_normal(len(samples), np.float32)
    return samples, Segment(12 + gap_seconds, 12 + gap_seconds + seconds)
