"""The interface that all audio sources share, and validation of sample rates and channel counts."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rtsv.errors import RtsvError
from rtsv.frontend.settings import NARROWBAND_RATE
from rtsv.kernel.records import Floats

MAX_SAMPLE_RATE = 384_000
MAX_CHANNELS = 32


class Block(NamedTuple):
    samples: Floats
    time: float | None = None  # when its last sample was captured, in seconds
    gap: int = 0  # samples lost just before it


@dataclass
class Source:
    sample_rate: int
    blocks: Iterator[Block]
    name: str | None = None  # for error messages
    piped: bool = False  # reading blocks until the writer sends more
    # A live source has no backpressure: `time` is on the local monotonic clock, and audio that overflows is dropped.
    live: bool = False
    stop: Callable[[], None] = lambda: None  # ends `blocks` soon, from any thread
    seconds: float | None = None  # the approximate duration, if the file declares it

    def observe_blocks(self, callback: Callable[[Block], object]) -> Source:
        """Return the same source, calling `callback` with each block before yielding it."""

        def generate_blocks() -> Iterator[Block]:
            for block in self.blocks:
                callback(block)
                yield block

        return replace(self, blocks=generate_blocks())


def check_rate(sample_rate: Any) -> int:
    """Return `sample_rate` as an int. Raise `RtsvError` unless it is a whole number in the supported range."""
    try:
        rate = (
            int(sample_rate)
            if isinstance(sample_rate, float) and sample_rate.is_integer()
            else operator.index(sample_rate)
        )
    except TypeError:
        raise RtsvError(f"the sample rate must be a whole number of hertz, not {sample_rate!r}") from None
    if not NARROWBAND_RATE <= rate <= MAX_SAMPLE_RATE:
        raise RtsvError(f"the sample rate is {rate} Hz, and must be from {NARROWBAND_RATE} to {MAX_SAMPLE_RATE}")
    return rate


def check_channels(count: Any) -> int:
    """Return the channel `count`. Raise `RtsvError` unless it is an int in the supported range."""
    if not isinstance(count, int) or not 1 <= count <= MAX_CHANNELS:
        raise RtsvError(f"the audio has {count!r} channels, and from 1 to {MAX_CHANNELS} are read")
    return count
