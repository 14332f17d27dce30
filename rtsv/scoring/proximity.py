"""Compares the level of a turn with that of the rest of a recording, to tell near voices from background ones."""

from rtsv.kernel.decorators import inlined
from rtsv.kernel.records import Floats
from rtsv.scoring.records import BACKGROUND_TURN, DOMINANT_TURN, NEAR_TURN
from rtsv.scoring.rule import MIN_SPEECH_SECONDS
from rtsv.scoring.windows import HOPS, LEVEL_DB

_FAR_DB = 9.0
_MAX_DISPLACED_RATIO = 3.0  # of all discarded speech to the near speech, so that one shout cannot replace a recording


@inlined
def classify_turn(
    turn: Floats, recording: Floats, next_turn: Floats, displaced_hops: float, hop_seconds: float
) -> tuple[int, float]:
    """Return the level class of `turn`, such as `NEAR_TURN`, and the hops of speech to discard as a result.

    The statistics of `recording` include those of `turn` and `next_turn`. `displaced_hops` were discarded earlier.
    """
    other_hops = recording[HOPS] - turn[HOPS] - next_turn[HOPS]
    if other_hops < 0.5:
        return NEAR_TURN, 0.0
    other_db = (recording[LEVEL_DB] - turn[LEVEL_DB] - next_turn[LEVEL_DB]) / other_hops
    difference_db = turn[LEVEL_DB] / turn[HOPS] - other_db
    near_hops, far_hops = (turn[HOPS], other_hops) if difference_db > 0.0 else (other_hops, turn[HOPS])
    if near_hops * hop_seconds < MIN_SPEECH_SECONDS or displaced_hops + far_hops > _MAX_DISPLACED_RATIO * near_hops:
        return NEAR_TURN, 0.0
    if difference_db > _FAR_DB:
        return DOMINANT_TURN, far_hops
    if difference_db < -_FAR_DB:
        return BACKGROUND_TURN, far_hops
    return NEAR_TURN, 0.0
