"""The Wyoming proxy, between the `wyoming` package's client and a stub transcriber, with a real MQTT broker."""

import asyncio
import contextlib
import json
import socket
import socketserver
import threading

import pytest
from wyoming.asr import Transcribe, Transcript, TranscriptChunk
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.event import Event, read_event, write_event
from wyoming.info import Describe, Info

from tests.server.mqtt_broker import run_broker, subscribe_to_broker
from tests.server.support import encode_pcm, find_free_port, run_server
from tests.support import enrol_clip, load_clip, wait_until

TARGET_AUDIO, IMPOSTOR_AUDIO = encode_pcm(load_clip()[:32000]), encode_pcm(load_clip("stranger-1")[:32000])


class StubTranscriber(socketserver.StreamRequestHandler):
    """Responds with the number of audio bytes as the transcript, after a partial transcript at audio-start."""

    def handle(self):
        byte_count = 0
        with contextlib.suppress(OSError):
            while event := read_event(self.rfile):
                byte_count += len(event.payload or b"")
                responses = {
                    "describe": Info().event(),
                    "audio-start": TranscriptChunk("early").event(),
                    "audio-stop": Transcript(str(byte_count)).event(),
                    "unknown-request": Event("unknown-response"),
                }
                if event.type in responses:
                    write_event(responses[event.type], self.wfile)


@contextlib.contextmanager
def run_transcriber(port):
    socketserver.ThreadingTCPServer.allow_reuse_address = socketserver.ThreadingTCPServer.daemon_threads = True
    with socketserver.ThreadingTCPServer(("127.0.0.1", port), StubTranscriber) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield
        server.shutdown()


def run_proxy(store, transcriber_port, *arguments):
    addresses = "--wyoming", "tcp://127.0.0.1:0", "--transcriber", f"tcp://127.0.0.1:{transcriber_port}"
    return run_server(store.folder, *addresses, *arguments)


def exchange_events(server, *request_events):
    async def run_client():
        async with AsyncTcpClient("127.0.0.1", server.wyoming_port) as client:
            with contextlib.suppress(ConnectionError):
                for event in request_events:
                    await client.write_event(event)
            received = []
            while not received or received[-1].type == "transcript-chunk":
                received.append(await asyncio.wait_for(client.read_event(), 20))
            return received

    return asyncio.run(run_client())


def send_command(server, audio, width=2):
    chunks = (AudioChunk(8000, width, 1, audio[start : start + 160]).event() for start in range(0, len(audio), 160))
    request_events = Transcribe().event(), AudioStart(8000, width, 1).event(), *chunks, AudioStop().event()
    return [event.data["text"] for event in exchange_events(server, *request_events)]


def test_block_mode_empties_the_transcript_for_an_impostor_or_an_error(store):
    files_before = [path.read_bytes() for path in store.list_voiceprint_files()]
    with run_transcriber(port := find_free_port()), run_proxy(store, port, "--strangers", "block", "--learn") as server:
        assert send_command(server, TARGET_AUDIO) == ["early", str(len(TARGET_AUDIO))]
        assert (
            send_command(server, IMPOSTOR_AUDIO)
            == send_command(server, TARGET_AUDIO, width=7)
            == send_command(server, b"")
            == [""]
        )
        assert exchange_events(server, Event("unknown-request"))[0].type == "unknown-response"
        with socket.create_connection(("127.0.0.1", server.wyoming_port), 10) as connection:
            connection.sendall(b'{"type": "audio-chunk", "payload_length": 99999999999}\n')
            assert b"1 MiB" in connection.makefile("rb").read()
        assert [path.read_bytes() for path in store.list_voiceprint_files()] == files_before
        del store["owner"]
        assert send_command(server, TARGET_AUDIO) == [""]


def test_rejected_command_can_be_assigned_and_unassigned(store):
    with run_transcriber(port := find_free_port()), run_proxy(store, port) as server:
        for audio in (TARGET_AUDIO, IMPOSTOR_AUDIO, encode_pcm(load_clip("stranger-1")[32000:])):
            assert send_command(server, audio)[-1] == str(len(audio))
        *impostor_commands, target_command = server("GET", "/commands")["commands"]
        assert [command["name"] for command in (*impostor_commands, target_command)] == [None, None, "owner"]
        ids = [command["id"] for command in impostor_commands]
        assert "someone else" in server("POST", "/commands/assign", status=422, id=ids[0], name="owner")["error"]
        server("POST", "/commands/assign", id=ids, name="guest")
        server("POST", "/commands/assign", id=target_command["id"], name="owner")
        assert {name: stored.sessions for name, stored in store.items()} == {"guest": 2, "owner": 2}
        for command_id in (ids[0], target_command["id"]):
            server("POST", "/commands/undo", id=command_id)
        assert {name: stored.to_bytes() for name, stored in store.items()} == {"owner": enrol_clip().to_bytes()}


def test_proxy_starts_without_transcriber_or_broker_and_then_publishes_each_command(store):
    name, transcriber_port, broker_port = "a/+/# é", find_free_port(), find_free_port()
    store.rename("owner", name)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(run_proxy(store, transcriber_port, "--mqtt", f"mqtt://127.0.0.1:{broker_port}"))
        assert "does not answer" in exchange_events(server, Describe().event())[0].data["text"]
        stack.enter_context(run_transcriber(transcriber_port))
        assert send_command(server, TARGET_AUDIO)[-1] == str(len(TARGET_AUDIO))

        stack.enter_context(run_broker("-p", broker_port))
        messages = stack.enter_context(subscribe_to_broker(broker_port, "#"))
        assert wait_until(lambda: messages.qsize() == 5, 20)
        discovered = {message.topic: message.payload for message in (messages.get() for _ in range(5))}
        config = json.loads(discovered["homeassistant/sensor/rtsv-default/name/config"])
        assert discovered[config["availability_topic"]] == b"online"
        for audio, expected in ((TARGET_AUDIO, name), (IMPOSTOR_AUDIO, None)):
            send_command(server, audio)
            fields = json.loads((message := messages.get(timeout=5)).payload)
            assert (message.topic, fields["name"]) == (config["state_topic"], expected)
            assert fields["probability"] == pytest.approx(float(bool(expected)), abs=0.4)
    assert server.log.count("No MQTT broker answers") == 1
