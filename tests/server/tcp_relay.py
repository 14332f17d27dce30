"""A loopback TCP relay, with which a test takes the server offline without restarting it."""

import contextlib
import select
import socket
import socketserver
import threading


class _RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            peers = {self.request: target, target: self.request}
            while self.server.is_online:
                for source in select.select(list(peers), [], [], 0.05)[0]:
                    if not (data := source.recv(2**16)):
                        return
                    peers[source].sendall(data)


@contextlib.contextmanager
def run_relay(target_port):
    """Yield a relay to `target_port`. While its `is_online` is false, it closes every connection."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _RelayHandler) as relay:
        relay.target_port, relay.is_online, relay.port = target_port, True, relay.server_address[1]
        threading.Thread(target=relay.serve_forever, args=(0.05,)).start()
        try:
            yield relay
        finally:
            relay.is_online = False
            relay.shutdown()
