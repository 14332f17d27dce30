"""Reading uploaded files into memory, with size and time limits. They are never written to disk."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError

from rtsv.errors import RtsvError
from rtsv.server.service import SERVICE
from rtsv.server.settings import RequestError
from rtsv.server.tasks import Upload

_MAX_FILES = 200
_TOTAL_SIZE_FACTOR = 4  # times max_upload; the limit is on bytes, not requests, so a slow upload blocks no other
_UPLOAD_TIMEOUT_FACTOR = 20  # times idle_seconds, for a whole upload


class _UploadReader:
    def __init__(self, request: web.Request) -> None:
        self._request, self._service, self.size = request, request.app[SERVICE], 0

    def _check_size(self, size: int) -> None:
        if size > (max_bytes := self._service.settings.max_upload):
            raise RequestError(f"an upload may be at most {max_bytes / 2**20:g} MiB (--max-upload)", 413)

    async def _read_chunks(self, read: Callable[[], Awaitable[bytes]]) -> list[bytes]:
        chunks, service = [], self._service
        while chunk := await asyncio.wait_for(read(), service.settings.idle_seconds):
            self.size, service.upload_bytes = self.size + len(chunk), service.upload_bytes + len(chunk)
            self._check_size(self.size)
            if service.upload_bytes > _TOTAL_SIZE_FACTOR * service.settings.max_upload:
                raise RequestError("too much is being uploaded at once; try again shortly", 503)
            chunks.append(chunk)
        return chunks

    async def read_files(self) -> list[Upload]:
        self._check_size(self._request.content_length or 0)
        if not self._request.content_type.startswith("multipart/"):
            return [Upload(None, await self._read_chunks(self._request.content.readany))]
        uploads: list[Upload] = []
        form, idle_seconds = await self._request.multipart(), self._service.settings.idle_seconds
        while (field := await asyncio.wait_for(form.next(), idle_seconds)) is not None:
            if not isinstance(field, BodyPartReader) or field.filename is None or len(uploads) == _MAX_FILES:
                raise RtsvError(
                    f"a form may hold only files, at most {_MAX_FILES}; options go in the query",
                    code="malformed_upload",
                )
            uploads.append(Upload(field.filename, await self._read_chunks(functools.partial(field.read_chunk, 2**16))))
        return uploads


@contextlib.asynccontextmanager
async def read_uploads(request: web.Request) -> AsyncIterator[list[Upload]]:
    """Yield the files of a multipart form, or else the request body as one file."""
    reader, service = _UploadReader(request), request.app[SERVICE]
    try:
        try:
            files = await asyncio.wait_for(reader.read_files(), _UPLOAD_TIMEOUT_FACTOR * service.settings.idle_seconds)
        except TimeoutError:
            raise RequestError("the upload stopped coming, or came too slowly (--idle-seconds)", 408) from None
        except (ValueError, AssertionError, HttpProcessingError, web.RequestPayloadError) as error:
            if isinstance(error, RtsvError):
                raise
            raise RtsvError(f"the upload is malformed: {error}", code="malformed_upload") from None
        yield files
    finally:
        service.upload_bytes -= reader.size
