"""Writing audio files."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import soundfile

from rtsv.errors import RtsvError
from rtsv.kernel.records import Floats
from rtsv.storage.container import open_atomic

_FORMATS = {".wav": ("WAV", "PCM_16"), ".flac": ("FLAC", "PCM_16")}


def write_audio(path: Path, chunks: Iterable[Floats], sample_rate: int) -> None:
    """Atomically write mono `chunks`, clipped to [-1, 1], as 16-bit WAV or FLAC according to the suffix of `path`."""
    if path.suffix.lower() not in _FORMATS:
        raise RtsvError(f"{path}: the name must end in {' or '.join(_FORMATS)}")
    container, encoding = _FORMATS[path.suffix.lower()]
    with (
        open_atomic(path) as file,
        soundfile.SoundFile(file.fileno(), "w", sample_rate, 1, encoding, format=container, closefd=False) as audio,
    ):
        for samples in chunks:
            audio.write(np.clip(samples, -1, 1))
