"""The network's input for a batch of waveforms, as tensor operations that run on any device.

The filters and the floor are the serving stages' own. The VAD and the level see a whole crop at once, so they only
approximate those stages, which must decide hop by hop. The back end is then fitted on the serving stages' output.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from rtsv.models.neural.operators import INPUT_SCALE, INPUT_ZERO_POINT
from rtsv.training.neural.sampling import Random

_HANGOVER_HOPS, _SYLLABLE_HOPS, _ACTIVE_HOPS = 4, 16, 11
_LEVEL_DEVIATION_DB = 1.5  # of a running estimate
_MAX_WARM_HOPS, _WARM_SHARE = 300, 0.6
_MAX_PITCH_PERCENT, _PITCH_DEVIATION_PERCENT, _ENVELOPE_HZ = 20, 6.0, 130.0
_PITCH_SHARE, _MAX_MASK_BANDS = 0.6, 8


class FrontEndConstants(NamedTuple):
    """What the serving stages use. Ratios are of powers."""

    hop: int
    filters: NDArray[np.floating]  # (bins, bands)
    floor: NDArray[np.floating]
    prior: NDArray[np.floating]  # the training mean of the log-energies
    lower_centres_hz: NDArray[np.floating]  # of the bands that resolve harmonics
    target_power: float
    over_floor_ratio: float
    under_speech_ratio: float
    far_ratio: float
    prior_hops: int
    mean_share: float


def _dilate_mask(mask: Tensor, hop_count: int) -> Tensor:
    """Return whether `mask` is true in any of the latest `hop_count` hops."""
    return functional.max_pool1d(functional.pad(mask.float()[:, None], (hop_count - 1, 0)), hop_count, 1)[:, 0] > 0


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp(min=1)


def _build_pitch_shift(hz: NDArray[np.floating], band_count: int, factor: float) -> NDArray[np.float64]:
    """Return a matrix that moves the harmonics and keeps the envelope: pitch varies by the day, a vocal tract not."""
    envelope, count = np.exp(-0.5 * ((hz[:, None] - hz) / _ENVELOPE_HZ) ** 2) * np.gradient(hz), len(hz)
    envelope /= envelope.sum(1, keepdims=True)
    distances = np.interp(hz / factor, hz, np.arange(count))[:, None] - np.arange(count)
    lanczos = np.sinc(distances) * np.sinc(distances / 3) * (np.abs(distances) < 3)
    matrix = np.eye(band_count)
    matrix[:count, :count] = (envelope + lanczos @ (np.eye(count) - envelope)).T
    return matrix


def limit_bands(bands: Tensor) -> Tensor:
    """Return `bands` limited to the range of the network's quantised input."""
    limit = INPUT_SCALE * INPUT_ZERO_POINT
    return bands.clamp(-limit, limit - INPUT_SCALE)


