"""FIR filtering, and impulse responses for rooms, handsets and the telephone band."""

import numpy as np
from numpy.typing import ArrayLike

from rtsv.kernel.records import Floats


class Filter:
    """Streaming convolution with an impulse response, by FFT overlap-add."""

    def __init__(self, response: ArrayLike) -> None:
        self._response = np.asarray(response, np.float32)
        self._tail = np.zeros(len(self._response) - 1, np.float32)

    def __call__(self, samples: Floats) -> Floats:
        length = len(samples) + len(self._tail)
        fft_size = -(-length // 2048) * 2048  # few distinct FFT sizes, all of them fast
        output = np.fft.irfft(np.fft.rfft(samples, fft_size) * np.fft.rfft(self._response, fft_size), fft_size)[:length]
        output[: len(self._tail)] += self._tail
        self._tail = output[len(samples) :].astype(np.float32)
        return output[: len(samples)].astype(np.float32)


def _design_fir(sample_rate: int, hz: ArrayLike, gains: ArrayLike, seconds: float) -> Floats:
    """Return a linear-phase FIR filter, `seconds` long, with the amplitude `gains` at the frequencies `hz`."""
    tap_count = 2 * round(seconds * sample_rate / 2) + 1
    magnitudes = np.interp(np.fft.rfftfreq(1024, 1 / sample_rate), np.asarray(hz), np.asarray(gains))
    response: Floats = (np.roll(np.fft.irfft(magnitudes), tap_count // 2)[:tap_count] * np.hamming(tap_count)).astype(
        np.float32
    )
    return response


def design_band_pass(
    sample_rate: int, low_hz: float = 300.0, high_hz: float = 3400.0, seconds: float = 0.016
) -> Floats:
    """Return a band-pass FIR filter that is 6 dB down at its edges. Fewer `seconds` give a wider transition band."""
    return _design_fir(sample_rate, [low_hz - 10, low_hz + 10, high_hz - 10, high_hz + 10], [0, 1, 1, 0], seconds)


def generate_handset_response(sample_rate: int, rng: np.random.Generator, spread_db: float = 4.0) -> Floats:
    """Return a random, smooth equalization filter that models a microphone or a handset."""
    knots = np.sort(rng.uniform(0, 1, rng.integers(5, 14))) ** 1.5 * sample_rate / 2
    return _design_fir(sample_rate, knots, 10 ** (rng.normal(0, spread_db, len(knots)) / 20), 0.008)


def generate_room_response(
    sample_rate: int, rng: np.random.Generator, reverberation_seconds: float, direct_db: float
) -> Floats:
    """Return a synthetic room impulse response: a unit impulse, then exponentially decaying noise.

    `reverberation_seconds` is the RT60, and `direct_db` is the direct-to-reverberant energy ratio.
    """
    time = np.arange(int(reverberation_seconds * sample_rate * 0.75)) / sample_rate
    tail = rng.standard_normal(len(time)) * 10 ** (-3 * time / reverberation_seconds) * (time > 0.002)
    response: Floats = (tail * 10 ** (-direct_db / 20) / np.linalg.norm(tail)).astype(np.float32)
    response[0] = 1
    return response
