"""Recorded streams: the samples, capture times and gaps of a live run, for exact replay."""

import contextlib
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgpack
import numpy as np

from rtsv.audio.source import Block, check_rate
from rtsv.errors import RtsvError, prefix_errors
from rtsv.storage import container

MAGIC = b"\x83" + msgpack.packb("format") + msgpack.packb("rtsv-recording")
_MAX_BLOCK_BYTES = 2**20


def _compute_checksum(time: float, gap: int, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(struct.pack("<dQ", time, gap)))


class Recorder:
    """Writes blocks to a new private file, flushing each, so that a killed process loses at most the last one."""

    def __init__(self, path: Path, sample_rate: int) -> None:
        self._path, self._sample_rate, self._start_time = path, sample_rate, math.nan
        with prefix_errors(path):
            self._file = open(path, "xb", opener=container.open_private)  # noqa: SIM115
        self._write_item({**container.build_header("recording"), "sample_rate": sample_rate})

    def _write_item(self, item: Any) -> None:
        with prefix_errors(self._path):
            self._file.write(msgpack.packb(item))
            self._file.flush()

    def write(self, block: Block) -> None:
        if math.isnan(self._start_time):
            self._start_time = (block.time or 0.0) - len(block.samples) / self._sample_rate
        time, data = max((block.time or 0.0) - self._start_time, 0.0), block.samples.astype("<f4").tobytes()
        self._write_item([time, block.gap, data, _compute_checksum(time, block.gap, data)])

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a failed write has been reported already
            self._file.close()


def read_recording(file: BinaryIO) -> tuple[int, Iterator[Block]]:
    """Return a recorded stream's sample rate and blocks. A truncated file ends at its last complete block."""
    items = _unpack_items(file)
    header = next(items, None)
    if not isinstance(header, dict):
        raise RtsvError("this recording was cut short before any audio")
    container.check_header(header, "recording")
    return check_rate(container.get_field(header, "sample_rate", int)), map(_parse_block, items)


def _unpack_items(file: BinaryIO) -> Iterator[Any]:
    try:
        yield from msgpack.Unpacker(
            file, max_buffer_size=2 * _MAX_BLOCK_BYTES, max_array_len=4, max_map_len=8, max_ext_len=0
        )
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise RtsvError("this recording is damaged") from error


def _parse_block(item: Any) -> Block:
    match item:
        case [float(time), int(gap), bytes(data), int(checksum)] if 0 <= time < 1e9 and gap >= 0 and len(data) % 4 == 0:
            if checksum == _compute_checksum(time, gap, data):
                return Block(np.frombuffer(data, "<f4").astype(np.float32), time, gap)
    raise RtsvError("this recording is damaged")
