import json
from pathlib import Path

import numpy as np

import rtsv
from tests.diarization.support import RATE, stage_conversation
from tests.diarization.test_diarize import push_chunks
from tests.server.support import encode_pcm, receive_events
from tests.server.test_http import encode_multipart
from tests.support import ENROLMENT_FILE, TARGET_FILE, enrol_clip, wait_until

AUDIO = encode_pcm(stage_conversation()[0])


def test_embeddings_and_comparison_match_the_library(server):
    form = encode_multipart(a=Path(ENROLMENT_FILE).read_bytes(), b=Path(TARGET_FILE).read_bytes())
    assert server("POST", "/embed", *form)["embeddings"] == rtsv.embed([ENROLMENT_FILE, TARGET_FILE]).tolist()
    assert server("POST", "/compare", *form) == rtsv.compare(ENROLMENT_FILE, TARGET_FILE).as_json()
    assert "two files" in server("POST", "/compare", AUDIO, rate=RATE, status=400)["error"]
    assert server("POST", "/embed", bytes(8000), rate=RATE, status=400)["code"] == "too_little_speech"


def test_an_upload_is_diarized_with_its_transcript(server):
    transcript = json.dumps([{"start": start, "end": start + 6, "text": "x"} for start in range(0, 36, 6)]).encode()
    response = server("POST", "/diarize", *encode_multipart(a=AUDIO, b=transcript), rate=RATE, speaker_count=3)
    assert response["turns"] == [
        turn.as_json() for turn in rtsv.diarize(AUDIO, RATE, speakers=server.store, speaker_count=3)
    ]
    assert [cue["speaker"] for cue in json.loads(response["transcript"])[:2]] == ["owner", "speaker 2"]


def test_a_stream_gives_the_turns_of_the_library(server):
    events = server.stream_audio(AUDIO, 3001, rate=RATE, diarize=1)
    assert events == [{"event": "turn", **turn.as_json()} for turn in push_chunks([AUDIO], server.store)]


def test_a_removed_speaker_is_no_longer_named_in_a_stream(server):
    server.store["bob"], names = enrol_clip(name="stranger-2"), []
    with server.open_websocket("/stream", rate=RATE, diarize=1) as connection:
        connection.send(AUDIO[: 2 * 12 * RATE] + encode_pcm(np.zeros(3 * RATE)))
        while "bob" not in names:
            names.append(json.loads(connection.recv(30))["name"])
        server("DELETE", "/speakers", name="bob")
        assert wait_until(lambda: "bob" not in str(server("GET", "/speakers")))
        connection.send(AUDIO[2 * 7 * RATE : 2 * 12 * RATE])
        connection.send('{"event": "end"}')
        events = list(receive_events(connection))
    assert (len(events) > 0, "bob" in str(events)) == (True, False)
