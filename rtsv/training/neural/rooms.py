"""Room impulse responses for training: image-source reflections, and then a diffuse tail."""

import numpy as np
import pyroomacoustics
from numpy.typing import NDArray

RESPONSE_LENGTH = 8192
DIRECT_INDEX = 40  # of the direct sound, which leaves room for the ringing of a fractional delay
_IMAGE_ORDER = 6
_MIXING_SECONDS = (0.025, 0.05)  # after the direct sound, over which the diffuse tail replaces the images


def align_response(response: NDArray[np.floating], direct_index: int) -> NDArray[np.float32]:
    """Return `RESPONSE_LENGTH` samples of `response` at unit energy, with `direct_index` moved to `DIRECT_INDEX`."""
    aligned = np.pad(response, (DIRECT_INDEX, RESPONSE_LENGTH))[direct_index:][:RESPONSE_LENGTH]
    return np.asarray(aligned / (np.linalg.norm(aligned) + 1e-12), np.float32)


def simulate_room(sample_rate: int, seed: int) -> NDArray[np.float32]:
    """Return the response of a random shoebox room, at a microphone 0.15 to 4 m from the talker."""
    rng = np.random.default_rng(seed)
    size = np.array([*np.exp(rng.uniform(np.log(1.8), np.log(10), 2)), rng.uniform(2.2, 3.6)])
    absorption = np.clip(np.exp(rng.uniform(np.log(0.1), np.log(0.55)) + rng.normal(0, 0.4, 6)), 0.02, 0.95)
    walls = dict(zip(("east", "west", "north", "south", "ceiling", "floor"), absorption.tolist(), strict=True))
    materials = pyroomacoustics.make_materials(**walls)
    room = pyroomacoustics.ShoeBox(size, sample_rate, materials=materials, max_order=_IMAGE_ORDER)
    talker, direction = rng.uniform(0.4, size - 0.4), rng.normal(0, [1, 1, 0.3])
    offset = direction / np.linalg.norm(direction) * np.exp(rng.uniform(np.log(0.15), np.log(4)))
    microphone = np.clip(talker + offset, 0.05, size - 0.05)
    room.add_source(talker).add_microphone(microphone).compute_rir()
    delay = np.linalg.norm(microphone - talker) / room.c * sample_rate
    early = align_response(room.rir[0][0], round(delay) + pyroomacoustics.constants.get("frac_delay_length") // 2)

    seconds = (np.arange(RESPONSE_LENGTH) - DIRECT_INDEX) / sample_rate
    rt60 = min(0.161 * size.prod() / (2 * size @ np.roll(size, 1) * absorption.mean()), 1.2)  # Sabine's formula
    noise = np.fft.rfft(rng.standard_normal(RESPONSE_LENGTH))
    low = 1 / (1 + (np.fft.rfftfreq(RESPONSE_LENGTH, 1 / sample_rate) / rng.uniform(1000, 5000)) ** 2)
    bands = ((low, rt60), (1 - low, rt60 * rng.uniform(0.5, 1)))  # high frequencies decay sooner
    tail = sum(np.fft.irfft(noise * share) * 10 ** (-3 * seconds / decay) for share, decay in bands)
    fade = np.interp(seconds, _MIXING_SECONDS, (0, 1))
    window = (seconds > 0.01) & (seconds < 0.035)
    tail *= np.linalg.norm(early[window]) / np.linalg.norm(np.asarray(tail)[window])
    return align_response(early * np.sqrt(1 - fade) + tail * np.sqrt(fade), DIRECT_INDEX)
