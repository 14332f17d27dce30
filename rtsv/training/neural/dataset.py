"""The training batches. Each follows from the seed and its step alone, so a resumed run sees the same ones."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from rtsv.training.neural.channels import ChannelSimulator, normalize_power
from rtsv.training.neural.front_end import FrontEnd, limit_bands
from rtsv.training.neural.network import Network
from rtsv.training.neural.sampling import ClipBank, Random, accumulate_weights

NOT_SPEECH = -1
_NOT_SPEECH_SHARE = 0.03
# A voice played faster or slower is a plausible other voice, so each speed is a class. These are eighths of a batch.
_SPEED_SHARES = {0.8: 1, 0.9: 2, 1.0: 2, 1.1: 2, 1.2: 1}
# Short crops teach the most for their cost, and longer ones at the end suit the pooling to real recordings.
_CROP_FACTORS, _FINAL_CROP_FACTOR, _FINAL_PHASE = (1, 1.5, 2), 2, 0.88
_CACHED_RENDERS = 16
_NEGATIVES_PER_EXAMPLE = 16
_WEIGHT_EXPONENT, _MAX_COUNTED_SESSIONS = 0.6, 3
_SAMPLE_MULTIPLE = 10240  # which gives whole samples at each speed, and whole bins for each point of a curve


class Batch(NamedTuple):
    """If it is paired, rows 4i to 4i + 3 are two speakers, each through the same two channels."""

    bands: Tensor  # (examples, hops, bands)
    labels: Tensor
    negatives: Tensor  # a sample of all classes, for the softmax
    targets: Tensor | None  # a teacher's embeddings of the audio that each crop is from
    is_last_use: bool = True  # no later batch is cropped from this audio


class SamplingOptions(NamedTuple):
    step_count: int
    batch_size: int
    crop_hops: int
    render_uses: int  # how many batches are cropped from the same audio, which on a CPU costs as much as the network
    is_paired: bool


class Render(NamedTuple):
    """A batch's audio through its channels, before it is cropped."""

    bands: Tensor
    is_speech: Tensor
    labels: Tensor
    targets: Tensor | None


