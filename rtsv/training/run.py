"""What a family's trainer is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rtsv.storage.model import Model
from rtsv.training.augmentation import Augmenter
from rtsv.training.corpus import Clip


@dataclass(frozen=True)
class TrainingRun:
    clips: Sequence[Clip]  # with their pauses shortened
    validation_clips: Sequence[Clip]  # of other speakers, as recorded
    augmenter: Augmenter
    work_directory: Path
    seed: int
    device: str  # PyTorch's name for it
    initial_model: Model | None = None  # whose network the run starts from, and may distil
