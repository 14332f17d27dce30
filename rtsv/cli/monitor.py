"""Running a stream on the bus until it ends, reaches a verdict, times out or is interrupted."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

from rtsv.audio.pacing import trim_source
from rtsv.audio.source import Block, Source
from rtsv.bus.publisher import open_publisher
from rtsv.bus.sink import Sink
from rtsv.bus.supervisor import Bus
from rtsv.cli import output
from rtsv.cli.display import EventHandler
from rtsv.frontend.settings import NARROWBAND_RATE
from rtsv.result import Verdict
from rtsv.runtime.events import Event

_GAP_WARNING_INTERVAL_SECONDS = 1.0
# Added to wall-clock timeouts, so that flowing audio times out by its sample count first, which is deterministic.
_TIMEOUT_MARGIN_SECONDS = 0.5


def open_with_timeout(seconds: float | None, open_source: Callable[[], Source]) -> Source:
    """Return `open_source()`, or an empty source after `seconds`, because a pipe may never send its header."""
    if seconds is None:
        return open_source()
    source_future = Future[Source]()

    def open_in_thread() -> None:
        try:
            source_future.set_result(open_source())
        except Exception as error:  # noqa: BLE001 - re-raised by `result`
            source_future.set_exception(error)

    threading.Thread(target=open_in_thread, daemon=True).start()
    try:
        return source_future.result(seconds + _TIMEOUT_MARGIN_SECONDS)
    except TimeoutError:
        return Source(NARROWBAND_RATE, iter(()))


@dataclass
class StreamMonitor:
    once: bool = False
    timeout: float | None = None
    publish: str | None = None
    interrupted: bool = False

    @contextlib.contextmanager
    def _install_stop_handlers(self, bus: Bus) -> Iterator[None]:
        """Finish the stream with a final result at the first Ctrl-C, or at the timeout if the source has stalled."""

        def handle_interrupt(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Thread(target=bus.finish, daemon=True).start()

        timer = threading.Timer((self.timeout or 0) + _TIMEOUT_MARGIN_SECONDS, bus.finish)
        previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
        if self.timeout:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()
            signal.signal(signal.SIGINT, previous_handler)

    def run_stream(
        self,
        bus: Bus,
        source: Source,
        sink: Sink,
        show_event: EventHandler,
        on_sent: Callable[[Block], None] | None = None,
    ) -> int:
        """Send `source` through `bus`, pass each event to `show_event` and return the exit code."""
        next_warning_seconds = 0.0
        with (
            open_publisher(self.publish) if self.publish else contextlib.nullcontext() as publisher,
            self._install_stop_handlers(bus),
        ):
            for messages in bus.run(trim_source(source, 0, self.timeout), on_sent):
                message, events = messages[0], sink.decode_messages(messages)
                decision_indices = (
                    [
                        index
                        for index, event in enumerate(events)
                        if event.kind == "verdict" and event.result.verdict is not Verdict.UNDECIDED
                    ]
                    if self.once
                    else []
                )
                if decision_indices:
                    events = [*events[: decision_indices[0] + 1], Event("final", events[decision_indices[0]].result)]
                if publisher:
                    publisher.publish(message, sink, events)
                if message.gap and sink.decoder.seconds >= next_warning_seconds:
                    output.print_message(
                        f"Audio was lost at {sink.decoder.seconds:.1f} s: {sink.lost_seconds:.2f} s in all so far."
                    )
                    next_warning_seconds = sink.decoder.seconds + _GAP_WARNING_INTERVAL_SECONDS
                for event in events:
                    show_event(event)
                if decision_indices:
                    break
        return output.EXIT_INTERRUPTED if self.interrupted else output.EXIT_CODES[events[-1].result.verdict]
