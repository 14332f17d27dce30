"""The parts of the HTTP API that the page depends on: error codes, cancellation, undo and command assignment."""

import contextlib
import http.client
import io
import time
from pathlib import Path

import pytest

import rtsv
from rtsv.storage.store import MAX_UNDO_DEPTH
from tests.server.request_metrics import count_requests
from tests.server.support import encode_pcm
from tests.server.test_http import IMPOSTOR_AUDIO, SECOND_SPEAKER_AUDIO, TARGET_AUDIO, encode_multipart
from tests.support import enrol_clip, load_clip, make_noise, wait_until, write_wav


def assign_new_command(server, name):
    """Add a command, assign it to `name`, and return its id."""
    server.stream_audio(encode_pcm(load_clip("stranger-2")[:24000]), 16000, rate=8000, remember=True)
    command_id = server("GET", "/commands")["commands"][0]["id"]
    server("POST", "/commands/assign", id=command_id, name=name, force=True)
    return command_id


def get_assigned_name(server, command_id):
    return next(each["assigned"] for each in server("GET", "/commands")["commands"] if each["id"] == command_id)


@pytest.mark.parametrize(
    ("path", "name", "files", "status", "code", "source"),
    [
        ("/speakers", "owner", {"a": TARGET_AUDIO}, 409, "name_taken", None),
        ("/speakers", "new", {"a": TARGET_AUDIO, "b": b"not audio" * 99}, 400, "unreadable_audio", "b"),
        ("/speakers", "new", {"a": TARGET_AUDIO, "b": IMPOSTOR_AUDIO}, 422, "multiple_speakers", None),
        ("/speakers/add", "owner", {"a": IMPOSTOR_AUDIO}, 422, "speaker_mismatch", "a"),
        ("/speakers/add", "nobody", {"a": TARGET_AUDIO}, 404, "unknown_speaker", None),
    ],
)
def test_enrolment_errors_have_a_code_and_name_their_file(server, path, name, files, status, code, source):
    error = server("POST", path, *encode_multipart(**files), status=status, name=name)
    assert (error["code"], error["details"].get("source")) == (code, source)


def test_enrolment_lists_left_out_files_and_matches_the_library(server, tmp_path):
    silence = Path(write_wav(tmp_path / "silence.wav", make_noise(2))).read_bytes()
    speaker = server("POST", "/speakers", *encode_multipart(a=SECOND_SPEAKER_AUDIO, b=silence), name="new")
    assert (speaker["sessions"], speaker["left_out"]) == (1, ["b"])
    assert server.store["new"].to_bytes() == rtsv.enroll(io.BytesIO(SECOND_SPEAKER_AUDIO)).to_bytes()


@pytest.mark.parametrize(("route_name", "target"), [("enrol", "?name=new"), ("add", "/add?name=owner")])
def test_upload_whose_client_disconnects_stores_nothing(server, route_name, target):
    request_count = count_requests(server, route_name)
    with server.store.hold_lock():  # keeps the request pending
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request("POST", f"/speakers{target}", TARGET_AUDIO)
            time.sleep(0.3)
        count_requests(server, route_name)  # the server has seen the disconnection once it answers this
    assert wait_until(lambda: count_requests(server, route_name) > request_count, 60)
    assert {name: voiceprint.sessions for name, voiceprint in server.store.items()} == {"owner": 1}


def test_speaker_list_counts_undo_steps(server):
    for path, body, expected_count in (("add", TARGET_AUDIO, 1), ("undo", None, 0)):
        server("POST", f"/speakers/{path}", body, name="owner")
        assert server("GET", "/speakers")["speakers"][0]["undo_count"] == expected_count


def test_assignments_follow_a_rename_by_another_process(server):
    first_id, second_id = (assign_new_command(server, "owner") for _ in range(2))
    server.store.rename("owner", "renamed")
    server.store["owner"] = enrol_clip()
    assert [get_assigned_name(server, command_id) for command_id in (first_id, second_id)] == ["renamed"] * 2
    assert server("POST", "/commands/undo", id=first_id, status=409)["code"] == "voiceprint_changed"
    for command_id in (second_id, first_id):
        server("POST", "/commands/undo", id=command_id)
    assert server.store["renamed"].to_bytes() == enrol_clip().to_bytes()


@pytest.mark.parametrize(("method", "path"), [("POST", "/speakers/undo"), ("DELETE", "/speakers")])
def test_command_is_assignable_again_once_its_speech_has_left_the_store(server, method, path):
    server.store["other"] = enrol_clip(name="stranger-2")
    command_id = assign_new_command(server, "owner")
    server(method, path, name="owner")
    assert get_assigned_name(server, command_id) is None
    server("POST", "/commands/assign", id=command_id, name="other")
    assert get_assigned_name(server, command_id) == "other"


def test_command_stays_assigned_beyond_the_undo_depth(server):
    command_id = assign_new_command(server, "owner")
    for _ in range(MAX_UNDO_DEPTH + 1):
        server.store.update_with_undo("owner", enrol_clip())
    assert get_assigned_name(server, command_id) == "owner"


def test_speaker_list_faults_omit_the_store_path(server):
    (corrupt_file := server.store.folder / "voiceprints" / "corrupt.voiceprint").write_bytes(b"corrupt")
    faults = server("GET", "/speakers")["faults"]
    corrupt_file.unlink()
    assert [("corrupt.voiceprint" in fault, str(server.store.folder) in fault) for fault in faults] == [(True, False)]