class BatchDataset(Dataset):  # type: ignore[misc]
    def __init__(
        self,
        speech: ClipBank,
        clip_speakers: NDArray[np.integer],
        simulator: ChannelSimulator,
        front_end: FrontEnd,
        options: SamplingOptions,
        seed: int,
        device: torch.device,
    ) -> None:
        """`clip_speakers` has the ascending speaker index of each clip of `speech`."""
        self.step_count, self.device, self._options, self._seed = options.step_count, device, options, seed
        self._speech, self._simulator, self._front_end = speech, simulator, front_end
        self._renders: dict[int, Render] = {}
        self.teacher: Network | None = None
        counts, durations = np.bincount(clip_speakers), np.bincount(clip_speakers, speech.lengths.cpu().numpy())
        # Speakers with more speech, and above all with more sessions, show what stays the same in a voice.
        weights = (durations * np.minimum(counts, _MAX_COUNTED_SESSIONS)) ** _WEIGHT_EXPONENT
        self._speaker_weights, self.class_count = accumulate_weights(weights, device), len(counts) * len(_SPEED_SHARES)
        self._clip_counts = torch.tensor(counts, device=device)
        self._first_clips = self._clip_counts.cumsum(0) - self._clip_counts

    def __len__(self) -> int:
        return self.step_count

    def __getitem__(self, step: int) -> Batch:
        """Each run of `_CACHED_RENDERS` steps is repeated `render_uses` times, with other crops of its audio."""
        cycle, use = divmod(step // _CACHED_RENDERS, self._options.render_uses)
        index = cycle * _CACHED_RENDERS + step % _CACHED_RENDERS
        if index not in self._renders:
            self._renders.pop(index - _CACHED_RENDERS, None)
            self._renders[index] = self._render_batch(np.random.default_rng((self._seed, 0, index)))
        rng, is_final = np.random.default_rng((self._seed, 1, step)), step > _FINAL_PHASE * self.step_count
        factor = _FINAL_CROP_FACTOR if is_final else rng.choice(_CROP_FACTORS)
        batch = self._crop_batch(self._renders[index], round(factor * self._options.crop_hops), rng)
        return batch._replace(is_last_use=use == self._options.render_uses - 1)

    def draw_batch(self, hop_count: int, rng: np.random.Generator) -> Batch:
        return self._crop_batch(self._render_batch(rng), hop_count, rng)

    def _create_generator(self, rng: np.random.Generator) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(int(rng.integers(2**62)))

    def _draw_speech(self, random: Random, speakers: Tensor, sample_count: int) -> tuple[Tensor, Tensor]:
        """Return a signal and a label for each of `speakers`. Each speed has its share of consecutive rows."""
        clips = self._first_clips[speakers] + random.integers(self._clip_counts[speakers, None])[:, 0]
        signals = torch.zeros(len(clips), sample_count // 2, dtype=torch.complex64, device=self.device)
        labels, start = speakers * len(_SPEED_SHARES), 0
        for index, (speed, share) in enumerate(_SPEED_SHARES.items()):
            rows = slice(start, start + len(clips) * share // sum(_SPEED_SHARES.values()))
            crops = self._speech.crop_clips(clips[rows], round(sample_count * speed), random.generator)
            spectra = torch.fft.rfft(crops)[:, : sample_count // 2]
            signals[rows, : spectra.shape[1]], start = spectra, rows.stop
            labels[rows] += index
        return normalize_power(signals), labels

    def _render_batch(self, rng: np.random.Generator) -> Render:
        generator, size, is_paired = self._create_generator(rng), self._options.batch_size, self._options.is_paired
        views, rows = 2 if is_paired else 1, torch.arange(size, device=self.device)
        by_row, by_channel = Random(generator, size), Random(generator, size // views)
        channels = rows // 4 * 2 + rows % 2 if is_paired else slice(None)
        speakers = by_channel.choice(self._speaker_weights).repeat_interleave(views)
        # A third more audio than the longest crop, since the VAD removes its pauses.
        hop_count = _FINAL_CROP_FACTOR * self._options.crop_hops
        sample_count = hop_count * self._front_end.constants.hop * 4 // 3
        signals, labels = self._draw_speech(by_row, speakers, -(-sample_count // _SAMPLE_MULTIPLE) * _SAMPLE_MULTIPLE)
        sounds, is_sound = self._simulator.draw_sounds(by_channel, signals), by_row.bernoulli(_NOT_SPEECH_SHARE)
        signals = torch.where(is_sound, normalize_power(sounds.roll(9, 0))[channels], signals)
        samples, codec_noise = self._simulator.transmit_signals(by_channel, signals, sounds, channels)
        bands, is_speech = self._front_end.compute_bands(by_row, samples, codec_noise)
        targets = None
        if self.teacher:
            crops = self._front_end.crop_speech(by_row, bands, is_speech, hop_count)
            targets = self.teacher(limit_bands(crops)).embeddings
        return Render(bands, is_speech, torch.where(is_sound[:, 0], NOT_SPEECH, labels), targets)

    def _crop_batch(self, render: Render, hop_count: int, rng: np.random.Generator) -> Batch:
        by_row = Random(self._create_generator(rng), len(render.labels))
        bands = self._front_end.crop_speech(by_row, render.bands, render.is_speech, hop_count)
        by_negative = Random(by_row.generator, _NEGATIVES_PER_EXAMPLE * by_row.count)
        speakers, speeds = by_negative.choice(self._speaker_weights), by_negative.integers(len(_SPEED_SHARES))[:, 0]
        negatives = speakers * len(_SPEED_SHARES) + speeds
        return Batch(self._front_end.augment_bands(by_row, bands), render.labels, negatives, render.targets)
