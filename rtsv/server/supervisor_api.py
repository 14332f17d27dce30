"""A client of the Home Assistant Supervisor's REST API."""

import re
import urllib.parse
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from rtsv.errors import RtsvError

# Earlier versions forward a client's own X-Remote-User-Groups header, with which any user could claim to be an admin.
_MIN_VERSION = (2026, 10, 4)
_TIMEOUT = aiohttp.ClientTimeout(total=30)


class SupervisorError(RtsvError):
    """A failed request. `status` is None if there was no valid response."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class SupervisorClient:
    base_url: str
    token: str = field(repr=False)

    async def _send_request(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        """Return the `data` of the response. Raise `SupervisorError` unless its status is 200."""
        url, headers = self.base_url.rstrip("/") + path, {"Authorization": f"Bearer {self.token}"}
        try:
            async with aiohttp.request(method, url, json=body, headers=headers, timeout=_TIMEOUT) as response:
                if response.status != 200:
                    raise SupervisorError(f"{method} {url} returned status {response.status}", response.status)
                return (await response.json())["data"]
        except (aiohttp.ClientError, TimeoutError) as error:
            raise SupervisorError(f"{method} {url} failed: {str(error) or 'timeout'}") from None

    async def check_version(self) -> None:
        """Raise unless the Supervisor's ingress gateway can be trusted to report a user's groups."""
        version = (await self._send_request("GET", "/info"))["supervisor"]
        if tuple(map(int, re.findall(r"\d+", version)[:3])) < _MIN_VERSION:
            min_version = ".".join(map(str, _MIN_VERSION))
            raise RtsvError(f"the Supervisor is version {version}, and rtsv needs {min_version} or later: update it")

    async def fetch_mqtt_url(self) -> str | None:
        """Return the broker's URL with its credentials, or None if no app provides the MQTT service."""
        try:
            service = await self._send_request("GET", "/services/mqtt")
        except SupervisorError as error:
            if error.status == 400:
                return None
            raise
        username, password = (urllib.parse.quote(service.get(key, ""), safe="") for key in ("username", "password"))
        return (
            f"{'mqtts' if service.get('ssl') else 'mqtt'}://{username}:{password}@{service['host']}:{service['port']}"
        )

    async def send_wyoming_discovery(self, port: int) -> None:
        """Have Home Assistant offer to add the Wyoming service on this app's `port`."""
        hostname = (await self._send_request("GET", "/addons/self/info"))["hostname"]
        message = {"service": "wyoming", "config": {"uri": f"tcp://{hostname}:{port}"}}
        await self._send_request("POST", "/discovery", message)
