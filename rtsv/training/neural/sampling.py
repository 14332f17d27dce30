"""Random draws on the training device: numbers, weighted choices, and crops of audio."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

_BLOCK_SAMPLES = 64  # audio is copied in blocks, since an index for each sample would cost more than its FFT


class Random:
    """A seeded generator. Each draw is a column of `count` values, which broadcasts over the rows of a batch."""

    def __init__(self, generator: torch.Generator, count: int) -> None:
        self.generator, self.count, self.device = generator, count, generator.device

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return torch.empty(self.count, 1, device=self.device).uniform_(low, high, generator=self.generator)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def bernoulli(self, probability: float) -> Tensor:
        return self.uniform() < probability

    def integers(self, limits: Tensor | int) -> Tensor:
        """Return integers from 0 to below `limits`."""
        return (self.uniform(0, 1 - 1e-6) * limits).long()

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.count, *shape, device=self.device, generator=self.generator)

    def choice(self, cumulative: Tensor) -> Tensor:
        """Return a vector of indices, drawn by the probabilities that `accumulate_weights` returned."""
        return torch.searchsorted(cumulative, self.uniform()[:, 0]).clamp(max=len(cumulative) - 1)


def accumulate_weights(weights: ArrayLike, device: torch.device) -> Tensor:
    """Return the cumulative probabilities that are in proportion to `weights`."""
    sums = np.cumsum(weights)
    return torch.tensor(sums / sums[-1], dtype=torch.float32, device=device)


class ClipBank:
    """Clips that lie end to end in `samples`, which may be a mapped file on the CPU while training runs on a GPU."""

    def __init__(self, samples: Tensor, lengths: ArrayLike) -> None:
        self.samples, self.lengths = samples, torch.as_tensor(np.asarray(lengths), device=samples.device)
        self._starts = self.lengths.cumsum(0) - self.lengths

    def crop_clips(self, clips: Tensor, sample_count: int, generator: torch.Generator) -> Tensor:
        """Return a row of `sample_count` samples from a random offset of each of `clips`. Shorter clips loop."""
        device = self.samples.device
        fractions, clips = Random(generator, len(clips)).uniform().to(device), clips.to(device)[:, None]
        lengths = self.lengths[clips]
        last_offsets = (lengths - _BLOCK_SAMPLES).clamp(min=0)
        offsets = (fractions * torch.where(lengths > sample_count, lengths - sample_count, lengths)).long()
        offsets = (offsets + torch.arange(0, sample_count, _BLOCK_SAMPLES, device=device)) % (last_offsets + 1)
        blocks = self.samples.unfold(0, _BLOCK_SAMPLES, 1)
        indices = (self._starts[clips] + offsets).clamp(max=len(blocks) - 1)
        crops = blocks.index_select(0, indices.flatten()).view(len(clips), -1)[:, :sample_count]
        return crops.to(generator.device).float()
