"""The spectral shape of non-speech frames, which identifies a microphone and room and contains no voice.

Impostors score higher on the target's own channel, so calibration needs a measure of the channel match.
"""

import numpy as np

from rtsv.frontend import non_speech
from rtsv.frontend.settings import FrontEndConfig
from rtsv.frontend.spectrum import build_coarse_filters, compute_band_floor
from rtsv.kernel.decorators import inlined
from rtsv.kernel.hop import AUDIO
from rtsv.kernel.linear import scale_vector
from rtsv.kernel.records import LANES, Floats, Record, pad_to_lanes, round_up
from rtsv.kernel.scalars import ramp
from rtsv.kernel.simd import broadcast, exp, load, log, maximum, reduce_sum, store
from rtsv.kernel.stage import Stage

MAX_BACKGROUNDS = 4  # the number of backgrounds that a voiceprint stores

_FLOOR_RATIO = 10 ** (-25 / 10)  # the band floor would mask a quiet room; this still exceeds 16-bit quantisation noise
_SILENCE_DB = -125.0
_TIME_CONSTANT_SECONDS = 8.0
_SAME_CHANNEL_DB = 1.2  # segments of one session differ by about this much
_OTHER_CHANNEL_DB = 3.2  # two homes differ by more than this
_DB_PER_LOG_POWER = 10 / np.log(10)


def build_stage(front_end: FrontEndConfig) -> Stage:
    params = {
        "floor": compute_band_floor(front_end, build_coarse_filters(front_end)),
        "band_mask": pad_to_lanes(np.ones(front_end.bands)),
        "band_count": np.float32(front_end.bands),
        "decay": np.float32(np.exp(-front_end.hop_seconds / _TIME_CONSTANT_SECONDS)),
    }
    size = (round_up(front_end.bands),)
    state = [("mean_shape", "f4", size), ("total_weight", "f4")]
    return Stage("background", process_hop, params, state, hop=[("background", "f4", size)], runs_on_control=True)


def process_hop(hop: Record, params: Record, state: Record) -> None:
    """Update a running mean that weights quieter hops more, which suppresses breaths and the ends of words."""
    if hop.kind == AUDIO and hop.level_db > _SILENCE_DB:
        state.total_weight = state.total_weight * params.decay + 1e-30
        if not hop.speech and not non_speech.is_masked(hop.non_speech):
            sums = broadcast(0)
            for i in range(0, len(state.mean_shape), LANES):
                floor = load(params.floor, i)
                bands = log(maximum(exp(load(hop.bands, i)) - floor, 0) + floor * _FLOOR_RATIO)
                store(hop.background, i, bands)
                sums += bands * load(params.band_mask, i)
            level = reduce_sum(sums) / params.band_count
            weight = np.exp(0.5 * (hop.log_gain - level))
            state.total_weight += weight
            for i in range(0, len(state.mean_shape), LANES):
                mean_shape = load(state.mean_shape, i)
                observed = (load(hop.background, i) - level) * load(params.band_mask, i)
                store(state.mean_shape, i, mean_shape + (observed - mean_shape) * (weight / state.total_weight))
    scale_vector(state.mean_shape, 1, hop.background)


@inlined
def compute_channel_match(observed: Floats, enrolled: Floats, shares: Floats, band_count: float) -> float:
    """Return the channel match of `observed` to the sessions `enrolled`: 0 for none of them, and 1 for all.

    A background of zeros is unknown, and counts as a match. An impostor's gain from a channel is proportional to its
    entry in `shares`, the fraction of the enrolled speech that came from it, or at worst to the square root of that.
    """
    max_similarity = matched_share = 0.0
    for session in range(len(enrolled)):
        squared_distance, products = broadcast(0), broadcast(0)
        for i in range(0, len(observed), LANES):
            observed_bands, enrolled_bands = load(observed, i), load(enrolled[session], i)
            squared_distance += (observed_bands - enrolled_bands) * (observed_bands - enrolled_bands)
            products += observed_bands * observed_bands * enrolled_bands * enrolled_bands
        is_known = reduce_sum(products) > 0.0
        distance_db = _DB_PER_LOG_POWER * np.sqrt(reduce_sum(squared_distance) / band_count) if is_known else 0.0
        similarity = ramp(distance_db, _OTHER_CHANNEL_DB, _SAME_CHANNEL_DB)
        max_similarity, matched_share = max(max_similarity, similarity), matched_share + shares[session] * similarity
    result: float = np.sqrt(max_similarity * min(matched_share, max_similarity))
    return result
