"""Speaker change detection: splits speech into blocks of a quarter of a second, and ends a turn at a change or a pause.

A change is detected only after some of the new voice. So the marks say how much of the latest speech is carried over
into the next turn.
"""

import numpy as np

from rtsv.frontend.non_speech import HOLD, ROLLBACK
from rtsv.kernel import layers
from rtsv.kernel.decorators import inlined
from rtsv.kernel.hop import AUDIO, CLOSING, FINISH, RESET
from rtsv.kernel.linear import add_scaled, scale_vector
from rtsv.kernel.records import Arrays, Record
from rtsv.kernel.scalars import INFINITY, to_float, to_int
from rtsv.kernel.stage import Stage
from rtsv.kernel.validation import get_validated_array
from rtsv.models.neural.config import NeuralConfig
from rtsv.models.neural.pooling import add_hop, compute_statistics, get_pooling_offsets, get_sums_size
from rtsv.scoring.change import compute_change_llr
from rtsv.scoring.records import BLOCK_MARKS, TURN_MARKS
from rtsv.scoring.windows import HEADER_SIZE, HOPS, LEVEL_DB

BLOCK_HOPS, HISTORY_BLOCKS = 16, 16
FEATURE_SIZE = 48  # of a block: an LDA projection of its statistics, and then its level
_LEVEL_DEVIATION_DB = 6.0  # among one voice's blocks
_MIN_BLOCK_HOPS = 6  # a pause closes a block that has this many, so that few blocks hold two voices
_MAX_LOOKBACK_BLOCKS = HISTORY_BLOCKS - 4  # a few more may close before a pending turn ends
_MIN_MASS = 1.2  # in blocks, on either side of a change
_OLDER_DECAY = 0.97  # per block: the current voice is mostly its last eight seconds
_TURN_END_SPACING_HOPS = 20  # so that each turn can be scored and confirmed before the next one ends
_LONG_PAUSE_HOPS = 10.0
_CHUNK_SECONDS = 2.5
# The elements of `turns.rule`: what a long pause adds to the LLR of a change; the threshold on that LLR; the lower one
# that applies after `DELAY_BLOCKS` of the new voice; and the one at the end of a VAD segment.
PAUSE_BONUS, THRESHOLD, DELAYED_THRESHOLD, DELAY_BLOCKS, FINAL_THRESHOLD = range(5)


def build_stage(config: NeuralConfig, arrays: Arrays, *, splits_chunks: bool) -> Stage:
    """Return the stage. If it `splits_chunks`, a turn also ends every few seconds, for the checks on an enrolment."""
    sums_size = get_sums_size(arrays)
    projection = get_validated_array(
        arrays, "turns.projection", FEATURE_SIZE - 1, sums_size - HEADER_SIZE, dtype=np.int8
    )
    terms = (get_validated_array(arrays, f"turns.{name}", FEATURE_SIZE - 1) for name in ("projection_scale", "bias"))
    params = {
        **layers.build_layer_params("projection", projection, *terms),
        **{
            name: get_validated_array(arrays, f"turns.{name}", FEATURE_SIZE, min_value=0)
            for name in ("between", "drift")
        },
        "rule": get_validated_array(arrays, "turns.rule", FINAL_THRESHOLD + 1),
        "pooling_offsets": get_pooling_offsets(arrays),
        "max_turn_hops": np.float32(_CHUNK_SECONDS / config.hop_seconds if splits_chunks else 1e30),
    }
    state = [
        ("sums", "f4", sums_size),
        ("scratch", layers.build_scratch_type(sums_size - HEADER_SIZE, FEATURE_SIZE)),
        ("features", "f4", (HISTORY_BLOCKS, FEATURE_SIZE)),  # each times its mass
        *((name, "f4", FEATURE_SIZE) for name in ("older_sum", "total_sum", "later_sum")),
        *((name, "f4", HISTORY_BLOCKS) for name in ("masses", "preceding_pauses")),
        ("block_starts", "i8", HISTORY_BLOCKS),
        *((name, "f4") for name in ("older_mass", "turn_hops")),
        *((name, "i4") for name in ("newest_index", "voice_blocks", "turn_blocks")),
        *((name, "i4") for name in ("pause_hops", "countdown", "blocks_since_end")),
        ("clock", "i8"),
    ]
    return Stage("turns", process_hop, params, state, hop=[*TURN_MARKS, *BLOCK_MARKS], runs_on_control=True)


@inlined
def _get_block_index(state: Record, age: int) -> int:
    """Return the index of the block that closed `age` blocks before the newest. The open block has age -1."""
    index: int = (state.newest_index - age) % HISTORY_BLOCKS
    return index


@inlined
def _close_block(params: Record, state: Record) -> None:
    state.newest_index = _get_block_index(state, -1)
    if state.voice_blocks == _MAX_LOOKBACK_BLOCKS:
        oldest = _get_block_index(state, _MAX_LOOKBACK_BLOCKS)
        scale_vector(state.older_sum, _OLDER_DECAY, state.older_sum)
        add_scaled(state.features[oldest], 1.0, state.older_sum)
        state.older_mass = _OLDER_DECAY * state.older_mass + state.masses[oldest]
    else:
        state.voice_blocks += 1
    features, mass = state.features[state.newest_index], state.sums[HOPS] / to_float(BLOCK_HOPS)
    statistics = state.sums[HEADER_SIZE:]  # in place, since the sums are then cleared
    compute_statistics(state.sums, params.pooling_offsets, statistics)
    layers.apply_layer(params.projection, params.projection_terms, 0, FEATURE_SIZE, statistics, state.scratch, features)
    scale_vector(features, mass, features)
    features[FEATURE_SIZE - 1] = state.sums[LEVEL_DB] / (_LEVEL_DEVIATION_DB * to_float(BLOCK_HOPS))
    state.masses[state.newest_index] = mass
    state.turn_blocks = min(state.turn_blocks + 1, HISTORY_BLOCKS)
    state.blocks_since_end += 1
    state.turn_hops += state.sums[HOPS]
    scale_vector(state.sums, 0.0, state.sums)


