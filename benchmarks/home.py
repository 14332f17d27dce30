"""Home Assistant's own Wyoming client, through the proxy to Whisper, with mosquitto: transcripts and added latency.

Run it with the Python of an environment that has `homeassistant`, `wyoming`, `paho-mqtt` and `wyoming-faster-whisper`
with its `transformers` extra. It needs `rtsv` and `mosquitto` on the PATH.
"""

import asyncio
import contextlib
import json
import queue
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import types
import wave
from pathlib import Path

import homeassistant.config_entries  # noqa: F401 - must come first, to avoid a circular import among its components
from homeassistant.components.wyoming.stt import WyomingSttProvider
from paho.mqtt import client as paho
from wyoming.asr import Transcript
from wyoming.event import async_read_event, async_write_event

DEMO_DIRECTORY = Path(__file__).parent.parent / "rtsv/data/demo"
CHUNK_BYTES, REPEAT_COUNT = 320, 20


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start_server(stack, port, *command):
    """Run `command` until `stack` closes, and return `port` once it accepts connections."""
    stack.callback(stack.enter_context(subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)).terminate)
    for _ in range(3000):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return port
        select.select([], [], [], 0.1)  # Home Assistant forbids `time.sleep` in a running loop
    raise TimeoutError(command)


async def transcribe_audio(port, audio):
    """Return the transcript of `audio`, and the seconds from the end of the audio to its arrival."""
    provider, end_times = object.__new__(WyomingSttProvider), []
    provider.service = types.SimpleNamespace(host="127.0.0.1", port=port)

    async def stream_chunks():
        for offset in range(0, len(audio), CHUNK_BYTES):
            yield audio[offset : offset + CHUNK_BYTES]
            await asyncio.sleep(0.01)
        end_times.append(time.perf_counter())

    result = await provider.async_process_audio_stream(types.SimpleNamespace(language="en"), stream_chunks())
    return result.text, time.perf_counter() - end_times[0]


async def handle_stub_request(reader, writer):
    """Reply with a fixed transcript. Whisper's latency varies far more than the proxy adds, so this is the baseline."""
    while event := await async_read_event(reader):
        if event.type == "audio-stop":
            await async_write_event(Transcript("text").event(), writer)
    writer.close()


async def main():
    with contextlib.ExitStack() as stack:
        directory, published_names, clips = Path(stack.enter_context(tempfile.TemporaryDirectory())), queue.Queue(), {}
        subprocess.run(["rtsv", "enroll", "Ada", DEMO_DIRECTORY / "owner-enrol.opus", "--store", directory], check=True)
        for name in ("owner", "stranger-1"):
            subprocess.run(
                ["device-sim", "degrade", DEMO_DIRECTORY / f"{name}.opus", directory / f"{name}.wav", "--wideband"],
                check=True,
            )
            with wave.open(str(directory / f"{name}.wav")) as file:
                clips[name] = file.readframes(3 * 16000)
        broker_port = start_server(stack, port := find_free_port(), "mosquitto", "-p", port)
        options = ["--stt-library", "transformers", "--model", "openai/whisper-tiny", "--data-dir", directory]
        uri = f"tcp://127.0.0.1:{(port := find_free_port())}"
        whisper_port = start_server(stack, port, sys.executable, "-m", "wyoming_faster_whisper", "--uri", uri, *options)
        stub_port = (await asyncio.start_server(handle_stub_request, "127.0.0.1", 0)).sockets[0].getsockname()[1]

        def start_proxy(transcriber_port):
            options = [
                "--transcriber",
                f"tcp://127.0.0.1:{transcriber_port}",
                "--mqtt",
                f"mqtt://127.0.0.1:{broker_port}",
            ]
            options += ["--wyoming", f"tcp://127.0.0.1:{(port := find_free_port())}", "--strangers", "block"]
            return start_server(stack, port, "rtsv", "serve", "--port", 0, "--store", directory, *options)

        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.on_message = lambda _, __, message: published_names.put(json.loads(message.payload)["name"])
        client.connect("127.0.0.1", broker_port)
        client.subscribe("rtsv/default/speaker")
        client.loop_start()
        whisper_proxy_port, stub_proxy_port = start_proxy(whisper_port), start_proxy(stub_port)
        for name, audio in clips.items():
            transcript, _ = await transcribe_audio(whisper_proxy_port, audio)
            print(f"{name}: transcript {transcript!r}, name {published_names.get(timeout=1)!r}")
        added_latencies = [
            (await transcribe_audio(stub_proxy_port, clips["owner"]))[1]
            - (await transcribe_audio(stub_port, clips["owner"]))[1]
            for _ in range(REPEAT_COUNT)
        ]
        median_ms, max_ms = 1000 * statistics.median(added_latencies), 1000 * max(added_latencies)
        print(f"The proxy adds {median_ms:.1f} ms, and at most {max_ms:.1f} ms.")


if __name__ == "__main__":
    asyncio.run(main())
