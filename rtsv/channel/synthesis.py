"""Synthetic non-speech signals, used as background noise and as inputs that a verifier must never accept."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsv.kernel.records import Floats

type _Scalar = float | np.integer[Any]  # `rng.choice` returns NumPy scalars


def normalize_power(samples: NDArray[Any]) -> Floats:
    """Return `samples` as float32, scaled to a mean power of 1."""
    scaled: Floats = (samples / np.sqrt(np.mean(np.square(samples)) + 1e-20)).astype(np.float32)
    return scaled


def generate_coloured_noise(sample_count: int, sample_rate: int, rng: np.random.Generator, slope: float) -> Floats:
    """Return periodic noise whose power falls as 1 / f^slope above 50 Hz: 0 is white, 1 pink and 2 brown."""
    hz = np.maximum(np.fft.rfftfreq(sample_count, 1 / sample_rate), 50)
    return normalize_power(
        np.fft.irfft(np.fft.rfft(rng.standard_normal(sample_count, np.float32)) * hz ** (-slope / 2), sample_count)
    )


def _synthesize_note(
    sample_count: int, sample_rate: int, hz: _Scalar, partials: NDArray[Any], vibrato: _Scalar = 0.0
) -> Floats:
    """Return a harmonic tone at `hz`, with the amplitudes `partials` up to the Nyquist frequency."""
    time = np.arange(sample_count, dtype=np.float32) / sample_rate
    phase = 2 * np.pi * hz * time + vibrato * hz / 5.5 * np.sin(2 * np.pi * 5.5 * time)
    amplitudes = partials[: int(sample_rate / 2 / hz)].astype(np.float32)
    note: Floats = amplitudes @ np.sin(
        np.outer(np.arange(1, len(amplitudes) + 1, dtype=np.float32), phase.astype(np.float32))
    )
    return note


def generate_music(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return up to three random instruments playing random notes, sometimes with drums."""
    output = np.zeros(sample_count, np.float32)
    beat_samples = int(rng.uniform(0.1, 0.5) * sample_rate)
    for _ in range(rng.integers(1, 4)):
        partials = rng.uniform(0.2, 1, rng.integers(1, 14))
        partials /= np.arange(1, len(partials) + 1) ** rng.uniform(0, 2)
        base_hz, decay, vibrato = 55 * 2 ** rng.uniform(0, 3.5), rng.uniform(0, 12), rng.choice([0, 0, 0.01, 0.03])
        step, sustain = beat_samples * int(rng.integers(1, 3)), rng.uniform(0.5, 1.2)
        for start in range(0, sample_count, step):
            length = min(int(step * sustain), sample_count - start)
            time = np.arange(length) / sample_rate
            envelope = np.exp(-decay * time) * np.minimum(1, np.minimum(time, time[::-1]) / 0.01)
            output[start : start + length] += envelope * _synthesize_note(
                length, sample_rate, base_hz * 2 ** (rng.integers(18) / 12), partials, vibrato
            )
    if rng.random() < 0.4:
        output += (
            generate_coloured_noise(sample_count, sample_rate, rng, rng.uniform(0, 2))
            * np.exp(-(np.arange(sample_count) % (2 * beat_samples)) / (0.0375 * sample_rate))
            * output.std()
        )
    return normalize_power(output)


def generate_beeps(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return bursts of one or two tones, like those of keypads and alarms."""
    output = np.zeros(sample_count, np.float32)
    length, gap = (int(seconds * sample_rate) for seconds in rng.uniform(0.04, 0.5, 2))
    tones = rng.uniform(100, rng.choice([1700, 3500]), (rng.integers(1, 9), rng.integers(1, 3)))
    for start in range(0, sample_count - length, length + gap):
        output[start : start + length] = sum(
            _synthesize_note(length, sample_rate, hz, np.ones(1)) for hz in tones[rng.integers(len(tones))]
        )
    return normalize_power(output)


def generate_siren(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return a saturated tone whose log frequency is modulated sinusoidally."""
    sweep = np.sin(2 * np.pi * rng.uniform(0.1, 4) * np.arange(sample_count) / sample_rate)
    phase = 2 * np.pi * np.cumsum(rng.uniform(150, 1200) * 2 ** (rng.uniform(0.1, 1.5) * sweep)) / sample_rate
    return normalize_power(np.tanh(rng.uniform(0.1, 3) * np.sin(phase)))


def generate_hum(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return mains hum with random harmonics."""
    return normalize_power(
        _synthesize_note(
            sample_count, sample_rate, rng.choice([50, 60, 100, 120]), rng.uniform(0, 1, rng.integers(1, 20)) ** 2
        )
    )


def generate_clicks(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return random impulses, each with a short decay."""
    impulses = (rng.random(sample_count) < rng.uniform(2, 30) / sample_rate) * rng.standard_normal(sample_count)
    decay_noise = rng.standard_normal(rng.integers(1, 200))
    return normalize_power(
        np.convolve(impulses, decay_noise * np.exp(-np.linspace(0, 5, len(decay_noise))))[:sample_count]
    )


def modulate_gain(samples: Floats, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return `samples` with a random gain that varies at about the syllable rate."""
    knots = rng.normal(0, rng.uniform(2, 15), 2 + int(len(samples) / sample_rate * rng.uniform(1, 10)))
    return normalize_power(
        samples * np.interp(np.linspace(0, len(knots) - 1, len(samples)), np.arange(len(knots)), 10 ** (knots / 20))
    )
