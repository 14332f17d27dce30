"""Access control and resource limits, each tested on a server that the test starts."""

import contextlib
import json
import pickle
import socket
import threading
import time
from pathlib import Path

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from rtsv.server.settings import RequestError
from tests.server.support import TOKEN, Client, encode_pcm, receive_events, run_server
from tests.server.test_streams import encode_mulaw, generate_call_messages
from tests.support import ENROLMENT_FILE, TARGET_FILE, assert_error, enrol_clip, load_clip, run_cli, wait_until

SERVER_ARGUMENTS = ("--max-upload", 1, "--max-streams", 3, "--idle-seconds", 1.5)
TARGET_AUDIO = Path(TARGET_FILE).read_bytes()


def get_stream_count(server):
    lines = server.request("GET", "/metrics").body.decode().splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("rtsv_streams "))


def test_default_host_is_loopback_and_other_hosts_need_a_token(server):
    listening_sockets = [
        sock for sock in psutil.Process(server.process.pid).net_connections() if sock.status == "LISTEN"
    ]
    assert [sock.laddr.ip for sock in listening_sockets] == ["127.0.0.1"]
    assert_error(run_cli("serve", "--host", "0.0.0.0", "--port", 0), "RTSV_TOKEN")
    assert_error(run_cli("serve", "--port", 0, env={"RTSV_TOKEN": "short"}), "16")
    assert_error(run_cli("serve", "--port", server.port), str(server.port))


def test_private_routes_require_the_token(store):
    with run_server(store.folder, token=TOKEN) as server:
        for unauthorized_client in (Client(server.port), Client(server.port, TOKEN.upper())):
            for path in ("/speakers", "/metrics", "/commands", "/openapi.json"):
                unauthorized_client("GET", path, status=401, token=TOKEN)
            unauthorized_client("DELETE", "/speakers", status=401, name="owner")
            with pytest.raises(InvalidStatus, match="401"):
                unauthorized_client.open_websocket("/stream", rate=8000)
        assert (
            unauthorized_client.request("GET", "/").status
            == unauthorized_client.request("GET", "/health").status
            == 200
        )
        assert Client(server.port).stream_audio(encode_pcm(load_clip()), rate=8000, token=TOKEN)[-1]["name"] == "owner"
        for token, expected_statuses in ((TOKEN, []), ("wrong", [401])):
            with Client(server.port).open_websocket("/twilio") as connection:
                with contextlib.suppress(ConnectionClosed):
                    for message in generate_call_messages({"inbound": encode_mulaw(load_clip()[:800])}, token=token):
                        connection.send(json.dumps(message))
                assert [event["status"] for event in receive_events(connection)] == expected_statuses


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example"},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_cross_site_requests_are_forbidden(server, headers):
    server("GET", "/speakers", None, headers, status=403)
    server("POST", "/speakers", TARGET_AUDIO, headers, status=403, name="new")
    server("DELETE", "/speakers", None, headers, status=403, name="owner")
    if "Origin" in headers:
        with pytest.raises(InvalidStatus, match="403"):
            server.open_websocket("/stream", headers["Origin"], rate=8000)
    assert list(server.store) == ["owner"]


@pytest.mark.parametrize(
    ("header", "status"), [("Content-Length: 99999999999", b"413"), ("Content-Length: 9999", b"408")]
)
def test_oversized_or_stalled_upload_is_rejected_early(server, header, status):
    with socket.create_connection(("127.0.0.1", server.port), 10) as connection:
        connection.sendall(f"POST /identify HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\nabc".encode())
        assert connection.recv(999).split()[1] == status


