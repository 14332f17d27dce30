"""A simulated channel: room, noise, handset, band-pass, clipping, codec and packet loss, in that order."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rtsv.channel.codecs import FFmpegCodec, GsmCodec
from rtsv.channel.effects import AdditiveNoise, PacketLoss
from rtsv.channel.filters import Filter, design_band_pass
from rtsv.frontend.resample import Resampler
from rtsv.frontend.settings import NARROWBAND_RATE
from rtsv.kernel.records import Floats

type Effect = Callable[[Floats], Floats]

CODECS: dict[str, Callable[[], Effect]] = {
    "gsm": GsmCodec,
    "mulaw": lambda: FFmpegCodec("pcm_mulaw"),
    "alaw": lambda: FFmpegCodec("pcm_alaw"),
    "opus": lambda: FFmpegCodec("libopus"),
}
_LINE_RMS = 0.05  # -26 dBFS, the nominal input level of telephone codecs
_BLOCK_SIZE = 32000


def _normalize_energy(response: Floats) -> Floats:
    return np.asarray(response / (np.linalg.norm(response) + 1e-20), np.float32)


@dataclass(frozen=True)
class Channel:
    """A channel's settings. `snr_db` and `clip_db` are relative to the mean power of the whole recording."""

    sample_rate: int  # of the audio and of the arrays below
    room: Floats | None = None  # `room` and `handset` are impulse responses
    handset: Floats | None = None
    noise: Floats | None = None
    snr_db: float = 15.0
    band: bool = False  # 300-3400 Hz
    clip_db: float | None = None
    codec: str | None = None
    loss: float = 0.0  # the packet loss probability

    def _build_effects(self, power: float, sample_count: int, rng: np.random.Generator) -> Iterator[Effect]:
        """Yield the effects after the room, for a signal of `sample_count` samples with mean `power`."""
        if self.noise is not None:
            yield AdditiveNoise(self.noise, power / 10 ** (self.snr_db / 10), sample_count, rng)
        if self.handset is not None:
            yield Filter(_normalize_energy(self.handset))
        if self.band:
            yield Filter(design_band_pass(self.sample_rate))
        if self.clip_db is not None:
            clip_level = np.float32(np.sqrt(power) * 10 ** (self.clip_db / 20))
            yield lambda samples: np.clip(samples, -clip_level, clip_level)
        if self.codec:
            codec, gain = CODECS[self.codec](), np.float32(_LINE_RMS / np.sqrt(power))
            yield Resampler(self.sample_rate, NARROWBAND_RATE)
            yield lambda samples: codec(samples * gain) / gain
            yield Resampler(NARROWBAND_RATE, self.sample_rate)
        if self.loss:
            yield PacketLoss(self.loss, self.sample_rate, rng)

    def process_chunks(self, chunks: Iterable[Floats], seed: int = 0) -> Iterator[Floats]:
        """Yield the processed `chunks`, with the same total sample count.

        The input is spooled to an unnamed temporary file until its mean power is known.
        """
        room = Filter([1] if self.room is None else _normalize_energy(self.room))
        energy, sample_count = 1e-20, 0
        with tempfile.TemporaryFile() as spool:
            for samples in chunks if self.room is None else map(room, chunks):
                spool.write(samples.astype(np.float32).tobytes())
                energy, sample_count = energy + float(np.sum(samples**2, dtype=float)), sample_count + len(samples)
            spool.seek(0)
            effects = list(
                self._build_effects(energy / max(sample_count, 1), sample_count, np.random.default_rng(seed))
            )
            blocks = (np.frombuffer(data, np.float32) for data in iter(lambda: spool.read(4 * _BLOCK_SIZE), b""))
            padding = np.zeros(self.sample_rate // 10, np.float32)  # flushes the codec
            for samples in itertools.chain(blocks, [padding]):
                for effect in effects:
                    samples = effect(samples)  # noqa: PLW2901
                yield np.array(samples[:sample_count])
                sample_count -= min(sample_count, len(samples))

    def __call__(self, samples: Floats, seed: int = 0) -> Floats:
        return np.concatenate(list(self.process_chunks([samples], seed)))
