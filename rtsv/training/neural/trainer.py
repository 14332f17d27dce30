"""The optimisation of a network, with checkpoints that resume on any device."""

import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from rtsv.training.neural.dataset import Batch, BatchDataset
from rtsv.training.neural.loss import SpeakerLoss
from rtsv.training.neural.muon import Muon
from rtsv.training.neural.network import Network

CHECKPOINT_SECONDS = 60.0
_WARM_UP_STEPS, _DECAY_SHARE = 100, 0.7


def _build_schedule(optimizer: torch.optim.Optimizer, step_count: int) -> torch.optim.lr_scheduler.LambdaLR:
    """Return a linear warm-up, a plateau, and a linear decay to almost zero."""
    warm_up_steps = min(_WARM_UP_STEPS, 1 + step_count // 10)

    def get_rate_scale(step: int) -> float:
        return min((step + 1) / warm_up_steps, 1, (1.005 - step / max(step_count, 1)) / _DECAY_SHARE)

    return torch.optim.lr_scheduler.LambdaLR(optimizer, get_rate_scale)


class Trainer:
    """Muon optimises the network's matrices, and Adam its vectors."""

    def __init__(
        self, network: Network, loss: SpeakerLoss, dataset: BatchDataset, learning_rate: float, weight_decay: float
    ) -> None:
        self.network, self._loss = network.to(dataset.device), loss.to(dataset.device)
        self._dataset, self.step = dataset, 0
        matrices = [each for each in network.parameters() if each.ndim == 2 and len(each) > 1]
        vectors = [each for each in network.parameters() if each.ndim < 2 or len(each) == 1]
        self._optimizers = [
            Muon(matrices, learning_rate, weight_decay),
            torch.optim.Adam(vectors, learning_rate, betas=(0.9, 0.99), fused=True),
        ]
        self._schedules = [_build_schedule(optimizer, dataset.step_count) for optimizer in self._optimizers]
        self._parts = [network, loss, *self._optimizers, *self._schedules]

    def _save_checkpoint(self, path: Path) -> None:
        torch.save((self.step, [part.state_dict() for part in self._parts]), path.with_suffix(".partial"))
        path.with_suffix(".partial").replace(path)

    def load_checkpoint(self, path: Path) -> None:
        self.step, states = torch.load(path, map_location="cpu", weights_only=True)
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)

    def train_step(self, batch: Batch) -> torch.Tensor:
        """Update the parameters from `batch`, and return its loss."""
        device_type = self._dataset.device.type
        with torch.autocast(device_type, torch.bfloat16, enabled=device_type == "cuda"):
            output = self.network(batch.bands)
        self.step += 1
        loss = self._loss(output, batch, self.step / self._dataset.step_count)
        loss.backward()
        for optimizer, schedule in zip(self._optimizers, self._schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        return loss.detach()

    def run_steps(self, checkpoint: Path) -> Iterator[torch.Tensor]:
        """Train to the last step, saving `checkpoint` regularly and at the end. Yield each step's loss."""
        steps, saved_at = range(self.step, self._dataset.step_count), time.monotonic()
        self.network.train()
        for batch in DataLoader(self._dataset, batch_size=None, sampler=steps):
            loss = self.train_step(batch)
            if time.monotonic() - saved_at >= CHECKPOINT_SECONDS or self.step == steps.stop:
                self._save_checkpoint(checkpoint)
                saved_at = time.monotonic()
            yield loss
        self.network.eval()
