"""Identifies the speaker: one decision for each turn or recording, and a verdict with hysteresis for a stream."""

import numpy as np

from rtsv.kernel.decorators import inlined
from rtsv.kernel.pointers import as_array
from rtsv.kernel.records import Record
from rtsv.kernel.scalars import INFINITY
from rtsv.kernel.stage import Stage
from rtsv.scoring import records as codes
from rtsv.scoring.records import ACCEPT, DECISION, DECISION_FIELDS, RECENT, REJECT, TURN, UNDECIDED
from rtsv.scoring.rule import MIN_SPEECH_SECONDS, MIN_STREAM_SECONDS, decide_once, decide_verdict, is_single_decision
from rtsv.scoring.search import compute_log_odds

# A stream can wait for more speech, and with `--once` a false reject is final, so it needs more and clearer evidence.
_MIN_STREAM_REJECT_SECONDS, _STREAM_REJECT_GAP = 2.0, 3.0
_MIN_HYSTERESIS, _MAX_DROP_FROM_PEAK = 1.0, 3.4  # in LLR units
_PEAK_DECAY_SECONDS = 12.0  # of speech: the time constant with which the peak margin decays


def build_stage() -> Stage:
    state = [("running", DECISION), ("peak_margin", "f4"), ("previous_seconds", "f4")]
    return Stage("decision", process_hop, state=state, hop=DECISION_FIELDS, runs_on_control=True)


@inlined
def _fill_decision(
    decision: Record, window: int, speaker: int, evidence: Record, trial: Record, log_odds: float
) -> None:
    """Write all of `decision` but its verdict, for the `trial` with the index `speaker`."""
    decision.probability = 1.0 / (1.0 + np.exp(-log_odds))
    decision.speaker, decision.language_index = speaker, evidence.language[window]
    decision.raw_score = trial.decision_score[window]
    decision.llr, decision.snr = trial.llr[window], evidence.snr_db[window]
    decision.speech_hops = evidence.speech_hops[window]
    decision.start, decision.end = evidence.start_hop[window], evidence.end_hop[window]


@inlined
def _find_best_index(trials: Record, window: int) -> int:
    best = 0
    for index in range(1, len(trials)):
        if trials[index].llr[window] > trials[best].llr[window]:
            best = index
    return best


@inlined
def _compute_stream_margin(trials: Record, index: int, search: Record) -> float:
    threshold: float = search.accept + search.stream_offset + trials[index].threshold_offset[RECENT]
    return compute_log_odds(trials, index, RECENT, search) - threshold


@inlined
def _compute_hysteresis(state: Record, margin: float, seconds: float, is_held: bool) -> float:
    """Update the peak margin, and return how far below the accept threshold an accept holds.

    A low-scoring target's margin is steady. A large, fast drop is a speaker change that the model did not detect.
    """
    decay, state.previous_seconds = (seconds - state.previous_seconds) / _PEAK_DECAY_SECONDS, seconds
    state.peak_margin = margin + (max(state.peak_margin - margin, 0.0) * max(1.0 - decay, 0.0) if is_held else 0.0)
    hysteresis: float = max(_MAX_DROP_FROM_PEAK - max(state.peak_margin, 0.0), _MIN_HYSTERESIS) if is_held else 0.0
    return hysteresis


@inlined
def _update_running_verdict(hop: Record, state: Record, evidence: Record, search: Record, trials: Record) -> None:
    """Update the running verdict. An accept holds down to a lower threshold; a new speaker must pass the full one."""
    decision, best, seconds = state.running, _find_best_index(trials, RECENT), evidence.speech_seconds[RECENT]
    is_single = is_single_decision(hop, search, RECENT)
    is_held = not is_single and decision.verdict == ACCEPT
    is_held = is_held and (best == decision.speaker or _compute_stream_margin(trials, best, search) < 0.0)
    best = decision.speaker if is_held else best
    trial, log_odds = trials[best], compute_log_odds(trials, best, RECENT, search)
    log_odds -= 0.0 if is_single else search.stream_offset
    _fill_decision(decision, RECENT, best, evidence, trial, log_odds)
    margin = log_odds - search.accept
    margin += _compute_hysteresis(state, margin - trial.threshold_offset[RECENT], seconds, is_held)
    if evidence.pending and seconds >= MIN_SPEECH_SECONDS:
        decision.verdict, decision.reason = UNDECIDED, codes.PENDING
    elif is_single:
        decision.verdict, decision.reason = decide_once(evidence, search, trial, RECENT, log_odds)
    elif evidence.timed_out:
        decision.verdict, decision.reason = UNDECIDED, codes.SILENCE
    else:
        reject = search.reject - _STREAM_REJECT_GAP if seconds >= _MIN_STREAM_REJECT_SECONDS else -INFINITY
        reject = search.reject if decision.verdict == REJECT else reject
        decision.verdict, decision.reason = decide_verdict(evidence, trial, RECENT, MIN_STREAM_SECONDS, margin, reject)


def process_hop(hop: Record, state: Record, evidence: Record, search: Record, trials: Record) -> None:
    trials, turn = as_array(trials, search.count), hop.turn
    turn.is_updated, state.running.is_updated = evidence.due[TURN], evidence.due[RECENT]
    if turn.is_updated:
        best = _find_best_index(trials, TURN)
        log_odds = compute_log_odds(trials, best, TURN, search)
        _fill_decision(turn, TURN, best, evidence, trials[best], log_odds)
        turn.verdict, turn.reason = decide_once(evidence, search, trials[best], TURN, log_odds)
    if state.running.is_updated:
        _update_running_verdict(hop, state, evidence, search, trials)
    elif evidence.recent_speech_hops == 0 and not evidence.timed_out:
        state.running.reason = codes.TOO_LITTLE_SPEECH
    hop.recent = state.running
