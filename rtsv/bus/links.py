"""The sockets between workers, private to one run on every transport."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import zmq

from rtsv.bus.cleanup import remove_on_exit
from rtsv.errors import RtsvError

type Transport = Literal["inproc", "ipc", "tcp"]
Socket = zmq.Socket[bytes]

_SUFFIX_BYTES = 24  # that the directory and a socket add to a path, whose limit is about 100


@dataclass(frozen=True)
class LinkConfig:
    """`ipc` sockets are in a directory with mode 0700. `tcp` is loopback only, under CURVE with ephemeral keys."""

    transport: Transport
    queue_depth: int
    directory: Path | None = None
    keys: tuple[bytes, bytes] | None = None  # public and secret; both ends of every link hold them, and no one else


def get_available_transports() -> list[Transport]:
    return ["inproc", "ipc", "tcp"] if zmq.has("ipc") else ["inproc", "tcp"]


@contextlib.contextmanager
def open_private_links(transport: Transport, queue_depth: int) -> Iterator[LinkConfig]:
    if transport not in get_available_transports():
        raise RtsvError(f"ZeroMQ has no {transport} transport on this system; use tcp")
    if transport == "ipc":
        is_short_enough = len(os.fsencode(tempfile.gettempdir())) + _SUFFIX_BYTES <= zmq.IPC_PATH_MAX_LEN
        directory = Path(tempfile.mkdtemp(prefix="rtsv-", dir=None if is_short_enough else "/tmp"))
        with remove_on_exit(directory):
            yield LinkConfig(transport, queue_depth, directory)
    else:
        yield LinkConfig(transport, queue_depth, keys=zmq.curve_keypair() if transport == "tcp" else None)


class SocketFactory:
    """Creates the sockets of one process."""

    def __init__(self, links: LinkConfig) -> None:
        self._links, self._authenticator = links, None
        self._context = zmq.Context()
        self._context.linger = 0
        if links.keys:
            from zmq.auth.thread import ThreadAuthenticator  # noqa: PLC0415 - it loads asyncio, which only tcp needs

            self._authenticator = ThreadAuthenticator(self._context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback("*", self)

    def callback(self, _domain: str, key: bytes) -> bool:
        """Return whether the client with the public `key` may connect. ZeroMQ's authenticator calls this."""
        return self._links.keys is not None and secrets.compare_digest(key, self._links.keys[0])

    def _create_socket(self, kind: int) -> Socket:
        socket = self._context.socket(kind)
        # The producer bounds the messages in flight. This limit is a fallback, and is never reached first.
        socket.hwm = 2 * self._links.queue_depth + 64
        if self._links.keys:
            socket.curve_publickey, socket.curve_secretkey = self._links.keys
        return socket

    def bind_receiver(self, max_frame_bytes: int) -> Socket:
        socket, name = self._create_socket(zmq.PULL), secrets.token_hex(4)
        socket.maxmsgsize = 2 * max_frame_bytes + 1024  # an excess is reported, but a large one is never buffered
        if self._links.keys:
            socket.curve_server = True
        addresses = {"inproc": name, "ipc": f"{self._links.directory}/{name}", "tcp": "127.0.0.1:*"}
        socket.bind(f"{self._links.transport}://{addresses[self._links.transport]}")
        return socket

    def connect_sender(self, address: str) -> Socket:
        socket = self._create_socket(zmq.PUSH)
        socket.reconnect_ivl = -1  # a dead worker's port could belong to another process by the next attempt
        if self._links.keys:
            socket.curve_serverkey = self._links.keys[0]
        socket.connect(address)
        return socket

    def close(self) -> None:
        """Wake every thread that is blocked on one of these sockets, and return once all are closed."""
        if self._authenticator:
            self._authenticator.stop()
        self._context.term()
