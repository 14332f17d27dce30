"""Random recording channels for a batch of training speech, as tensor operations that run on any device.

A signal is a row of Fourier coefficients without the Nyquist bin, so every linear effect is one product. Convolution
is circular: the reverberation that wraps round to the start stands for that of earlier speech.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rtsv.training.neural.rooms import DIRECT_INDEX
from rtsv.training.neural.sampling import ClipBank, Random, accumulate_weights

CURVE_POINTS = 512  # of a smooth frequency response. A signal's bin count is a multiple of it.
_DIRECT_SAMPLES = 32  # after the direct sound, before the first reflection
_NYQUIST_HZ = 4000.0  # of telephone audio
_NARROWBAND_SHARE = 0.06  # that were 8 kHz audio without a telephone line


class ChannelOptions(NamedTuple):
    """The share of channels that have each effect, and the largest deviation of the equaliser."""

    room: float
    noise: float
    telephone: float
    equalizer_db: float


class ChannelMaterial(NamedTuple):
    sounds: ClipBank  # none is speech
    sound_weights: NDArray[np.float64]
    rooms: NDArray[np.floating]  # aligned impulse responses
    room_weights: NDArray[np.float64]
    loudspeakers: NDArray[np.floating]  # impulse responses


def _scale_signals(signals: Tensor, gains: Tensor) -> Tensor:
    """Multiply each of `gains.shape[1]` equal bands by its gain, in real arithmetic, which is several times faster."""
    parts = torch.view_as_real(signals).view(*gains.shape, -1) * gains[:, :, None]
    return torch.view_as_complex(parts.view(len(signals), -1, 2))


def normalize_power(signals: Tensor, amplitudes: Tensor | float = 1.0) -> Tensor:
    norms = torch.linalg.vector_norm(torch.view_as_real(signals).flatten(1), dim=1, keepdim=True)
    return _scale_signals(signals, amplitudes / (norms + 1e-9))


def _build_spline_basis(axis: NDArray[np.float64], knot_count: int) -> NDArray[np.float64]:
    return np.array([np.interp(axis, np.linspace(axis[0], axis[-1], knot_count), row) for row in np.eye(knot_count)])


class ChannelSimulator:
    def __init__(self, material: ChannelMaterial, sample_rate: int, options: ChannelOptions, device: torch.device):
        self._sounds, self._options, self._is_wideband = material.sounds, options, sample_rate > 2 * _NYQUIST_HZ
        self._sound_weights = accumulate_weights(material.sound_weights, device)
        self._room_weights = accumulate_weights(material.room_weights, device)
        hz = (np.arange(CURVE_POINTS) + 0.5) * sample_rate / 2 / CURVE_POINTS
        mels, octaves, taps = np.log1p(hz / 700), np.log1p(hz / 120), np.arange(material.rooms.shape[1])
        splines = (0.6, mels, 5), (0.75, octaves, 13), (0.35, mels, 31)  # a tilt, broad resonances and narrow ones
        arrays = (
            hz,
            np.vstack([weight * _build_spline_basis(axis, knot_count) for weight, axis, knot_count in splines]),
            material.rooms,
            np.abs(np.fft.rfft(material.loudspeakers, 2 * CURVE_POINTS))[:, :CURVE_POINTS],
            taps == DIRECT_INDEX,
            taps > DIRECT_INDEX + _DIRECT_SAMPLES,
        )
        self._hz, self._splines, self._rooms, self._loudspeakers, self._impulse, self._is_reflection = (
            torch.tensor(array, dtype=torch.float32, device=device) for array in arrays
        )

    def _draw_equalizer(self, random: Random, deviation_db: Tensor | float) -> Tensor:
        return 10 ** (random.normal(len(self._splines)) @ self._splines * deviation_db / 20)

    def _compute_high_pass(self, cutoff_hz: Tensor, order: Tensor | float) -> Tensor:
        return (1 + (cutoff_hz / self._hz) ** (2 * order)).rsqrt()

    def _compute_low_pass(self, cutoff_hz: Tensor, order: Tensor | float) -> Tensor:
        return (1 + ((self._hz / cutoff_hz).log() * 2 * order).clamp(max=60).exp()).rsqrt()

    def draw_sounds(self, random: Random, speech: Tensor) -> Tensor:
        """Return signals that are not one voice: recorded and synthetic sounds, or the babble of eight of `speech`."""
        babble = self._draw_voices(random, speech)
        for shift in (1, 2, 4):
            babble = babble + babble.roll(shift, 0)
        sounds = self._sounds.crop_clips(random.choice(self._sound_weights), 2 * speech.shape[1], random.generator)
        return torch.where(random.bernoulli(0.2), babble, torch.fft.rfft(sounds)[:, :-1])

    def _draw_voices(self, random: Random, speech: Tensor) -> Tensor:
        return speech[torch.randperm(len(speech), generator=random.generator, device=random.device)[: random.count]]

    def _draw_response(self, random: Random, in_room: Tensor, bin_count: int) -> Tensor:
        """Return the frequency response of a room and a microphone."""
        reflection_gains = 1 + self._is_reflection * (10 ** (random.uniform(-7, 2) / 20) - 1)
        rooms = torch.where(in_room, self._rooms[random.choice(self._room_weights)] * reflection_gains, self._impulse)
        gains = self._draw_equalizer(random, random.uniform(0, self._options.equalizer_db) * random.bernoulli(0.9))
        loudspeakers = self._loudspeakers[random.integers(len(self._loudspeakers))[:, 0]]
        low_hz = torch.where(random.bernoulli(0.35), random.uniform(40, 250), 15.0)
        high_hz = torch.where(random.bernoulli(0.3), random.uniform(4500, 8500), 3e4)
        # A few channels are as thin as an intercom's.
        low_hz = torch.where(random.bernoulli(0.05), random.log_uniform(300, 1000), low_hz)
        high_hz = torch.where(random.bernoulli(0.04), random.log_uniform(1200, 4000), high_hz)
        gains = gains * torch.where(random.bernoulli(0.06), loudspeakers, 1.0)
        gains = gains * self._compute_high_pass(low_hz, random.uniform(1, 4))
        gains = gains * self._compute_low_pass(high_hz, random.log_uniform(2, 30))
        return _scale_signals(torch.fft.rfft(rooms, 2 * bin_count)[:, :-1], gains)

    def _draw_noise(self, random: Random, speech: Tensor, sounds: Tensor, is_degraded: Tensor) -> Tensor:
        """Return a noise or a background talker, scaled for speech of unit power."""
        is_talker = random.bernoulli(0.1)
        gains = self._draw_equalizer(random, 4.0) * self._compute_high_pass(random.uniform(20, 120), 2)
        noise = _scale_signals(torch.where(is_talker, self._draw_voices(random, speech), sounds), gains)
        snr_db = torch.where(is_degraded, random.uniform(5, 28), random.uniform(0, 24))
        snr_db = torch.where(is_talker, random.uniform(9, 24), snr_db)
        snr_db = torch.where(random.bernoulli(self._options.noise), snr_db, random.uniform(35, 70))
        return normalize_power(noise, 10 ** (-snr_db / 20))

    def _draw_line(self, random: Random, is_telephone: Tensor, is_narrowband: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gains of a line, and those of the mirror image that an upsampler leaves above 4 kHz."""
        band = self._compute_high_pass(random.uniform(100, 380), random.uniform(2, 5))
        band = band * self._compute_low_pass(random.uniform(3200, 3900), random.uniform(6, 30))
        downsampler = self._compute_low_pass(random.uniform(3750, _NYQUIST_HZ), 60.0) * (self._hz < _NYQUIST_HZ)
        order = torch.where(random.bernoulli(0.8), random.log_uniform(30, 200), random.uniform(1, 3))
        image = self._compute_low_pass(random.uniform(3700, _NYQUIST_HZ), order) * is_narrowband * self._is_wideband
        return torch.where(is_telephone, band, 1.0) * torch.where(is_narrowband, downsampler, 1.0), image

    def transmit_signals(
        self, random: Random, signals: Tensor, sounds: Tensor, channels: Tensor | slice
    ) -> tuple[Tensor, Tensor]:
        """Draw `random.count` channels, with `sounds` as their noise, and pass signal i through `channels[i]`.

        Return the samples at about unit power, and for each signal the relative power of a codec's noise.
        """
        options, sample_count, line = self._options, 2 * signals.shape[1], random.uniform()
        is_telephone, is_narrowband = line < options.telephone, line < options.telephone + _NARROWBAND_SHARE
        in_room = random.uniform() < torch.where(is_telephone, 0.6 * options.room, options.room)
        noise = self._draw_noise(random, signals, sounds, in_room | is_telephone)
        signals = normalize_power(signals * self._draw_response(random, in_room, signals.shape[1])[channels])
        line_gains, image_gains = self._draw_line(random, is_telephone, is_narrowband)
        signals = _scale_signals(signals + noise[channels], line_gains[channels])
        signals = signals + _scale_signals(signals.flip(1), image_gains[channels]).conj()
        samples = torch.fft.irfft(normalize_power(signals, sample_count / 2**0.5), sample_count)
        limits = torch.where(random.bernoulli(0.04), random.uniform(1, 4), torch.inf)[channels]
        hiss_gains = 10 ** (-random.uniform(22, 50) / 20) * random.bernoulli(0.15)
        hiss = Random(random.generator, 1).normal(sample_count)
        has_codec = random.uniform() < torch.where(is_narrowband, 0.65, 0.08)
        codec_noise = 10 ** (-random.uniform(7, 22) / 10) * has_codec
        return samples.clamp_(-limits, limits).addcmul_(hiss, hiss_gains[channels]), codec_noise[channels]
