"""Tracks the level of the near-field talker, so that background speech, such as a radio, does not fill their pauses.

The level is a mean in dB, which is robust to transients such as a chime or a door. It decays in pauses, so a quiet
talker is detected a few seconds after a loud one.
"""

from typing import Any

import numpy as np

from rtsv.frontend.settings import FrontEndConfig
from rtsv.kernel.decorators import inlined
from rtsv.kernel.records import Fields, Record
from rtsv.kernel.scalars import power_to_db, to_float

FAR, NEAR, NEARER = range(3)
STATE_FIELDS: Fields = [("near_db", "f4"), ("near_hops", "i4"), ("far_hops", "i4")]
MIN_SPEECH_HOPS = 20  # before a louder talker can be classified as NEARER

_WARM_UP_HOPS, _MAX_WINDOW_HOPS = 60, 200
_HANGOVER_HOPS = 16  # the weak sounds that follow a peak still count as NEAR for this long
_DECAY_DB_PER_HOP = 0.022
_DISABLED_DB = 1e3


def build_params(front_end: FrontEndConfig) -> dict[str, Any]:
    return {name: np.float32(getattr(front_end, f"vad_{name}") or _DISABLED_DB) for name in ("far_db", "nearer_db")}


@inlined
def classify_distance(params: Record, state: Record, energy: float, smoothed: float, is_active: bool) -> int:
    """Return FAR, NEAR, or NEARER for the first hop of a much louder talker, who replaces the tracked one."""
    relative_db = power_to_db(smoothed) - state.near_db
    is_far = state.near_hops >= _WARM_UP_HOPS and relative_db < -params.far_db
    state.far_hops = min(state.far_hops + 1, _HANGOVER_HOPS) if is_far else 0
    if not is_active or state.far_hops == _HANGOVER_HOPS:
        state.near_db -= _DECAY_DB_PER_HOP
        return FAR
    is_nearer = state.near_hops >= MIN_SPEECH_HOPS and relative_db > params.nearer_db
    state.near_hops = 1 if is_nearer else min(state.near_hops + 1, _MAX_WINDOW_HOPS)
    state.near_db += (power_to_db(energy) - state.near_db) / to_float(state.near_hops)
    return NEARER if is_nearer else NEAR
