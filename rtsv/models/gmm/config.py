"""The configuration of the GMM families."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from rtsv.frontend.settings import Constraint, setting
from rtsv.models.config import ModelConfig


@dataclass(frozen=True)
class UbmConfig(ModelConfig):
    """The settings of the universal background models (UBMs), and of MAP adaptation from them."""

    components: int = setting(64, 8, 512)
    relevance: float = setting(16.0, 0.1, 1000.0, retrain=False)


@dataclass(frozen=True)
class GmmConfig(UbmConfig):
    """One class serves `map` and `em`, since the same trained parameters run as either."""

    FAMILY_MODULES: ClassVar[Mapping[str, str]] = {
        "map": "rtsv.models.gmm.map_family",
        "em": "rtsv.models.gmm.em_family",
    }

    em_components: int = setting(64, 1, 64, retrain=False)
    em_frames: int = setting(2048, 256, 16384, retrain=False)
    normalisation: str = setting("world", "world", "nearest", "none", retrain=False)
    reference_components: int = setting(16, 1, 64)

    def get_constraints(self) -> list[Constraint]:
        return [
            *super().get_constraints(),
            ("network_channels" not in dict(self.unused_settings), "speaker_model=map and em have no network_channels"),
            (self.normalisation != "nearest" or self.references > 0, "normalisation=nearest needs references"),
        ]
