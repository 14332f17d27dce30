# /// script
# requires-python = "==3.14.*"
# dependencies = [
#     "homeassistant==2026.12.4",
#     # The requirements of its wyoming, mqtt and assist_pipeline integrations, as their manifests pin them.
#     "aiohasupervisor==0.11.0",
#     "gazetteer-matcher==1.1.0",
#     "ha-ffmpeg==3.2.2",
#     "hassil==3.13.1",
#     "home-assistant-intents==2026.12.1",
#     "mutagen==1.48.1",
#     "paho-mqtt==2.1.0",
#     "pymicro-vad==1.0.1",
#     "pyspeex-noise==1.0.2",
#     "wyoming==1.11.0",
# ]
# ///
"""The manual's automation in real Home Assistant, with mosquitto and a slow transcriber, on overlapping commands.

Run it with `uv run benchmarks/home_automation.py`. It needs `rtsv`, `device-sim` and `mosquitto` on the PATH, and
uses only loopback. The exit status is 1 if an automation ran for the guest, or if the manual's missed the member.
"""

import argparse
import asyncio
import collections
import contextlib
import itertools
import random
import re
import subprocess
import sys
import tempfile
import wave
from pathlib import Path
from unittest import mock

import yaml
from home import CHUNK_BYTES, DEMO_DIRECTORY, find_free_port, start_server
from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.components import assist_pipeline, stt
from homeassistant.components.http.config import async_get_and_load_store
from homeassistant.components.network import util as network_util
from homeassistant.helpers import trace
from homeassistant.setup import async_setup_component
from wyoming.asr import Transcript
from wyoming.event import async_read_event, async_write_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info

MANUAL_PATH = Path(__file__).parent.parent / "docs/home-assistant.md"
# Both say the same words. Home Assistant ignores the punctuation, which tells the check whose command an action is for.
TRANSCRIPTS = {"member": " Open the garage.", "guest": " Open the garage!"}
SPEAKERS_BY_TRANSCRIPT = {text.strip(): speaker for speaker, text in TRANSCRIPTS.items()}
CLIP_NAMES = {"member": "owner", "guest": "stranger-1"}
COMMAND_SECONDS, PAIR_INTERVAL_SECONDS, MAX_OFFSET_SECONDS = 3, 3, 1.5
TRANSCRIPT_DELAY_SECONDS, LONG_DELAY_SECONDS, LONG_DELAY_COUNT = (2, 4), 31, 4
# A sentence trigger that reads the sensor, which is shared by all commands.
SENSOR_AUTOMATION = {
    "mode": "parallel",
    "triggers": [{"trigger": "conversation", "command": "open the garage"}],
    "conditions": [{"condition": "state", "entity_id": "sensor.rtsv_speaker", "state": "Ada"}],
    "actions": [{"action": "check.record_sensor_run"}],
}


def load_commands(directory):
    """Return each speaker's command as 16 kHz PCM."""
    commands = {}
    for speaker, name in CLIP_NAMES.items():
        path = directory / f"{name}.wav"
        subprocess.run(["device-sim", "degrade", DEMO_DIRECTORY / f"{name}.opus", path, "--wideband"], check=True)
        with wave.open(str(path)) as file:
            commands[speaker] = file.readframes(COMMAND_SECONDS * 16000)
    return commands


async def start_transcriber(commands, rng):
    """Start a transcriber that identifies each of `commands` by its bytes and replies late, and return its port."""
    speakers_by_audio = {audio: speaker for speaker, audio in commands.items()}
    artifact = {"attribution": Attribution("", ""), "installed": True, "description": None, "version": None}
    info = Info(asr=[AsrProgram("slow", models=[AsrModel("slow", languages=["en"], **artifact)], **artifact)])
    delays = itertools.chain(
        [LONG_DELAY_SECONDS] * LONG_DELAY_COUNT, (rng.uniform(*TRANSCRIPT_DELAY_SECONDS) for _ in itertools.count())
    )

    async def handle_connection(reader, writer):
        audio = bytearray()
        with contextlib.closing(writer):
            while event := await async_read_event(reader):
                audio += event.payload or b""
                if event.type == "describe":
                    await async_write_event(info.event(), writer)
                elif event.type == "audio-stop":
                    await asyncio.sleep(next(delays))
                    await async_write_event(Transcript(TRANSCRIPTS[speakers_by_audio[bytes(audio)]]).event(), writer)

    return (await asyncio.start_server(handle_connection, "127.0.0.1", 0)).sockets[0].getsockname()[1]


