"""Real-time latency benchmark, from each hop's scheduled capture time to its result's arrival at a subscriber."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgpack
import numpy as np
import zmq
from numpy.typing import NDArray

from device_sim import zmq_baseline
from device_sim.arena import plan_memory
from device_sim.clock import Clock
from device_sim.costs import load_demo_speech, measure_stage_costs
from device_sim.phone import measure_resident_bytes
from device_sim.profile import Profile
from rtsv.api import enroll
from rtsv.audio.source import Block, Source
from rtsv.bus.config import WORKER_NAMES, PipelineConfig
from rtsv.bus.links import Transport, open_private_links
from rtsv.bus.publisher import open_publisher
from rtsv.bus.sink import Sink
from rtsv.bus.supervisor import LIVE_QUEUE_DEPTH, Bus
from rtsv.bus.workers import Worker
from rtsv.frontend import resample
from rtsv.kernel.records import Floats
from rtsv.models.config import ModelConfig
from rtsv.runtime.job import build_search_jobs
from rtsv.storage.model import DEMO_DIRECTORY, Model

_WARM_UP_HOPS = 30  # also gives the subscribers time to connect
_MAX_STAGE_TIMING_HOPS = 2000
_PUBLISHED_BYTES = 300


class TimedWorker(Worker):
    """A worker that times each stage. Timing adds overhead, so latency is measured in a separate run."""

    def __init__(self, config: PipelineConfig, index: int) -> None:
        super().__init__(config, index)
        self._stage_seconds, self.run_stages = list[float](), self._time_stages
        self._stages = [self.executor.table[row : row + 1] for row in range(len(self.executor.table))]

    def _time_stages(self, words: Floats) -> None:
        self.executor.run_table(self.executor.table[:0], words)  # keeps warm-up out of the first stage's time
        for stage in self._stages * len(words):
            start_time = time.perf_counter()
            self.executor.run_table(stage, words)
            self._stage_seconds.append(time.perf_counter() - start_time)

    def create_report(self) -> dict[str, Any]:
        return {**super().create_report(), "times": np.array(self._stage_seconds).tobytes()}


def _summarize_durations(seconds: NDArray[Any]) -> dict[str, float]:
    """Return the median, 99th percentile and maximum of `seconds`, in microseconds."""
    return {
        f"{name}_us": round(1e6 * float(np.quantile(seconds, quantile)), 1)
        for name, quantile in (("p50", 0.5), ("p99", 0.99), ("max", 1))
    }


def _schedule_items[Item](
    start_time: float, hop_seconds: float, hop_count: int, make_item: Callable[[int, float], Item]
) -> Iterator[Item]:
    """Yield `make_item(index, capture_time)` for each hop, built in advance and released at its capture time."""
    for index in range(hop_count):
        item = make_item(index, capture_time := start_time + index * hop_seconds)
        time.sleep(max(capture_time - time.monotonic(), 0))
        yield item


@contextlib.contextmanager
def _record_arrivals(
    address: str, parse_capture_time: Callable[[bytes], float | None]
) -> Iterator[list[tuple[float, float]]]:
    """Subscribe to `address`, and yield a list that is filled on exit with each hop's (capture, arrival) times."""
    arrivals: list[tuple[float, bytes]] = []
    timings: list[tuple[float, float]] = []

    def receive_frames() -> None:
        with socket, contextlib.suppress(zmq.ContextTerminated):
            while True:
                frame = socket.recv()
                arrivals.append((time.monotonic(), frame))

    context = zmq.Context()
    socket = context.socket(zmq.SUB)
    socket.linger = 0
    socket.subscribe(b"")
    socket.connect(address)
    threading.Thread(target=receive_frames, daemon=True).start()
    try:
        yield timings
    finally:
        context.term()
    timings += [
        (capture_time, arrival_time)
        for arrival_time, frame in arrivals
        if (capture_time := parse_capture_time(frame)) is not None
    ]


def _parse_capture_time(frame: bytes) -> float | None:
    """Return the capture time of a published hop event, or None for any other event."""
    message = msgpack.unpackb(frame)
    return float(message["time"]) if message["event"] == "hop" else None


def compute_algorithmic_delay(recipe: ModelConfig) -> float:
    """Return the seconds until a sample is fully scored: resampler, frame, delta and refresh delays."""
    delay_hops = 2 * recipe.deltas + recipe.refresh_hops - 1
    return (resample.LOOKAHEAD_SAMPLES + recipe.frame + delay_hops * recipe.hop) / recipe.sample_rate


def _measure_latency(
    timings: Sequence[tuple[float, float]], start_time: float, hop_seconds: float, hop_count: int
) -> tuple[dict[str, Any], NDArray[Any]]:
    """Return the latency summary and per-hop latencies of the `hop_count` hops that follow the warm-up."""
    window_start, window_end = (
        start_time + (hop_index - 0.25) * hop_seconds for hop_index in (_WARM_UP_HOPS, _WARM_UP_HOPS + hop_count)
    )
    latencies = np.array(
        [
            arrival_time - capture_time
            for capture_time, arrival_time in timings
            if window_start <= capture_time < window_end
        ]
        or [math.inf]
    )
    # A hop with no result also counts as a missed deadline.
    return {
        **_summarize_durations(latencies),
        "missed_deadlines": hop_count - int(np.sum(latencies <= hop_seconds)),
    }, latencies