@pytest.mark.parametrize("body", ["", "--b\r\n", "--b\r\nContent-Disposition: form-da"])
def test_multipart_upload_that_stalls_outside_a_file_times_out(server, body):
    headers = "Host: localhost\r\nContent-Type: multipart/form-data; boundary=b\r\nContent-Length: 9999"
    with socket.create_connection(("127.0.0.1", server.port), 6) as connection:
        connection.sendall(f"POST /identify HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
        assert connection.recv(999).split()[1] == b"408"


def test_message_of_the_maximum_size_is_accepted(server):
    assert [event["event"] for event in server.stream_audio(bytes(2**20), 2**20, rate=48000)][-1:] == ["final"]


def test_errors_do_not_show_the_path_of_the_store(server):
    (voiceprint_path,) = server.store.list_voiceprint_files()
    voiceprint_path.write_bytes(b"damaged")
    try:
        errors = [
            server("GET", "/speakers/export", status=400, name="owner"),
            server("POST", "/verify", bytes(800), status=400, name="owner", rate=8000),
            server.stream_audio(b"", name="owner", rate=8000)[-1],
        ]
    finally:
        voiceprint_path.unlink()
    assert [error["error"].partition(":")[0] for error in errors] == [f"STORE/voiceprints/{voiceprint_path.name}"] * 3


def test_size_limit_applies_to_an_upload_without_content_length(server):
    error = server("POST", "/identify", iter([bytes(2**18)] * 5), status=413)
    assert ("--max-upload" in error["error"], error["code"]) == (True, "content_too_large")


def test_request_error_survives_the_return_from_a_worker():
    error = pickle.loads(pickle.dumps(RequestError("too long", 413, hours=4)))
    assert (str(error), error.status, error.code, error.details) == ("too long", 413, "content_too_large", {"hours": 4})


def test_connection_with_an_incomplete_request_times_out(server):
    with socket.create_connection(("127.0.0.1", server.port), 10) as connection:
        connection.sendall(b"GET /hea")
        assert connection.recv(99) == b""


def test_oversized_message_closes_the_stream(server):
    with server.open_websocket("/stream", rate=8000) as connection, pytest.raises(ConnectionClosed):
        connection.send(bytes(2**20 + 1))
        connection.recv(10)


def test_stream_count_is_limited_and_idle_streams_time_out(server):
    assert wait_until(lambda: get_stream_count(server) == 0)
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.open_websocket("/stream", rate=8000)) for _ in range(3)]
        with pytest.raises(InvalidStatus, match="503") as exception_info:
            server.open_websocket("/stream", rate=8000)
        assert b"--max-streams" in exception_info.value.response.body
        assert all("--idle-seconds" in list(receive_events(connection))[-1]["error"] for connection in connections)
    assert server.stream_audio(encode_pcm(load_clip()), rate=8000)[-1]["name"] == "owner"


def test_client_that_never_reads_is_dropped_without_blocking_others(server):
    def send_without_reading():
        with socket.socket() as connection, contextlib.suppress(ConnectionError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            connection.connect(("127.0.0.1", server.port))
            upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            key = f"Sec-WebSocket-Key: {'A' * 22}==\r\n"
            connection.sendall(f"GET /stream?rate=8000 HTTP/1.1\r\nHost: localhost\r\n{upgrade}{key}\r\n".encode())
            connection.recv(1)
            audio = encode_pcm(load_clip()[:32000])
            while True:
                connection.sendall(b"\x82\xfe" + len(audio).to_bytes(2) + bytes(4) + audio)

    (sender_thread := threading.Thread(target=send_without_reading, daemon=True)).start()
    assert server.stream_audio(encode_pcm(load_clip()), rate=8000)[-1]["name"] == "owner"
    sender_thread.join(60)
    assert not sender_thread.is_alive()
    assert wait_until(lambda: get_stream_count(server) == 0)


def test_kill_during_enrolment_keeps_the_voiceprint_and_leaves_no_process(store):
    def replace_repeatedly():
        with contextlib.suppress(OSError):
            while True:
                server.request("POST", "/speakers", Path(ENROLMENT_FILE).read_bytes(), name="owner", replace=True)

    with run_server(store.folder) as server:
        server("POST", "/identify", TARGET_AUDIO)
        (enrol_thread := threading.Thread(target=replace_repeatedly)).start()
        time.sleep(0.7)
        children = psutil.Process(server.process.pid).children()
        server.process.kill()
        enrol_thread.join()
        assert wait_until(lambda: all(not child.is_running() or child.status() == "zombie" for child in children))
    assert store["owner"].speech_seconds == pytest.approx(enrol_clip().speech_seconds, abs=1)
