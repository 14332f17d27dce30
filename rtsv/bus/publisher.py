"""Results for other programs, on a PUB socket. It carries no audio, and drops messages for a slow subscriber."""

import contextlib
import errno
import os
import socket as sockets
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import zmq

from rtsv.bus.cleanup import remove_on_exit
from rtsv.bus.messages import DATA, VERSION, Message
from rtsv.bus.sink import Sink
from rtsv.errors import RtsvError
from rtsv.runtime.events import NO_SPEECH_YET, Event

_HIGH_WATER_MARK = 1024  # messages kept for each subscriber
_LINGER_MILLISECONDS = 200


class Publisher:
    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        self.socket, self._sequence = socket, 0
        self._pack = msgpack.Packer().pack
        self._last_result, self._hop_fields = NO_SPEECH_YET, NO_SPEECH_YET.as_json()

    def send(self, event: str, capture_time: float, fields: dict[str, Any]) -> None:
        """Send `fields`. The envelope is added to them in place, which is faster than copying."""
        fields["version"], fields["sequence"] = VERSION, self._sequence
        fields["time"], fields["event"] = capture_time, event
        self.socket.send(self._pack(fields))
        self._sequence += 1

    def publish(self, message: Message, sink: Sink, events: list[Event]) -> None:
        if message.kind == DATA:
            if sink.result is not self._last_result:
                self._last_result, self._hop_fields = sink.result, sink.result.as_json()
            self._hop_fields["speech"], self._hop_fields["level_db"] = sink.decoder.is_speech, sink.decoder.level_db
            self.send("hop", message.time, self._hop_fields)
        if message.gap:
            self.send("gap", message.time, {"lost_seconds": sink.lost_seconds})
        for kind, result in events:
            if kind != "running":
                self.send(kind, message.time, result.as_json())


def _is_stale_socket(path: str) -> bool:
    """Return whether `path` is a socket file without a listener, as a run leaves if all its processes are killed."""
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        return False
    with sockets.socket(sockets.AF_UNIX) as probe, contextlib.suppress(OSError):
        return probe.connect_ex(path) == errno.ECONNREFUSED
    return False


@contextlib.contextmanager
def open_publisher(endpoint: str) -> Iterator[Publisher]:
    """Bind `endpoint`. If the run fails, the last message is an error, so that no subscriber retains an accept."""
    scheme, _, path = endpoint.partition("://")
    if scheme not in ("tcp", "ipc") or not path or (scheme == "ipc" and path[0] in "@*"):
        raise RtsvError("the endpoint to publish on must look like ipc://PATH or tcp://127.0.0.1:PORT")
    if scheme == "ipc" and os.path.lexists(path) and not _is_stale_socket(path):  # ZeroMQ would silently replace it
        raise RtsvError(f"cannot publish on {endpoint}: {path} already exists")
    with contextlib.ExitStack() as cleanup:
        socket = cleanup.enter_context(cleanup.enter_context(zmq.Context()).socket(zmq.PUB))
        socket.sndhwm, socket.linger, socket.maxmsgsize = _HIGH_WATER_MARK, _LINGER_MILLISECONDS, 1024
        mask = os.umask(0o077)
        try:
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            raise RtsvError(f"cannot publish on {endpoint}: {error}") from error
        finally:
            os.umask(mask)
        if scheme == "ipc":
            cleanup.enter_context(remove_on_exit(Path(path).absolute()))
        publisher = Publisher(socket)
        try:
            yield publisher
        except BaseException as error:
            fields = {"verdict": "undecided", "name": None, "reason": str(error) or "stopped"}
            publisher.send("error", time.monotonic(), fields)
            raise
