"""A real mosquitto process on loopback, and a subscriber for it."""

import contextlib
import queue
import shutil
import subprocess
import threading

from paho.mqtt import client as paho

from tests.support import require_dependency


@contextlib.contextmanager
def run_broker(*arguments):
    require_dependency(mosquitto := shutil.which("mosquitto", path="/usr/sbin:/usr/bin"), "mosquitto")
    with subprocess.Popen([mosquitto, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.rstrip().endswith(" running") for line in process.stderr)
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def subscribe_to_broker(port, topic):
    """Yield a queue of the messages on `topic`, once the broker has acknowledged the subscription."""
    client, messages, subscribed = paho.Client(paho.CallbackAPIVersion.VERSION2), queue.Queue(), threading.Event()
    client.on_message = lambda _, __, message: messages.put(message)
    client.on_subscribe = lambda *_: subscribed.set()
    client.connect("127.0.0.1", port)
    client.subscribe(topic)
    client.loop_start()
    try:
        assert subscribed.wait(10)
        yield messages
    finally:
        client.disconnect()
