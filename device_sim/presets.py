"""Synthetic noise generators and channel presets, and construction of a channel from command-line options."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rtsv.audio.files import load_samples
from rtsv.audio.source import Block, Source
from rtsv.channel import synthesis
from rtsv.channel.channel import Channel
from rtsv.channel.filters import generate_handset_response, generate_room_response
from rtsv.errors import RtsvError
from rtsv.frontend.resample import Resampler
from rtsv.kernel.records import Floats

_NOISE_LOOP_SECONDS = 30
_MAX_IMPULSE_RESPONSE_SECONDS = 4
_DIRECT_TO_REVERBERANT_DB = 3.0  # a speaker about 1 m from the microphone


def _generate_street_noise(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    stationary_noise = synthesis.generate_coloured_noise(sample_count, sample_rate, rng, 1.3)
    return stationary_noise + synthesis.modulate_gain(stationary_noise, sample_rate, rng)


def _generate_car_noise(sample_count: int, sample_rate: int, rng: np.random.Generator) -> Floats:
    return synthesis.generate_coloured_noise(sample_count, sample_rate, rng, 2) + np.float32(
        0.5
    ) * synthesis.generate_hum(sample_count, sample_rate, rng)


NOISES: dict[str, Callable[[int, int, np.random.Generator], Floats]] = {
    "white": functools.partial(synthesis.generate_coloured_noise, slope=0),
    "pink": functools.partial(synthesis.generate_coloured_noise, slope=1),
    "car": _generate_car_noise,
    "street": _generate_street_noise,
    "music": synthesis.generate_music,
}

PRESETS: dict[str, dict[str, Any]] = {
    "microphone": {"handset": "random", "room": "0.25", "noise": "pink", "snr_db": 35},
    "room": {"room": "0.5", "noise": "pink", "snr_db": 25},
    "car": {"room": "0.1", "noise": "car", "snr_db": 5},
    "street": {"noise": "street", "snr_db": 10},
    "landline": {"handset": "random", "band": True, "codec": "mulaw", "noise": "white", "snr_db": 35},
    "gsm-call": {"handset": "random", "band": True, "codec": "gsm", "noise": "street", "snr_db": 20},
    "voip": {"handset": "random", "codec": "opus", "loss": 0.03},
}


def _load_recording(path: str, sample_rate: int, alternatives: str) -> Floats:
    """Return the samples of the audio file `path`. `alternatives` names the option's other values, for errors."""
    if not Path(path).is_file():
        raise RtsvError(f"{path!r} is neither an audio file nor {alternatives}")
    if not (samples := load_samples(Path(path), sample_rate)).any():
        raise RtsvError(f"{path}: this file is silent")
    return samples


def _make_room_response(seconds_or_path: str, sample_rate: int, rng: np.random.Generator) -> Floats:
    """Return a synthetic impulse response for a reverberation time in seconds, or load one from a file."""
    try:
        seconds = float(seconds_or_path)
    except ValueError:
        return _load_recording(seconds_or_path, sample_rate, "a reverberation time in seconds")[
            : _MAX_IMPULSE_RESPONSE_SECONDS * sample_rate
        ]
    if not 0.05 <= seconds <= 4:
        raise RtsvError("a room's reverberation time must be from 0.05 to 4 seconds")
    return generate_room_response(sample_rate, rng, seconds, _DIRECT_TO_REVERBERANT_DB)


def make_channel(sample_rate: int, preset: str | None = None, seed: int = 0, **options: Any) -> Channel | None:
    """Return the channel of `preset`, overridden by the `options` that are not None, or None if it has no effects."""
    if preset and preset not in PRESETS:
        raise RtsvError(f"there is no preset {preset!r}; the presets are {', '.join(PRESETS)}")
    settings = {
        **(PRESETS[preset] if preset else {}),
        **{key: value for key, value in options.items() if value is not None},
    }
    if "snr_db" in settings:
        settings.setdefault("noise", "pink")
    room, handset, noise = (settings.pop(key, None) for key in ("room", "handset", "noise"))
    if not (settings or room or handset or noise):
        return None
    channel, (room_rng, handset_rng, noise_rng) = Channel(sample_rate, **settings), np.random.default_rng(seed).spawn(3)
    if room:
        channel = dataclasses.replace(channel, room=_make_room_response(room, sample_rate, room_rng))
    if handset:
        impulse_response = (
            generate_handset_response(sample_rate, handset_rng)
            if handset == "random"
            else _load_recording(handset, sample_rate, "random")[: _MAX_IMPULSE_RESPONSE_SECONDS * sample_rate]
        )
        channel = dataclasses.replace(channel, handset=impulse_response)
    if noise:
        noise_samples = (
            NOISES[noise](_NOISE_LOOP_SECONDS * sample_rate, sample_rate, noise_rng)
            if noise in NOISES
            else _load_recording(noise, sample_rate, f"one of {', '.join(NOISES)}")
        )
        channel = dataclasses.replace(channel, noise=noise_samples)
    return channel


def apply_channel(source: Source, sample_rate: int, channel: Channel | None, seed: int) -> Iterator[Block]:
    """Return the blocks of `source`, resampled to `sample_rate` and passed through `channel` if there is one."""
    resample = Resampler(source.sample_rate, sample_rate)

    def resample_chunks() -> Iterator[Floats]:
        for block in source.blocks:
            if not np.isfinite(block.samples).all():
                raise RtsvError(f"{source.name}: the audio holds NaN or infinite samples")
            yield resample(block.samples)

    return map(Block, channel.process_chunks(resample_chunks(), seed) if channel else resample_chunks())
