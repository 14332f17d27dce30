import numpy as np
import pytest
from pyannote.core import Annotation, Segment, Timeline
from pyannote.database.util import load_rttm
from pyannote.metrics.identification import IdentificationErrorRate

import rtsv
from tests.runtime.test_verification import get_speech
from tests.support import assert_error, enrol_clip, make_noise, parse_json_lines, run_cli, write_wav

RTTM_LABELS = {"owner": "owner", "stranger-2": "Bob%20B", "stranger-1": "<other>"}


@pytest.fixture
def conversation(store, tmp_path):
    store["Bob B"] = enrol_clip(name="stranger-2")
    (tmp_path / "recordings").mkdir()
    parts = [part for clip_name in RTTM_LABELS for part in (get_speech(clip_name, 5), make_noise(0.2))]
    return write_wav(tmp_path / "recordings" / "a talk.wav", np.concatenate(parts))


def test_rttm_matches_the_reference_when_scored_by_pyannote(conversation, tmp_path):
    (tmp_path / "rttm").write_text(run_cli("segments", conversation, "--rttm").stdout)
    reference = Annotation()
    for index, name in enumerate(RTTM_LABELS.values()):
        reference[Segment(5.2 * index, 5.2 * index + 5)] = name
    hypothesis = load_rttm(tmp_path / "rttm")["a%20talk"]
    assert IdentificationErrorRate(collar=0.5)(reference, hypothesis, uem=Timeline([Segment(0, 16)])) < 0.12


def test_text_json_and_a_plot(conversation, store, tmp_path):
    turns = rtsv.segments(store, conversation)
    records = parse_json_lines(run_cli("segments", conversation, "--json").stdout)
    assert [(record["name"], record["file"]) for record in records] == [(turn.name, conversation) for turn in turns]
    text = run_cli("segments", conversation, "--speaker", "owner", "--plot", tmp_path / "a.svg").stdout
    assert ("owner" in text, "Bob" in text, len(text.splitlines())) == (True, False, len(turns))
    assert "someone else" in (tmp_path / "a.svg").read_text()
    assert_error(run_cli("segments", conversation, "--speaker", "nobody"), "no one named")


def test_invalid_file_does_not_abort_a_directory(conversation, tmp_path):
    (tmp_path / "recordings" / "0.wav").write_text("not audio")
    process = run_cli("segments", tmp_path / "recordings", "--json")
    assert (process.returncode, "0.wav" in process.stderr, parse_json_lines(process.stdout)[0]["name"]) == (
        2,
        True,
        "owner",
    )
