"""The evidence accumulator: sums blocks of statistics into two windows, and requests a score when one is ready.

An earlier stage writes the open block's statistics to `evidence.block`, and the `BLOCK_MARKS`. One window is the
current turn. The other, `RECENT`, depends on the search's mode:

STREAM_MODE     It decays, and restarts after a silence or with a new voice.
RECORDING_MODE  It keeps the near voices. A turn far quieter than they are, such as a television, is discarded, and one
                far louder replaces them.
ENROLMENT_MODE  It keeps every turn, since one person's level varies that much, and a second voice is refused.

A voice change is detected late, so moving speech between turns needs a history of the latest blocks. A family without
one has blocks of a single hop, and its turns are the VAD's segments. Its later stages may keep sums of their own, such
as a log-likelihood for each speaker: on each hop they multiply them by `keep`, and add the hop times `weight`.
"""

import numpy as np

from rtsv.frontend.non_speech import ROLLBACK
from rtsv.kernel.decorators import inlined
from rtsv.kernel.hop import AUDIO, FINISH, RESET
from rtsv.kernel.linear import add_scaled, scale_vector
from rtsv.kernel.records import Fields, Floats, Record
from rtsv.kernel.scalars import add_compensated, to_float, to_int
from rtsv.kernel.stage import Stage
from rtsv.scoring.proximity import classify_turn
from rtsv.scoring.records import DOMINANT_TURN, NEAR_TURN, RECENT, RECORDING_MODE, STREAM_MODE, TURN, WINDOW_COUNT
from rtsv.scoring.windows import EDGES_DB, HOPS, MIN_TURN_SECONDS, SILENCE_TIMEOUT_SECONDS, SNR_DB, get_hop_params

_MAX_WEIGHT = 1024.0
_MAX_HOPS = 2**30

_EVIDENCE: Fields = [
    *((name, "f4", WINDOW_COUNT) for name in ("keep", "weight")),
    ("requested", "i4", WINDOW_COUNT),  # the window is to be scored
    ("recent_speech_hops", "i8"),  # of speech, so far in the recent window
    ("timed_out", "i4"),  # the running verdict has expired
    ("restarted", "i4"),  # the recent window has just restarted
    ("turn_level", "i4"),  # of the turn that ended last; see `classify_turn`
    # These describe a window as it was when last requested, and so does `sums`. `mass` is its total weight, and
    # `seconds` is its effective duration: that of speech without decay which would be as informative.
    *((name, "f4", WINDOW_COUNT) for name in ("mass", "seconds", "speech_seconds", "snr_db", "edges_db")),
    *((name, "i8", WINDOW_COUNT) for name in ("speech_hops", "start_hop", "end_hop")),
]


def build_stage(hop_seconds: float, size: int, history_blocks: int) -> Stage:
    """Return an accumulator of `size` statistics, which can move at most `history_blocks` into the next turn."""
    state = [
        ("history", "f4", (history_blocks, size)),
        # Single hops are small against their sum, so there a second row holds the rounding errors (Kahan).
        ("sums", "f4", (WINDOW_COUNT, 1 if history_blocks else 2, size)),
        ("squared_weights", "f4", (WINDOW_COUNT, 2)),
        *((name, "i8", history_blocks + 1) for name in ("block_starts", "block_ends")),  # with the open block's
        *((name, "i8", WINDOW_COUNT) for name in ("window_starts", "hop_counts")),
        ("unscored_hops", "i4", WINDOW_COUNT),
        ("clock", "i8"),
        *((name, "f4") for name in ("silent_seconds", "displaced_hops")),
        *((name, "i4") for name in ("history_index", "open_index", "open_hops", "refresh_timer")),
    ]
    evidence = [*_EVIDENCE, ("sums", "f4", (WINDOW_COUNT, size))]
    return Stage(
        "accumulator", process_hop, get_hop_params(hop_seconds), state, evidence=evidence, runs_on_control=True
    )


def restore_window(chain_state: Record, sums: Floats) -> None:
    """Set the recent window of a new executor to the statistics `sums`, without decay."""
    state = chain_state["accumulator"]
    state["sums"][RECENT, 0], state["squared_weights"][RECENT, 0] = sums, sums[HOPS]
    state["hop_counts"][RECENT] = min(round(float(sums[HOPS])), _MAX_HOPS)


@inlined
def _has_history(state: Record) -> bool:
    return len(state.history) > 0


@inlined
def _get_block_index(state: Record, age: int) -> int:
    """Return the index into `block_starts` and `block_ends` of the block that is `age` before the open one."""
    index: int = (state.open_index - age) % len(state.block_starts)
    return index


