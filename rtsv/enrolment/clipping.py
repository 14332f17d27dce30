"""Clipping detection that is independent of the level.

Loud or compressed speech reaches its peak amplitude often, but only clipped speech stays at it.
"""

from rtsv.kernel.hop import AUDIO
from rtsv.kernel.records import LANES, Record
from rtsv.kernel.scalars import clip, power_to_db, to_float, to_int
from rtsv.kernel.simd import broadcast, load, maximum, minimum, reduce_max, reduce_sum
from rtsv.kernel.stage import Stage

_BIN_COUNT, _MIN_LEVEL_DB = 208, -88.0
_LAST_BIN = _BIN_COUNT - 1.0
_RIPPLE_DB = 4  # resampling and coding leave this much ripple on a clipped peak
_SATURATION_THRESHOLD = 0.62  # so a sample beyond this fraction of its frame's amplitude counts as saturated
_OUTLIER_FRACTION = 0.01  # the fraction of frames, such as clicks, that may exceed the clipping level


def build_stage() -> Stage:
    state = [("frame_counts", "f4", _BIN_COUNT), ("saturation_sums", "f4", _BIN_COUNT), ("total_frames", "f4")]
    return Stage("clipping", process_hop, state=state, hop=[("clipped_fraction", "f4")], runs_on_control=True)


def process_hop(hop: Record, state: Record) -> None:
    """Add a speech frame to the histogram of peak levels, in 1 dB bins. A control hop gets the clipped fraction."""
    if hop.kind != AUDIO:
        clipping_bin, frames_above, saturation_sum = _BIN_COUNT, 0.0, 0.0
        while clipping_bin > _RIPPLE_DB and frames_above <= _OUTLIER_FRACTION * state.total_frames:
            clipping_bin -= 1
            frames_above += state.frame_counts[clipping_bin]
        for bin_index in range(clipping_bin + 1 - _RIPPLE_DB, _BIN_COUNT):
            saturation_sum += state.saturation_sums[bin_index]
        hop.clipped_fraction = saturation_sum / max(state.total_frames, 1.0)
    elif hop.speech:
        # Peak to peak, because removing a frame's DC offset shifts both of its clipping levels.
        positive_peaks, negative_peaks, saturated_counts = broadcast(1e-12), broadcast(1e-12), broadcast(0)
        for i in range(0, len(hop.frame), LANES):
            values = load(hop.frame, i)
            positive_peaks, negative_peaks = maximum(values, positive_peaks), maximum(0 - values, negative_peaks)
        midpoint = 0.5 * (reduce_max(positive_peaks) - reduce_max(negative_peaks))
        amplitude = 0.5 * (reduce_max(positive_peaks) + reduce_max(negative_peaks))
        for i in range(0, len(hop.frame), LANES):
            values = (load(hop.frame, i) - midpoint) * (1.0 / amplitude)
            saturated_counts += minimum(maximum((maximum(values, 0 - values) - _SATURATION_THRESHOLD) * 100, 0), 1)
        bin_index = to_int(clip(2.0 * power_to_db(amplitude) - _MIN_LEVEL_DB, 0.0, _LAST_BIN))
        state.frame_counts[bin_index] += 1.0
        state.saturation_sums[bin_index] += reduce_sum(saturated_counts) / to_float(len(hop.frame))
        state.total_frames += 1.0
