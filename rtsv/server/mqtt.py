"""MQTT publishing of results for Home Assistant. Speaker names appear only in JSON payloads, never in topics."""

import asyncio
import contextlib
import json
import logging
import re
import socket
import ssl
import sys
import time
import urllib.parse
from pathlib import Path
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from rtsv import __version__
from rtsv.errors import RtsvError, prefix_errors
from rtsv.result import Result, Verdict, round_floats

_DEFAULT_PORTS = {"mqtt": 1883, "tcp": 1883, "mqtts": 8883}
_DISCOVERY_PREFIX = "homeassistant"
_SENSORS = {"name": "Speaker", "candidate": "Likeliest speaker", "probability": "Probability"}
_SENSOR_EXPIRY_SECONDS = 1  # the minimum that Home Assistant takes: a published name applies to one command only
_EXPIRY_MARGIN_SECONDS = 0.25  # for the broker's latency, since the expiry is timed from the message's arrival
_PUBLISH_TIMEOUT_SECONDS = 0.05


def _describe_connection_error(error: BaseException | None, address: str) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"The certificate of the MQTT broker at {address} is refused: {error.verify_message.rstrip('.')} "
            "(it must name that host, and a private CA needs --mqtt-ca)"
        )
    if isinstance(error, ssl.SSLError | ConnectionResetError):
        return f"The TLS handshake with the MQTT broker at {address} failed: {error} (a port without TLS needs mqtt://)"
    return f"No MQTT broker answers at {address}"


class MqttPublisher:
    """Publishes results without retaining or queuing them: a late one would be attributed to the next command."""

    def __init__(self, broker_url: str, ca_file: Path | None = None) -> None:
        try:
            url = urllib.parse.urlsplit(broker_url)
            port, self._node_id = url.port or _DEFAULT_PORTS[url.scheme], url.path.strip("/") or "default"
            if (
                url.scheme not in _DEFAULT_PORTS
                or not url.hostname
                or not re.fullmatch(r"[\w-]+", self._node_id, re.ASCII)
            ):
                raise ValueError
        except ValueError, KeyError:
            raise RtsvError("--mqtt takes mqtt://USER:PASSWORD@HOST:PORT/NODE, where only HOST is needed") from None
        self.topic, self._status_topic = f"rtsv/{self._node_id}/speaker", f"rtsv/{self._node_id}/status"
        self._client = client = paho.Client(CallbackAPIVersion.VERSION2)
        if url.username:
            client.username_pw_set(*(urllib.parse.unquote(part or "") for part in (url.username, url.password)))
        if url.scheme == "mqtts":
            with prefix_errors(ca_file):
                try:
                    client.tls_set(str(ca_file) if ca_file else None)
                except ssl.SSLError:
                    raise RtsvError("--mqtt-ca takes a PEM certificate") from None
        self._publish_lock, self._sensor_expiry_time = asyncio.Lock(), 0.0
        self._published_speakers: tuple[str | None, str | None] = (None, None)  # the latest name and candidate
        self._last_failure, self._has_broker_replied = "", False
        client.on_connect, client.on_message = self._on_connect, lambda *_: self._publish_discovery()
        client.on_socket_open = lambda _, __, sock: sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[attr-defined]
        client.on_connect_fail, client.on_disconnect = self._on_connect_fail, self._on_disconnect
        client.will_set(self._status_topic, "offline", retain=True)
        client.reconnect_delay_set(1, 5)
        client.connect_async(url.hostname, port, keepalive=15)
        client.loop_start()

    def _log_failure(self, message: str) -> None:
        """Log `message`, unless the previous connection attempt failed in the same way."""
        if message != self._last_failure:
            logging.getLogger("rtsv").warning("%s; rtsv keeps trying.", message)
        self._last_failure = message

    def _on_connect_fail(self, client: paho.Client, _: Any) -> None:
        # paho does not pass the error, but calls this from the handler that caught it.
        self._log_failure(_describe_connection_error(sys.exception(), f"{client.host}:{client.port}"))

    def _on_disconnect(self, client: paho.Client, _: Any, __: Any, reason: Any, ___: Any) -> None:
        if reason.is_failure and not self._has_broker_replied:
            self._log_failure(
                f"The MQTT broker at {client.host}:{client.port} closed the connection without a reply "
                "(a TLS port needs mqtts://, and must not require a client certificate)"
            )
        self._has_broker_replied = False

    def _on_connect(self, client: paho.Client, _: Any, __: Any, reason: Any, ___: Any) -> None:
        self._has_broker_replied = True
        if reason.is_failure:
            self._log_failure(f"The MQTT broker refused: {reason}")
            return
        self._last_failure = ""
        client.subscribe(f"{_DISCOVERY_PREFIX}/status")
        self._publish_discovery()

    def _publish_discovery(self) -> None:
        device = {
            "identifiers": [f"rtsv-{self._node_id}"],
            "name": "rtsv" if self._node_id == "default" else f"rtsv {self._node_id}",
            "sw_version": __version__,
        }
        configs: dict[tuple[str, str], dict[str, Any]] = {
            ("sensor", field): {
                "name": title,
                "value_template": f"{{{{ value_json.{field} }}}}",
                "json_attributes_topic": self.topic,
                "force_update": True,
                "expire_after": _SENSOR_EXPIRY_SECONDS,
            }
            for field, title in _SENSORS.items()
        }
        configs["event", "command"] = {
            "name": "Command",
            "value_template": "{{ dict(value_json, event_type=value_json.verdict) | to_json }}",
            "event_types": list(Verdict),
        }
        shared_fields = {"state_topic": self.topic, "availability_topic": self._status_topic, "device": device}
        for (component, object_id), config in configs.items():
            self._client.publish(
                f"{_DISCOVERY_PREFIX}/{component}/rtsv-{self._node_id}/{object_id}/config",
                json.dumps({**config, **shared_fields, "unique_id": f"rtsv-{self._node_id}-{object_id}"}),
                retain=True,
            )
        self._client.publish(self._status_topic, "online", retain=True)

    async def publish_command(self, result: Result, text: str) -> None:
        """Publish `result` with its transcript `text`. The caller must send the transcript as soon as this returns.

        All commands share the sensors, and a transcript can overtake its message. So a command first waits until the
        sensors of any other speaker have expired: neither command's automation can then read the other's name.
        """
        async with self._publish_lock:
            if (speakers := (result.name, result.candidate)) != self._published_speakers:
                await asyncio.sleep(self._sensor_expiry_time - time.monotonic())
            self._published_speakers = speakers
            try:
                await self._send_message({**round_floats(result._replace(llrs=None).as_json()), "text": text})
            finally:
                self._sensor_expiry_time = time.monotonic() + _SENSOR_EXPIRY_SECONDS + _EXPIRY_MARGIN_SECONDS

    async def _send_message(self, fields: dict[str, Any]) -> None:
        """Publish `fields` and wait until they are sent. Return immediately if the broker is disconnected."""
        if self._client.is_connected():
            with contextlib.suppress(ValueError, RuntimeError):
                message_info = self._client.publish(self.topic, json.dumps(fields))
                await asyncio.to_thread(message_info.wait_for_publish, _PUBLISH_TIMEOUT_SECONDS)

    def close(self) -> None:
        self._client.publish(self._status_topic, "offline", retain=True)
        self._client.disconnect()