@inlined
def _detect_change(params: Record, state: Record, is_ending: bool) -> int:
    """Return how many of the latest blocks are another voice's, or 0."""
    scale_vector(state.older_sum, 1.0, state.total_sum)
    scale_vector(state.older_sum, 0.0, state.later_sum)
    mass, later_mass, best_count, best_llr, best_mass = state.older_mass, 0.0, 0, -INFINITY, 0.0
    for age in range(state.voice_blocks):
        add_scaled(state.features[_get_block_index(state, age)], 1.0, state.total_sum)
        mass += state.masses[_get_block_index(state, age)]
    for age in range(state.voice_blocks):
        block = _get_block_index(state, age)
        add_scaled(state.features[block], 1.0, state.later_sum)
        later_mass += state.masses[block]
        if min(later_mass, mass - later_mass) >= _MIN_MASS:
            llr = compute_change_llr(params, state.total_sum, mass, state.later_sum, later_mass)
            llr += params.rule[PAUSE_BONUS] * min(state.preceding_pauses[block] / _LONG_PAUSE_HOPS, 1.0)
            if llr > best_llr:
                best_count, best_llr, best_mass = age + 1, llr, later_mass
    threshold_index = DELAYED_THRESHOLD if best_mass >= params.rule[DELAY_BLOCKS] else THRESHOLD
    return best_count if best_llr > params.rule[FINAL_THRESHOLD if is_ending else threshold_index] else 0


@inlined
def _end_turn(hop: Record, state: Record, carried_blocks: int) -> None:
    """End the turn before its last `carried_blocks`. The open block, if there is one, is always carried."""
    state.turn_hops = 0.0
    for age in range(carried_blocks):
        state.turn_hops += state.masses[_get_block_index(state, age)] * to_float(BLOCK_HOPS)
    hop.turn_ends, hop.carried_blocks, state.turn_blocks = True, carried_blocks, carried_blocks
    hop.carried_speech = to_int(state.turn_hops + state.sums[HOPS] + 0.5)
    carried_start = state.block_starts[_get_block_index(state, carried_blocks - 1)]
    hop.carried_hops = state.clock - carried_start if hop.carried_speech else 0


@inlined
def _restart_voice(state: Record, kept_blocks: int) -> None:
    scale_vector(state.older_sum, 0.0, state.older_sum)
    state.older_mass, state.voice_blocks = 0.0, kept_blocks


def process_hop(hop: Record, params: Record, state: Record) -> None:
    hop.turn_ends = hop.block_closes = hop.new_voice_blocks = hop.carried_speech = hop.carried_hops = 0
    if hop.kind == RESET:
        scale_vector(state.sums, 0.0, state.sums)
        _restart_voice(state, 0)
        state.turn_blocks, state.turn_hops, state.countdown = 0, 0.0, 0
        return
    if hop.speech and state.sums[HOPS] == 0.0:
        open_index = _get_block_index(state, -1)
        state.block_starts[open_index], state.preceding_pauses[open_index] = state.clock, state.pause_hops
    state.clock += hop.kind == AUDIO
    state.pause_hops = 0 if hop.speech else min(state.pause_hops + 1, 1000)
    add_hop(hop, params.pooling_offsets, state.sums)
    if hop.non_speech == ROLLBACK:  # the open block holds the start of a sound that is not speech
        scale_vector(state.sums, 0.0, state.sums)

    is_ending, hop_count = hop.endpoint != 0 or hop.kind in (CLOSING, FINISH), state.sums[HOPS]
    is_full = hop_count >= to_float(BLOCK_HOPS) and hop.attention[0] > 0.0
    hop.block_closes = is_full or (not hop.speech and hop_count >= to_float(1 if is_ending else _MIN_BLOCK_HOPS))
    hop.block_closes &= is_ending or hop.non_speech != HOLD
    if hop.block_closes:
        _close_block(params, state)
    if state.countdown:
        state.countdown = state.countdown - 1 if hop.kind == AUDIO else 0
        if not state.countdown:
            _end_turn(hop, state, 0 if hop.kind == FINISH else min(state.blocks_since_end, state.turn_blocks))
    elif (hop.block_closes or is_ending) and state.turn_blocks:
        hop.new_voice_blocks = _detect_change(params, state, is_ending) if hop.kind != FINISH else 0
        if hop.new_voice_blocks:
            _restart_voice(state, hop.new_voice_blocks)
        if 0 < hop.new_voice_blocks < state.turn_blocks:
            _end_turn(hop, state, hop.new_voice_blocks)
            state.countdown, state.blocks_since_end = _TURN_END_SPACING_HOPS * is_ending, 0
        elif is_ending or state.turn_hops >= params.max_turn_hops:
            _end_turn(hop, state, 0)
