"""Validation of `X-Twilio-Signature` on the WebSocket handshake of a media stream."""

import base64
import hmac
import urllib.parse
from collections.abc import Mapping

from rtsv.server.settings import RequestError

_SIGNATURE_HEADER = "X-Twilio-Signature"
_SETTINGS_HEADER = "X-Twilio-Webhooks-Signature-Settings"  # sent with a shared key, and names the algorithm


def _list_signed_urls(url: str) -> set[str]:
    """Return the forms of `url` that Twilio may sign: with or without the port, and with or without a final slash."""
    parts = urllib.parse.urlsplit(url)
    (host, _, explicit_port), path = parts.netloc.partition(":"), parts.path.removesuffix("/")
    return {f"wss://{host}{port}{path}{slash}" for port in ("", f":{explicit_port or 443}") for slash in ("", "/")}


def check_signature(headers: Mapping[str, str], url: str, secret: str) -> None:
    """Raise a 403 error unless `headers` hold Twilio's signature of `url`, made with `secret`.

    `url` is configured, not taken from `Host`. A signature covers only the URL, so any other service that the account
    streams to could otherwise replay its own.
    """
    if _SIGNATURE_HEADER not in headers:
        raise RequestError(f"this call has no {_SIGNATURE_HEADER}", 403, code="invalid_signature")
    signature = headers[_SIGNATURE_HEADER].encode(errors="replace")
    digest = "sha256" if "HMAC_SHA256" in headers.get(_SETTINGS_HEADER, "").upper() else "sha1"
    expected = (hmac.digest(secret.encode(), signed_url.encode(), digest) for signed_url in _list_signed_urls(url))
    if not any(hmac.compare_digest(signature, base64.b64encode(each)) for each in expected):
        raise RequestError(
            f"this call's {_SIGNATURE_HEADER} does not match --twilio-url and TWILIO_AUTH_TOKEN",
            403,
            code="invalid_signature",
        )
