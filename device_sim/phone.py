"""The simulated phone: the real bus, run with a profile's memory budget, clock and audio buffering."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, override

import psutil

from device_sim.arena import Arena, MemoryBudgetError, MemoryPlan, plan_memory
from device_sim.clock import Clock
from device_sim.costs import measure_stage_costs
from device_sim.profile import Profile
from rtsv.audio.pacing import resize_blocks
from rtsv.audio.source import Block, Source
from rtsv.bus.config import LAST_WORKER, WORKER_NAMES, PipelineConfig
from rtsv.bus.links import Transport
from rtsv.bus.messages import DATA
from rtsv.bus.sink import Sink
from rtsv.bus.supervisor import Bus
from rtsv.bus.workers import Worker
from rtsv.runtime.job import Job


class PhoneWorker(Worker):
    """A worker that allocates from `arena`.

    The phone has one core, so the last worker sleeps for `hop_cost`, the seconds per hop of all the stages.
    """

    def __init__(self, config: PipelineConfig, index: int, arena: Arena, hop_cost: float) -> None:
        super().__init__(config, index, arena)
        self.arena, self._hop_cost = arena, hop_cost if index == LAST_WORKER else 0.0

    @override
    def process_data(self, data: bytes) -> Any:
        if self._hop_cost and data:
            time.sleep(self._hop_cost)
        return super().process_data(data)

    @override
    def create_report(self) -> dict[str, Any]:
        return {**super().create_report(), "arena_bytes": self.arena.used_bytes}


@dataclass(frozen=True)
class PhoneWorkerFactory:
    """Creates workers. Threads share `arena`; each process gets its own arena, sized by `plan.worker_bytes`."""

    plan: MemoryPlan
    hop_cost: float
    arena: Arena | None

    def __call__(self, config: PipelineConfig, index: int) -> PhoneWorker:
        size = self.plan.worker_bytes[index]
        return PhoneWorker(
            config, index, Arena(self.arena.allocate(size)) if self.arena else Arena.from_size(size), self.hop_cost
        )


def measure_resident_bytes() -> int:
    """Return the resident set size of this process and its children. Shared pages count once per process."""
    process = psutil.Process()
    return sum(member.memory_info().rss for member in (process, *process.children()))


class Phone:
    """Runs `job` under `profile`. The constructor raises `MemoryBudgetError` if the job exceeds `profile.memory`."""

    def __init__(self, job: Job, profile: Profile, seed: int = 0) -> None:
        self.config, self.profile, self._seed = PipelineConfig(job, job.model.recipe.sample_rate), profile, seed
        self.plan = plan_memory(self.config, profile.queue_depth, self._create_clock().buffer_hops)
        if self.plan.total_bytes > profile.memory:
            raise MemoryBudgetError(self.plan, profile)
        self.hop_cost = profile.slowdown * sum(measure_stage_costs(job).values())

    def _create_clock(self) -> Clock:
        return Clock(self.profile, self.config.job.model.recipe.hop_seconds, self._seed)

    def process_audio(
        self, blocks: Iterable[Block], transport: Transport = "inproc", *, real_time: bool = False
    ) -> tuple[Sink, dict[str, Any]]:
        """Process `blocks`, which must be at the model's sample rate, and return the sink and the run's metrics."""
        profile, clock, sink = self.profile, self._create_clock(), Sink([self.config])
        arena = Arena.from_size(profile.memory) if transport == "inproc" else None
        if arena:
            arena.allocate(self.plan.reserved_bytes)
        hops = resize_blocks(blocks, self.config.block_size)
        timed_hops: Iterator[Block] = (
            clock.pace_hops(hops) if real_time else clock.simulate_queue(hops, repeat(self.hop_cost))
        )
        with Bus(
            [self.config],
            transport,
            profile.queue_depth,
            PhoneWorkerFactory(self.plan, self.hop_cost * real_time, arena),
        ) as bus:
            for (message,) in bus.run(Source(self.config.sample_rate, timed_hops, live=real_time)):
                sink.decode_messages([message])
                if real_time and message.kind == DATA:
                    clock.record_completion(
                        time.monotonic() - message.time, min(bus.producer.in_flight + 1, profile.queue_depth)
                    )
            resident_bytes = measure_resident_bytes()
        hop_seconds = self.config.job.model.recipe.hop_seconds
        return sink, {
            "profile": profile.name,
            "clock": "real" if real_time else "virtual",
            "budget_bytes": profile.memory,
            "peak_arena_bytes": self.plan.reserved_bytes
            + sum(sink.reports[name]["arena_bytes"] for name in WORKER_NAMES),
            "python_resident_bytes": resident_bytes,
            "estimated_cpu_load": round(self.hop_cost / hop_seconds, 4),
            "hops": round(sink.decoder.seconds / hop_seconds),
            "longest_queue": clock.max_queue_length,
            "missed_deadlines": clock.missed_deadlines,
            "dropped_hops": round(sink.lost_seconds / hop_seconds),
        }