@inlined
def _advance_clock(hop: Record, state: Record) -> None:
    if hop.speech and state.open_hops == 0:
        state.block_starts[state.open_index] = state.clock
    state.clock += hop.kind == AUDIO
    if hop.speech:
        state.block_ends[state.open_index] = state.clock
        state.open_hops += 1
    if hop.non_speech == ROLLBACK:  # the open block is discarded
        state.open_hops = 0


@inlined
def _update_silence_timer(hop: Record, params: Record, state: Record, evidence: Record) -> bool:
    """Return whether silence or lost audio has just lasted long enough for the running verdict to expire."""
    elapsed_seconds = hop.gap_seconds + (params.hop_seconds if hop.kind == AUDIO else 0.0)
    state.silent_seconds = 0.0 if hop.speech else state.silent_seconds + elapsed_seconds
    times_out: bool = (
        not evidence.timed_out
        and evidence.recent_speech_hops > 0
        and state.silent_seconds >= SILENCE_TIMEOUT_SECONDS - 0.1
    )
    evidence.timed_out = (evidence.timed_out or times_out) and not hop.speech and hop.kind != RESET
    return times_out


@inlined
def _recount_hops(state: Record, window: int) -> None:
    """Derive the counters of a window without decay from its statistics."""
    hop_count = state.sums[window, 0, HOPS]
    state.squared_weights[window, 0], state.squared_weights[window, 1] = hop_count, 0.0
    state.hop_counts[window] = to_int(hop_count)


@inlined
def _restart_window(state: Record, evidence: Record, window: int, block_count: int) -> None:
    """Discard all of a window but the latest `block_count` blocks."""
    scale_vector(state.sums[window], 0.0, state.sums[window])
    if _has_history(state):
        for age in range(1, block_count + 1):
            add_scaled(state.history[(state.history_index - age) % len(state.history)], 1.0, state.sums[window, 0])
        state.window_starts[window] = state.block_starts[_get_block_index(state, block_count)]
    _recount_hops(state, window)
    state.unscored_hops[window], evidence.keep[window], evidence.weight[window] = 0, 0.0, 1.0
    evidence.restarted = evidence.restarted or window == RECENT


@inlined
def _apply_decay(state: Record, evidence: Record, growth: float) -> None:
    """Set the recent window's `keep` and `weight` for the block that closes."""
    if _has_history(state):
        evidence.keep[RECENT] = np.exp(-evidence.block[HOPS] * np.log(growth))
        return
    # Scaling every later stage's sums on every hop would be slow, so the weight of new speech grows instead.
    evidence.weight[RECENT] *= growth
    if evidence.weight[RECENT] > _MAX_WEIGHT:
        evidence.keep[RECENT], evidence.weight[RECENT] = 1.0 / evidence.weight[RECENT], 1.0


@inlined
def _close_block(state: Record, evidence: Record) -> None:
    """Add the open block to both windows and to the history."""
    block = evidence.block
    for window in range(WINDOW_COUNT):
        sums, keep, weight = state.sums[window], evidence.keep[window], evidence.weight[window]
        if _has_history(state):
            scale_vector(sums, keep, sums)
            add_scaled(block, 1.0, sums)
            state.squared_weights[window, 0] = keep * keep * state.squared_weights[window, 0] + block[HOPS]
        else:
            for i in (HOPS, SNR_DB, EDGES_DB):  # all that is read of such a family's statistics
                add_compensated(sums[:, i], keep, weight * block[i])
            add_compensated(state.squared_weights[window], keep * keep, weight * weight)
        if state.hop_counts[window] == 0:
            state.window_starts[window] = state.block_starts[state.open_index]
        state.hop_counts[window] += state.open_hops
        state.unscored_hops[window] = min(state.unscored_hops[window] + state.open_hops, _MAX_HOPS)
    if _has_history(state):
        scale_vector(block, 1.0, state.history[state.history_index])
        state.history_index = (state.history_index + 1) % len(state.history)
    state.open_index, state.open_hops = _get_block_index(state, -1), 0


@inlined
def _request_score(params: Record, evidence: Record, window: int, hop_count: int, squared_weights: float) -> None:
    """Describe the window whose statistics are in `evidence.sums`, and mark it for the later stages."""
    sums = evidence.sums[window]
    mass = evidence.mass[window] = max(sums[HOPS], 1e-9)
    evidence.seconds[window] = params.hop_seconds * sums[HOPS] * (sums[HOPS] / max(squared_weights, 1e-9))
    evidence.speech_hops[window] = hop_count
    evidence.speech_seconds[window] = to_float(min(hop_count, _MAX_HOPS)) * params.hop_seconds
    evidence.snr_db[window], evidence.edges_db[window] = sums[SNR_DB] / mass, sums[EDGES_DB] / mass
    evidence.requested[window] = True


