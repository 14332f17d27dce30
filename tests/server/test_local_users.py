"""A server without a token serves only the user who started it."""

import json
import os
import shutil
import socket
import subprocess

import pytest

from rtsv.server.peer_user import get_socket_uid, has_own_process_with_socket
from tests.support import require_dependency

OTHER_UID = 65534


def request_as_other_user(server, method, path):
    """Return the status and the body of a request that curl makes as another user."""
    require_dependency(shutil.which("curl"), "curl")
    if os.geteuid() != 0:
        pytest.skip("needs root, to run a client as another user")
    command = ["curl", "-qs", "--noproxy", "*", "-X", method, "-w", "%{http_code}", f"127.0.0.1:{server.port}{path}"]
    output = subprocess.run(command, user=OTHER_UID, cwd="/", capture_output=True, check=True).stdout
    return int(output[-3:]), output[:-3]


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/speakers"),
        ("GET", "/speakers/export?name=owner"),
        ("DELETE", "/speakers?name=owner"),
        ("GET", "/events"),
    ],
)
def test_other_user_is_refused(server, method, path):
    status, body = request_as_other_user(server, method, path)
    assert status == 403
    assert json.loads(body)["code"] == "other_user"
    assert [speaker["name"] for speaker in server("GET", "/speakers")["speakers"]] == ["owner"]


def test_other_user_may_monitor_the_server(server):
    assert [request_as_other_user(server, "GET", path)[0] for path in ("/health", "/metrics")] == [200, 200]


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_socket_has_an_owner_only_while_it_is_open(host):
    try:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError:
        pytest.skip(f"needs the address {host}")
    with listener, socket.create_connection(server_address := listener.getsockname()[:2]) as client:
        client_address = client.getsockname()[:2]
        assert get_socket_uid(client_address, server_address) == os.geteuid()
        assert has_own_process_with_socket(client_address, server_address)
        assert get_socket_uid(server_address, (host, 1)) is None  # matches only the listening socket
        client.close()
        assert get_socket_uid(client_address, server_address) is None
        assert not has_own_process_with_socket(client_address, server_address)
