"""A stand-in on loopback for Home Assistant's Supervisor: the API calls that the app makes, and the ingress proxy."""

import asyncio
import contextlib
import threading

import aiohttp
from aiohttp import web

SUPERVISOR_TOKEN = "token-of-the-app"
GATEWAY_ADDRESS = "127.0.0.2"  # the proxy's source address, which differs from that of a direct client
INGRESS_PREFIX = "/api/hassio_ingress/Zm9v-YmFy"
_DROPPED_HEADER_PREFIXES = ("content-length", "transfer-encoding", "sec-websocket-", "x-remote-user-")


def _filter_headers(headers):
    return {name: value for name, value in headers.items() if not name.lower().startswith(_DROPPED_HEADER_PREFIXES)}


async def _forward_messages(source, destination):
    with contextlib.suppress(ConnectionError):
        async for message in source:
            if message.type is aiohttp.WSMsgType.TEXT:
                await destination.send_str(message.data)
            elif message.type is aiohttp.WSMsgType.BINARY:
                await destination.send_bytes(message.data)


class StubSupervisor:
    """Unlike the real one, it also forwards the requests of non-administrators, so that the app's check is tested."""

    def __init__(self):
        self.port = self.app_port = self.mqtt_service = None
        self.version, self.user_groups, self.is_session_valid = "2026.12.0", "system-admin", True
        self.discovery_status, self.discovery_messages = 200, []

    async def handle_api_request(self, request):
        if request.headers.get("Authorization") != f"Bearer {SUPERVISOR_TOKEN}":
            raise web.HTTPUnauthorized
        match request.method, request.path:
            case "GET", "/info":
                data = {"supervisor": self.version}
            case "GET", "/addons/self/info":
                data = {"hostname": "127.0.0.1"}
            case "GET", "/services/mqtt":
                if not (data := self.mqtt_service):
                    return web.json_response({"result": "error", "message": "Service not enabled"}, status=400)
            case "POST", "/discovery":
                self.discovery_messages.append(await request.json())
                return web.json_response({"data": {"uuid": "0" * 32}}, status=self.discovery_status)
            case _:
                raise web.HTTPForbidden
        return web.json_response({"result": "ok", "data": data})

    async def handle_panel_request(self, _):
        html = f'<iframe src="{INGRESS_PREFIX}/" style="width: 95vw; height: 95vh"></iframe>'
        return web.Response(text=html, content_type="text/html")

    async def handle_ingress_request(self, request):
        if not self.is_session_valid:
            raise web.HTTPUnauthorized
        url = f"http://127.0.0.1:{self.app_port}{request.raw_path.removeprefix(INGRESS_PREFIX)}"
        headers = {
            "X-Forwarded-Host": request.host,
            **_filter_headers(request.headers),
            "X-Forwarded-For": request.remote,
            "X-Ingress-Path": INGRESS_PREFIX,
            **({"X-Remote-User-Groups": self.user_groups} if self.user_groups else {}),
        }
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(local_addr=(GATEWAY_ADDRESS, 0))) as session:
            if request.headers.get("Upgrade") == "websocket":
                await (downstream := web.WebSocketResponse()).prepare(request)
                async with session.ws_connect(url, headers=headers) as upstream:
                    directions = (downstream, upstream), (upstream, downstream)
                    tasks = [asyncio.create_task(_forward_messages(*direction)) for direction in directions]
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                return downstream  # closes with code 1000 whatever the app's code was, as the real one does
            body = request.content if request.method == "POST" else None
            try:
                async with session.request(request.method, url, headers=headers, data=body) as response:
                    response_headers = _filter_headers(response.headers)
                    return web.Response(status=response.status, headers=response_headers, body=await response.read())
            except aiohttp.ClientError:
                raise web.HTTPBadGateway from None


@contextlib.contextmanager
def run_supervisor():
    supervisor, application = StubSupervisor(), web.Application()
    application.router.add_get("/panel", supervisor.handle_panel_request)
    application.router.add_route("*", INGRESS_PREFIX + "/{path:.*}", supervisor.handle_ingress_request)
    application.router.add_route("*", "/{path:.*}", supervisor.handle_api_request)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as loop_runner:
        runner, loop = web.AppRunner(application, shutdown_timeout=0.1), loop_runner.get_loop()
        loop_runner.run(runner.setup())
        loop_runner.run(web.TCPSite(runner, "127.0.0.1", 0).start())
        supervisor.port = runner.addresses[0][1]
        (thread := threading.Thread(target=loop.run_forever)).start()
        try:
            yield supervisor
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop_runner.run(runner.cleanup())
