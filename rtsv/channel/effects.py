"""Additive noise and packet loss."""

import numpy as np

from rtsv.kernel.records import Floats

_PACKET_SECONDS = 0.02


class AdditiveNoise:
    """Adds looped `noise`, scaled so that its mean power over the signal's `sample_count` samples is `power`."""

    def __init__(self, noise: Floats, power: float, sample_count: int, rng: np.random.Generator) -> None:
        noise = np.roll(noise - noise.mean(), rng.integers(len(noise)))
        loop_count, remainder = divmod(sample_count, len(noise))
        energy = loop_count * np.sum(noise**2, dtype=float) + np.sum(noise[:remainder] ** 2, dtype=float)
        self._noise, self._position = noise * np.float32(np.sqrt(power * sample_count / max(energy, 1e-20))), 0

    def __call__(self, samples: Floats) -> Floats:
        indices = (self._position + np.arange(len(samples))) % len(self._noise)
        self._position += len(samples)
        noisy: Floats = samples + self._noise[indices]
        return noisy


class PacketLoss:
    """Zeroes each 20 ms packet independently with `probability`."""

    def __init__(self, probability: float, sample_rate: int, rng: np.random.Generator) -> None:
        self._probability, self._rng, self._pending_mask = probability, rng, np.zeros(0, bool)
        self._packet_size = round(_PACKET_SECONDS * sample_rate)

    def __call__(self, samples: Floats) -> Floats:
        packet_count = max(-((len(self._pending_mask) - len(samples)) // self._packet_size), 0)
        mask = np.concatenate(
            [self._pending_mask, np.repeat(self._rng.random(packet_count) >= self._probability, self._packet_size)]
        )
        self._pending_mask = mask[len(samples) :]
        output: Floats = samples * mask[: len(samples)]
        return output
