"""Handlers of the WebSocket routes."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Iterator

from aiohttp import web

from rtsv.audio.containers import create_container_error, detect_container
from rtsv.enrolment.extraction import SessionExtractor, validate_sessions
from rtsv.errors import RtsvError
from rtsv.server.connection import STALLED, Connection, accept_websocket
from rtsv.server.diarization_track import DiarizationTrack
from rtsv.server.middleware import convert_error, is_valid_token, report_call_error
from rtsv.server.service import SERVICE, Service
from rtsv.server.settings import RequestError
from rtsv.server.tasks import Json, prepare_enrolment, save_enrolment
from rtsv.server.tracks import AudioTrack, Track, create_downmixer, create_missing_rate_error
from rtsv.server.twilio import TwilioCall, get_call_id, get_custom_parameters
from rtsv.server.twilio_signature import check_signature

_START_TIMEOUT_SECONDS = 5  # for a call's start message
_DEFAULT_CALL_QUERY = {"name": None, "false_accept_rate": None, "window": "recent", "remember": False}


def _create_unknown_event_error(message: Json) -> RtsvError:
    return RtsvError(
        f'there is no event {message["event"][:40]!r} here; send binary audio, then {{"event": "end"}}',
        code="invalid_message",
    )


def _require_track(track: Track | None, audio: bytes = b"") -> Track:
    """Return `track`, which is None if the query has no `rate`. Only a Twilio call may omit it."""
    if track is None:
        container = detect_container(audio)
        raise create_container_error(container) if container else create_missing_rate_error()
    return track


@contextlib.contextmanager
def _report_call_errors(service: Service, call_id: str | None) -> Iterator[None]:
    """Report any exception in the block, so that subscribers do not keep treating the last accept as valid."""
    try:
        yield
    except ConnectionError:
        report_call_error(service, RtsvError("the call's stream broke off", code="connection_lost"), call_id)
        raise
    except Exception as error:  # noqa: BLE001 - raised again
        report_call_error(service, converted := convert_error(error), call_id)
        raise converted from None


async def _process_call(service: Service, connection: Connection, call: TwilioCall, *, send_events: bool) -> None:
    """Process `call` until it stops. Broadcast its events, and also send them to the client if `send_events` is set."""

    async def emit_events(events: list[Json]) -> None:
        for event in events:
            service.broadcast_event(event)
        await connection.send(events if send_events else ())

    async def process_message() -> bool:
        """Process the next message, and return whether the call continues."""
        if isinstance(message := await connection.receive(), bytes):
            raise RtsvError("a call's audio goes in its media messages", code="invalid_message")
        if message["event"] == "media" and (events := await call.process_media(message)):
            await emit_events(events)
        elif message is STALLED:
            await emit_events([event for track in connection.tracks for event in await track.handle_stall()])
        return message["event"] not in ("stop", "end")

    connection.tracks = (await call.open()).tracks.values()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(service.settings.idle_seconds):
            while not call.has_audio and await process_message():
                pass
    if not call.has_audio:
        raise RtsvError(f"no audio came on this call's {' or '.join(call.tracks)} track", code="no_media")
    while await process_message():
        pass
    await emit_events([event for track in connection.tracks for event in await track.close()])


async def handle_stream(request: web.Request, query: Json) -> web.StreamResponse:
    service = request.app[SERVICE]
    async with accept_websocket(request) as connection:
        track_class = DiarizationTrack if query["diarize"] else AudioTrack
        track = await track_class(service, query).open() if query["diarize"] or query["rate"] is not None else None
        connection.tracks = [track] if track else []
        while True:
            if isinstance(message := await connection.receive(), bytes):
                if events := await _require_track(track, message).push_audio(message):
                    await connection.send(events)
            elif message is STALLED:
                await connection.send(await _require_track(track).handle_stall())
            elif message["event"] == "end":
                await connection.send(await _require_track(track).close())
                break
            elif message["event"] == "start" and not query["diarize"]:
                with _report_call_errors(service, get_call_id(message)):
                    await _process_call(service, connection, TwilioCall(service, message, query), send_events=True)
                break
            elif message["event"] != "connected":
                raise _create_unknown_event_error(message)
    return connection.socket


async def _receive_start_message(connection: Connection) -> Json:
    try:
        async with asyncio.timeout(_START_TIMEOUT_SECONDS):
            while isinstance(message := await connection.receive(), bytes) or message["event"] != "start":
                pass
    except TimeoutError:
        raise RequestError(f"no start message came within {_START_TIMEOUT_SECONDS} s", 408) from None
    return message


@functools.cache  # once per process
def _warn_of_token_in_twiml() -> None:
    logging.getLogger("rtsv").warning(
        "A call's TwiML holds a token. Use --twilio-url, remove the token parameter, and change RTSV_TOKEN."
    )


def _authenticate_call(request: web.Request, start_message: Json) -> None:
    """Raise unless Twilio signed the call. Without `twilio_url`, the token in TwiML written for 0.3 still admits it."""
    settings, token = request.app[SERVICE].settings, dict(get_custom_parameters(start_message)).get("token", "")
    if settings.twilio_url and settings.twilio_auth_token:
        check_signature(request.headers, settings.twilio_url, settings.twilio_auth_token)
    elif settings.token and not is_valid_token(token, settings.token):
        raise RequestError("to admit calls, start this server with --twilio-url and TWILIO_AUTH_TOKEN", 401)
    if token:
        _warn_of_token_in_twiml()


async def handle_twilio(request: web.Request, _: Json) -> web.StreamResponse:
    """Process a Twilio call. Its events go only to `/events`, because Twilio does not accept them."""
    service = request.app[SERVICE]
    async with accept_websocket(request) as connection:
        with _report_call_errors(service, None):
            call_id = get_call_id(start_message := await _receive_start_message(connection))
        with _report_call_errors(service, call_id):
            _authenticate_call(request, start_message)  # after the start message, so that a refusal names its call
            call = TwilioCall(service, start_message, _DEFAULT_CALL_QUERY)
            await _process_call(service, connection, call, send_events=False)
    return connection.socket


async def handle_enrolment(request: web.Request, query: Json) -> web.StreamResponse:
    service, force = request.app[SERVICE], query["force"]

    def create_session() -> SessionExtractor:
        job, existing = prepare_enrolment(service.store, service.settings, query)
        return SessionExtractor(job, rate, existing, force=force)

    def push_audio(data: bytes) -> float:
        return session.push(downmix(data))

    def finish_enrolment() -> Json:
        return save_enrolment(service.store, query, validate_sessions([session.finish()], force=force))

    async with accept_websocket(request) as connection:
        rate, downmix = create_downmixer(query)
        session, reported_seconds = await asyncio.to_thread(create_session), -1.0
        while isinstance(message := await connection.receive(), bytes):
            if (seconds := round(await asyncio.to_thread(push_audio, message), 1)) != reported_seconds:
                await connection.send([{"event": "progress", "speech_seconds": (reported_seconds := seconds)}])
        if message["event"] != "end":
            raise _create_unknown_event_error(message)
        await connection.send([{"event": "enrolled", **await asyncio.to_thread(finish_enrolment)}])
    return connection.socket


async def handle_events(request: web.Request, _: Json) -> web.StreamResponse:
    service, queue = request.app[SERVICE], asyncio.Queue[str | None]()

    async def wait_until_closed() -> None:
        async for _ in connection.socket:
            pass
        queue.put_nowait(None)

    async with accept_websocket(request, heartbeat=service.settings.idle_seconds) as connection:
        service.subscribers.add(queue)
        reader_task = asyncio.create_task(wait_until_closed())
        try:
            await connection.send([{"event": "speakers"}])
            while (text := await queue.get()) is not None:
                await connection.send([text])
        finally:
            service.subscribers.discard(queue)
            reader_task.cancel()
    return connection.socket
