import subprocess

import numpy as np
import pytest

import rtsv
from rtsv.audio.recording import Recorder
from rtsv.audio.source import Block
from tests.bus.test_bus import run_on_bus
from tests.confirm.test_confirm import confirmed_voiceprint, tiny_model_path  # noqa: F401
from tests.runtime.test_verification import get_speech
from tests.support import build_command, build_search_job, enrol_clip, for_each_model, parse_json_lines, run_cli

TARGET_SPEECH, IMPOSTOR_SPEECH = get_speech("owner", 3), get_speech("stranger-1", 1.5)


@for_each_model
@pytest.mark.parametrize("lost_seconds", [0.015, 1.0])
def test_a_gap_ends_the_turn(model, lost_seconds):
    verifier = rtsv.Verifier(enrol_clip(model), 8000)
    assert not verifier.push(TARGET_SPEECH[-12000:]).utterances
    verifier.skip(lost_seconds)
    before, after = (*verifier.push(IMPOSTOR_SPEECH).utterances, *verifier.finish().utterances)
    assert before.end_seconds <= 1.5 <= after.start_seconds
    assert not after
    blocks = [Block(TARGET_SPEECH[-12000:]), Block(IMPOSTOR_SPEECH, None, round(8000 * lost_seconds))]
    _, events = run_on_bus(build_search_job(enrol_clip(model)), blocks, batch_hops=7)
    assert [result for kind, result in events if kind == "utterance"] == [before, after]


def test_a_gap_ends_the_turn_with_confirmation(confirmed_voiceprint, tiny_model_path):  # noqa: F811
    verifier = rtsv.Verifier(confirmed_voiceprint, 8000, confirm=tiny_model_path)
    results = [verifier.push(TARGET_SPEECH)]
    verifier.skip(0.5)
    results += [verifier.push(IMPOSTOR_SPEECH), verifier.finish()]
    utterances = [each for result in results for each in result.utterances]
    assert [bool(each) for each in utterances[-2:]] == [True, False]
    _, events = run_on_bus(
        build_search_job(confirmed_voiceprint, confirm=tiny_model_path),
        [Block(TARGET_SPEECH), Block(IMPOSTOR_SPEECH, None, 4000)],
        batch_hops=1,
    )
    assert [result for kind, result in events if kind == "utterance"] == utterances


@pytest.mark.parametrize("after", [IMPOSTOR_SPEECH[:4000], IMPOSTOR_SPEECH[:0]])
def test_an_accept_expires_across_a_long_gap_in_a_recording(store, tmp_path, after):
    recorder = Recorder(tmp_path / "a.rtsv", 8000)
    recorder.write(Block(TARGET_SPEECH, 3.0))
    recorder.write(Block(after, 15.5, 12 * 8000))
    recorder.close()
    events = parse_json_lines(run_cli("replay", tmp_path / "a.rtsv", "owner", "--fast", "--json").stdout)
    assert "accept" in [event["verdict"] for event in events]
    assert (events[-1]["verdict"], events[-1]["lost_seconds"]) == ("undecided", 12)


def test_an_accept_expires_while_a_pipe_stalls(store):
    arguments = build_command("replay", "-", "owner", "--rate", 8000, "--format", "f32le", "--json")
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(TARGET_SPEECH.astype(np.float32).tobytes())
        process.stdin.flush()
        events = (parse_json_lines(line)[0] for line in process.stdout)
        assert any(event["verdict"] == "accept" for event in events)
        expiry = next(event for event in events if event["event"] == "verdict")
        assert (expiry["reason"], expiry["lost_seconds"]) == ("silence", 0)
        process.stdin.close()
        assert process.wait(10) == 3
