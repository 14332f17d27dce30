"""Access control, error responses and security headers."""

import hmac
import logging
import urllib.parse
from collections.abc import Callable

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from rtsv.errors import EnrolmentError, RtsvError, escape_unprintable
from rtsv.server.peer_user import is_own_user
from rtsv.server.private_paths import hide_private_paths
from rtsv.server.service import SERVICE, Service
from rtsv.server.settings import RequestError, ServerSettings, is_loopback
from rtsv.server.tasks import Json
from rtsv.storage.store import NameTakenError, UnknownSpeakerError

_PUBLIC_ROUTES = ("page", "page_file", "passage", "health")  # these return nothing private
_ERROR_STATUSES = {UnknownSpeakerError: 404, NameTakenError: 409, EnrolmentError: 422}
_PROXY_HEADERS = (hdrs.FORWARDED, hdrs.X_FORWARDED_FOR, hdrs.X_FORWARDED_HOST, "X-Real-IP")
_INGRESS_GROUPS_HEADER, _INGRESS_ADMIN_GROUP = "X-Remote-User-Groups", "system-admin"
_CONTENT_SECURITY_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors {ancestors}; base-uri 'none'"
_SECURITY_HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_valid_token(token: str, expected: str) -> bool:
    return hmac.compare_digest(token.encode(errors="replace"), expected.encode())


def _split_url(url: str) -> urllib.parse.SplitResult:
    try:
        return urllib.parse.urlsplit(url.lower())
    except ValueError:
        return urllib.parse.urlsplit("")


def _check_same_site(request: web.Request, is_own_origin: Callable[[urllib.parse.SplitResult], bool]) -> None:
    """Raise if a browser sent `request` for a page of another site."""
    is_public, origin = request.match_info.route.name in _PUBLIC_ROUTES, request.headers.get(hdrs.ORIGIN)
    is_cross_site = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_public
    if is_cross_site or (origin is not None and not is_own_origin(_split_url(origin))):
        raise RequestError("pages of other sites may not use this server", 403)


def _check_ingress_access(request: web.Request, gateway_address: str) -> None:
    """Raise unless Home Assistant's ingress gateway forwarded `request` for an administrator."""
    headers = request.headers
    if request.remote != gateway_address:
        raise RequestError("this server answers only through Home Assistant's ingress", 403)
    if _INGRESS_ADMIN_GROUP not in headers.get(_INGRESS_GROUPS_HEADER, "").split(","):
        raise RequestError("only Home Assistant's administrators may use this server", 403)
    # Ports are not compared, because a proxy in front of Home Assistant often drops the port from these headers.
    hosts = (headers.get(name, "").partition(",")[0] for name in (hdrs.HOST, hdrs.X_FORWARDED_HOST))
    hostnames = {_split_url(f"//{host}").hostname for host in hosts} - {None}
    _check_same_site(request, lambda origin: origin.hostname in hostnames)


async def _check_access(request: web.Request, settings: ServerSettings) -> None:
    """Raise unless the client may use its route. The handler of `/twilio` checks a call's signature or token itself."""
    route, headers = request.match_info.route.name, request.headers
    if settings.ingress_gateway:
        _check_ingress_access(request, settings.ingress_gateway)
        return
    if route == "twilio" and settings.twilio_url:
        return
    host = _split_url(f"//{headers.get(hdrs.HOST, '')}")
    # Without a token, a non-loopback Host means DNS rebinding, or a proxy that admits remote clients.
    if not settings.token and (not is_loopback(host.hostname) or any(name in headers for name in _PROXY_HEADERS)):
        raise RequestError("without a token this server answers only at localhost, and through no proxy", 403)
    _check_same_site(request, lambda origin: origin.netloc == host.netloc)
    if route in _PUBLIC_ROUTES:
        return
    if not settings.token:
        # Metrics hold no names, and Prometheus usually runs as a user of its own.
        if route != "metrics" and not await is_own_user(request.transport):
            message = "without a token this server answers only the user who started it; start it with RTSV_TOKEN"
            raise RequestError(message, 403, code="other_user")
    elif route != "twilio":
        # A browser cannot set headers on a WebSocket handshake.
        query_token = request.query.get("token") if hdrs.SEC_WEBSOCKET_KEY in headers else None
        if not is_valid_token(
            query_token or headers.get(hdrs.AUTHORIZATION, "").partition(" ")[2].strip(), settings.token
        ):
            raise RequestError("this server needs its token, as `Authorization: Bearer TOKEN`", 401)


def convert_error(error: Exception) -> RtsvError:
    """Return `error` as an `RtsvError`. Log it if it is unexpected."""
    if isinstance(error, RtsvError):
        return error
    if isinstance(error, web.HTTPException):
        return RequestError(f"{error.reason.lower()}; /openapi.json lists what there is", error.status)
    logging.getLogger("rtsv").error("Unexpected %s", escape_unprintable(repr(error)))
    return RequestError("an unexpected fault, which the server's log names", 500, code="internal_error")


def describe_error(error: Exception) -> tuple[int, str]:
    """Return the HTTP status of `error`, and its message for a client."""
    error = convert_error(error)
    return getattr(error, "status", _ERROR_STATUSES.get(type(error), 400)), hide_private_paths(str(error))


def _build_error_body(error: Exception) -> tuple[int, Json]:
    status, message = describe_error(error := convert_error(error))
    return status, {"error": message, "code": error.code, "details": error.details}


def build_error_event(error: Exception) -> Json:
    status, body = _build_error_body(error)
    return {"event": "error", **body, "status": status}


def report_call_error(service: Service, error: RtsvError, call_id: str | None) -> None:
    """Log and broadcast why a call was refused or ended early, because Twilio shows it to no one."""
    logging.getLogger("rtsv").warning("%s", escape_unprintable(f"Call {call_id or 'without a SID'}: {error}"))
    service.broadcast_event({**build_error_event(error), "call": call_id})


@web.middleware
async def handle_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Check access, call `handler`, convert an exception to a JSON response and count the request."""
    service = request.app[SERVICE]
    try:
        await _check_access(request, service.settings)
        response = await handler(request)
    except ConnectionError:
        response = web.Response(status=499)
    except Exception as error:  # noqa: BLE001 - every error response is JSON
        status, body = _build_error_body(converted := convert_error(error))
        if request.match_info.route.name == "twilio" and hdrs.SEC_WEBSOCKET_KEY in request.headers:
            report_call_error(service, converted, None)
        response = web.json_response(body, status=status)
        response.force_close()  # do not read the rest of the request body
    service.metrics.requests.labels(request.match_info.route.name or "other", response.status).inc()
    return response


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    # Home Assistant shows an ingress page in an iframe of its own origin.
    ancestors = "'self'" if request.app[SERVICE].settings.ingress_gateway else "'none'"
    response.headers.update(_SECURITY_HEADERS)
    response.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY.format(ancestors=ancestors)
