"""Device profiles."""

import dataclasses
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from device_sim.firmware.targets import TARGETS
from rtsv.errors import RtsvError, prefix_errors

_PROFILE_DIRECTORY = Path(__file__).parent / "profiles"
PHONE_PROFILES, DEFAULT_PROFILE = ("feature-phone", "wearable", "smartphone"), "wearable"
BUILTIN_PROFILES = (*PHONE_PROFILES, *TARGETS)
_MAX_FILE_BYTES = 2**16
_BYTES_PER_UNIT = {"": 1, "b": 1, "kib": 2**10, "mib": 2**20, "gib": 2**30, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_RANGES = {
    "memory": (1, 2**32),
    "slowdown": (0, 10**6),
    "buffer_ms": (1, 1000),
    "jitter_ms": (0, 1000),
    "queue_depth": (1, 4096),
    "flash": (0, 2**32),
    "clock_mhz": (0, 10**5),
    "cycles_per_instruction": (0, 1000),
}


@dataclass(frozen=True)
class Profile:
    name: str
    memory: int  # bytes
    slowdown: float = 1.0  # CPU time relative to the host's
    buffer_ms: float = 15.0  # audio buffer length, rounded to whole hops
    jitter_ms: float = 0.0  # maximum delay of a buffer's arrival
    queue_depth: int = 16  # maximum number of hops in flight
    # A chip runs firmware. Without `flash`, its code and constants count against `memory`.
    target: str | None = None
    flash: int = 0
    clock_mhz: float = 0.0
    cycles_per_instruction: float = 0.0

    def __post_init__(self) -> None:
        if self.target not in (None, *TARGETS):
            raise RtsvError(f"target must be one of {', '.join(TARGETS)}, not {self.target!r}")
        for key, (minimum, maximum) in _RANGES.items():
            value, is_integer = getattr(self, key), key in ("memory", "flash", "queue_depth")
            if type(value) not in ((int,) if is_integer else (int, float)) or not minimum <= value <= maximum:
                raise RtsvError(
                    f"{key} must be a {'whole ' * is_integer}number from {minimum} to {maximum}, not {value!r}"
                )


def _parse_byte_size(key: str, size: Any) -> Any:
    """Convert a string such as "128 KiB" to bytes. Other types are returned unchanged, for `Profile` to validate."""
    if not isinstance(size, str):
        return size
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*([a-z]*)", size.strip().lower())
    if match is None or match[2] not in _BYTES_PER_UNIT:
        raise RtsvError(f'{key} must be a number of bytes, or a size such as "128 KiB", not {size!r}')
    return int(float(match[1]) * _BYTES_PER_UNIT[match[2]])


def load_profile(name_or_path: str | Path) -> Profile:
    """Return the built-in profile named `name_or_path`, or else the profile in that TOML file."""
    path = _PROFILE_DIRECTORY / f"{name_or_path}.toml" if name_or_path in BUILTIN_PROFILES else Path(name_or_path)
    if not path.is_file():
        raise RtsvError(
            f"there is no profile {str(name_or_path)!r}: give a TOML file or one of {', '.join(BUILTIN_PROFILES)}"
        )
    with prefix_errors(path):
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise RtsvError(f"a profile may be at most {_MAX_FILE_BYTES >> 10} KiB")
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise RtsvError(f"this is not TOML in UTF-8: {error}") from error
        values = {key.lower().replace("-", "_"): value for key, value in table.items()}
        known_keys = [field.name for field in dataclasses.fields(Profile)]
        if unknown_keys := [key for key in values if key not in known_keys]:
            raise RtsvError(f"there is no setting {unknown_keys[0]!r}; the settings are {', '.join(known_keys)}")
        if len(values) < len(table) or "memory" not in values:
            raise RtsvError("a profile needs memory, and may give each setting once")
        for key in _RANGES.keys() & values.keys():
            if isinstance(values[key], str) and re.fullmatch(r"\d{1,12}(\.\d+)?", values[key]):  # a number in quotes
                values[key] = (float if "." in values[key] else int)(values[key])
        values |= {key: _parse_byte_size(key, values[key]) for key in values.keys() & {"memory", "flash"}}
        return Profile(**{**values, "name": str(values.get("name", path.stem))})
