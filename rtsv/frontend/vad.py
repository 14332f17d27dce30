"""Energy-based voice activity detection against a tracked noise floor, and the endpointing of turns."""

import numpy as np

from rtsv.frontend import near_field, non_speech
from rtsv.frontend.settings import FrontEndConfig
from rtsv.kernel.decorators import inlined
from rtsv.kernel.hop import AUDIO
from rtsv.kernel.records import LANES, Fields, Floats, Record, build_record_type
from rtsv.kernel.scalars import power_to_db, to_float
from rtsv.kernel.simd import broadcast, load, reduce_sum
from rtsv.kernel.stage import Stage

_ENDPOINT_PAUSE_SECONDS = 0.33  # after the hangover, so a pause of half a second always ends a turn
VAD_FIELDS: Fields = [
    ("speech", "i4"),
    ("onset", "i4"),  # the first speech hop of a turn
    ("in_turn", "i4"),  # within a turn, including its short pauses
    ("endpoint", "i4"),  # the pause has just become long enough to end the turn
    ("snr_db", "f4"),
    ("non_speech", "i4"),  # what to do about a loud sound, such as `non_speech.ROLLBACK`
]
# What has adapted to the talker, and is restored after a loud sound that is not speech.
_TALKER = build_record_type(
    [*near_field.STATE_FIELDS, ("speech_energy", "f4"), ("reference_energy", "f4"), ("active_hops", "i4")]
)

_SILENCE_ENERGY = 1e-13  # -130 dBFS: digital silence, which carries no information about the noise
_HANGOVER_HOPS = 3  # keeps the unvoiced ends of words, which have little energy in the detector's band
_SUBWINDOW_COUNT = 8
_SUBWINDOW_HOPS = 16  # the floor is the minimum over about 2 s: longer than speech lasts without a dip
_SPEECH_WINDOW_HOPS = 200
_SPEECH_DECAY = 0.995  # 1.4 dB per second in pauses, so that a quiet talker is detected after a loud one


def build_stage(front_end: FrontEndConfig) -> Stage:
    params = {
        "pause_hops": np.int32(_HANGOVER_HOPS + round(_ENDPOINT_PAUSE_SECONDS / front_end.hop_seconds)),
        "min_ratio_to_floor": np.float32(10 ** (front_end.vad_over_floor_db / 10)),
        "min_ratio_to_speech": np.float32(10 ** (-front_end.vad_under_speech_db / 10)),
        **near_field.build_params(front_end),
        **non_speech.build_params(front_end),
    }
    state = [
        *non_speech.build_state_fields(front_end),
        *((name, _TALKER) for name in ("talker", "saved_talker")),
        ("minima", "f4", _SUBWINDOW_COUNT),
        ("smoothed", "f4"),
        *((name, "i4") for name in ("inactive_hops", "turn_hops", "in_turn", "saved_in_turn")),
        ("hop_count", "i8"),
    ]
    return Stage("vad", process_hop, params, state, hop=VAD_FIELDS, runs_on_control=True)


@inlined
def _compute_band_energy(frame: Floats) -> float:
    """Return the energy of `frame` at 300-1400 Hz, where voiced speech has the best SNR against rumble and hiss.

    The band-pass filter is the difference between the sums over two adjacent half milliseconds.
    """
    lag_count, squares = len(frame) // 64, broadcast(0)
    for i in range(lag_count, len(frame) - 3 * lag_count, LANES):
        band = broadcast(0)
        for lag in range(lag_count):
            band += load(frame, i + lag) - load(frame, i + lag + lag_count)
        squares += band * band
    energy: float = reduce_sum(squares) / to_float(2 * lag_count * lag_count * len(frame))
    return energy


