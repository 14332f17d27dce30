"""Banks of rooms, noises and background talkers. Each is cached, since it takes far longer to make than to use."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rtsv.channel import synthesis
from rtsv.channel.filters import Filter, generate_handset_response
from rtsv.channel.synthesis import normalize_power
from rtsv.frontend.resample import Resampler
from rtsv.kernel.records import Floats
from rtsv.training.corpus import Clip, choose_clip

type Rng = np.random.Generator

_LOOP_SECONDS = 3.2
_BANK_SIZES = {"room": 500, "noise": 1000, "talker": 400}


def change_speed(samples: Floats, speed: float) -> Floats:
    return Resampler(round(8000 * speed), 8000)(samples)


@dataclass
class AugmentationBank:
    """Recorded `noises` and `impulses` are optional, because synthetic ones are always included."""

    sample_rate: int
    talkers: Sequence[Clip]
    noises: Sequence[Clip] = ()
    impulses: Sequence[Clip] = ()
    _cache: dict[tuple[str, int], Floats] = field(default_factory=dict, repr=False)

    @functools.cached_property
    def loop_length(self) -> int:
        """The samples in each noise and talker."""
        return round(_LOOP_SECONDS * self.sample_rate)

    @functools.cached_property
    def loudspeakers(self) -> list[Clip]:
        return [clip for clip in self.impulses if "loudspeaker" in clip.recording.path.name]

    @functools.cached_property
    def rooms(self) -> list[Clip]:
        return [clip for clip in self.impulses if clip not in self.loudspeakers]

    def _draw_cached(self, kind: str, generate: Callable[[Rng], Floats], rng: Rng) -> Floats:
        if (key := (kind, int(rng.integers(_BANK_SIZES[kind])))) not in self._cache:
            self._cache[key] = generate(np.random.default_rng((_BANK_SIZES[kind], key[1])))
        return self._cache[key]

    def draw_room(self, rng: Rng) -> Floats:
        """Return an impulse response, from a close microphone in a small room to a far one in a hall."""
        return self._draw_cached("room", self._generate_room, rng)

    def draw_noise(self, count: int, rng: Rng) -> Floats:
        """Return `count` samples of unit power."""
        loop = self._draw_cached("noise", self._generate_noise, rng)
        return np.resize(np.roll(loop, rng.integers(self.loop_length)), count)

    def draw_talker(self, count: int, rng: Rng) -> Floats:
        """Return `count` samples of one voice from across a room, as from a television."""
        loop = self._draw_cached("talker", lambda own: self._apply_channel(self._draw_voice(own), own, 0.8), rng)
        return np.resize(np.roll(loop, rng.integers(self.loop_length)), count)

    def draw_measured_room(self, rng: Rng) -> Floats:
        """Return an unmodified measured response, or a synthetic one if there are none."""
        return choose_clip(self.rooms, rng).read() if self.rooms else self._synthesize_room(rng)

    def draw_babble(self, voice_count: int, rng: Rng) -> Floats:
        return normalize_power(np.sum([self._draw_voice(rng) for _ in range(voice_count)], axis=0))

    def _draw_voice(self, rng: Rng) -> Floats:
        chunk = choose_clip(self.talkers, rng).read_random_chunk(self.loop_length, rng)
        return normalize_power(np.resize(chunk, self.loop_length))

    def _apply_channel(self, sound: Floats, rng: Rng, room_probability: float = 0.0) -> Floats:
        """Return `sound` through a handset and perhaps a room. The convolution is circular, so it still loops."""
        response = generate_handset_response(self.sample_rate, rng, 5.5)
        if rng.random() < room_probability:
            response = Filter(response)(np.pad(self.draw_room(rng), (0, len(response))))
        return normalize_power(np.fft.irfft(np.fft.rfft(sound) * np.fft.rfft(response, len(sound))))

    def _synthesize_room(self, rng: Rng) -> Floats:
        """Return a response whose reflections grow denser with time, and whose high frequencies decay sooner."""
        rt60 = rng.uniform(0.12, 0.8)
        time = np.arange(int(0.4 * rt60 * self.sample_rate) * 2) / self.sample_rate
        tail = np.fft.rfft(rng.standard_normal(len(time)) * (rng.random(len(time)) < 0.02 + (time / 0.05) ** 2))
        low = 1 / (1 + (np.fft.rfftfreq(len(time), 1 / self.sample_rate) / rng.uniform(1500, 5000)) ** 2)
        bands = ((low, rt60), (1 - low, rt60 * rng.uniform(0.5, 1)))
        response = np.sum([np.fft.irfft(tail * share) * 10 ** (-3 * time / decay) for share, decay in bands], axis=0)
        response *= time > 0.002
        response *= 10 ** (-rng.uniform(-5, 13) / 20) / np.linalg.norm(response)
        response[0] = 1
        return np.asarray(response, np.float32)

    def _generate_room(self, rng: Rng) -> Floats:
        """A measured response has its reverberation scaled and shortened, since few were measured in homes."""
        if not self.rooms or rng.random() < 0.5:
            return self._synthesize_room(rng)
        response = self.draw_measured_room(rng)[: self.sample_rate]
        delays = (np.arange(len(response)) - np.argmax(np.abs(response))) / self.sample_rate - 0.0025
        gains = np.where(delays > 0, 10 ** (rng.uniform(-8, 4) / 20 - 3 * np.abs(delays) * rng.uniform(0, 2.5)), 1)
        return np.asarray(response * gains, np.float32)

    def _generate_noise(self, rng: Rng) -> Floats:
        choice, arguments = rng.random(), (self.loop_length, self.sample_rate, rng)
        if choice < 0.25:
            return self._apply_channel(self.draw_babble(int(rng.integers(4, 12)), rng), rng, 0.7)
        if choice < 0.32:
            return self._apply_channel(synthesis.generate_music(*arguments), rng, 0.5)
        if choice < 0.75 and self.noises:
            chunk = choose_clip(self.noises, rng).read_random_chunk(2 * self.loop_length, rng)
            chunk = change_speed(chunk, float(rng.choice([0.6, 0.8, 1.0, 1.0, 1.25])))
            return self._apply_channel(np.resize(chunk, self.loop_length), rng)
        steady = synthesis.generate_coloured_noise(*arguments, rng.uniform(0, 2.2))
        modulated, hum = synthesis.modulate_gain(steady, self.sample_rate, rng), synthesis.generate_hum(*arguments)
        return self._apply_channel(steady + modulated * rng.choice([0, 0.7]) + hum * rng.choice([0, 0, 0.5]), rng)
