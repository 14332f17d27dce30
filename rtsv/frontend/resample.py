"""Polyphase resampling from any sample rate, for both files and microphones."""

import functools
import math
from typing import Any

import numpy as np

from rtsv.compiler.jit import entry
from rtsv.frontend.settings import WIDEBAND_RATE
from rtsv.kernel.decorators import inlined
from rtsv.kernel.records import LANES, Floats, as_contiguous_floats, round_up
from rtsv.kernel.scalars import to_int
from rtsv.kernel.simd import broadcast, load, reduce_sum

# The filter's lookahead, in samples at the lower rate, which is also its delay: 3 ms at 8 kHz. At that rate it is flat
# to 3.7 kHz, where the models' bands end, and attenuates whatever would alias below that by 55 dB.
LOOKAHEAD_SAMPLES = 24
_WIDEBAND_LOOKAHEAD = 16  # speech has so little energy near 8 kHz that a wider transition band suffices
_KAISER_BETA = 5.0
_MAX_PHASES = 320  # enough to be exact for every usual rate; others round to 1/320 of an input sample
_BUFFER_SAMPLES = 1024  # input samples buffered at a time

# A resampler's state is one float32 array: a header of int32 counters, the filter, then the input buffer.
_UP, _INTEGER_STEP, _PHASE_STEP, _PHASES, _TAPS, _BUFFERED, _POSITION, _PHASE = range(8)
_HEADER_WORDS = 16


@functools.lru_cache(maxsize=8)
def build_initial_state(rate: int, target: int) -> Floats:
    """Return a resampler's state at the start of a stream. Output sample n is at input time n / target."""
    up, down = target // math.gcd(rate, target), rate // math.gcd(rate, target)
    lower_rate = min(rate, target)
    lookahead = (
        0
        if rate == target
        else (LOOKAHEAD_SAMPLES if lower_rate < WIDEBAND_RATE else _WIDEBAND_LOOKAHEAD) * rate // lower_rate
    )
    phases, taps = min(up, _MAX_PHASES), round_up(2 * lookahead)
    # The padding goes before the filter, where it adds no delay.
    offsets = np.arange(lookahead - taps + 1, lookahead + 1) - np.arange(phases)[:, None] / phases
    kaiser_argument = np.sqrt(np.maximum(1 - (offsets / max(lookahead, 1)) ** 2, 0))
    window = np.i0(_KAISER_BETA * kaiser_argument) * (np.abs(offsets) < lookahead)
    weights = np.sinc(offsets * min(1, up / down)) * window
    weights /= weights.sum(1, keepdims=True)
    header = np.zeros(_HEADER_WORDS, np.int32)
    header[:_POSITION] = up, *divmod(down, up), phases, taps, max(taps - lookahead - 1, 0)
    buffer = np.zeros(taps + _BUFFER_SAMPLES if taps else 0)
    state: Floats = np.concatenate([header.view(np.float32), weights.ravel(), buffer], dtype=np.float32)
    state.flags.writeable = False
    return state


@inlined
def _apply_filter(weights: Floats, first: int, buffer: Floats, position: int, taps: int) -> Any:
    even, odd = broadcast(0), broadcast(0)
    for tap in range(0, taps - LANES, 2 * LANES):
        even += load(weights, first + tap) * load(buffer, position + tap)
        odd += load(weights, first + tap + LANES) * load(buffer, position + tap + LANES)
    if taps & LANES:
        even += load(weights, first + taps - LANES) * load(buffer, position + taps - LANES)
    return reduce_sum(even + odd)


@inlined
def _copy_samples(samples: Floats, out: Floats) -> int:
    count = min(len(samples), len(out))
    for i in range(count):
        out[i] = samples[i]
    return count


@inlined
def resample_block(state: Floats, samples: Floats, out: Floats) -> tuple[int, int]:
    """Resample until `samples` is exhausted or `out` is full. Return the counts of samples consumed and produced."""
    header = state[:_HEADER_WORDS].view(np.int32)
    up, phases, taps = int(header[_UP]), int(header[_PHASES]), int(header[_TAPS])
    if taps == 0:
        count = _copy_samples(samples, out)
        return count, count
    weights, buffer = state[_HEADER_WORDS:], state[_HEADER_WORDS + phases * taps :]
    buffered, position, phase = int(header[_BUFFERED]), int(header[_POSITION]), int(header[_PHASE])
    integer_step, phase_step = int(header[_INTEGER_STEP]), int(header[_PHASE_STEP])
    consumed = produced = 0
    while produced < len(out):
        if position + taps > buffered:
            if consumed == len(samples):
                break
            buffered = _copy_samples(buffer[position:buffered], buffer)
            count = _copy_samples(samples[consumed:], buffer[buffered:])
            buffered, position, consumed = buffered + count, 0, consumed + count
            continue
        row = phase if phases == up else to_int(np.uint32(phase * phases) // np.uint32(up))
        out[produced] = _apply_filter(weights, row * taps, buffer, position, taps)
        produced += 1
        position += integer_step
        phase += phase_step
        if phase >= up:
            phase -= up
            position += 1
    header[_BUFFERED], header[_POSITION], header[_PHASE] = buffered, position, phase
    return consumed, produced


@entry
def _resample_block(state: Floats, samples: Floats, out: Floats) -> int:
    return resample_block(state, samples, out)[1]


class Resampler:
    """A streaming resampler from `rate` to `target`, for callers that need samples rather than hops."""

    def __init__(self, rate: int, target: int) -> None:
        self._state = build_initial_state(rate, target).copy()
        self._ratio = target / rate

    def __call__(self, samples: Floats) -> Floats:
        out = np.empty(int((len(samples) + 2) * self._ratio) + 2, np.float32)
        return out[: _resample_block(self._state, as_contiguous_floats(samples), out)]
