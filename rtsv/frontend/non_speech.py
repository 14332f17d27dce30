"""Keeps a loud sound that is not speech, such as a chime or a door, out of the talker's level and the evidence.

A sound can be classified only after some of it has been processed as speech. So the stages that adapt to the talker
save their state when a loud sound starts, and restore it if the sound is not speech. The rest of the sound is masked.
Only frames far above the talker's level are classified, so most hops cost nothing and ordinary speech is unaffected.
"""

from typing import Any

import numpy as np

from rtsv.frontend import sound_classifier
from rtsv.frontend.settings import FrontEndConfig
from rtsv.kernel.decorators import inlined
from rtsv.kernel.linear import dot, scale_vector
from rtsv.kernel.records import Fields, Floats, Record
from rtsv.kernel.scalars import to_float

# Values of `hop.non_speech`. CHECKPOINT saves the state from before this hop. HOLD says that a rollback is likely, so
# the open block of evidence stays open. ROLLBACK restores the state, discards that block and masks this hop.
NO_ACTION, CHECKPOINT, HOLD, ROLLBACK, MASK = range(5)

_IDLE, _PENDING, _MASKING = range(3)
_MIN_RATIO_TO_FLOOR = 10 ** (20 / 10)  # a weaker sound cannot hide speech that is itself above the floor
_MIN_RATIO_TO_SPEECH = 10 ** (8 / 10)
_MIN_POWER = 10 ** (-45 / 10)  # in dBFS. Before any speech, this is all that tells a door from a faint click.
_FLOOR_GROWTH = 1.01  # per hop: 3 dB per second
_SPEECH_DECAY = 0.995  # per hop. The mean starts at zero, so the first half second of any sound is classified.
# Of the sum of the frames' log-odds. Frames are correlated, so these overstate the certainty.
_COMMIT_EVIDENCE, _HOLD_EVIDENCE, _ROLLBACK_EVIDENCE = -10.0, 12.0, 25.0
_END_EVIDENCE, _END_RATIO = 8.0, 10 ** (20 / 10)  # enough for a sound that has fallen this far below its peak
_UNMASK_LOG_ODDS = -1.0
_NEW_SOUND_RATIO, _SUSTAIN_RATIO = 10 ** (6 / 10), 10 ** (15 / 10)  # above and below the masked sound's peak
_MAX_FROZEN_HOPS = 330  # a sound that lasts longer than 5 s is the new noise floor
_TIMEOUT_HOPS = 20  # without a loud frame; it spans the gaps between knocks or notes


def _get_size_limit(front_end: FrontEndConfig) -> int | None:
    """Return 0 for a model that does not track the near-field talker. Its classifier is empty, and compiled out."""
    return None if front_end.vad_far_db else 0


def build_params(front_end: FrontEndConfig) -> dict[str, Any]:
    params = {**sound_classifier.build_feature_params(front_end.frame), **sound_classifier.load_weights()}
    return {name: array[: _get_size_limit(front_end)] for name, array in params.items()}


def build_state_fields(front_end: FrontEndConfig) -> Fields:
    classifier_fields, limit = sound_classifier.build_state_fields(front_end.frame), _get_size_limit(front_end)
    return [
        *((name, dtype, np.empty(shape)[:limit].shape) for name, dtype, shape in classifier_fields),
        *((name, "f4") for name in ("power_floor", "speech_power", "saved_speech_power", "peak_power", "evidence")),
        *((name, "i4") for name in ("phase", "quiet_hops", "masked_hops", "is_classifying")),
    ]


@inlined
def is_masked(action: int) -> bool:
    return action >= ROLLBACK


@inlined
def is_floor_frozen(state: Record) -> bool:
    """Return whether a masked sound must be kept from raising the noise floor."""
    is_frozen: bool = state.phase == _MASKING and state.masked_hops < _MAX_FROZEN_HOPS
    return is_frozen


