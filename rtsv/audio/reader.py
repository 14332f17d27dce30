"""A peekable reader over a file or a pipe, which also corrects a stale WAV data size for the decoder."""

import io
import re
import struct
from typing import BinaryIO, NamedTuple

from rtsv.errors import RtsvError

_CHUNK_HEADER = {b"RIFF": struct.Struct("<4sI"), b"RIFX": struct.Struct(">4sI")}
# The start of a tag, or of a chunk under 16 MiB.
_METADATA_PATTERN = re.compile(rb"\0?(?!RIF[FX])(ID3|TAG|[\w ]{4}(...\0|\0...))", re.DOTALL)
_MAX_HEADER_BYTES = 2**24
_PCM_ENCODINGS = {8: "u8", 16: "s16le", 24: "s24le", 32: "s32le"}


class RawFormat(NamedTuple):
    """The format of headerless PCM."""

    rate: int
    channels: int = 1
    encoding: str = "s16le"


class PeekableReader:
    """A file object for FFmpeg that supports lookahead. `read` returns the available bytes without waiting for more."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._lookahead, self._remaining = file, b"", -1
        self._read = getattr(file, "read1", file.read)
        self.name = str(getattr(file, "name", ""))  # FFmpeg detects headerless formats by the suffix
        self.piped = not (hasattr(file, "seekable") and file.seekable())
        self._start, self._seekable = 0 if self.piped else file.tell(), not self.piped

    def peek(self, count: int) -> bytes:
        """Return the next `count` bytes, or all that remain, without consuming them."""
        while len(self._lookahead) < count and (data := self._read(count - len(self._lookahead))):
            if not isinstance(data, bytes):
                raise RtsvError("an audio file must be opened in binary mode")
            self._lookahead += data
        return self._lookahead[:count]

    def read(self, count: int) -> bytes:
        if self._remaining == 0:
            if _METADATA_PATTERN.match(self.peek(9)) or self._lookahead == b"\0":  # an odd size has a pad byte
                return b""
            self._remaining = -1
        count = count if self._remaining < 0 else min(count, self._remaining)
        data, self._lookahead = self._lookahead[:count] or self._read(count) or b"", self._lookahead[count:]
        self._remaining -= len(data)
        return bytes(data)

    def seekable(self) -> bool:
        return self._seekable

    def tell(self) -> int:
        return self._file.tell() - self._start - len(self._lookahead)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Return the new position, or -1 on an error: PyAV would print an exception."""
        try:
            base = self._file.seek(0, whence) if whence == io.SEEK_END else self._start + whence * self.tell()
            self._file.seek(base + offset)
        except OSError, ValueError, OverflowError:
            return -1
        self._lookahead = b""
        return self.tell()

    def read_wav_header(self) -> RawFormat | None:
        """Parse the WAV header, so that `read` stops at the declared data size only if what follows is not audio.

        A recorder that crashes or appends leaves a size that is too small, and FFmpeg can only trust it or ignore it.

        For linear PCM on a pipe, consume the header and return its format, because FFmpeg would buffer four seconds of
        telephone audio before decoding any. Otherwise return None.
        """
        header, offset = _CHUNK_HEADER[self.peek(4)], 12
        pcm_format = None
        while offset < _MAX_HEADER_BYTES and len(prefix := self.peek(offset + header.size)) == offset + header.size:
            (chunk_id, size), offset = header.unpack_from(prefix, offset), offset + header.size
            if chunk_id == b"data":
                raw = pcm_format if self.piped and prefix.startswith(b"RIFF") else None
                if raw:
                    self._lookahead = self._lookahead[offset:]
                self._remaining = size if raw else offset + size
                self._seekable = False
                return raw
            if chunk_id == b"fmt " and len(fields := self.peek(offset + 16)[offset:]) == 16:
                format_tag, channels, rate, _, _, bits = struct.unpack("<HHIIHH", fields)
                is_pcm = format_tag == 1 and bits in _PCM_ENCODINGS
                pcm_format = RawFormat(rate, channels, _PCM_ENCODINGS[bits]) if is_pcm else None
            offset += size + size % 2
        raise RtsvError("this WAV's header is damaged", code="unreadable_audio")
