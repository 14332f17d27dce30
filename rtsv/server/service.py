"""State shared by all connections of a server."""

import asyncio
import contextlib
import json
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import prometheus_client as prometheus
from aiohttp import web

from rtsv.enrolment.learning import learn_if_sure
from rtsv.errors import RtsvError
from rtsv.result import Result
from rtsv.runtime.job import Job
from rtsv.server import tasks
from rtsv.server.cached_store import CachedStore
from rtsv.server.command_history import CommandHistory
from rtsv.server.settings import RequestError, ServerSettings
from rtsv.server.tasks import Json

TICK_SECONDS = 0.25
_WORKER_COUNT = 2
_MAX_QUEUED_EVENTS = 1024  # per subscriber


class Metrics:
    """Prometheus metrics. No label contains a speaker's name."""

    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.streams = prometheus.Gauge("rtsv_streams", "Open streams.", registry=registry)
        self.speakers = prometheus.Gauge("rtsv_speakers", "Enrolled speakers.", registry=registry)
        self.verdicts = prometheus.Counter("rtsv_verdicts", "Single verdicts.", ["kind", "verdict"], registry=registry)
        self.requests = prometheus.Counter("rtsv_requests", "HTTP requests.", ["route", "status"], registry=registry)
        self.lag = prometheus.Histogram("rtsv_lag_seconds", "How long ready work has to wait.", registry=registry)


class Service:
    def __init__(self, store_directory: Path, settings: ServerSettings) -> None:
        self.settings, self.store, self.metrics = settings, CachedStore(store_directory), Metrics()
        self.commands, self.stream_count, self.upload_bytes = CommandHistory(self.store), 0, 0
        self.subscribers: set[asyncio.Queue[str | None]] = set()
        self.tick_callbacks: set[Callable[[], None]] = set()
        self._pool, self._background_tasks = self._create_pool(), set[asyncio.Future[Any]]()
        self.metrics.streams.set_function(lambda: self.stream_count)
        self.metrics.speakers.set_function(lambda: len(self.store.voiceprints))

    def _create_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(_WORKER_COUNT, multiprocessing.get_context("spawn"), tasks.initialize_worker)

    def close(self) -> None:
        """Stop the workers and join the pool's manager thread, which would otherwise race with interpreter exit."""
        for child in multiprocessing.active_children():
            child.terminate()
        self._pool.shutdown()

    async def run_in_worker[T](
        self, action: Callable[[tasks.UploadTask], T], query: Json, uploads: Sequence[tasks.Upload]
    ) -> T:
        """Return the result of `action`, run on `query` and `uploads` in a worker process."""
        task, pool = tasks.UploadTask(self.store.folder, self.settings, query, uploads), self._pool
        try:  # a broken pool fails all its pending futures, and raises on one that was cancelled
            return await asyncio.shield(asyncio.wrap_future(pool.submit(action, task)))
        except BrokenProcessPool:
            self._pool = self._create_pool() if pool is self._pool else self._pool
            raise RequestError("the process that was reading this upload died; try again", 503) from None

    def start_background_task(self, coroutine: Any) -> None:
        """Schedule `coroutine`, and hold a reference to its task until it is done."""
        self._background_tasks.add(task := asyncio.ensure_future(coroutine))
        task.add_done_callback(self._background_tasks.discard)

    @contextlib.contextmanager
    def reserve_stream(self) -> Iterator[None]:
        """Count one open stream for the duration of the block. Raise a 503 error at `max_streams`."""
        if self.stream_count >= self.settings.max_streams:
            raise RequestError(f"this server carries at most {self.settings.max_streams} streams (--max-streams)", 503)
        self.stream_count += 1
        try:
            yield
        finally:
            self.stream_count -= 1

    async def get_jobs(self, names: Sequence[str], false_accept_rate: float | None = None, **options: Any) -> list[Job]:
        options |= {"false_accept_rate": self.settings.resolve_false_accept_rate(false_accept_rate)}
        return await asyncio.to_thread(self.store.get_jobs, names, confirm=self.settings.confirm, **options)

    def broadcast_event(self, event: Json) -> None:
        """Queue `event` for each subscriber of `/events`. One whose queue is full gets None, which disconnects it."""
        text = json.dumps(event) if self.subscribers else ""
        for queue in self.subscribers:
            if queue.qsize() <= _MAX_QUEUED_EVENTS:
                queue.put_nowait(text if queue.qsize() < _MAX_QUEUED_EVENTS else None)

    def record_verdict(self, kind: str, result: Result, *, remember: bool = False) -> None:
        """Count the final verdict of a turn or command, and add it to the command history if `remember` is set."""
        self.metrics.verdicts.labels(kind, result.verdict.value).inc()
        if remember and (command := self.commands.add_result(result)):
            self.broadcast_event({"event": "command", **command.as_json()})

    def learn_from_turn(self, turn: Result) -> None:
        if self.settings.learn and turn:
            self.start_background_task(asyncio.to_thread(learn_if_sure, self.store, turn))

    async def run_timer(self) -> None:
        """Call `tick_callbacks` periodically. A timer per message would cost as much as processing its audio."""
        while True:
            deadline = time.monotonic() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            self.metrics.lag.observe(max(time.monotonic() - deadline, 0))
            for callback in list(self.tick_callbacks):
                callback()

    async def watch_store(self) -> None:
        """Poll the store, and broadcast a `speakers` event when it changes."""
        last_broadcast = self.store.voiceprints
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if self.store.is_stale:
                with contextlib.suppress(RtsvError):  # the next request for a speaker gets the error
                    await asyncio.to_thread(self.store.refresh)
            if last_broadcast is not (last_broadcast := self.store.voiceprints):
                self.broadcast_event({"event": "speakers"})


SERVICE = web.AppKey("service", Service)
