import base64

import av
import numpy as np
import pytest

from tests.audio.test_containers import encode_container, encode_wav
from tests.server.support import encode_pcm, receive_events
from tests.support import load_clip, make_noise, parse_json_lines, run_cli

CONVERSATION = np.concatenate([load_clip(), make_noise(0.6), load_clip("stranger-1")])


def encode_mulaw(samples):
    codec = av.CodecContext.create("pcm_mulaw", "w")
    codec.sample_rate, codec.format, codec.layout = 8000, "s16", "mono"
    frame = av.AudioFrame.from_ndarray(np.frombuffer(encode_pcm(samples), "<i2")[None], "s16", "mono")
    frame.sample_rate = 8000
    return b"".join(map(bytes, codec.encode(frame)))


def generate_call_messages(tracks, **parameters):
    yield {"event": "connected", "protocol": "Call", "version": "1.0.0"}
    media_format = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
    metadata = {"callSid": "CA1", "tracks": list(tracks), "mediaFormat": media_format, "customParameters": parameters}
    yield {"event": "start", "start": metadata}
    for start in range(0, max(map(len, tracks.values())), 160):
        for track, audio in tracks.items():
            payload = base64.b64encode(audio[start : start + 160]).decode()
            yield {"event": "media", "media": {"track": track, "timestamp": str(start // 8), "payload": payload}}
    yield {"event": "dtmf", "dtmf": {"digit": "1"}}
    yield {"event": "stop"}


@pytest.mark.parametrize("chunk_size", [320, 333, 2**18])
def test_events_match_replay_for_any_chunk_size(server, chunk_size):
    arguments = ["-", "owner", "--rate", 8000, "--json", "--store", server.store.folder]
    expected = parse_json_lines(run_cli("replay", *arguments, stdin=encode_pcm(CONVERSATION)).stdout)
    assert server.stream_audio(encode_pcm(CONVERSATION), chunk_size, name="owner", rate=8000) == expected
    assert {event["event"] for event in expected} == {"running", "verdict", "utterance", "final"}


def test_accept_expires_on_a_stall_and_speaker_removal_ends_the_stream(server):
    with server.open_websocket("/stream", rate=8000) as connection:
        connection.send(encode_pcm(load_clip()[:40000]))
        verdicts = (event for event in receive_events(connection) if event["event"] == "verdict")
        assert (next(verdicts)["name"], next(verdicts)["reason"]) == ("owner", "silence")
        del server.store["owner"]
        assert server("GET", "/speakers")["speakers"] == []
        connection.send(encode_pcm(load_clip()))
        assert [event["event"] for event in receive_events(connection)][-1:] == ["error"]


def test_enrolling_from_a_stream(server):
    *progress, last_event = server.stream_audio(
        encode_pcm(load_clip("stranger-2")), 8000, "/enrol", name="second", rate=8000
    )
    assert progress[0]["speech_seconds"] < progress[-1]["speech_seconds"]
    assert (last_event["event"], server.store["second"].sessions) == ("enrolled", 1)
    assert (
        "too little"
        in server.stream_audio(encode_pcm(load_clip()[:9000]), 8000, "/enrol", name="x", rate=8000)[-1]["error"]
    )


@pytest.mark.parametrize(
    ("query", "message", "cause"),
    [
        ({"name": "bob", "rate": 8000}, b"\0\0", "no one named"),
        ({}, b"\0\0", "rate is missing"),
        ({"rate": 5}, b"\0\0", "rate"),
        ({"rate": 8000}, "hello", "binary messages"),
        ({"rate": 8000, "format": "f32le"}, np.float32("nan").tobytes(), "NaN"),
        ({}, '{"event": "start", "start": 5}', "Twilio"),
    ],
)
def test_invalid_stream_gets_an_error_event(server, query, message, cause):
    with server.open_websocket("/stream", **query) as connection:
        if "name" not in query and query.get("rate") != 5:
            connection.send(message)
        assert cause in list(receive_events(connection))[-1]["error"]


@pytest.mark.parametrize(
    ("path", "query"), [("/stream", {"rate": 48000}), ("/stream", {}), ("/enrol", {"name": "new", "rate": 48000})]
)
def test_container_on_a_stream_is_refused_by_name(server, path, query):
    (event,) = server.stream_audio(encode_container("webm", "libopus"), 2**16, path, **query)
    assert (event["code"], event["details"]) == ("not_raw_audio", {"container": "WebM or Matroska"})


def test_wav_is_never_read_at_another_rate(server):
    audio = encode_wav(load_clip(rate=48000)[:240000], 48000)
    assert server.stream_audio(audio, 2**16, rate=48000)[-1]["name"] == "owner"
    assert "WAV at 48000 Hz" in server.stream_audio(audio, 2**16, rate=16000)[-1].get("error", "")
    assert server("POST", "/identify", audio, rate=16000)["name"] == "owner"


def test_enrolment_from_turns_of_two_speakers_requires_force(server):
    def record_commands(name):
        known_ids = {command["id"] for command in server("GET", "/commands")["commands"]}
        for part in np.array_split(load_clip(name), 3):
            server.stream_audio(encode_pcm(part), rate=8000, remember=True)
        return [command["id"] for command in server("GET", "/commands")["commands"] if command["id"] not in known_ids]

    first_ids, second_ids = record_commands("stranger-1"), record_commands("stranger-2")
    assert (
        "two people" in server("POST", "/commands/assign", status=422, id=first_ids + second_ids, name="guest")["error"]
    )
    assert "guest" not in server.store
    server("POST", "/commands/assign", id=first_ids + second_ids, name="guest", force=True)
    server("POST", "/commands/undo", id=first_ids[0])
    server("POST", "/commands/assign", id=first_ids, name="guest")
    assert server.store["guest"].sessions == len(first_ids)
