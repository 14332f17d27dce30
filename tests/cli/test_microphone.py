"""Live capture, through sounddevice and a real PulseAudio server whose null sink acts as the microphone."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from rtsv.audio.files import open_audio
from tests.support import (
    TARGET_FILE,
    assert_error,
    build_command,
    load_clip,
    parse_json_lines,
    require_dependency,
    run_cli,
    wait_until,
    write_wav,
)


@pytest.fixture
def pulseaudio(monkeypatch, request):
    require_dependency(shutil.which("pulseaudio") and shutil.which("paplay"), "PulseAudio")
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("PULSE_SERVER", f"unix:{directory}/socket")
        modules = [
            f"module-native-protocol-unix socket={directory}/socket auth-anonymous=1",
            f"module-null-sink sink_name=mic rate=48000 channels={getattr(request, 'param', 1)} norewinds=1",
        ]
        arguments = [
            "pulseaudio",
            "-n",
            "--daemonize=no",
            "--exit-idle-time=-1",
            "--use-pid-file=no",
            *(f"--load={module}" for module in modules),
        ]
        with subprocess.Popen(
            arguments, env={**os.environ, "HOME": directory, "XDG_RUNTIME_DIR": directory}, stderr=subprocess.DEVNULL
        ) as process:
            try:
                assert wait_until(
                    lambda: subprocess.run(["pactl", "info"], capture_output=True, check=False).returncode == 0
                )
                yield process
            finally:
                process.kill()


@contextlib.contextmanager
def run_with_microphone(tmp_path, clip_name, *arguments):
    """Start `rtsv` with `arguments`, play `clip_name` once it is capturing, and yield the process."""
    with subprocess.Popen(
        build_command(*arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        player = None
        try:
            assert any(line.startswith(("Listening", "Read this aloud")) for line in process.stderr)
            if clip_name:
                player = subprocess.Popen(
                    [
                        "paplay",
                        "-d",
                        "mic",
                        "--latency-msec=200",
                        write_wav(tmp_path / "voice.wav", load_clip(clip_name)),
                    ]
                )
            yield process
        finally:
            for child in filter(None, (process, player)):
                child.kill()
                child.wait()


def test_live_diarization_names_the_speaker_and_replays_exactly(pulseaudio, store, tmp_path):
    arguments = "--diarize", "--json", "--timeout", 5
    with run_with_microphone(tmp_path, "owner", "listen", "--record", tmp_path / "a.rtsv", *arguments) as process:
        assert process.wait(30) == 0
        output = process.stdout.read()
    assert {event["label"] for event in parse_json_lines(output)} == {"owner"}
    assert run_cli("replay", tmp_path / "a.rtsv", "--fast", *arguments).stdout == output


def test_enrol_and_verify_live_and_replay_the_recording_exactly(pulseaudio, empty_store, tmp_path):
    assert any(device["default"] for device in parse_json_lines(run_cli("devices", "--json").stdout))
    with run_with_microphone(tmp_path, "owner-enrol", "enroll", "target", "--seconds", 12) as enrol_process:
        assert enrol_process.wait(60) == 0
    assert empty_store["target"].speech_seconds == pytest.approx(12, abs=1)  # a quiet last word may be excluded

    with run_with_microphone(tmp_path, "stranger-1", "listen", "target", "--once", "--timeout", 10) as impostor_process:
        assert impostor_process.wait(30) == 1
        assert "accept" not in impostor_process.stdout.read()
    assert {path.name for path in tmp_path.iterdir()} == {"store", "voice.wav"}

    recording = tmp_path / "live.rtsv"
    with run_with_microphone(
        tmp_path, "owner", "listen", "--json", "--timeout", 7, "--record", recording, "--transport", "ipc"
    ) as target_process:
        live_output = target_process.stdout.read()
        assert target_process.wait(30) == 0
    assert parse_json_lines(live_output)[-1]["name"] == "target"
    assert (
        run_cli("replay", recording, "--json", "--fast").stdout
        == run_cli("replay", recording, "--json").stdout
        == live_output
    )


def test_listen_learns_from_the_turn_events_of_the_bus(pulseaudio, store, tmp_path):
    assert "unlabelled_all_sums" not in store["owner"].arrays
    with run_with_microphone(tmp_path, "owner", "listen", "--learn", "--timeout", 6, "--transport", "ipc") as process:
        assert process.wait(60) == 0
    assert store["owner"].arrays["unlabelled_all_sums"].any()


def test_muted_input_warns_and_a_truncated_recording_is_readable(pulseaudio, store, tmp_path):
    with run_with_microphone(
        tmp_path, None, "listen", "--record", tmp_path / "cut.rtsv", "--timeout", 20
    ) as listen_process:
        assert any("Unmute it" in line for line in listen_process.stderr)
    source = open_audio(tmp_path / "cut.rtsv")
    assert sum(len(block.samples) for block in source.blocks) > 1.5 * source.sample_rate


def test_device_disconnection_is_an_error(pulseaudio, store, tmp_path):
    with run_with_microphone(tmp_path, "owner", "listen", "owner") as listen_process:
        assert any("accept" in line for line in listen_process.stdout)
        pulseaudio.kill()
        assert listen_process.wait(10) == 2
        assert "reconnect it" in listen_process.stderr.read()


@pytest.mark.parametrize("pulseaudio", [2], indirect=True)
@pytest.mark.parametrize("channel", [1, 2])
def test_channel_option_captures_only_that_channel(pulseaudio, tmp_path, channel):
    from rtsv.audio.microphone import Microphone

    tones = 0.3 * np.sin(2 * np.pi * np.arange(4 * 48000)[:, None] * [500, 2000] / 48000)
    play_command = ["paplay", "-d", "mic", "--latency-msec=200", write_wav(tmp_path / "tones.wav", tones, 48000)]
    script = f"from {Microphone.__module__} import Microphone\nimport itertools, sys\n"
    script += f"with Microphone(None, {channel}, 48000).open_source(4800) as source:\n"
    script += "    blocks = (b.samples.tobytes() for b in source.blocks if b.samples.std() > 0.05)\n"
    script += "    sys.stdout.buffer.write(next(itertools.islice(blocks, 3, None)))"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as listen_process:
        while listen_process.poll() is None:
            subprocess.run(play_command, check=True)
        levels = np.abs(np.fft.rfft(np.frombuffer(listen_process.stdout.read(), np.float32)))[[50, 200]]
    assert levels[channel - 1] > 100 * levels[2 - channel]


@pytest.mark.parametrize(
    ("platform", "expected_hint"), [("darwin", "pip install"), ("win32", "pip install"), ("linux", "apt")]
)
def test_missing_portaudio_hint_matches_the_platform(platform, expected_hint, tmp_path, monkeypatch):
    from rtsv.audio.microphone import list_input_devices

    (tmp_path / "sounddevice.py").write_text("raise OSError")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "sounddevice", raising=False)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match=expected_hint):
        patch.setattr(sys, "platform", platform)
        list_input_devices()


def test_invalid_device_or_channel_is_an_error(pulseaudio, store):
    assert_error(run_cli("listen", "--device", "no such thing"), "rtsv devices")
    assert_error(run_cli("listen", "--channel", 99), "no channel 99")


_SOUNDDEVICE_STUB = """
class PortAudioError(Exception): pass
class default: device = (0, 0)
DEVICES = [{{"index": 0, "name": "mic", "max_input_channels": {channels}, "default_samplerate": 48000.0}}]
def query_devices(device=None, kind=None): return DEVICES[0] if kind else DEVICES
def InputStream(*arguments, **options): raise PortAudioError("Device unavailable")
"""


@pytest.mark.parametrize(
    ("module", "expected_hint"),
    [
        ("raise OSError('PortAudio library not found')", "apt install libportaudio2"),
        (_SOUNDDEVICE_STUB.format(channels=0), "connect a microphone"),
        (_SOUNDDEVICE_STUB.format(channels=1), "close any program that is using it"),
    ],
)
def test_missing_portaudio_or_unavailable_device_gives_a_hint(store, tmp_path, module, expected_hint):
    (tmp_path / "sounddevice.py").write_text(module)
    assert_error(run_cli("listen", env={"PYTHONPATH": str(tmp_path)}), expected_hint)
    assert run_cli("replay", TARGET_FILE, "--fast", env={"PYTHONPATH": str(tmp_path)}).returncode == 0
