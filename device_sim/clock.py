"""The timing model: audio arrival times, and queueing on a single slow core."""

import time
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from device_sim.profile import Profile
from rtsv.audio.source import Block


class Clock:
    """Delivers hops a buffer at a time. A hop's deadline is the capture time of the next buffer."""

    def __init__(self, profile: Profile, hop_seconds: float, seed: int = 0) -> None:
        self._profile, self._rng = profile, np.random.default_rng(seed)
        self.buffer_hops = max(round(profile.buffer_ms / 1000 / hop_seconds), 1)
        self.buffer_seconds = self.buffer_hops * hop_seconds
        self.missed_deadlines = self.max_queue_length = 0

    def _schedule_arrivals(self, hops: Iterable[Block]) -> Iterator[tuple[Block, float, float]]:
        """Yield each hop with its buffer's capture time and its arrival time, which adds jitter.

        Capture times are multiples of `buffer_seconds`, not running sums, so they cannot drift.
        """
        arrival_time = 0.0
        for index, hop in enumerate(hops):
            capture_time = (index // self.buffer_hops + 1) * self.buffer_seconds
            if index % self.buffer_hops == 0:
                arrival_time = max(arrival_time, capture_time + self._rng.uniform(0, self._profile.jitter_ms / 1000))
            yield hop, capture_time, arrival_time

    def pace_hops(self, hops: Iterable[Block]) -> Iterator[Block]:
        """Yield each hop at its wall-clock arrival time. The bus's source drops hops while its queue is full."""
        start_time = time.monotonic()
        for hop, capture_time, arrival_time in self._schedule_arrivals(hops):
            if (delay := start_time + arrival_time - time.monotonic()) > 0:
                time.sleep(delay)
            yield hop._replace(time=start_time + capture_time)

    def simulate_queue(self, hops: Iterable[Block], hop_costs: Iterable[float]) -> Iterator[Block]:
        """Simulate the queue in virtual time, given `hop_costs` in seconds, and yield the hops that are not dropped.

        Dropped samples are added to the `gap` of the next block.
        """
        completion_times, dropped_samples = deque[float](), 0
        for (hop, capture_time, arrival_time), hop_cost in zip(self._schedule_arrivals(hops), hop_costs, strict=False):
            while completion_times and completion_times[0] <= arrival_time:
                completion_times.popleft()
            if len(completion_times) >= self._profile.queue_depth:
                dropped_samples += hop.gap + len(hop.samples)
                continue
            completion_times.append((completion_times[-1] if completion_times else arrival_time) + hop_cost)
            self.record_completion(completion_times[-1] - capture_time, len(completion_times))
            yield Block(hop.samples, capture_time, hop.gap + dropped_samples)
            dropped_samples = 0
        if dropped_samples:
            yield Block(np.zeros(0, np.float32), None, dropped_samples)

    def record_completion(self, latency: float, queue_length: int) -> None:
        self.missed_deadlines += latency > self.buffer_seconds
        self.max_queue_length = max(self.max_queue_length, queue_length)
