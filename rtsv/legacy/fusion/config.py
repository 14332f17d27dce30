"""The configuration of the fusion family."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from rtsv.frontend.settings import Constraint, setting
from rtsv.models.gmm.config import UbmConfig


@dataclass(frozen=True)
class FusionConfig(UbmConfig):
    """`references` is the size of the cohort."""

    FAMILY_MODULES: ClassVar[Mapping[str, str]] = {"fusion": "rtsv.legacy.fusion.family"}

    nuisance_directions: int = setting(0, 0, 128)
    network_channels: int = setting(0, 0, 512)
    network_blocks: int = setting(3, 1, 8)
    network_width: int = setting(512, 64, 2048)
    embedding: int = setting(192, 16, 512)
    training_steps: int = setting(0, 0, 10_000_000)
    # Every model file of release 0.3.0 has these two. Only `two_encoders` reads them.
    upper_channels: int = setting(64, 32, 512)
    upper_width: int = setting(128, 32, 1024)

    def get_constraints(self) -> list[Constraint]:
        return [
            *super().get_constraints(),
            (self.network_channels > 0, "speaker_model=fusion needs network_channels"),
            (self.network_channels % 64 == self.network_width % 64 == 0, "network sizes must be multiples of 64"),
            (
                self.embedding % 16 == self.references % 16 == self.components % 16 == 0,
                "embedding, references and components must be multiples of 16",
            ),
            (self.language_count == 1 and self.references > 1, "fusion needs one language and references"),
        ]
