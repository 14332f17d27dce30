"""The audio that the network's batches are drawn from: speech, other sounds, and impulse responses."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from rtsv.channel import synthesis
from rtsv.kernel.records import Floats
from rtsv.parallel import track_progress
from rtsv.training.augmentation_bank import AugmentationBank, change_speed
from rtsv.training.corpus import SAMPLE_TYPE, Clip
from rtsv.training.neural.channels import CURVE_POINTS, ChannelMaterial
from rtsv.training.neural.rooms import align_response, simulate_room
from rtsv.training.neural.sampling import ClipBank

_MAX_ROOMS, _MAX_SOUNDS, _SOUND_SECONDS = 20_000, 1500, 4
_EXAMPLES_PER_ROOM, _EXAMPLES_PER_SOUND = 100, 600  # so that a short run does not wait for more than it can use
_RECORDED_SOUND_SHARE, _MEASURED_ROOM_SHARE = 0.55, 0.22
_NOISE_SPEEDS = (0.8, 1.0, 1.25)


def load_speech(clips: Sequence[Clip], path: Path, device: torch.device) -> ClipBank:
    """Return `clips` as one bank, which is mapped from `path`. It is moved to a GPU that has the memory to spare."""
    if not path.exists():
        with path.with_suffix(".partial").open("wb") as output:
            for clip in clips:
                with clip.file.open("rb") as samples:
                    shutil.copyfileobj(samples, output)
        path.with_suffix(".partial").replace(path)
    samples = torch.from_numpy(np.memmap(path, SAMPLE_TYPE, "c"))
    fits = device.type == "cuda" and samples.nbytes < torch.cuda.mem_get_info(device)[0] / 2
    return ClipBank(samples.to(device) if fits else samples, [clip.length for clip in clips])


def _synthesize_sound(sample_rate: int, seed: int) -> Floats:
    rng = np.random.default_rng(seed)
    arguments, choice = (_SOUND_SECONDS * sample_rate, sample_rate, rng), rng.random()
    if choice < 0.3:
        return synthesis.generate_music(*arguments)
    if choice < 0.42:
        generate = (
            synthesis.generate_beeps,
            synthesis.generate_clicks,
            synthesis.generate_siren,
            synthesis.generate_hum,
        )[rng.integers(4)]
        return synthesis.modulate_gain(generate(*arguments), sample_rate, rng)
    steady = synthesis.generate_coloured_noise(*arguments, rng.uniform(0, 2.2))
    mixture = steady * rng.choice([0.1, 1, 1]) + synthesis.modulate_gain(steady, sample_rate, rng) * rng.choice(
        [0, 0.7]
    )
    return np.asarray(mixture + synthesis.generate_hum(*arguments) * rng.choice([0, 0, 0.5]), np.float32)


def _share_weights(
    synthetic_count: int, recorded_weights: Sequence[float], recorded_share: float
) -> NDArray[np.float64]:
    synthetic = np.full(synthetic_count, (1 - recorded_share) / synthetic_count)
    return np.append(synthetic, np.multiply(recorded_weights, recorded_share / (sum(recorded_weights) or 1)))


def build_channel_material(bank: AugmentationBank, example_count: int, device: torch.device) -> ChannelMaterial:
    """Return the recordings of `bank`, with enough synthetic sounds and rooms for `example_count` examples."""
    sound_seeds = range(min(example_count // _EXAMPLES_PER_SOUND + 1, _MAX_SOUNDS))
    room_seeds = range(min(example_count // _EXAMPLES_PER_ROOM + 1, _MAX_ROOMS))
    recorded = [
        synthesis.normalize_power(change_speed(clip.read(), speed)) for clip in bank.noises for speed in _NOISE_SPEEDS
    ]
    all_sounds = [*(_synthesize_sound(bank.sample_rate, seed) for seed in sound_seeds), *recorded]
    simulated = [
        simulate_room(bank.sample_rate, seed)
        for seed in track_progress(room_seeds, "Simulating rooms", len(room_seeds))
    ]
    responses = [clip.read() for clip in bank.rooms]
    measured = [align_response(each, int(np.argmax(np.abs(each) > 0.5 * np.abs(each).max()))) for each in responses]
    loudspeakers = [clip.read() for clip in bank.loudspeakers] or [np.ones(1, np.float32)]
    return ChannelMaterial(
        ClipBank(torch.from_numpy(np.concatenate(all_sounds, dtype=np.float16)).to(device), list(map(len, all_sounds))),
        _share_weights(len(sound_seeds), [len(each) ** 0.5 for each in recorded], _RECORDED_SOUND_SHARE),
        np.array([*simulated, *measured]),
        _share_weights(len(simulated), [1.0] * len(measured), _MEASURED_ROOM_SHARE),
        np.array([np.pad(each, (0, 2 * CURVE_POINTS))[: 2 * CURVE_POINTS] for each in loudspeakers]),
    )
