"""The envelope of every stored object: versioned msgpack with a checksum, written atomically."""

import contextlib
import hashlib
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import msgpack
import numpy as np
from numpy.typing import NDArray

from rtsv.errors import RtsvError
from rtsv.kernel.records import Arrays

# The version that is written, by kind of object. Every earlier version is also read.
VERSIONS = {"model": 2, "voiceprint": 1, "compact-voiceprint": 1, "recording": 1}
MAX_FILE_BYTES = 64 * 2**20
_MAX_ITEMS = 4096  # in one list or map
_MAX_AXES, _MAX_AXIS_LENGTH = 4, 2**18
_MAX_ELEMENTS = 2**32  # not counting empty axes, since NumPy refuses a huge shape even if it is empty
_DTYPES: dict[str, np.dtype[Any]] = {"float32": np.dtype("<f4"), "int8": np.dtype("i1")}


def unpack_map(data: bytes, kind: str) -> dict[str, Any]:
    """Return the msgpack map in `data`, with limits on what malicious input can make the reader allocate."""
    try:
        fields = msgpack.unpackb(data, max_array_len=_MAX_ITEMS, max_map_len=_MAX_ITEMS, max_ext_len=0)
    except ValueError, TypeError, msgpack.UnpackException:
        fields = None
    if not isinstance(fields, dict):
        raise RtsvError(f"not an rtsv {kind}, or a damaged one")
    return fields


def get_field[Value](fields: Mapping[str, Any], name: str, value_type: type[Value]) -> Value:
    """Return `fields[name]`, which must be of exactly the type `value_type`."""
    value = fields.get(name)
    if type(value) is not value_type:
        raise RtsvError(f"the data is damaged: {name} is missing or of the wrong type")
    return value


def check_header(fields: Mapping[str, Any], kind: str) -> None:
    if fields.get("format") != f"rtsv-{kind}":
        raise RtsvError(f"not an rtsv {kind}")
    if not 1 <= (version := get_field(fields, "version", int)) <= VERSIONS[kind]:
        raise RtsvError(
            f"this {kind} has format version {version}, and this rtsv reads up to {VERSIONS[kind]}; upgrade rtsv"
        )


def build_header(kind: str) -> dict[str, Any]:
    return {"format": f"rtsv-{kind}", "version": VERSIONS[kind]}


def pack_envelope(kind: str, fields: Mapping[str, Any]) -> bytes:
    """Return `fields` packed inside an envelope of the format `kind`."""
    body = msgpack.packb(fields)
    return bytes(msgpack.packb({**build_header(kind), "sha256": hashlib.sha256(body).digest(), "body": body}))


def unpack_envelope(kind: str, data: bytes) -> dict[str, Any]:
    """Return the fields inside an envelope, after checking its size, format, version and checksum."""
    if len(data) > MAX_FILE_BYTES:
        raise RtsvError(f"not an rtsv {kind}: it is larger than {MAX_FILE_BYTES >> 20} MiB")
    envelope = unpack_map(data, kind)
    check_header(envelope, kind)
    body = get_field(envelope, "body", bytes)
    if hashlib.sha256(body).digest() != envelope.get("sha256"):
        raise RtsvError(f"this {kind} is damaged: its checksum does not match")
    return unpack_map(body, kind)


def pack_arrays(arrays: Arrays) -> dict[str, Any]:
    return {
        name: {
            "dtype": array.dtype.name,
            "shape": array.shape,
            "data": array.astype(_DTYPES[array.dtype.name]).tobytes(),
        }
        for name, array in sorted(arrays.items())
    }


def _is_valid_shape(shape: list[Any], item_size: int, byte_count: int) -> bool:
    if len(shape) > _MAX_AXES or not all(type(size) is int and 0 <= size < _MAX_AXIS_LENGTH for size in shape):
        return False
    return math.prod(shape) * item_size == byte_count and math.prod(size or 1 for size in shape) <= _MAX_ELEMENTS


def unpack_arrays(fields: Mapping[str, Any], name: str) -> dict[str, NDArray[Any]]:
    packed, arrays = get_field(fields, name, dict), {}
    for key in packed:
        entry = get_field(packed, key, dict)
        dtype = _DTYPES.get(get_field(entry, "dtype", str))
        shape = get_field(entry, "shape", list)
        data = get_field(entry, "data", bytes)
        if dtype is None or type(key) is not str or not _is_valid_shape(shape, dtype.itemsize, len(data)):
            raise RtsvError("the data is damaged: an array's size does not match its shape")
        arrays[key] = np.frombuffer(data, dtype).reshape(shape)
    return arrays


def read_file(path: Path) -> bytes:
    """Return the contents of `path`, truncated to one byte more than `MAX_FILE_BYTES`."""
    with path.open("rb") as file:
        return file.read(min(os.fstat(file.fileno()).st_size or MAX_FILE_BYTES, MAX_FILE_BYTES) + 1)


def get_file_signature(path: Path) -> tuple[int, int, int]:
    """Return a value that changes whenever the file at `path` is replaced."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open` that creates files with mode 0600."""
    return os.open(path, flags, 0o600)


@contextlib.contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that atomically replaces `path`, which keeps its old contents if the process or the disk fails."""
    partial_path = path.with_name(f"{path.name}.partial")
    try:
        partial_path.unlink(missing_ok=True)
        with open(partial_path, "xb", opener=open_private) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        raise RtsvError(f"could not write {path}: {error.strerror}") from error
    finally:
        partial_path.unlink(missing_ok=True)


def write_file(path: Path, data: bytes) -> None:
    with open_atomic(path) as file:
        file.write(data)