async def add_integration(hass, domain, user_input):
    """Add `domain` through its config flow, as a user does, and return the title of the entry."""
    form = await hass.config_entries.flow.async_init(domain, context={"source": "user"})
    return (await hass.config_entries.flow.async_configure(form["flow_id"], user_input))["result"].title


async def start_home_assistant(stack, directory, broker_port, proxy_port):
    """Return Home Assistant with only the integrations that a voice automation needs, and its pipeline's id.

    Its own bootstrap would also load the frontend, analytics and discovery.
    """
    # Home Assistant finds its own address by connecting a socket to a public one.
    stack.enter_context(mock.patch.object(network_util, "async_get_source_ip", return_value="127.0.0.1"))
    hass = core.HomeAssistant(str(directory))
    stack.push_async_callback(hass.async_stop, force=True)
    loader.async_setup(hass)
    hass.config.skip_pip = True
    (manual_automation,) = re.findall(r"```yaml\n(alias:.*?)```", MANUAL_PATH.read_text(), re.DOTALL)
    config = {
        "http": {"server_host": ["127.0.0.1"], "server_port": find_free_port()},
        "ffmpeg": {"ffmpeg_bin": "true"},  # the wyoming integration loads it, but only speech synthesis runs it
        "automation": [yaml.safe_load(manual_automation), SENSOR_AUTOMATION],
    }
    (directory / "configuration.yaml").write_text(yaml.safe_dump(config))  # the mqtt integration rereads it
    hass.config_entries = config_entries.ConfigEntries(hass, config)
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    for domain in ("homeassistant", "http", "assist_pipeline"):
        if not await async_setup_component(hass, domain, config):
            raise RuntimeError(f"the {domain} integration failed to load")
    await (await async_get_and_load_store(hass)).async_promote_pending()  # or the http settings revert in 5 minutes
    await hass.async_start()
    other_settings = {"set_client_cert": False, "set_ca_cert": "off"}
    await add_integration(hass, "mqtt", {"broker": "127.0.0.1", "port": broker_port, "other_settings": other_settings})
    title = await add_integration(hass, "wyoming", {"host": "127.0.0.1", "port": proxy_port})
    await async_setup_component(hass, "automation", config)
    async with asyncio.timeout(60):
        while not hass.states.get("sensor.rtsv_speaker"):
            await asyncio.sleep(0.1)
    await asyncio.sleep(3)  # Home Assistant batches its MQTT subscriptions
    (engine,), pipeline = hass.states.async_entity_ids("stt"), assist_pipeline.async_get_pipeline(hass)
    await assist_pipeline.async_update_pipeline(hass, pipeline, stt_engine=engine, stt_language="en")
    print(
        f"The proxy is listed as {title!r}, with {stt.async_get_speech_to_text_engine(hass, engine).audio_processing}"
    )
    return hass, pipeline.id


def install_counters(hass):
    """Return a counter by speaker for each row of the report. The automations' actions only increment theirs."""
    counts = collections.defaultdict(collections.Counter)

    def register_action(domain, service, row):
        @core.callback
        def count_run(_):
            trigger = trace.variables_cv.get()["trigger"]
            text = trigger["sentence"] if "sentence" in trigger else trigger["payload_json"]["text"]
            counts[row][SPEAKERS_BY_TRANSCRIPT[text.strip()]] += 1

        counts[row].clear()
        hass.services.async_register(domain, service, count_run)

    @core.callback
    def count_accept(event):
        state = event.data["new_state"]
        if state and state.entity_id == "event.rtsv_command" and state.attributes.get("name") == "Ada":
            counts["event"][SPEAKERS_BY_TRANSCRIPT[state.attributes["text"].strip()]] += 1

    register_action("cover", "open_cover", "manual")
    register_action("check", "record_sensor_run", "sensor")
    hass.bus.async_listen("state_changed", count_accept)
    return counts