@inlined
def _discard_far_speech(params: Record, state: Record, evidence: Record, turn_start: int, carried_blocks: int) -> None:
    """Remove from the recent window the turn that has just ended if it is background, or the rest if dominant."""
    turn, recent, next_turn = evidence.sums[TURN], state.sums[RECENT, 0], state.sums[TURN, 0]
    evidence.turn_level, far_hops = classify_turn(turn, recent, next_turn, state.displaced_hops, params.hop_seconds)
    if evidence.turn_level == DOMINANT_TURN:
        _restart_window(state, evidence, RECENT, carried_blocks)
        state.window_starts[RECENT] = turn_start
    if evidence.turn_level != NEAR_TURN:
        state.displaced_hops += far_hops
        add_scaled(turn, 1.0 if evidence.turn_level == DOMINANT_TURN else -1.0, recent)
        _recount_hops(state, RECENT)


@inlined
def _end_turn(params: Record, state: Record, evidence: Record, mode: int, carried_blocks: int) -> None:
    """Request a score for the current turn, without the latest `carried_blocks`, which start the next one."""
    turn, turn_start = evidence.sums[TURN], state.window_starts[TURN]
    scale_vector(state.sums[TURN, 0], 1.0, turn)
    evidence.turn_level = NEAR_TURN
    if _has_history(state):
        _restart_window(state, evidence, TURN, carried_blocks)
        add_scaled(state.sums[TURN, 0], -1.0, turn)
        if mode == RECORDING_MODE:
            _discard_far_speech(params, state, evidence, turn_start, carried_blocks)
    if turn[HOPS] * params.hop_seconds >= MIN_TURN_SECONDS:
        _request_score(params, evidence, TURN, to_int(turn[HOPS]), turn[HOPS])
        evidence.start_hop[TURN] = turn_start
        evidence.end_hop[TURN] = state.block_ends[_get_block_index(state, carried_blocks + 1)]
    state.unscored_hops[TURN] = 0


@inlined
def _update_refresh_timer(hop: Record, state: Record, refresh_hops: int) -> bool:
    """Return whether the recent window's periodic score is due. Longer blocks count speech, and single hops time."""
    if _has_history(state):
        is_due: bool = state.unscored_hops[RECENT] >= (refresh_hops - 1 if hop.speech else 1)
        return is_due
    state.refresh_timer += hop.kind == AUDIO
    if state.refresh_timer < refresh_hops:
        return False
    state.refresh_timer = 0
    has_new_speech: bool = state.unscored_hops[RECENT] > 0
    return has_new_speech


def process_hop(hop: Record, params: Record, state: Record, evidence: Record, search: Record) -> None:
    mode, evidence.restarted = search.mode, False
    for window in range(WINDOW_COUNT):
        evidence.requested[window], evidence.keep[window] = False, 1.0
        evidence.weight[window] = max(evidence.weight[window], 1.0)
    _advance_clock(hop, state)
    times_out = _update_silence_timer(hop, params, state, evidence)

    if hop.kind == RESET:
        state.open_hops, state.displaced_hops = 0, 0.0
    if hop.kind == RESET or (hop.onset and not _has_history(state)):
        _restart_window(state, evidence, TURN, 0)
    if hop.block_closes:
        if mode == STREAM_MODE:
            _apply_decay(state, evidence, search.growth)
        _close_block(state, evidence)
    if hop.turn_ends and (_has_history(state) or state.unscored_hops[TURN]):
        _end_turn(params, state, evidence, mode, hop.carried_blocks)
    if hop.kind == RESET or (mode == STREAM_MODE and (times_out or hop.new_voice_blocks)):
        _restart_window(state, evidence, RECENT, 0 if times_out else hop.new_voice_blocks)
    evidence.recent_speech_hops = state.hop_counts[RECENT] + state.open_hops

    refreshes = _update_refresh_timer(hop, state, search.refresh_hops) or times_out or evidence.restarted
    if hop.kind in (FINISH, RESET) or (search.refresh_hops > 0 and refreshes):
        state.unscored_hops[RECENT] = 0
        scale_vector(state.sums[RECENT, 0], 1.0, evidence.sums[RECENT])
        _request_score(params, evidence, RECENT, state.hop_counts[RECENT], state.squared_weights[RECENT, 0])
        evidence.start_hop[RECENT], evidence.end_hop[RECENT] = state.window_starts[RECENT], state.clock
