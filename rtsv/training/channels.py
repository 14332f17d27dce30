"""The simulated channels of calibration. Each draws its settings from `rng`, so equal seeds give the same channel."""

from collections.abc import Callable

import numpy as np

from rtsv.channel.codecs import apply_gsm
from rtsv.kernel.records import Floats
from rtsv.training.augmentation import Augmenter
from rtsv.training.augmentation_bank import Rng

type Channel = Callable[[Augmenter, Floats, Rng], Floats]


def keep_samples(_: Augmenter, samples: Floats, __: Rng) -> Floats:
    return samples


def apply_noise(augmenter: Augmenter, samples: Floats, rng: Rng) -> Floats:
    return augmenter.add_noise(samples, rng, rng.uniform(3, 18))


def apply_microphone(augmenter: Augmenter, samples: Floats, rng: Rng) -> Floats:
    """Return `samples` through a close microphone, with its background noise."""
    equalized = augmenter.apply_filters(samples, augmenter.draw_equalization(rng, rng.uniform(2, 7)))
    return augmenter.add_noise(equalized, rng, rng.uniform(6, 35))


def apply_room(augmenter: Augmenter, samples: Floats, rng: Rng) -> Floats:
    """Return `samples` through a room, its noise and a microphone."""
    room = (augmenter.bank.draw_measured_room if rng.random() < 0.5 else augmenter.bank.draw_room)(rng)
    reverberant = augmenter.apply_filters(samples, augmenter.draw_equalization(rng, rng.uniform(0, 6)), room)
    return augmenter.add_noise(reverberant, rng, rng.uniform(12, 40))


def apply_band_pass(augmenter: Augmenter, samples: Floats, rng: Rng) -> Floats:
    """Return `samples` through a high-pass filter, a low-pass filter or both."""
    low_hz, high_hz = rng.uniform(250, 1100), np.exp(rng.uniform(np.log(1200), np.log(4200)))
    low_hz, high_hz = ((low_hz, 2e4), (20, high_hz), (0.7 * low_hz, 1200 + 0.7 * high_hz))[rng.integers(3)]
    return augmenter.apply_filters(
        samples, augmenter.compute_band_pass(low_hz, rng.uniform(2, 8), high_hz, rng.uniform(3, 12))
    )


def apply_distortion(augmenter: Augmenter, samples: Floats, rng: Rng) -> Floats:
    """Return `samples` clipped, or through a noisy GSM call."""
    if rng.random() < 0.35:
        limit = np.float32(samples.std() * rng.uniform(0.3, 2))
        return np.clip(samples, -limit, limit)
    gains = augmenter.compute_band_pass(300, 4, 3400, 12) * augmenter.draw_equalization(rng, 3.0)
    noisy = augmenter.add_noise(samples, rng, rng.uniform(8, 40))
    return augmenter.upsample(apply_gsm(augmenter.downsample(noisy, gains)))


def apply_any_channel(augmenter: Augmenter, samples: Floats, rng: Rng) -> Floats:
    """Return `samples` through one of the other channels, or sometimes through two."""
    channels = (apply_room, apply_room, apply_noise, apply_band_pass, apply_band_pass, apply_distortion)
    for index in np.unique(rng.integers(len(channels), size=1 + (rng.random() < 0.25))):
        samples = channels[index](augmenter, samples, rng)
    return samples
