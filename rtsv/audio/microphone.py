"""Microphone capture through sounddevice, by default at the device's native sample rate."""

import contextlib
import logging
import queue
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from rtsv.audio.source import Block, Source, check_rate
from rtsv.errors import RtsvError

_QUEUE_SECONDS = 2.0
_MUTED_SECONDS = 2.0
_CALLBACK_TIMEOUT_SECONDS = 1.5  # without a callback
_STARTUP_TIMEOUT_SECONDS = 4.0  # some sound servers take two seconds to make the first callback
_LIST_HINT = "`rtsv devices` lists them"
# sounddevice's wheels for macOS and Windows bundle PortAudio. On those systems, a microphone without permission
# delivers zeros.
_PORTAUDIO_HINTS = {"linux": "install it (on Debian: apt install libportaudio2)"}
_PERMISSION_HINTS = {
    "darwin": "allow this terminal under System Settings > Privacy & Security > Microphone, ",
    "win32": "allow desktop apps under Settings > Privacy & security > Microphone, ",
}


def _import_sounddevice() -> Any:
    try:
        import sounddevice  # noqa: PLC0415 - importing it needs PortAudio, which files do not
    except OSError as error:
        advice = _PORTAUDIO_HINTS.get(sys.platform, "get it with `pip install --force-reinstall sounddevice`")
        raise RtsvError(f"a microphone needs the PortAudio library; {advice}") from error
    return sounddevice


def list_input_devices() -> list[dict[str, Any]]:
    """Return a JSON-serializable record for each input device. Raise `RtsvError` if there is none."""
    sounddevice = _import_sounddevice()
    devices = [
        {
            "index": device["index"],
            "name": device["name"],
            "channels": device["max_input_channels"],
            "sample_rate": round(device["default_samplerate"]),
            "default": device["index"] == sounddevice.default.device[0],
        }
        for device in sounddevice.query_devices()
        if device["max_input_channels"]
    ]
    if not devices:
        raise RtsvError("there is no input device; connect a microphone, and check that this program may use it")
    return devices


class Microphone:
    """An input device. It is selected on construction, so that `sample_rate` is known before capture starts."""

    def __init__(self, device: str | None = None, channel: int | None = None, sample_rate: int | None = None) -> None:
        self._sounddevice, self._channel = _import_sounddevice(), channel or 1
        list_input_devices()
        try:
            self._device = self._sounddevice.query_devices(
                int(device) if device and device.isdecimal() else device, "input"
            )
        except (ValueError, OverflowError, self._sounddevice.PortAudioError) as error:
            raise RtsvError(f"no single input device matches {device or 'the default'!r}; {_LIST_HINT}") from error
        if not 1 <= self._channel <= (channels := self._device["max_input_channels"]):
            raise RtsvError(f"there is no channel {self._channel}: this device has {channels}, counted from 1")
        # A sound server that is asked for fewer channels than the device has mixes the others in.
        self._capture_channels = channels if channel else 1
        self.sample_rate = check_rate(sample_rate or round(self._device["default_samplerate"]))

    @contextlib.contextmanager
    def open_source(self, block_size: int) -> Iterator[Source]:
        """Capture blocks of `block_size` samples until the context exits. A queue overflow becomes a gap."""
        captured: queue.Queue[Block | None] = queue.Queue(int(_QUEUE_SECONDS * self.sample_rate / block_size))
        stopped, lost_samples = threading.Event(), 0

        def on_audio(samples: Any, frame_count: int, _time: Any, status: Any) -> None:
            nonlocal lost_samples
            # PortAudio reports no count, but an overflow loses at least one block.
            lost_samples += frame_count * status.input_overflow
            try:
                captured.put_nowait(Block(samples[:, self._channel - 1].copy(), time.monotonic(), lost_samples))
                lost_samples = 0
            except queue.Full:
                lost_samples += frame_count

        def on_finished() -> None:
            with contextlib.suppress(queue.Full):
                captured.put_nowait(None)

        try:
            stream = self._sounddevice.InputStream(
                self.sample_rate,
                block_size,
                self._device["index"],
                self._capture_channels,
                "float32",
                callback=on_audio,
                finished_callback=on_finished,
            )
            stream.start()
        except self._sounddevice.PortAudioError as error:
            raise RtsvError(
                f"could not open the microphone ({error.args[0]}); close any program that is using it, "
                f"or try another --device"
            ) from error
        try:
            yield Source(self.sample_rate, self._read_blocks(captured, stopped), live=True, stop=stopped.set)
        finally:
            stopped.set()
            stream.close()

    def _read_blocks(self, captured: queue.Queue[Block | None], stopped: threading.Event) -> Iterator[Block]:
        """Yield the `captured` blocks until `stopped` is set. Raise `RtsvError` if the device stops delivering them."""
        timeout, zero_count, warned = _STARTUP_TIMEOUT_SECONDS, 0, False
        while True:
            try:
                block = captured.get(timeout=timeout)
            except queue.Empty:
                block = None
            if stopped.is_set():
                return
            if block is None:
                raise RtsvError(
                    f"the microphone stopped delivering audio; reconnect it, or choose another --device ({_LIST_HINT})"
                )
            timeout = _CALLBACK_TIMEOUT_SECONDS
            # Only a warning: a headset with a noise gate also delivers exact zeros until someone speaks.
            zero_count = 0 if block.samples.any() else zero_count + len(block.samples)
            if zero_count > _MUTED_SECONDS * self.sample_rate and not warned:
                logging.getLogger("rtsv").warning(
                    "The microphone gives pure silence. Unmute it, %sor choose another --device.",
                    _PERMISSION_HINTS.get(sys.platform, ""),
                )
                warned = True
            yield block
