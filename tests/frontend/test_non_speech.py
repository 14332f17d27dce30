"""A loud sound that is not speech hides none of the speech around it."""

import functools

import numpy as np
import pytest
from scipy import signal

import rtsv
from rtsv.frontend.non_speech import HOLD, ROLLBACK
from rtsv.storage.model import load_model
from rtsv.training.features import FeatureExtractor
from tests.support import load_clip

RATE, SPEECH_RMS = 16000, 0.02


def generate_time(seconds):
    return np.arange(int(seconds * RATE)) / RATE


def generate_chime():
    time = generate_time(0.3)
    return np.concatenate([np.sin(2 * np.pi * hz * time) * np.exp(-3 * time) for hz in (660, 880)])


def generate_doorbell():
    time = generate_time(1.2)
    return sum(np.sin(2 * np.pi * 520 * ratio * time) * np.exp(-3 * ratio * time) for ratio in (1, 2.76, 5.4))


def generate_ringing():
    time = generate_time(2.0)
    return np.sin(2 * np.pi * np.cumsum(np.where(time * 20 % 1 < 0.5, 950, 1250)) / RATE)


def generate_door():
    time = generate_time(0.5)
    noise = signal.lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal(len(time)))
    return (noise + 3 * np.sin(2 * np.pi * 90 * time)) * np.exp(-9 * time)


def generate_blip():
    return np.sin(2 * np.pi * 700 * generate_time(0.02))


SOUNDS = {"chime": generate_chime, "doorbell": generate_doorbell, "ringing": generate_ringing, "door": generate_door}


def set_level(samples, db=0.0):
    """Return `samples` with an RMS of `db` relative to the speech."""
    return samples * (SPEECH_RMS * 10 ** (db / 20) / samples.std())


def get_command(name="owner", seconds=3):
    samples = load_clip(name, RATE)
    return set_level(samples[np.argmax(abs(samples) > 0.02) :][: seconds * RATE])


def join_parts(*parts):
    """Return `parts`, which are samples or seconds of pause, in sequence over a noise floor."""
    samples = np.concatenate([np.zeros(int(part * RATE)) if np.isscalar(part) else part for part in parts])
    return (samples + 1e-4 * np.random.default_rng(0).standard_normal(len(samples))).astype(np.float32)


@functools.cache
def get_voiceprint():
    return rtsv.enroll(load_clip("owner-enrol", RATE), RATE)


def verify_parts(*parts):
    return rtsv.verify(get_voiceprint(), join_parts(*parts), RATE)


@pytest.mark.parametrize("sound", SOUNDS)
@pytest.mark.parametrize("db", [12, 20, 30])
def test_a_loud_sound_changes_neither_the_speech_nor_the_score(sound, db):
    command, loud_sound = get_command(), set_level(SOUNDS[sound](), db)
    expected = verify_parts(0.5, command, 0.3)
    for parts in (
        (0.5, loud_sound, 0.1, command, 0.3),
        (loud_sound, 0.1, command, 0.3),
        (0.5, command[: 3 * RATE // 2], loud_sound, command[3 * RATE // 2 :], 0.3),
        (0.5, command, 0.6, loud_sound, 0.3),
    ):
        result = verify_parts(*parts)
        assert result.verdict == "accept"
        assert result.speech_seconds == pytest.approx(expected.speech_seconds, abs=0.4)
        assert result.llr == pytest.approx(expected.llr, rel=0.25)


@pytest.mark.parametrize("sound", SOUNDS)
def test_a_stream_accepts_only_the_target_after_a_loud_sound(sound):
    loud_sound = set_level(SOUNDS[sound](), 20)
    verifier = rtsv.Verifier(get_voiceprint(), RATE)
    assert verifier.push(join_parts(0.5, loud_sound, 0.1, get_command())).verdict == "accept"
    result = verifier.push(join_parts(loud_sound, 0.1, get_command("stranger-1")))
    assert (result.verdict == "accept", verifier.finish().utterances[-1].verdict) == (False, "reject")


def test_a_blip_too_short_for_the_full_test_is_rolled_back():
    samples = join_parts(0.5, set_level(generate_blip(), 30), 0.1, get_command())
    assert ROLLBACK in FeatureExtractor(load_model("robust").recipe, []).extract_hops(samples, None, "non_speech")[:45]


def test_a_television_stays_excluded_after_a_chime():
    television = set_level(load_clip("stranger-1", RATE), -18)
    foreground = join_parts(0.5, get_command(), set_level(generate_chime(), 20), 2.0)
    results = [
        rtsv.verify(get_voiceprint(), (samples + television[: len(samples)]).astype(np.float32), RATE)
        for samples in (foreground, join_parts(0.5, get_command(), 2.6))
    ]
    assert [result.verdict for result in results] == ["accept", "accept"]
    assert results[0].speech_seconds <= results[1].speech_seconds + 0.1


@pytest.mark.parametrize("name", ["owner", "stranger-1", "stranger-2"])
def test_speech_is_never_masked_even_after_a_far_quieter_talker(name):
    samples = join_parts(0.5, set_level(get_command("owner-enrol"), -10), set_level(load_clip(name, RATE), 15))
    assert FeatureExtractor(load_model("robust").recipe, []).extract_hops(samples, None, "non_speech").max() < HOLD
