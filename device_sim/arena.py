"""The simulated phone's memory: an arena of the profile's size, from which every kernel buffer is allocated."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from device_sim.profile import Profile
from rtsv.bus.config import WORKER_COUNT, PipelineConfig
from rtsv.bus.workers import Worker
from rtsv.errors import RtsvError
from rtsv.execution.memory import HEAP, Bytes, SizesByOwner
from rtsv.kernel.records import ALIGNMENT, aligned_zeros, round_up


class Arena:
    """A bump allocator. Nothing is freed, so `used_bytes` is also the peak usage."""

    def __init__(self, block: NDArray[np.uint8]) -> None:
        self.block, self.used_bytes = block, 0

    @staticmethod
    def from_size(size: int) -> Arena:
        return Arena(aligned_zeros(size, np.dtype(np.uint8)))

    def allocate(self, size: int) -> NDArray[np.uint8]:
        """Return the next `size` bytes, aligned to `ALIGNMENT`. Raise `RtsvError` if the arena is full."""
        start, self.used_bytes = self.used_bytes, self.used_bytes + round_up(size, ALIGNMENT)
        if self.used_bytes > len(self.block):
            raise RtsvError(f"the arena of {len(self.block):,} bytes is full")
        return self.block[start : start + size]

    def allocate_zeros(self, sizes: SizesByOwner) -> Bytes:
        return self.allocate(sum(sizes.values()))

    def allocate_constant(self, contents: Bytes, sizes: SizesByOwner) -> Bytes:
        block = self.allocate_zeros(sizes)
        block[:] = contents
        return block


class _AllocationCounter:
    """A heap allocator that records the padded size that an `Arena` would allocate for each component."""

    def __init__(self) -> None:
        self.component_bytes: dict[str, list[int]] = defaultdict(lambda: [0, 0])

    @property
    def total_bytes(self) -> int:
        return sum(map(sum, self.component_bytes.values()))

    def record_allocation(self, component: str, size: int, *, writable: bool = True) -> None:
        self.component_bytes[component][writable] += round_up(size, ALIGNMENT)

    def allocate_zeros(self, sizes: SizesByOwner) -> Bytes:
        for component, size in sizes.items():
            self.record_allocation(component, size)
        return HEAP.allocate_zeros(sizes)

    def allocate_constant(self, contents: Bytes, sizes: SizesByOwner) -> Bytes:
        for component, size in sizes.items():
            self.record_allocation(component, size, writable=False)
        return HEAP.allocate_constant(contents, sizes)


@dataclass(frozen=True)
class MemoryPlan:
    component_bytes: dict[str, list[int]]  # read-only and writable bytes, by stage or buffer
    worker_bytes: list[int]  # by worker index
    total_bytes: int

    @property
    def reserved_bytes(self) -> int:
        """Bytes reserved for the queues and the audio buffer, which ZeroMQ and the source allocate."""
        return self.total_bytes - sum(self.worker_bytes)

    def format_table(self) -> list[list[str]]:
        totals = [sum(column) for column in zip(*self.component_bytes.values(), strict=True)]
        rows = [
            [name, *(f"{size:>10,}" for size in sizes)]
            for name, sizes in [*self.component_bytes.items(), ("total", totals)]
        ]
        return [["bytes", " read-only", "  writable"], *rows]


class MemoryBudgetError(RtsvError):
    """`plan` needs more bytes than `profile.memory`."""

    def __init__(self, plan: MemoryPlan, profile: Profile) -> None:
        super().__init__(f"this needs {plan.total_bytes:,} bytes, and {profile.name} has {profile.memory:,}")
        self.plan = plan


def plan_memory(config: PipelineConfig, queue_depth: int, buffer_hops: int) -> MemoryPlan:
    """Return the bytes needed by the workers of `config`, `queue_depth` messages and `buffer_hops` hops of audio."""
    counter, worker_bytes = _AllocationCounter(), list[int]()
    for index in range(WORKER_COUNT):
        Worker(config, index, counter)
        worker_bytes.append(counter.total_bytes - sum(worker_bytes))
    counter.record_allocation("queues", queue_depth * max(config.message_sizes))
    counter.record_allocation("audio buffer", buffer_hops * config.block_size * np.dtype(np.float32).itemsize)
    return MemoryPlan(dict(counter.component_bytes), worker_bytes, counter.total_bytes)
