"""A real `rtsv serve` process on loopback, and HTTP and WebSocket clients for it."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import urllib.parse

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import rtsv
from tests.support import build_command

TOKEN = "0123456789abcdef"


def encode_pcm(samples):
    return np.rint(np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Client:
    def __init__(self, port, token=None):
        self.port, self.headers = port, {"Authorization": f"Bearer {token}"} if token else {}

    def request(self, method, path, body=None, headers=None, **query):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            target = f"{path}?{urllib.parse.urlencode(query, doseq=True)}"
            connection.request(method, target, body, {**self.headers, **(headers or {})})
            response = connection.getresponse()
            response.body = response.read()
        return response

    def __call__(self, method, path, body=None, headers=None, *, status=200, **query):
        response = self.request(method, path, body, headers, **query)
        assert response.status == status, response.body
        return json.loads(response.body)

    def open_websocket(self, path, origin=None, **query):
        address = f"ws://127.0.0.1:{self.port}{path}?{urllib.parse.urlencode(query)}"
        return connect(address, origin=origin, additional_headers=self.headers, proxy=None, max_queue=None)

    def stream_audio(self, audio, chunk_size=320, path="/stream", **query):
        with self.open_websocket(path, **query) as connection:
            with contextlib.suppress(ConnectionClosed):
                for start in range(0, len(audio), chunk_size):
                    connection.send(audio[start : start + chunk_size])
                connection.send('{"event": "end"}')
            return list(receive_events(connection))


def receive_events(connection, timeout=30):
    with contextlib.suppress(ConnectionClosed):
        while True:
            yield json.loads(connection.recv(timeout))


def run_server(directory, *arguments, token=None):
    command_line = build_command("serve", "--port", 0, "--store", directory, *arguments)
    return run_server_command(command_line, directory, {"RTSV_TOKEN": token} if token else {}, token)


@contextlib.contextmanager
def run_server_command(command_line, directory, variables, token=None):
    """Run `command_line` with the extra environment `variables`, and yield a client. `directory` is its store."""
    environment = {**os.environ, **variables}
    with subprocess.Popen(command_line, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            stderr_lines = []
            while not stderr_lines or not stderr_lines[-1].startswith("Serving"):
                stderr_lines.append(process.stderr.readline())
                assert stderr_lines[-1], stderr_lines
            ports = {
                line.split()[0]: int(line.rpartition(":")[2])
                for line in stderr_lines
                if " on " in line and "://" in line
            }
            server = Client(ports["Serving"], token)
            server.process, server.wyoming_port, server.store = process, ports.get("Wyoming"), rtsv.Store(directory)
            yield server
        finally:
            process.terminate()
            process.wait(20)
        log = server.log = "".join(stderr_lines) + process.stderr.read()
        assert "Unexpected" not in log, log
        assert "Traceback" not in log, log
