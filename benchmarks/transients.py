"""Synthetic household sounds that start abruptly: chimes, ringing and impacts."""

import numpy as np

from rtsv.channel.synthesis import generate_coloured_noise, normalize_power
from rtsv.kernel.records import Floats


def _synthesize_modes(
    sample_count: int, sample_rate: int, hz: Floats, rng: np.random.Generator, decay: float
) -> Floats:
    """Return damped sinusoids at the frequencies `hz`. `decay` is the typical decay rate per second."""
    time, hz = np.arange(sample_count, dtype=np.float32) / sample_rate, hz[hz < sample_rate / 2]
    amplitudes = rng.uniform(0.2, 1, len(hz)) / np.arange(1, len(hz) + 1) ** rng.uniform(0, 2)
    rates, phases = decay * rng.uniform(0.6, 2, len(hz)), rng.uniform(0, 2 * np.pi, len(hz))
    gain, frequency, rate, phase = np.array([amplitudes, hz, rates, phases], np.float32)[..., None]
    modes: Floats = (gain * np.exp(-rate * time) * np.sin(2 * np.pi * frequency * time + phase)).sum(0)
    return modes


def _draw_partial_ratios(rng: np.random.Generator) -> Floats:
    """Return the partials of a string or of a bell, relative to the lowest."""
    count = rng.integers(1, 9)
    steps = np.ones(count) if rng.random() < 0.5 else np.append(1, rng.uniform(0.15, 2.5, count - 1))
    return np.cumsum(steps, dtype=np.float32)


def generate_chime(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return up to five struck notes or chords, like those of a doorbell or a notification."""
    output, ratios = np.zeros(sample_count, np.float32), _draw_partial_ratios(rng)
    base_hz, decay, attack_seconds = 130 * 2 ** rng.uniform(0, 4), 30 * rng.random() ** 2, 0.001 * 60 ** rng.random()
    step, chord_size = int(rng.uniform(0.05, 0.5) * sample_rate), rng.choice([1, 1, 2, 3])
    for start in range(0, sample_count, step)[: rng.integers(1, 6)]:
        attack = np.minimum(np.arange(sample_count - start) / (attack_seconds * sample_rate), 1)
        for semitones in rng.integers(12, size=chord_size):
            hz = base_hz * 2 ** (semitones / 12) * ratios
            output[start:] += attack * _synthesize_modes(sample_count - start, sample_rate, hz, rng, decay)
    return normalize_power(output)


def generate_ringing(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return a telephone's ring: two bells or two tones that alternate 5 to 30 times a second."""
    phase = np.arange(sample_count) / sample_rate * rng.uniform(5, 30)
    hz, interval = 300 * 2 ** rng.uniform(0, 3.2) * _draw_partial_ratios(rng), rng.uniform(1, 1.5)
    first, second = (_synthesize_modes(sample_count, sample_rate, hz * ratio, rng, 0) for ratio in (1, interval))
    if rng.random() < 0.5:
        return normalize_power(np.where(phase % 1 < 0.5, first, second))
    decay = rng.uniform(0.3, 4)
    return normalize_power(first * np.exp(-decay * (phase % 1)) + second * np.exp(-decay * ((phase + 0.5) % 1)))


def generate_impacts(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return up to four impacts, like a door, knocking or dishes: a burst of noise, and resonances."""
    decay, lowest_hz = 6 * 12 ** rng.random(), 40 * 2 ** rng.uniform(0, 5)
    hz = np.sort(lowest_hz * 2 ** rng.uniform(0, 4, rng.integers(2, 16))).astype(np.float32)
    resonances = normalize_power(_synthesize_modes(sample_count, sample_rate, hz, rng, decay))
    noise = generate_coloured_noise(sample_count, sample_rate, rng, rng.uniform(0, 3))
    burst = normalize_power(noise * np.exp(-decay * rng.uniform(0.7, 3) * np.arange(sample_count) / sample_rate))
    impact, output = resonances + 10 ** rng.uniform(-1, 1) * burst, np.zeros(sample_count, np.float32)
    for start in range(0, sample_count, int(rng.uniform(0.05, 0.3) * sample_rate))[: rng.choice([1, 1, 2, 4])]:
        output[start:] += rng.uniform(0.4, 1) * impact[: sample_count - start]
    return normalize_power(output)


def _draw_envelope(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return an envelope of one or several bursts, each 30 ms to a second long."""
    time, seconds = np.arange(sample_count) / sample_rate, 0.03 * 33 ** rng.random()
    time = time % (seconds + 0.03 * 33 ** rng.random())
    attack, release = 0.001 * 50 ** rng.random(2)
    return np.asarray(np.minimum(time / attack, 1) * np.exp(-np.maximum(time - seconds, 0) / release), np.float32)


def generate_noise_bursts(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return bursts of noise with a random spectrum and roughness, like scraping, rustling or a motor."""
    hz, knots = np.fft.rfftfreq(sample_count, 1 / sample_rate), np.geomspace(60, sample_rate / 2, 8)
    gains = 10 ** (np.interp(hz, knots, rng.normal(0, rng.uniform(2, 12), len(knots))) / 20)
    noise = generate_coloured_noise(sample_count, sample_rate, rng, rng.uniform(0, 2))
    roughness = np.repeat(rng.lognormal(0, rng.random() ** 2, sample_count // 200 + 1), 200)[:sample_count]
    shaped = np.fft.irfft(np.fft.rfft(noise) * gains, sample_count)
    return normalize_power(shaped * roughness * _draw_envelope(sample_count, sample_rate, rng))


def generate_chirps(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return bursts of up to three tones at any audible frequency, steady or gliding, like an electronic alert."""
    octaves = rng.choice([0, 1]) * np.sin(
        rng.uniform(1, 30) * np.arange(sample_count) / sample_rate + rng.uniform(0, 7)
    )
    phase = 2 * np.pi * np.cumsum(2 ** (rng.uniform(0, 0.5) * octaves)) / sample_rate
    tones = sum(rng.uniform(0.2, 1) * np.sin(hz * phase) for hz in 120 * 60 ** rng.random(rng.integers(1, 4)))
    return normalize_power(tones * _draw_envelope(sample_count, sample_rate, rng))
