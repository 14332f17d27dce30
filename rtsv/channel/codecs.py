"""Encode-decode round trips through real telephone codecs at 8 kHz. The output may lag by one or two frames."""

import io
from fractions import Fraction
from typing import Any

import av
import numpy as np
import soundfile

from rtsv.frontend.resample import Resampler
from rtsv.frontend.settings import NARROWBAND_RATE
from rtsv.kernel.records import Floats

_GSM_FRAME_SAMPLES = 160
_RAW_GSM = {"samplerate": NARROWBAND_RATE, "channels": 1, "format": "RAW", "subtype": "GSM610"}


class _FifoFile:
    """A file object over a FIFO buffer, for streaming through libsndfile, which only codes whole files.

    It reports a size of `length` bytes, and stores only the unread ones.
    """

    def __init__(self, buffer: bytearray, length: int) -> None:
        self._buffer, self._length, self._position = buffer, length, 0

    def write(self, data: bytes) -> int:
        self._buffer += data
        return len(data)

    def read(self, count: int) -> bytes:
        data = bytes(self._buffer[:count])
        del self._buffer[:count]
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        self._position = offset + (0, self._position, self._length)[whence]

    def tell(self) -> int:
        return self._position


class GsmCodec:
    """GSM 06.10, the full-rate codec of mobile calls."""

    def __init__(self) -> None:
        self._bitstream, self._pending_count = bytearray(), 0
        self._encoder = soundfile.SoundFile(_FifoFile(self._bitstream, 0), "w", **_RAW_GSM)
        self._decoder: Any = None

    def __call__(self, samples: Floats) -> Floats:
        self._encoder.write(np.clip(samples, -1, 1))
        frame_count, self._pending_count = divmod(self._pending_count + len(samples), _GSM_FRAME_SAMPLES)
        if not frame_count:
            return samples[:0]
        if self._decoder is None:  # created late, because libsndfile decodes a frame on opening
            self._decoder = soundfile.SoundFile(_FifoFile(self._bitstream, 33 * 2**25), **_RAW_GSM)
        decoded: Floats = self._decoder.read(frame_count * _GSM_FRAME_SAMPLES, dtype="float32")
        return decoded


def apply_gsm(samples: Floats) -> Floats:
    """Return a whole recording's `samples` after a GSM round trip, with the same length."""
    return GsmCodec()(np.pad(samples, (0, _GSM_FRAME_SAMPLES)))[: len(samples)]


class FFmpegCodec:
    """G.711 as `pcm_mulaw` or `pcm_alaw`, or Opus as `libopus`."""

    def __init__(self, name: str, bit_rate: int = 12000) -> None:
        contexts: list[Any] = [av.CodecContext.create(name, "w"), av.CodecContext.create(name, "r")]
        self._encoder, self._decoder = contexts
        for context in contexts:
            context.sample_rate, context.layout = NARROWBAND_RATE, "mono"
        self._encoder.format, self._encoder.bit_rate = "s16", bit_rate
        self._encoder.time_base = Fraction(1, NARROWBAND_RATE)
        # FFmpeg always decodes Opus at 48 kHz.
        self._resample = Resampler(48000 if name == "libopus" else NARROWBAND_RATE, NARROWBAND_RATE)

    def __call__(self, samples: Floats) -> Floats:
        if not len(samples):
            return samples
        frame = av.AudioFrame.from_ndarray(
            np.rint(np.clip(samples, -1, 1) * 32767).astype(np.int16)[None], "s16", "mono"
        )
        frame.sample_rate = NARROWBAND_RATE
        decoded = [
            output.to_ndarray()[0] for packet in self._encoder.encode(frame) for output in self._decoder.decode(packet)
        ]
        return self._resample(np.concatenate([samples[:0], *decoded]) / np.float32(32767))
