"""Enrolment from uploaded files.

A worker process extracts the sessions. The server process saves them, because only it knows whether the client has
cancelled the request.
"""

import asyncio
from typing import NamedTuple

from aiohttp import web

from rtsv.enrolment.extraction import extract_statistics, validate_sessions
from rtsv.errors import RtsvError
from rtsv.server.service import SERVICE
from rtsv.server.tasks import Json, UploadTask, get_cached_store, prepare_enrolment, save_enrolment
from rtsv.server.uploads import read_uploads
from rtsv.storage.voiceprint import Voiceprint


class ExtractedSessions(NamedTuple):
    serialized_sessions: list[bytes]  # without their model, since an unpickled copy would miss the per-model caches
    left_out_names: list[str | None]


def extract_sessions(task: UploadTask) -> ExtractedSessions:
    """Return the valid sessions of the uploads in `task`, and the names of the uploads with too little speech."""
    job, existing = prepare_enrolment(get_cached_store(task.store_directory), task.settings, task.query)
    statistics, force = [], task.query["force"]
    for upload in task.uploads:
        try:
            statistics.append(extract_statistics(job, task.open_source(upload), existing, force=force))
        except RtsvError as error:
            error.details["source"] = upload.name
            raise
    sessions = validate_sessions(statistics, force=force)
    return ExtractedSessions(
        [session.to_bytes(with_model=False) for session in sessions],
        [each.name for each in statistics if each.session not in sessions],
    )


async def handle_enrolment(request: web.Request, query: Json) -> Json:
    """Enrol the name in `query` from the files of `request`. Store nothing if the client has disconnected."""
    service = request.app[SERVICE]

    def save_if_connected(serialized_sessions: list[bytes]) -> Json:
        model = prepare_enrolment(service.store, service.settings, query)[0].model
        sessions = [Voiceprint.from_bytes(data, model) for data in serialized_sessions]
        with service.store.hold_lock():  # the client may disconnect while this waits for the lock
            if (transport := request.transport) is None or transport.is_closing():
                raise ConnectionResetError
            return save_enrolment(service.store, query, sessions)

    async with read_uploads(request) as files:
        extracted = await service.run_in_worker(extract_sessions, query, files)
    speaker = await asyncio.to_thread(save_if_connected, extracted.serialized_sessions)
    return {**speaker, "left_out": extracted.left_out_names}


async def handle_addition(request: web.Request, query: Json) -> Json:
    return await handle_enrolment(request, {**query, "add": True})
