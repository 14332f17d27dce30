"""The two parts of a model's calibration: one for verdicts that a large model confirms, and one for the others."""

import importlib
from typing import TYPE_CHECKING

from rtsv.errors import RtsvError
from rtsv.kernel.records import Arrays
from rtsv.kernel.validation import get_validated_array

if TYPE_CHECKING:
    from rtsv.kernel.stage import Stage

VERSION = 3
STAGE_MODULES = {VERSION: "rtsv.scoring.calibrate"}  # by version; `rtsv.legacy` registers the earlier one
CONFIRMED_PREFIX = "confirmed."  # the prefix of the arrays in the confirmed part
CHANNEL_PREFIX = "channel."


def _is_shared(name: str) -> bool:
    """Return whether a family's stages read the array `name`, so that it belongs to neither part."""
    return name == "echo" or name.startswith(CHANNEL_PREFIX)


def _is_in_part(name: str, *, confirmed: bool) -> bool:
    return not _is_shared(name) and name.startswith(CONFIRMED_PREFIX) == confirmed


def build_calibration_stage(part: Arrays, band_count: int) -> Stage:
    """Return the stage that applies `part`, which may be empty."""
    version = int(get_validated_array(part, "version")) if part else VERSION
    if version not in STAGE_MODULES:
        raise RtsvError("this calibration is of a later version; upgrade rtsv")
    stage: Stage = importlib.import_module(STAGE_MODULES[version]).build_stage(part, band_count)
    return stage


def get_calibration_part(calibration: Arrays, *, confirmed: bool) -> Arrays:
    """Return the arrays of one part of `calibration`, without their prefix."""
    part = {name: array for name, array in calibration.items() if _is_in_part(name, confirmed=confirmed)}
    return {name.removeprefix(CONFIRMED_PREFIX): array for name, array in part.items()}


def replace_calibration_part(calibration: Arrays, source: Arrays, *, confirmed: bool) -> Arrays:
    """Return `calibration` with one part, and any shared arrays, replaced by those of `source`."""
    kept = {name: array for name, array in calibration.items() if not _is_in_part(name, confirmed=confirmed)}
    return kept | {
        name: array for name, array in source.items() if _is_shared(name) or _is_in_part(name, confirmed=confirmed)
    }
