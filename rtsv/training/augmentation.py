"""Random recording conditions for one clip at a time, with real codecs.

They serve the GMMs, the network's back end and calibration. The network's own batches use `neural.channels`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsv.channel import synthesis
from rtsv.channel.codecs import FFmpegCodec, apply_gsm
from rtsv.channel.synthesis import normalize_power
from rtsv.frontend.settings import NARROWBAND_RATE
from rtsv.kernel.records import Floats
from rtsv.training.augmentation_bank import AugmentationBank, Rng
from rtsv.training.corpus import choose_clip

_FFT_STEP = 2560  # every multiple of this times a usual speed is quick to transform
_CURVE_POINTS = 256
_LINE_LEVEL = np.float32(0.05)


class AugmentedSpeech(NamedTuple):
    samples: Floats
    is_wideband: bool  # whether it still holds the voice above 4 kHz
    reverberation: float  # from 0 for a close microphone to 1 where late reflections are as loud as the voice


@dataclass(frozen=True)
class Augmenter:
    """Linear effects are applied together in one transform, which takes a few milliseconds."""

    bank: AugmentationBank

    @property
    def sample_rate(self) -> int:
        return self.bank.sample_rate

    def _get_curve_frequencies(self) -> NDArray[Any]:
        return (np.arange(_CURVE_POINTS) + 0.5) * self.sample_rate / 2 / _CURVE_POINTS

    def draw_equalization(self, rng: Rng, deviation_db: float) -> NDArray[Any]:
        """Return a smooth random curve of gains, like a microphone's response."""
        knots, mels = np.sort(rng.uniform(0, 1, rng.integers(5, 16))), np.log1p(self._get_curve_frequencies() / 700)
        return np.asarray(10 ** (np.interp(mels / mels[-1], knots, rng.normal(0, deviation_db, len(knots))) / 20))

    def compute_band_pass(self, low_hz: float, low_order: float, high_hz: float, high_order: float) -> NDArray[Any]:
        """Return the gains of a Butterworth band-pass filter."""
        hz = self._get_curve_frequencies()
        return np.asarray(((1 + (low_hz / hz) ** (2 * low_order)) * (1 + (hz / high_hz) ** (2 * high_order))) ** -0.5)

    def apply_filters(self, samples: Floats, gains: Any = 1.0, *responses: Floats, speed: float = 1.0) -> Floats:
        """Return `samples` filtered, at unit power. Reverberation wraps round, as if from earlier speech."""
        count = int(len(samples) / speed)
        size = max(-(-count // _FFT_STEP), 1) * _FFT_STEP
        spectrum = np.zeros(size // 2, np.complex64)
        resampled = np.fft.rfft(samples, round(size * speed))[: len(spectrum)]
        spectrum[: len(resampled)] = resampled
        for response in responses:
            spectrum *= np.fft.rfft(response, size)[:-1]
        spectrum.reshape(_CURVE_POINTS, -1)[:] *= np.asarray(gains, np.float32).reshape(-1, 1)
        return normalize_power(np.fft.irfft(spectrum, size)[:count])

    def _measure_reverberation(self, room: Floats) -> float:
        early_end = np.argmax(np.abs(room)) + round(0.016 * self.sample_rate)
        clarity_db = 10 * np.log10(np.sum(room[:early_end] ** 2) / (np.sum(room[early_end:] ** 2) + 1e-12))
        return float(np.clip(1 - clarity_db / 18, 0, 1))

    def add_noise(self, samples: Floats, rng: Rng, snr_db: float) -> Floats:
        return normalize_power(samples) + self.bank.draw_noise(len(samples), rng) * np.float32(10 ** (-snr_db / 20))

    def downsample(self, samples: Floats, gains: Any = 1.0) -> Floats:
        """Return `samples` at 8 kHz, and at the level of a telephone line."""
        passband = gains * self.compute_band_pass(1, 1, 0.48 * NARROWBAND_RATE, 60)
        return self.apply_filters(samples, passband)[:: self.sample_rate // NARROWBAND_RATE] * _LINE_LEVEL

    def upsample(self, samples: Floats, rng: Rng | None = None) -> Floats:
        """Return 8 kHz `samples` at `sample_rate`. With `rng`, some get the image that a cheap resampler leaves."""
        if self.sample_rate == NARROWBAND_RATE:
            return samples
        choice = rng.random() if rng else 1.0
        if rng and 0.25 <= choice < 0.6:  # a short filter, which passes the start of the image
            offsets = np.arange(-(half_length := int(rng.integers(6, 32))), half_length + 1)
            taps = np.sinc(offsets / 2) * np.kaiser(len(offsets), rng.uniform(4, 9))
            return np.convolve(np.column_stack([samples, 0 * samples]).ravel(), taps.astype(np.float32), "same")
        if rng and choice < 0.25:
            repeated = np.repeat(samples, 2)
            return repeated if rng.random() < 0.4 else (repeated + np.roll(repeated, 1)) * np.float32(0.5)
        return self.apply_filters(samples, speed=NARROWBAND_RATE / self.sample_rate)

    def apply_telephone(self, samples: Floats, rng: Rng) -> Floats:
        """Return `samples` through a random telephone line, at 8 kHz."""
        edges = rng.uniform(100, 380), rng.uniform(2, 5), rng.uniform(3200, 3800), rng.uniform(6, 30)
        line = self.downsample(samples, self.compute_band_pass(*edges) * self.draw_equalization(rng, rng.uniform(0, 4)))
        return apply_gsm(line) if rng.random() < 0.6 else line

    def apply_random_channel(self, samples: Floats, rng: Rng) -> AugmentedSpeech:
        """Return `samples` through a draw from all the conditions, some of which change little."""
        line = rng.choice(["wide", "narrow", "telephone"], p=[0.74, 0.06, 0.2])
        is_telephone, bank = line == "telephone", self.bank
        responses = [bank.draw_room(rng)] if rng.random() < (0.2 if is_telephone else 0.35) else []
        is_degraded = is_telephone or bool(responses)
        reverberation = self._measure_reverberation(responses[0]) if responses else 0.0
        if bank.loudspeakers and rng.random() < (0.1 if is_telephone else 0.03):
            responses.append(choose_clip(bank.loudspeakers, rng).read(0, self.sample_rate // 4))
        gains = self.draw_equalization(rng, rng.uniform(0, 5) * (rng.random() < 0.7))
        if rng.random() < 0.3:
            edges = rng.uniform(40, 250), rng.uniform(1, 3), rng.uniform(5000, 12000), rng.uniform(2, 20)
            gains *= self.compute_band_pass(*edges)
        samples, choice = self.apply_filters(samples, gains, *responses), rng.random()
        if choice < 0.58:
            samples = self.add_noise(samples, rng, rng.uniform(7, 28) if is_degraded else rng.uniform(0, 22))
        elif choice < 0.68:
            samples += bank.draw_talker(len(samples), rng) * np.float32(10 ** (-rng.uniform(9, 24) / 20))
        if rng.random() < 0.04:
            samples = np.tanh(samples * np.float32(rng.uniform(0.2, 0.8)))
        if line == "wide":
            return AugmentedSpeech(samples, True, reverberation)
        samples = self.apply_telephone(samples, rng) if is_telephone else self.downsample(samples)
        if not is_telephone and rng.random() < 0.5:
            samples = FFmpegCodec("libopus", int(rng.integers(8000, 20000)))(samples)
        samples = self.upsample(samples, rng)
        if rng.random() < 0.15:
            samples = self.add_noise(samples, rng, rng.uniform(20, 45))
        return AugmentedSpeech(samples, False, reverberation)

    def generate_non_speech(self, rng: Rng) -> Floats:
        """Return a sound that must never be accepted, and that varies enough to pass an energy detector."""
        choice, bank = rng.random(), self.bank
        arguments = bank.loop_length, self.sample_rate, rng
        if choice < 0.4:
            generators = (*[synthesis.generate_music] * 3, synthesis.generate_beeps, synthesis.generate_clicks)
            sound = generators[rng.integers(5)](*arguments)
        elif choice < 0.5:
            tone = (synthesis.generate_siren, synthesis.generate_hum)[rng.integers(2)](*arguments)
            sound = synthesis.modulate_gain(tone, self.sample_rate, rng)
        else:
            is_babble = choice < 0.6
            sound = (
                bank.draw_babble(int(rng.integers(7, 16)), rng) if is_babble else bank.draw_noise(bank.loop_length, rng)
            )
            sound = synthesis.modulate_gain(sound, self.sample_rate, rng) if rng.random() < 0.5 else sound
        sound = self.apply_filters(sound, 1.0, bank.draw_room(rng)) if rng.random() < 0.25 else normalize_power(sound)
        sound = sound + synthesis.generate_coloured_noise(*arguments, 1.0) * np.float32(10 ** -rng.uniform(0.5, 4))
        return self.upsample(self.apply_telephone(sound, rng)) if rng.random() < 0.2 else sound
