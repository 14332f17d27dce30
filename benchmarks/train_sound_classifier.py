"""Fits the weights of `rtsv.frontend.sound_classifier`, on one CPU core in a few minutes.

    python -m benchmarks.train_sound_classifier SPEECH_DIRECTORY NOISE_DIRECTORY IMPULSE_DIRECTORY

Each directory holds mono FLAC files at 16 kHz. The shipped weights are from the full corpus's `train` parts, without
the noises of a baby's cry and a sneeze. Scores depend on the weights, so refit them only to fix a fault.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from scipy import signal

from benchmarks import transients
from rtsv.channel import synthesis
from rtsv.compiler.layout import ExternalFields
from rtsv.compiler.program import compile_stages
from rtsv.execution.executor import Executor
from rtsv.frontend import sound_classifier
from rtsv.frontend.sound_classifier import FEATURE_COUNT, HIDDEN_SIZE, extract_features
from rtsv.kernel.linear import dot, scale_vector
from rtsv.kernel.records import Arrays, Floats, Record, aligned_zeros
from rtsv.kernel.scalars import to_float
from rtsv.kernel.stage import Stage

_RATE, _FRAME, _HOP, _FRAME_COUNT = 16000, 512, 240, 48
_SAMPLE_COUNT = _FRAME + _HOP * (_FRAME_COUNT - 1)
_SOURCE_COUNT, _EXAMPLE_COUNT, _STEP_COUNT, _BATCH_SIZE = 5000, 30000, 3000, 128
_AUDIBLE_RATIO = 4  # of a source's power to that of all others, for a frame to take its label
_HELD_LABEL_WEIGHT = 0.3  # of a frame without a dominant source, which keeps the label before it
_GENERATORS = (
    *[transients.generate_chime, transients.generate_impacts] * 3,
    *[
        transients.generate_ringing,
        transients.generate_noise_bursts,
        transients.generate_chirps,
        synthesis.generate_music,
    ]
    * 2,
    synthesis.generate_beeps,
    synthesis.generate_siren,
    synthesis.generate_clicks,
)


class Example(NamedTuple):
    features: Floats
    labels: Floats
    weights: Floats


def _process_hop(hop: Record, params: Record, state: Record) -> None:
    power = dot(hop.frame, hop.frame) / to_float(len(hop.frame)) + 1e-14
    extract_features(hop.frame, power, not state.has_started, params, state)
    scale_vector(state.features, 1.0, hop.features)
    state.has_started = True


def _split_frames(samples: Floats) -> Floats:
    frames = np.lib.stride_tricks.sliding_window_view(samples, _FRAME)[::_HOP]
    centred: Floats = frames - frames.mean(1, keepdims=True)
    return centred


class ExampleGenerator:
    """Mixes speech, other sounds and background noise into short examples with a label for each frame."""

    def __init__(self, speech_directory: Path, noise_directory: Path, impulse_directory: Path) -> None:
        self._rng = np.random.default_rng(0)
        speech_paths, self._noise_paths, impulse_paths = (
            sorted(directory.rglob("*.flac")) for directory in (speech_directory, noise_directory, impulse_directory)
        )
        self._impulses = [soundfile.read(path, _RATE // 2, dtype="float32")[0] for path in impulse_paths]
        self._speech = [self._apply_channel(self._read_excerpt(speech_paths, 2.5)) for _ in range(_SOURCE_COUNT)]
        self._sounds = [self._apply_channel(self._generate_sound()) for _ in range(_SOURCE_COUNT)]
        self._noises = [self._generate_noise() for _ in range(_SOURCE_COUNT // 10)]
        state = [*sound_classifier.build_state_fields(_FRAME), ("has_started", "i4")]
        params, features = sound_classifier.build_feature_params(_FRAME), [("features", "f4", FEATURE_COUNT)]
        stage = Stage("features", _process_hop, params, state, hop=features)
        self._executor = Executor(compile_stages([stage], ExternalFields([("frame", "f4", _FRAME)])))

    def _read_excerpt(self, paths: list[Path], seconds: float) -> Floats:
        """Return a random excerpt at a random speed, which covers the voices of children."""
        with soundfile.SoundFile(paths[self._rng.integers(len(paths))]) as file:
            file.seek(self._rng.integers(max(file.frames - int(seconds * _RATE), 1)))
            samples = file.read(int(seconds * _RATE), "float32", fill_value=0)
        speed_tenths = self._rng.choice([9, 10, 10, 10, 10, 11, 13])
        return synthesis.normalize_power(signal.resample_poly(samples, 10, speed_tenths))

    def _generate_noise(self) -> Floats:
        if self._rng.random() < 0.5:
            return self._read_excerpt(self._noise_paths, 1.0)[:_SAMPLE_COUNT]
        return synthesis.generate_coloured_noise(_SAMPLE_COUNT, _RATE, self._rng, self._rng.uniform(0, 2))

    def _generate_sound(self) -> Floats:
        if self._rng.random() < 0.2:
            return self._read_excerpt(self._noise_paths, 1.5)
        return _GENERATORS[self._rng.integers(len(_GENERATORS))](_RATE, _RATE, self._rng)

    def _apply_channel(self, samples: Floats) -> Floats:
        """Return `samples` after a random room, pass band and clipping."""
        rng = self._rng
        if rng.random() < 0.4:
            samples = signal.fftconvolve(samples, self._impulses[rng.integers(len(self._impulses))])[: len(samples)]
        if rng.random() < 0.4:
            band_hz = 50 * 16 ** rng.random(), rng.choice([3400, 3800, 7500])
            samples = signal.sosfilt(
                signal.butter(rng.choice([1, 2, 6]), band_hz, "band", fs=_RATE, output="sos"), samples
            )
        clip_level = rng.uniform(1, 4) if rng.random() < 0.08 else np.inf
        return synthesis.normalize_power(np.clip(synthesis.normalize_power(samples), -clip_level, clip_level))

    def _draw_source(self, sources: list[Floats], delay: int) -> Floats:
        """Return one of `sources`, delayed by `delay` samples, from its first loud frame or from a random one."""
        samples = sources[self._rng.integers(len(sources))]
        powers = np.square(samples[: len(samples) // _HOP * _HOP]).reshape(-1, _HOP).mean(1)
        is_loud = powers >= powers.max() * 10 ** self._rng.uniform(-3 if sources is self._speech else -1.5, -0.5)
        is_onset = is_loud & ~np.append(False, is_loud[:-1])
        start = _HOP * self._rng.choice(np.flatnonzero(is_onset if self._rng.random() < 0.8 else is_loud))
        return np.concatenate([np.zeros(delay), samples[start:], np.zeros(_SAMPLE_COUNT)], dtype=np.float32)[
            :_SAMPLE_COUNT
        ]

    def _mix_sources(self) -> tuple[Floats, Floats]:
        """Return the speech and the sound of an example: either alone, or one that follows the other."""
        rng = self._rng
        scene = rng.choice(["speech", "sound", "sound first", "speech first"], p=[0.36, 0.27, 0.25, 0.12])
        first_delay, second_delay = rng.integers(_FRAME - _HOP // 4), rng.integers(_RATE // 10, _SAMPLE_COUNT - 2000)
        speech = self._draw_source(self._speech, second_delay if scene == "sound first" else first_delay)
        sound = self._draw_source(self._sounds, second_delay if scene == "speech first" else first_delay)
        if scene == "sound first":
            end = rng.integers(_RATE // 20, second_delay)
            sound[end:] *= np.exp(-np.arange(_SAMPLE_COUNT - end) / (_RATE * 0.002 * 100 ** rng.random()))
        elif scene == "sound" and rng.random() < 0.4:  # over speech that has already begun
            return self._draw_source(self._speech, 0), sound * np.float32(10 ** rng.uniform(0.5, 1.3))
        sound_gain = np.float32(10 ** rng.uniform(0, 1.3))
        return speech * (scene != "sound"), sound * sound_gain * (scene != "speech")

    def generate_example(self) -> Example:
        speech, sound = self._mix_sources()
        noise = self._noises[self._rng.integers(len(self._noises))] * np.float32(10 ** self._rng.uniform(-3, -0.4))
        hops = aligned_zeros(_FRAME_COUNT, self._executor.program.hop_type)
        hops["frame"] = _split_frames(speech + sound + noise)
        self._executor.reset()
        self._executor.run(hops)
        speech_power, sound_power, noise_power = (np.square(_split_frames(x)).mean(1) for x in (speech, sound, noise))
        is_sound = sound_power > _AUDIBLE_RATIO * (speech_power + noise_power)
        is_labelled = is_sound | (speech_power > sound_power + noise_power)
        latest_index = np.maximum.accumulate(np.where(is_labelled, np.arange(_FRAME_COUNT), -1))
        weights = np.where(is_labelled, 1, _HELD_LABEL_WEIGHT * (latest_index >= 0))
        return Example(hops["features"].copy(), is_sound[latest_index].astype(np.float32), weights.astype(np.float32))


def fit_weights(examples: list[Example]) -> Arrays:
    """Return the weights that minimise the weighted cross-entropy of `examples`."""
    torch.manual_seed(0)
    features, labels, weights = (torch.from_numpy(np.stack(column)) for column in zip(*examples, strict=True))
    gru, output = torch.nn.GRU(FEATURE_COUNT, HIDDEN_SIZE, batch_first=True), torch.nn.Linear(HIDDEN_SIZE, 1)
    optimizer = torch.optim.AdamW([*gru.parameters(), *output.parameters()], weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.015, total_steps=_STEP_COUNT, pct_start=0.1)
    for _ in range(_STEP_COUNT):
        batch = torch.randint(len(examples), (_BATCH_SIZE,))
        log_odds = output(gru(features[batch])[0])[..., 0]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(log_odds, labels[batch], weights[batch]).backward()
        optimizer.step()
        schedule.step()
    recurrent = gru.state_dict()
    tensors = {
        "input_weights": recurrent["weight_ih_l0"].T,
        "hidden_weights": recurrent["weight_hh_l0"].T,
        "input_bias": recurrent["bias_ih_l0"],
        "hidden_bias": recurrent["bias_hh_l0"],
        "output_weights": output.weight[0],
        "output_bias": output.bias,
    }
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


if __name__ == "__main__":
    generator = ExampleGenerator(*map(Path, sys.argv[1:]))
    fitted = fit_weights([generator.generate_example() for _ in range(_EXAMPLE_COUNT)])
    np.savez(sound_classifier.WEIGHTS_PATH, allow_pickle=False, **fitted)