class FrontEnd:
    def __init__(self, constants: FrontEndConstants, device: torch.device) -> None:
        self.constants, (bin_count, band_count) = constants, constants.filters.shape
        frame, bands, hz = 2 * (bin_count - 1), np.arange(band_count), constants.lower_centres_hz
        same_bank = (bands[:, None] < len(hz)) == (bands < len(hz))
        smoothing = np.exp(-0.5 * ((bands[:, None] - bands) / 3) ** 2) * same_bank
        percents = np.arange(-_MAX_PITCH_PERCENT, _MAX_PITCH_PERCENT + 1)
        arrays = (
            np.hamming(frame),
            np.abs(np.fft.rfft(np.repeat([1, -1], frame // 64), frame)) ** 2,
            constants.filters,
            constants.floor,
            constants.prior,
            smoothing / smoothing.sum(0),
            np.array([_build_pitch_shift(hz, band_count, factor) for factor in np.exp(percents / 100)]),
        )
        self._window, self._vad_filter, self._filters, self._floor, self._prior, self._smoothing, self._pitch_shifts = (
            torch.tensor(array, dtype=torch.float32, device=device) for array in arrays
        )
        self._power_scale = float(2 / frame / np.sum(np.hamming(frame) ** 2))

    def _detect_speech(self, power: Tensor) -> Tensor:
        constants, energy = self.constants, power @ self._vad_filter + 1e-9
        smoothed = 0.5 * energy + 0.3 * energy.roll(1, 1) + 0.2 * energy.roll(2, 1)
        is_loud = energy > constants.over_floor_ratio * smoothed.amin(1, keepdim=True)
        is_loud &= energy > constants.under_speech_ratio * _compute_masked_mean(energy, is_loud)
        near_energy = _compute_masked_mean(energy.log(), is_loud).exp()
        is_near = _dilate_mask(smoothed > constants.far_ratio * near_energy, _SYLLABLE_HOPS)
        is_speech = _dilate_mask(is_loud & is_near, _HANGOVER_HOPS)
        return is_speech | (is_speech.sum(1, keepdim=True) < _SYLLABLE_HOPS)

    def compute_bands(self, random: Random, samples: Tensor, codec_noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-energies less their prior, as (examples, hops, bands), and which hops are speech."""
        spectra = torch.fft.rfft(samples.unfold(1, len(self._window), self.constants.hop) * self._window)
        power = spectra.real.square() + spectra.imag.square()
        is_speech = self._detect_speech(power)
        level = _compute_masked_mean(power.sum(2) * self._power_scale, _dilate_mask(is_speech, _ACTIVE_HOPS))
        gains = self.constants.target_power / (level + 1e-12) * 10 ** (random.normal(1) * _LEVEL_DEVIATION_DB / 10)
        magnitudes = ((power @ self._filters) * gains[:, :, None]).sqrt()
        # A speech codec's noise follows the spectral envelope.
        deviations = (magnitudes @ self._smoothing) * (codec_noise[:, :, None] / 2).sqrt()
        real, imaginary = (deviations * random.normal(*magnitudes.shape[1:]) for _ in range(2))
        return ((magnitudes + real).square() + imaginary.square() + self._floor).log() - self._prior, is_speech

    def crop_speech(self, random: Random, bands: Tensor, is_speech: Tensor, hop_count: int) -> Tensor:
        """Return `hop_count` hops of speech from each example, less a running mean. Too little speech loops."""
        speech_count, hops = is_speech.sum(1, keepdim=True), torch.arange(hop_count, device=bands.device)
        speech_first = torch.argsort((~is_speech).to(torch.uint8), dim=1, stable=True)
        starts = random.integers((speech_count - hop_count).clamp(min=0) + 1)
        indices = speech_first.gather(1, (starts + hops) % speech_count)
        crops = bands.gather(1, indices[:, :, None].expand(-1, -1, bands.shape[2]))
        # A crop is either the start of a stream, or a later part in which the mean has converged.
        is_warm, prior_hops = random.bernoulli(_WARM_SHARE)[:, :, None], float(self.constants.prior_hops)
        weights = torch.where(is_warm, random.uniform(prior_hops, _MAX_WARM_HOPS)[:, :, None], prior_hops)
        earlier_sums = _compute_masked_mean(bands, is_speech[:, :, None]) * is_warm * weights
        return crops - self.constants.mean_share * (earlier_sums + crops.cumsum(1)) / (weights + hops[:, None] + 1)

    def augment_bands(self, random: Random, bands: Tensor) -> Tensor:
        """Return `bands` with a pitch shift and a frequency mask, limited to the range of the network's input."""
        percents = (random.normal(1) * _PITCH_DEVIATION_PERCENT * random.bernoulli(_PITCH_SHARE))[:, 0].round()
        shifts = self._pitch_shifts[percents.clamp(-_MAX_PITCH_PERCENT, _MAX_PITCH_PERCENT).long() + _MAX_PITCH_PERCENT]
        band, start = torch.arange(bands.shape[2], device=bands.device), random.uniform(0, bands.shape[2])
        is_kept = (band < start) | (band >= start + random.uniform(-_MAX_MASK_BANDS, _MAX_MASK_BANDS))
        return limit_bands(bands @ shifts * is_kept[:, None])
