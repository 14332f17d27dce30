"""Overlapping 32 ms frames, with the DC offset removed."""

import numpy as np

from rtsv.frontend.settings import FrontEndConfig
from rtsv.kernel.hop import AUDIO
from rtsv.kernel.records import LANES, Record, round_up
from rtsv.kernel.scalars import to_float
from rtsv.kernel.simd import broadcast, load, reduce_sum, store
from rtsv.kernel.stage import Stage


def build_stage(front_end: FrontEndConfig) -> Stage:
    state = [("history", "f4", front_end.frame + round_up(front_end.hop)), ("sample_count", "i4")]
    frame = [("frame", "f4", front_end.frame)]
    return Stage(
        "framing", process_hop, {"hop_length": np.int32(front_end.hop)}, state, hop=frame, runs_on_control=True
    )


def process_hop(hop: Record, params: Record, state: Record) -> None:
    if hop.gap_seconds > 0.0:
        state.sample_count = 0
    if hop.kind != AUDIO:
        return
    history, length = state.history, len(hop.frame)
    for i in range(0, len(hop.samples), LANES):
        store(history, length + i, load(hop.samples, i))
    sums = broadcast(0)
    for i in range(0, length, LANES):
        values = load(history, params.hop_length + i)
        store(history, i, values)
        sums += values
    # Until the frame is full and the resampler's transient has passed, the step from zero would look like a click.
    warm_up_samples = length + length // 4
    state.sample_count = min(state.sample_count + params.hop_length, warm_up_samples)
    is_full, offset = to_float(state.sample_count == warm_up_samples), reduce_sum(sums) / to_float(length)
    for i in range(0, length, LANES):
        store(hop.frame, i, (load(history, i) - offset) * is_full)
