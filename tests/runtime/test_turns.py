"""Turn segmentation: speaker changes without a pause, background speech, and the top candidate."""

import itertools
import tracemalloc

import numpy as np
import pytest

import rtsv
from rtsv.audio.source import Block, Source
from rtsv.runtime.job import build_search_jobs
from rtsv.runtime.stream import iter_turns
from tests.runtime.test_verification import get_speech, push_hops
from tests.support import enrol_clip, for_each_model, list_stream_turns, load_clip, make_noise

SPEAKERS = {"ada": enrol_clip(), "bob": enrol_clip(name="stranger-2")}


@pytest.mark.parametrize("gap", [0, 0.2])
def test_an_impostor_directly_after_the_target_gets_a_separate_turn(gap):
    audio = np.concatenate([get_speech("owner", 5), make_noise(gap), get_speech("stranger-1", 1.5), make_noise(1)])
    *_, target, impostor = rtsv.segments(SPEAKERS, audio, 8000)
    assert (target.name, impostor.name) == ("ada", None)
    assert (target.end_seconds, impostor.start_seconds) == pytest.approx((5, 5 + gap), abs=0.35)
    assert not push_hops(SPEAKERS, audio)[-30]


@pytest.mark.parametrize("seed", range(4))
def test_turns_are_ordered_and_independent_of_the_chunk_size(seed):
    rng, clip_names = np.random.default_rng(seed), ("owner", "stranger-1", "stranger-2")
    parts = [
        (get_speech(rng.choice(clip_names), rng.uniform(0.1, 4)), make_noise(rng.exponential(0.3))) for _ in range(12)
    ]
    turns = list_stream_turns(SPEAKERS, audio := np.concatenate([*itertools.chain(*parts)]), 8000)
    times = [time for turn in turns for time in (turn.start_seconds, turn.end_seconds)]
    assert times == sorted(times)
    assert all(0 < turn.speech_seconds <= turn.end_seconds - turn.start_seconds + 1e-6 for turn in turns)
    assert [turn for result in push_hops(SPEAKERS, audio) for turn in result.utterances] == turns


@for_each_model
def test_a_recording_of_two_speakers_is_undecided(model):
    audio = np.concatenate(
        [load_clip(), load_clip(), make_noise(0.0 if model == "robust" else 1), load_clip("stranger-2")]
    )
    result = rtsv.verify(enrol_clip(model), audio, 8000)
    assert (result.verdict, "`segments`" in result.reason) == ("undecided", True)


def test_a_command_is_identified_over_background_speech():
    background = (
        0.15 * np.tile(load_clip("stranger-1"), 2)[: 10 * 8000] * load_clip().std() / load_clip("stranger-1").std()
    )
    background[32000:56000] += get_speech("owner", 3)
    assert rtsv.identify(SPEAKERS, background, 8000).name == "ada"


def test_there_is_a_candidate_without_an_accept():
    results = push_hops(SPEAKERS, make_noise(0.5), get_speech("stranger-2", 3), make_noise(1))
    early = next(result for result in results if result.candidate and result.speech_seconds > 0.4)
    assert (early.name, early.candidate, results[0].candidate, results[0].probability) == (None, "bob", None, 0)
    assert results[-1].probability > 0.9 > 0.5 > rtsv.verify(enrol_clip(), load_clip("stranger-1"), 8000).probability


def test_peak_memory_is_bounded_for_an_hour_of_audio():
    def measure_peak_bytes(repeat_count):
        tracemalloc.start()
        turn_count = sum(1 for _ in iter_turns(jobs, Source(8000, itertools.repeat(Block(conversation), repeat_count))))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert turn_count >= 2 * repeat_count
        return peak_bytes

    jobs, conversation = (
        build_search_jobs(SPEAKERS, running=False),
        np.concatenate([get_speech("owner", 5), get_speech("stranger-2", 5)]),
    )
    measure_peak_bytes(1)  # compiles
    assert measure_peak_bytes(360) < 500_000


def test_one_loud_turn_does_not_displace_the_rest_of_a_recording():
    audio = np.concatenate(
        [0.2 * load_clip("owner-enrol"), make_noise(0.6), 2 * get_speech("owner", 1), make_noise(0.6)]
    )
    assert rtsv.enroll(audio, 8000).speech_seconds > 18


def test_background_speech_does_not_join_two_turns():
    speech = np.concatenate([get_speech("owner", 5), make_noise(1), get_speech("stranger-1", 1.5), make_noise(1)])
    background = np.resize(get_speech("stranger-2", 4), len(speech))
    turns = rtsv.segments(SPEAKERS, speech + 0.1 * background * get_speech("owner", 5).std() / background.std(), 8000)
    assert (turns[0].name, turns[0].end_seconds) == ("ada", pytest.approx(5, abs=0.35))
    assert [turn.name for turn in turns if turn.start_seconds > 5 and turn.name] == []
    assert any(abs(turn.start_seconds - 6) < 0.2 for turn in turns)


def test_a_quiet_speaker_is_detected_after_a_loud_one():
    quiet = 0.1 * np.tile(get_speech("owner", 5), 3)
    turns = rtsv.segments(SPEAKERS, np.concatenate([get_speech("stranger-2", 4), make_noise(0.5), quiet]), 8000)
    assert (turns[0].name, turns[-1].name) == ("bob", "ada")
    assert sum(turn.speech_seconds for turn in turns if turn.name == "ada") > 8


def test_a_loud_phrase_masks_a_bounded_amount_of_quiet_speech():
    phrases = np.array_split(get_speech("owner-enrol", 18), 9)
    audio = np.concatenate([part for i, x in enumerate(phrases) for part in ((0.2 if i else 1) * x, make_noise(1.5))])
    assert rtsv.enroll(audio, 8000).speech_seconds > 14
    assert rtsv.verify(enrol_clip(), audio, 8000).speech_seconds > 6  # the loud phrase is 2 s