@inlined
def _update_noise_floor(state: Record, energy: float) -> float:
    """Add `energy` to the minimum statistics, and return the noise floor. A masked sound can only lower it."""
    is_frozen = non_speech.is_floor_frozen(state)
    state.smoothed = energy if state.hop_count == 0 else 0.5 * (state.smoothed + energy)
    if is_frozen:
        state.smoothed, state.hop_count = min(state.smoothed, energy), state.hop_count - 1
    subwindow = state.hop_count // _SUBWINDOW_HOPS % _SUBWINDOW_COUNT
    if (state.hop_count % _SUBWINDOW_HOPS == 0 and not is_frozen) or state.smoothed < state.minima[subwindow]:
        state.minima[subwindow] = state.smoothed
    floor: float = state.minima[0]
    for other in range(1, min(_SUBWINDOW_COUNT, state.hop_count // _SUBWINDOW_HOPS + 1)):
        floor = min(floor, state.minima[other])
    state.hop_count += 1
    return floor


@inlined
def _copy_talker(source: Record, target: Record) -> None:
    target.near_db, target.near_hops, target.far_hops = source.near_db, source.near_hops, source.far_hops
    target.speech_energy, target.reference_energy = source.speech_energy, source.reference_energy
    target.active_hops = source.active_hops


@inlined
def _apply_non_speech_action(state: Record, action: int) -> bool:
    """Save or restore the talker's levels. Return whether the turn must end, because the sound had started it."""
    if action == non_speech.CHECKPOINT:
        _copy_talker(state.talker, state.saved_talker)
        state.saved_in_turn = state.in_turn
    elif action == non_speech.ROLLBACK:
        _copy_talker(state.saved_talker, state.talker)
    return action == non_speech.ROLLBACK and not state.saved_in_turn


@inlined
def _update_speech_energy(talker: Record, energy: float, is_active: bool) -> None:
    if is_active:
        talker.active_hops = min(talker.active_hops + 1, _SPEECH_WINDOW_HOPS)
        step = 1.0 / to_float(talker.active_hops)
        talker.speech_energy += step * (energy - talker.speech_energy)
        talker.reference_energy += step * (energy - talker.reference_energy)
    else:
        talker.reference_energy = max(talker.reference_energy * _SPEECH_DECAY, _SILENCE_ENERGY)


def process_hop(hop: Record, params: Record, state: Record) -> None:
    energy, is_active = _compute_band_energy(hop.frame) if hop.kind == AUDIO else 0.0, False
    hop.snr_db, forces_endpoint = 0.0, hop.gap_seconds > 0.0  # the speaker may change across a gap
    hop.non_speech, talker = non_speech.NO_ACTION, state.talker
    if energy > _SILENCE_ENERGY:
        floor = _update_noise_floor(state, energy)
        is_candidate = energy > params.min_ratio_to_floor * floor or hop.voiced != 0
        hop.non_speech = non_speech.detect_non_speech(hop, params, state, energy / floor, is_candidate)
        forces_endpoint |= _apply_non_speech_action(state, hop.non_speech)
        is_active = is_candidate and energy > params.min_ratio_to_speech * talker.reference_energy
        is_active &= not non_speech.is_masked(hop.non_speech)
        distance = near_field.classify_distance(params, talker, energy, state.smoothed, is_active)
        is_active = distance != near_field.FAR
        forces_endpoint |= distance == near_field.NEARER and state.turn_hops == near_field.MIN_SPEECH_HOPS
        _update_speech_energy(talker, energy, is_active)
        hop.snr_db = power_to_db(max(talker.speech_energy / floor, 1.0))

    if forces_endpoint:
        state.inactive_hops = params.pause_hops
    elif hop.kind == AUDIO:
        state.inactive_hops = 0 if is_active else min(state.inactive_hops + 1, params.pause_hops)
    hop.onset = is_active and not state.in_turn
    hop.endpoint = state.in_turn and state.inactive_hops == params.pause_hops
    hop.in_turn = state.in_turn = (state.in_turn or is_active) and not hop.endpoint
    state.turn_hops = min(state.turn_hops + (hop.kind == AUDIO), near_field.MIN_SPEECH_HOPS) * hop.in_turn
    is_audible = energy > _SILENCE_ENERGY and not non_speech.is_masked(hop.non_speech)
    hop.speech = hop.in_turn and state.inactive_hops <= _HANGOVER_HOPS and is_audible