async def run_command(hass, pipeline_id, audio, start_delay):
    """Speak `audio` to the Assist pipeline in real time after `start_delay` seconds, and return its spoken reply."""
    events = {}

    async def stream_chunks():
        for index, offset in enumerate(range(0, len(audio), CHUNK_BYTES)):
            yield audio[offset : offset + CHUNK_BYTES]
            if index % 10 == 0:
                await asyncio.sleep(0.1)

    await asyncio.sleep(start_delay)
    await assist_pipeline.async_pipeline_from_audio_stream(
        hass,
        context=core.Context(),
        event_callback=lambda event: events.update({event.type: event.data}),
        stt_metadata=stt.SpeechMetadata("en", "wav", "pcm", 16, 16000, 1),
        stt_stream=stream_chunks(),
        pipeline_id=pipeline_id,
        audio_settings=assist_pipeline.AudioSettings(is_vad_enabled=False),
        end_stage=assist_pipeline.PipelineStage.INTENT,
    )
    if "error" in events:
        raise RuntimeError(events["error"])
    return events["intent-end"]["intent_output"]["response"]["speech"]["plain"]["speech"]


async def run_check(pair_count):
    """Run `pair_count` pairs of overlapping commands, print the report, and return whether the check passed."""
    async with contextlib.AsyncExitStack() as stack:
        directory, rng = Path(stack.enter_context(tempfile.TemporaryDirectory())), random.Random(0)
        store_options = ["--store", directory / "store"]
        subprocess.run(["rtsv", "enroll", "Ada", DEMO_DIRECTORY / "owner-enrol.opus", *store_options], check=True)
        commands, broker_port, proxy_port = load_commands(directory), find_free_port(), find_free_port()
        start_server(stack, broker_port, "mosquitto", "-p", broker_port)
        options = ["--wyoming", f"tcp://127.0.0.1:{proxy_port}", "--mqtt", f"mqtt://127.0.0.1:{broker_port}"]
        options += ["--transcriber", f"tcp://127.0.0.1:{await start_transcriber(commands, rng)}"]
        start_server(stack, proxy_port, "rtsv", "serve", "--port", 0, *store_options, *options)
        hass, pipeline_id = await start_home_assistant(stack, directory, broker_port, proxy_port)
        counts = install_counters(hass)
        replies = await asyncio.gather(
            *(
                run_command(
                    hass, pipeline_id, audio, index * PAIR_INTERVAL_SECONDS + rng.uniform(0, MAX_OFFSET_SECONDS)
                )
                for index in range(pair_count)
                for audio in commands.values()
            )
        )
        await asyncio.sleep(2)  # for the last MQTT message, and then the sensor's expiry
        print(f"Replies: {dict(collections.Counter(replies))}")
        print(f"2 s after the last command, the sensor is {hass.states.get('sensor.rtsv_speaker').state!r}.")
        print(f"\n| Of {pair_count} commands each | Member | Guest |\n| --- | --- | --- |")
        for row, title in {
            "event": "The event entity names Ada",
            "manual": "The manual's automation runs",
            "sensor": "A sentence trigger with a condition on the sensor runs",
        }.items():
            print(f"| {title} | {counts[row]['member']} | {counts[row]['guest']} |")
        return counts["manual"]["member"] == pair_count and not any(row["guest"] for row in counts.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100, help="of one command by the member and one by the guest")
    sys.exit(not asyncio.run(run_check(parser.parse_args().pairs)))
