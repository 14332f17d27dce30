"""Fuses the large model's cosine into the score, and defers each verdict until it is confirmed."""

import numpy as np

from rtsv.kernel.hop import RESET
from rtsv.kernel.pointers import as_array
from rtsv.kernel.records import Arrays, Record
from rtsv.kernel.stage import Stage
from rtsv.kernel.validation import get_validated_array
from rtsv.scoring.records import RECENT, STREAM_MODE, TURN, WINDOW_COUNT

# The fields that later stages read instead of the small model's.
FIELD_MAP = {"due": "confirmed_due", "score": "fused_score", "plain_score": "large_cosine"}


def build_stage(calibration: Arrays) -> Stage:
    """Return the fusion stage. Unless `calibration` has `fusion` weights, the score is the large model's cosine.

    The `Confirmer` writes the trials' `large_cosine`, and sets `arrived`.
    """
    return Stage(
        "confirmation",
        process_hop,
        {"weights": get_validated_array({"fusion": np.array([0, 1], np.float32), **calibration}, "fusion", 2)},
        [("arrived", "i4", WINDOW_COUNT), ("confirmed", "i4"), ("turn_pending", "i4")],
        evidence=[("confirmed_due", "i4", WINDOW_COUNT), ("pending", "i4")],
        trials=[(name, "f4", WINDOW_COUNT) for name in ("large_cosine", "fused_score")],
        runs_on_control=True,
    )


def process_hop(hop: Record, params: Record, state: Record, evidence: Record, search: Record, trials: Record) -> None:
    # A recording's window also restarts at a far louder turn, which may be its last, with no later embedding to come.
    expires = evidence.restarted and (search.mode == STREAM_MODE or hop.kind == RESET)
    state.confirmed = (state.confirmed or state.arrived[RECENT]) and not expires
    evidence.pending = not state.confirmed
    is_turn_pending = (state.turn_pending or evidence.due[TURN]) and hop.kind != RESET
    evidence.confirmed_due[TURN] = is_turn_pending and state.arrived[TURN]
    state.turn_pending = is_turn_pending and not state.arrived[TURN]
    evidence.confirmed_due[RECENT] = evidence.due[RECENT] or (state.arrived[RECENT] and search.refresh_hops > 0)
    for window in range(WINDOW_COUNT):
        state.arrived[window] = 0
        if evidence.confirmed_due[window]:
            for trial in as_array(trials, search.count):
                small, large = trial.score[window], trial.large_cosine[window]
                trial.fused_score[window] = params.weights[0] * small + params.weights[1] * large
