"""The latency baseline: a ZeroMQ chain with the bus's links and message sizes, and no processing."""

import contextlib
import os
import pickle
import struct
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import zmq

from rtsv.bus.child_process import start_module
from rtsv.bus.links import LinkConfig, Socket, SocketFactory

TIMESTAMP = struct.Struct("d")


def _forward_messages(input_socket: Socket, output_socket: Socket, message_size: int) -> None:
    """Forward the timestamp of each message, padded to `message_size` bytes, until the context terminates."""
    padding = bytes(message_size - TIMESTAMP.size)
    with input_socket, output_socket, contextlib.suppress(zmq.ContextTerminated):
        while True:
            output_socket.send(input_socket.recv()[: TIMESTAMP.size] + padding)


def _start_link(sockets: SocketFactory, output_socket: Socket, message_size: int) -> str:
    """Start a thread that forwards to `output_socket`, and return the address of its input socket."""
    input_socket = sockets.bind_receiver(2**20)
    address = input_socket.getsockopt_string(zmq.LAST_ENDPOINT)
    threading.Thread(target=_forward_messages, args=(input_socket, output_socket, message_size), daemon=True).start()
    return address


@contextlib.contextmanager
def open_chain(links: LinkConfig, message_sizes: Sequence[int]) -> Iterator[tuple[Socket, str]]:
    """Yield the source's socket and the address on which results are published.

    `message_sizes` holds the output size of each forwarder in bytes, so it excludes the source's message.
    """
    with contextlib.ExitStack() as stack:
        context = zmq.Context()
        stack.callback(context.term)
        sockets = SocketFactory(links)
        stack.callback(sockets.close)
        publisher = context.socket(zmq.PUB)
        publisher.linger = 0
        publisher_address = f"tcp://127.0.0.1:{publisher.bind_to_random_port('tcp://127.0.0.1')}"
        address = _start_link(sockets, publisher, message_sizes[-1])
        for message_size in reversed(message_sizes[:-1]):
            if links.transport == "inproc":
                address = _start_link(sockets, sockets.connect_sender(address), message_size)
            else:
                child: Any = stack.enter_context(start_module(__name__))
                pickle.dump((links, address, message_size), child.stdin)
                child.stdin.flush()
                address = pickle.load(child.stdout)
        yield stack.enter_context(sockets.connect_sender(address)), publisher_address


def send_frames(output_socket: Socket, frames: Iterator[bytes]) -> None:
    for frame in frames:
        output_socket.send(frame)


if __name__ == "__main__":
    child_links, next_address, next_size = pickle.load(sys.stdin.buffer)
    child_sockets = SocketFactory(child_links)
    pickle.dump(_start_link(child_sockets, child_sockets.connect_sender(next_address), next_size), sys.stdout.buffer)
    sys.stdout.flush()
    sys.stdin.buffer.read()
    os._exit(0)
