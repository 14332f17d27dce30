"""The MQTT connection over TLS, and the messages that explain a failed connection."""

import contextlib
import getpass
import subprocess
import types

import pytest

from rtsv.errors import RtsvError
from rtsv.server.mqtt import MqttPublisher
from tests.server.mqtt_broker import run_broker, subscribe_to_broker
from tests.server.support import find_free_port
from tests.server.test_wyoming import run_proxy
from tests.support import assert_error, run_cli, wait_until


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """A broker with a plain port, and a TLS port whose self-signed certificate names only 127.0.0.1."""
    directory, plain_port, tls_port = tmp_path_factory.mktemp("broker"), find_free_port(), find_free_port()
    certificate, key, config = (directory / name for name in ("ca.pem", "key.pem", "mosquitto.conf"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker"
    extension = "subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-addext", extension, "-out", certificate, "-keyout", key], check=True)
    config.write_text(
        f"user {getpass.getuser()}\nallow_anonymous true\nlistener {plain_port} 127.0.0.1\n"
        f"listener {tls_port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\n"
    )
    with run_broker("-c", config):
        yield types.SimpleNamespace(plain_port=plain_port, tls_port=tls_port, certificate=certificate, key=key)


def test_server_trusts_the_given_ca(store, broker):
    arguments = "--mqtt", f"mqtts://127.0.0.1:{broker.tls_port}/tls", "--mqtt-ca", broker.certificate
    with (
        subscribe_to_broker(broker.plain_port, "rtsv/tls/status") as messages,
        run_proxy(store, find_free_port(), *arguments),
    ):
        assert messages.get(timeout=10).payload == b"online"


@pytest.mark.parametrize(
    ("url", "has_ca", "expected"),
    [
        ("mqtts://127.0.0.1:{tls_port}", False, ["certificate", "self-signed", "--mqtt-ca"]),
        ("mqtts://localhost:{tls_port}", True, ["certificate", "not valid for 'localhost'"]),
        ("mqtts://127.0.0.1:{plain_port}", False, ["TLS handshake", "mqtt://"]),
        ("mqtt://127.0.0.1:{tls_port}", False, ["closed the connection", "mqtts://"]),
    ],
)
def test_failed_connection_is_reported_with_its_cause(broker, caplog, url, has_ca, expected):
    with contextlib.closing(MqttPublisher(url.format(**vars(broker)), broker.certificate if has_ca else None)):
        (message,) = wait_until(lambda: caplog.messages, 5)
    assert all(fragment in message for fragment in expected), message


def test_unusable_ca_file_is_an_error(broker):
    with pytest.raises(RtsvError, match=r"key\.pem: .*PEM certificate"):
        MqttPublisher(f"mqtts://127.0.0.1:{broker.tls_port}", broker.key)


def test_ca_without_tls_is_an_error(broker):
    addresses = "--wyoming", "tcp://127.0.0.1:0", "--transcriber", f"tcp://127.0.0.1:{find_free_port()}"
    mqtt_arguments = "--mqtt", f"mqtt://127.0.0.1:{broker.plain_port}", "--mqtt-ca", broker.certificate
    assert_error(run_cli("serve", "--port", 0, *addresses, *mqtt_arguments), "--mqtt-ca", "mqtts://")
