"""Twilio Media Streams messages, with one track per direction of the call."""

import base64
import contextlib
from collections.abc import Iterator
from typing import Self

import click

from rtsv.errors import RtsvError
from rtsv.server.parameters import FALSE_ACCEPT_RATE, NAME, Parameter, parse_parameters
from rtsv.server.service import Service
from rtsv.server.tasks import Json
from rtsv.server.tracks import AudioTrack

_AUDIO_FORMAT: Json = {"rate": 8000, "format": "mulaw", "channels": 1, "channel": None}
_TRACK_NAMES = ("inbound", "outbound")
_TRACK = Parameter("track", click.Choice([*_TRACK_NAMES, "both"]), "Who is scored; inbound is the caller.", "inbound")
_CUSTOM_PARAMETERS = (NAME._replace(required=False), FALSE_ACCEPT_RATE, _TRACK)
_MIN_GAP_SECONDS = 0.1
_MAX_CALL_SECONDS = 1e6


@contextlib.contextmanager
def _convert_parse_errors(message_type: str) -> Iterator[None]:
    try:
        yield
    except KeyError, TypeError, ValueError, AttributeError:
        raise RtsvError(f"this {message_type} message is not as Twilio sends it", code="invalid_message") from None


def get_call_id(start_message: Json) -> str:
    with _convert_parse_errors("start"):
        return str(start_message["start"].get("callSid", ""))[:64]


def get_custom_parameters(start_message: Json) -> list[tuple[str, str]]:
    """Return the names and values of the custom parameters, which replace the query that Twilio does not allow."""
    with _convert_parse_errors("start"):
        parameters = start_message["start"].get("customParameters") or {}
        return [(str(key).lower(), str(value)) for key, value in parameters.items()]


def _merge_parameters(query: Json, start_message: Json) -> Json:
    merged = dict(query)
    for name, value in parse_parameters(get_custom_parameters(start_message), _CUSTOM_PARAMETERS).items():
        if merged.get(name) is None:
            merged[name] = value
        elif value not in (None, merged[name]):
            raise RtsvError(f"the parameter {name} differs between the query and the call", code="invalid_parameter")
    return merged


class TwilioCall:
    """One call. `tracks` holds those that are scored, and the audio of the other is ignored."""

    def __init__(self, service: Service, start_message: Json, query: Json) -> None:
        query = _merge_parameters(query, start_message) | _AUDIO_FORMAT
        names = _TRACK_NAMES if query["track"] == "both" else (query["track"],)
        with _convert_parse_errors("start"):
            missing_names = set(names).difference(start_message["start"].get("tracks") or _TRACK_NAMES)
            media_format = start_message["start"].get("mediaFormat") or {}
            is_supported = (
                media_format.get("encoding", "audio/x-mulaw") == "audio/x-mulaw"
                and int(media_format.get("sampleRate", 8000)) == 8000
            )
        if not is_supported:
            raise RtsvError("a call's audio must be audio/x-mulaw at 8000 Hz", code="invalid_message")
        if missing_names:
            raise RtsvError(
                f"this call's stream has no {min(missing_names)} track, and the parameter track is {query['track']}",
                code="no_media",
            )
        call_id = get_call_id(start_message)
        self.tracks = {name: AudioTrack(service, query, {"call": call_id, "track": name}) for name in names}

    async def open(self) -> Self:
        for track in self.tracks.values():
            await track.open()
        return self

    @property
    def has_audio(self) -> bool:
        return any(track.seconds for track in self.tracks.values())

    async def process_media(self, message: Json) -> list[Json]:
        with _convert_parse_errors("media"):
            media = message["media"]
            name, audio = media.get("track", _TRACK_NAMES[0]), base64.b64decode(media["payload"], validate=True)
            seconds = float(media.get("timestamp", 0)) / 1000
            if name not in _TRACK_NAMES or not 0 <= seconds < _MAX_CALL_SECONDS:
                raise ValueError
        if not (track := self.tracks.get(name)):
            return []
        track.skip_to(seconds, _MIN_GAP_SECONDS)
        return await track.push_audio(audio)
