"""Consumers read the statistics of the stream's one run of the network."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsv
from rtsv.enrolment.extraction import StatisticsAccumulator
from rtsv.runtime.job import build_enrolment_job, build_search_jobs
from rtsv.runtime.programs import Purpose
from rtsv.runtime.stream import Stream
from rtsv.scoring.windows import HOPS
from tests.bus.test_bus import run_on_bus
from tests.support import enrol_clip, for_each_model, load_clip, make_noise

CONVERSATION = np.concatenate([load_clip(), make_noise(1), load_clip("stranger-2"), load_clip("stranger-1")[:30000]])


def serialise_turns(events):
    turns = [result for kind, result in events if kind == "utterance"]
    return [(turn._replace(speech=None), turn.speech.to_bytes(with_model=False)) for turn in turns]


def test_turn_statistics_are_equal_in_single_calls_in_batches_and_on_the_bus():
    jobs = build_search_jobs({"ada": enrol_clip()}, purpose=Purpose.SEARCH_WITH_TURNS)
    streams = [Stream(jobs, 8000, batch_hops=batch_hops) for batch_hops in (0, 512)]
    expected, batched = (serialise_turns(stream.process(CONVERSATION) + stream.close()) for stream in streams)
    assert len(expected) >= 3
    assert batched == expected
    for options in ({"batch_hops": 1}, {"batch_hops": 128, "transport": "ipc"}):
        assert serialise_turns(run_on_bus(jobs, CONVERSATION, **options)[1]) == expected


def test_each_turn_has_its_own_statistics():
    for turn in rtsv.segments(enrol_clip(), CONVERSATION, 8000, learnable=True):
        hop_count = turn.speech.arrays["all_sums"][HOPS]
        assert hop_count * turn.speech.model.recipe.hop_seconds == pytest.approx(turn.speech_seconds)


@for_each_model
@pytest.mark.parametrize("purpose", [Purpose.SEARCH_WITH_TURNS, Purpose.SEARCH_WITH_SESSION])
def test_collecting_statistics_changes_no_result(model, purpose):
    def get_events(purpose):
        stream = Stream(build_search_jobs(enrol_clip(model), purpose=purpose), 8000, all_events=True)
        return [(kind, result._replace(speech=None)) for kind, result in stream.process(CONVERSATION) + stream.close()]

    assert get_events(purpose) == get_events(Purpose.SEARCH)


def test_the_session_of_a_search_equals_that_of_an_enrolment():
    stream = Stream(
        build_search_jobs(enrol_clip(), window="all", running=False, purpose=Purpose.SEARCH_WITH_SESSION), 8000
    )
    accumulator = StatisticsAccumulator(build_enrolment_job(enrol_clip().model), 8000)
    stream.push(load_clip())
    stream.close()
    accumulator.push(load_clip())
    session, expected = stream.get_session(), accumulator.finish()
    assert session.quality == expected.quality
    for name in ("all_sums", "wide_sums", "backgrounds", "outline"):
        assert_allclose(session.arrays[name], expected.arrays[name], rtol=1e-6, err_msg=name)
    assert len(session.arrays["pieces"]) > 0
