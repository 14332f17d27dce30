"""What exists only so that files of earlier releases open.

`rtsv.storage.model` is the only importer, and uses only the names in `__all__`. Importing `FusionConfig` registers
`speaker_model=fusion`, whose stages are imported when such a model first runs.
"""

from rtsv.legacy.calibrations import convert_calibration, replace_withdrawn_calibration
from rtsv.legacy.fusion.config import FusionConfig
from rtsv.legacy.models import SUPERSEDED_MODELS, find_superseded_model, get_model_path
from rtsv.legacy.two_encoders import convert_network

__all__ = [
    "SUPERSEDED_MODELS",
    "FusionConfig",
    "convert_calibration",
    "convert_network",
    "find_superseded_model",
    "get_model_path",
    "replace_withdrawn_calibration",
]
