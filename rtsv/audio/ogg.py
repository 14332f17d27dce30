"""Splits a chained Ogg stream into its links, because FFmpeg fails where their codec, rate or channels change."""

from rtsv.audio.reader import PeekableReader

MAGIC = b"OggS"
_HEADER_BYTES = 27  # of a page, before its segment table, whose length is the last byte
_FLAGS_OFFSET, _BEGINS_STREAM = 5, 0x02


class OggLinkReader:
    """A file object for FFmpeg that ends where the next link of `reader` starts."""

    def __init__(self, reader: PeekableReader) -> None:
        self._reader, self._page_remaining, self._has_data_page = reader, 0, False
        self.byte_count = 0  # read so far

    def _measure_page(self) -> int:
        """Return the size of the next page, or of the corrupt bytes before one. At the link's end, return 0."""
        header = self._reader.peek(_HEADER_BYTES)
        if len(header) < _HEADER_BYTES or not header.startswith(MAGIC):
            return len(header[:1] + header[1:].partition(MAGIC[:1])[0])
        begins_stream = header[_FLAGS_OFFSET] & _BEGINS_STREAM  # a link starts with one such page for each track
        if begins_stream and self._has_data_page:
            return 0
        self._has_data_page |= not begins_stream
        return _HEADER_BYTES + header[-1] + sum(self._reader.peek(_HEADER_BYTES + header[-1])[_HEADER_BYTES:])

    def read(self, count: int) -> bytes:
        self._page_remaining = self._page_remaining or self._measure_page()
        data = self._reader.read(min(count, self._page_remaining)) if self._page_remaining else b""
        self._page_remaining -= len(data)
        self.byte_count += len(data)
        return data

    def skip_rest(self) -> int:
        """Consume the rest of the link, and return its total size in bytes."""
        while self.read(2**16):
            pass
        return self.byte_count
