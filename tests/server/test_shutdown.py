"""Server shutdown."""

import asyncio
import contextlib
import multiprocessing
import socket
import threading
import time

import pytest
from wyoming.audio import AudioStart
from wyoming.event import read_event, write_event

from rtsv.server.service import Service
from tests.server.support import encode_pcm, find_free_port
from tests.server.test_wyoming import run_proxy, run_transcriber
from tests.support import load_clip


def block_worker(_):
    time.sleep(600)


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("upload_count", [1, 8])
def test_close_leaves_no_thread_or_process(tmp_path, upload_count):
    async def stop_while_busy():
        service = Service(tmp_path, None)
        requests = [asyncio.ensure_future(service.run_in_worker(block_worker, {}, ())) for _ in range(upload_count)]
        await asyncio.sleep(0.1)
        for request in requests:  # as aiohttp does at shutdown
            request.cancel()
        await asyncio.wait(requests)
        service.close()
        return set(threading.enumerate()), multiprocessing.active_children()

    threads_before = set(threading.enumerate())
    threads, children = asyncio.run(stop_while_busy())
    assert (threads - threads_before, children) == (set(), [])


def test_shutdown_logs_nothing_with_every_connection_type_open(store):
    with run_transcriber(port := find_free_port()), contextlib.ExitStack() as stack, run_proxy(store, port) as server:
        upload_socket, wyoming_socket = (
            stack.enter_context(socket.create_connection(("127.0.0.1", server_port), 30))
            for server_port in (server.port, server.wyoming_port)
        )
        upload_socket.sendall(b"POST /identify HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\nabc")
        write_event(AudioStart(8000, 2, 1).event(), wyoming_file := stack.enter_context(wyoming_socket.makefile("rwb")))
        assert read_event(wyoming_file)
        stack.enter_context(server.open_websocket("/events")).recv(30)
        for path in ("/stream", "/enrol"):
            connection = stack.enter_context(
                server.open_websocket(path, rate=8000, name="owner" if path == "/stream" else "new")
            )
            connection.send(encode_pcm(load_clip()))
            connection.recv(30)
    assert server.process.returncode == 0
    assert server.log.splitlines()[-1].startswith("Serving"), server.log
    assert list(store) == ["owner"]
