"""Source transforms: splitting into fixed-size blocks, trimming to a time range, and real-time playback."""

import dataclasses
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rtsv.audio.source import Block, Source


def resize_blocks(blocks: Iterable[Block], block_size: int) -> Iterator[Block]:
    """Yield blocks of `block_size` samples. A block is shorter only before a gap and at the end."""
    pending, gap = [np.zeros(0, np.float32)], 0
    pending_count = 0
    for block in blocks:
        if block.gap:
            if pending_count:
                yield Block(np.concatenate(pending), None, gap)
                pending, pending_count, gap = [], 0, 0
            gap += block.gap
        pending.append(block.samples)
        pending_count += len(block.samples)
        if pending_count >= block_size:
            samples, pending_count = np.concatenate(pending), pending_count % block_size
            for start in range(0, len(samples) - pending_count, block_size):
                yield Block(samples[start : start + block_size], None, gap)
                gap = 0
            pending = [samples[len(samples) - pending_count :]]
    if pending_count or gap:
        yield Block(np.concatenate(pending), None, gap)


def trim_source(source: Source, start: float, end: float | None) -> Source:
    """Return `source` between `start` and `end`, in seconds. Gaps count towards these times."""

    def generate_blocks() -> Iterator[Block]:
        position, start_index = 0, round(start * source.sample_rate)
        end_index = sys.maxsize if end is None else round(end * source.sample_rate)
        for block in source.blocks:
            yield block._replace(samples=block.samples[max(start_index - position, 0) : end_index - position])
            if (position := position + block.gap + len(block.samples)) >= end_index:
                return

    return dataclasses.replace(source, blocks=generate_blocks()) if start or end is not None else source


def select_spans(source: Source, spans: Sequence[tuple[float, float]], pause_seconds: float) -> Source:
    """Return the `spans` of `source`, which are in order and in seconds, with `pause_seconds` of silence after each."""

    def generate_blocks() -> Iterator[Block]:
        position, remaining = 0, deque((round(start * rate), round(end * rate)) for start, end in spans)
        for block in source.blocks:
            while remaining and remaining[0][0] < position + len(block.samples):
                start_index, end_index = remaining[0]
                yield Block(block.samples[max(start_index - position, 0) : end_index - position])
                if end_index > position + len(block.samples):
                    break
                yield Block(np.zeros(round(pause_seconds * rate), np.float32))
                remaining.popleft()
            position += len(block.samples)

    rate = source.sample_rate
    return dataclasses.replace(source, blocks=generate_blocks())


def throttle_to_real_time(source: Source, block_size: int) -> Source:
    """Return `source` with each block delayed until its capture time.

    Deadlines are computed from the start time, so that no drift accumulates.
    """
    stopped = threading.Event()

    def generate_blocks() -> Iterator[Block]:
        start_time, position = time.monotonic(), 0
        for block in source.blocks:
            for sub_block in [block] if block.time is not None else resize_blocks([block], block_size):
                position += sub_block.gap + len(sub_block.samples)
                deadline = start_time + (position / source.sample_rate if sub_block.time is None else sub_block.time)
                # Before the wait, because the CPU caches are coldest just after it.
                stamped = sub_block._replace(time=deadline)
                if stopped.wait(max(deadline - time.monotonic(), 0)):
                    return
                yield stamped

    return dataclasses.replace(source, blocks=generate_blocks(), stop=stopped.set)


def split_large_blocks(blocks: Iterable[Block], max_size: int) -> Iterator[Block]:
    """Yield `blocks`, each in parts of at most `max_size` samples. No samples are copied."""
    for block in blocks:
        for start in range(0, max(len(block.samples), 1), max_size):
            yield Block(block.samples[start : start + max_size], None, 0 if start else block.gap)