@inlined
def apply_action(action: int, values: Floats, saved: Floats) -> None:
    """Copy `values` to `saved` if `action` is CHECKPOINT, and back if it is ROLLBACK."""
    if action == CHECKPOINT:
        scale_vector(values, 1.0, saved)
    elif action == ROLLBACK:
        scale_vector(saved, 1.0, values)


@inlined
def _update_mask(state: Record, log_odds: float, power: float, is_candidate: bool) -> None:
    """End the mask at speech, after a pause, or at a sound that is far louder than the masked one."""
    # In a stream that starts with the sound, the noise floor is the sound itself, so it is not a candidate.
    is_sustained = is_floor_frozen(state) and power * _SUSTAIN_RATIO > state.peak_power
    state.quiet_hops = 0 if is_candidate or is_sustained else state.quiet_hops + 1
    state.masked_hops = min(state.masked_hops + 1, _MAX_FROZEN_HOPS)
    is_speech = is_candidate and log_odds < _UNMASK_LOG_ODDS
    if is_speech or state.quiet_hops >= _TIMEOUT_HOPS or power > _NEW_SOUND_RATIO * state.peak_power:
        state.phase = _IDLE


@inlined
def _update_test(state: Record, log_odds: float, power: float, is_loud: bool) -> int:
    """Start or continue a sequential probability ratio test of the current sound, and return the action."""
    is_start = state.phase == _IDLE
    if is_start:
        state.phase, state.evidence, state.peak_power = _PENDING, 0.0, 0.0
    state.quiet_hops = 0 if is_loud else state.quiet_hops + 1
    state.evidence, state.peak_power = state.evidence + log_odds, max(state.peak_power, power)
    if is_start:
        return CHECKPOINT
    # A blip ends before the test can, and the speech after it would then outweigh its evidence.
    has_ended = power * _END_RATIO < state.peak_power
    if state.evidence > (_END_EVIDENCE if has_ended else _ROLLBACK_EVIDENCE):
        state.phase, state.quiet_hops, state.masked_hops = _MASKING, 0, 0
        return ROLLBACK
    if state.evidence < _COMMIT_EVIDENCE or state.quiet_hops >= _TIMEOUT_HOPS:
        state.phase = _IDLE
    return HOLD if state.phase == _PENDING and state.evidence > _HOLD_EVIDENCE else NO_ACTION


@inlined
def detect_non_speech(hop: Record, params: Record, state: Record, ratio_to_floor: float, is_candidate: bool) -> int:
    """Return the action for this hop. `ratio_to_floor` is in the VAD's band, and `is_candidate` is its test of that."""
    if len(state.hidden) == 0:
        return NO_ACTION
    power = dot(hop.frame, hop.frame) / to_float(len(hop.frame))
    state.power_floor = min(power, state.power_floor * _FLOOR_GROWTH) if state.power_floor > 0.0 else power
    is_salient = max(ratio_to_floor, power / state.power_floor) > _MIN_RATIO_TO_FLOOR or hop.voiced != 0
    is_loud = is_salient and is_candidate and power > max(_MIN_RATIO_TO_SPEECH * state.speech_power, _MIN_POWER)
    action, is_first = NO_ACTION, not state.is_classifying
    state.is_classifying = is_loud or state.phase != _IDLE
    if state.is_classifying:
        log_odds = sound_classifier.classify_frame(hop.frame, power, is_first, params, state)
        if state.phase == _MASKING:
            _update_mask(state, log_odds, power, is_candidate)
        if state.phase == _MASKING:
            action = MASK
        elif is_loud or state.phase == _PENDING:
            action = _update_test(state, log_odds, power, is_loud)
    if action == CHECKPOINT:
        state.saved_speech_power = state.speech_power
    elif action == ROLLBACK:
        state.speech_power = state.saved_speech_power
    speech_power = power if is_candidate and not is_masked(action) else 0.0
    state.speech_power = _SPEECH_DECAY * state.speech_power + (1.0 - _SPEECH_DECAY) * speech_power + 1e-20
    return action