def _make_live_source(recipe: ModelConfig, start_time: float, hop_count: int) -> Source:
    speech = load_demo_speech(recipe.sample_rate)
    hops = speech[: len(speech) // recipe.hop * recipe.hop].reshape(-1, recipe.hop)
    blocks = _schedule_items(
        start_time,
        recipe.hop_seconds,
        hop_count,
        lambda index, capture_time: Block(hops[index % len(hops)], capture_time),
    )
    return Source(recipe.sample_rate, blocks, live=True)


def _measure_stage_times(config: PipelineConfig, transport: Transport, hop_count: int) -> dict[str, dict[str, float]]:
    """Return each stage's duration quantiles over `hop_count` hops, processed in real time."""
    sink, summaries = Sink([config]), dict[str, dict[str, float]]()
    with Bus([config], transport, worker_factory=TimedWorker) as bus:
        for messages in bus.run(
            _make_live_source(config.job.model.recipe, time.monotonic(), _WARM_UP_HOPS + hop_count)
        ):
            sink.decode_messages(messages)
    for name, part in zip(WORKER_NAMES, config.parts, strict=True):
        durations = np.frombuffer(sink.reports[name]["times"]).reshape(-1, len(part.stages))[_WARM_UP_HOPS:][:hop_count]
        summaries |= {
            stage.name: _summarize_durations(column) for stage, column in zip(part.stages, durations.T, strict=True)
        }
    return summaries


def run_benchmark(
    model: Model, transport: Transport, seconds: float, profile: Profile
) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return the benchmark's metrics, and the per-hop latencies of the bus and of the ZeroMQ baseline.

    The baseline runs concurrently, offset by half a hop.
    """
    recipe, (job,) = (
        model.recipe,
        build_search_jobs({"owner": enroll(DEMO_DIRECTORY / "owner-enrol.opus", model=model)}),
    )
    config = PipelineConfig(job, recipe.sample_rate)
    hop_seconds, sink, first_accept_seconds = recipe.hop_seconds, Sink([config]), None
    hop_count = max(round(seconds / hop_seconds), 1)
    total_hops = _WARM_UP_HOPS + hop_count + 2  # keeps the subscribers open until the last measured result arrives
    message_sizes = [*config.message_sizes, _PUBLISHED_BYTES]

    with contextlib.ExitStack() as stack:
        bus = stack.enter_context(Bus([config], transport))
        resident_bytes = measure_resident_bytes()
        publisher = stack.enter_context(open_publisher("tcp://127.0.0.1:*"))
        baseline_socket, baseline_address = stack.enter_context(
            zmq_baseline.open_chain(
                stack.enter_context(open_private_links(transport, LIVE_QUEUE_DEPTH)), message_sizes[1:]
            )
        )
        bus_timings = stack.enter_context(
            _record_arrivals(publisher.socket.getsockopt_string(zmq.LAST_ENDPOINT), _parse_capture_time)
        )
        baseline_timings = stack.enter_context(
            _record_arrivals(baseline_address, lambda frame: zmq_baseline.TIMESTAMP.unpack_from(frame)[0])
        )
        # Align to a common time grid, so that concurrent thread and process benchmarks never process hops together.
        start_time = (math.ceil(time.monotonic() / hop_seconds) + 8 + 0.25 * (transport != "inproc")) * hop_seconds
        frames = _schedule_items(
            start_time + hop_seconds / 2,
            hop_seconds,
            total_hops,
            lambda _, capture_time: zmq_baseline.TIMESTAMP.pack(capture_time).ljust(message_sizes[0]),
        )
        baseline_sender = threading.Thread(target=zmq_baseline.send_frames, args=(baseline_socket, frames), daemon=True)
        baseline_sender.start()
        for messages in bus.run(_make_live_source(recipe, start_time, total_hops)):
            publisher.publish(messages[0], sink, sink.decode_messages(messages))
            first_accept_seconds = first_accept_seconds or (sink.decoder.seconds if sink.result else None)
        baseline_sender.join()

    latency, latencies = _measure_latency(bus_timings, start_time, hop_seconds, hop_count)
    baseline_latency, baseline_latencies = _measure_latency(
        baseline_timings, start_time + hop_seconds / 2, hop_seconds, hop_count
    )
    return {
        "model": recipe.name,
        "transport": transport,
        "hops": hop_count,
        "latency": latency,
        "bare_latency": baseline_latency,
        "median_ratio": round(latency["p50_us"] / baseline_latency["p50_us"], 2),
        "stages": _measure_stage_times(config, transport, min(hop_count // 2 + 1, _MAX_STAGE_TIMING_HOPS)),
        "algorithmic_delay_ms": round(1000 * compute_algorithmic_delay(recipe), 1),
        "seconds_to_accept": first_accept_seconds and round(first_accept_seconds, 2),
        "profile": profile.name,
        "arena_bytes": plan_memory(config, profile.queue_depth, Clock(profile, hop_seconds).buffer_hops).total_bytes,
        "python_resident_bytes": resident_bytes,
        "streams_per_core": int(hop_seconds / sum(measure_stage_costs(config.job).values())),
    }, {"rtsv": latencies, "bare": baseline_latencies}
