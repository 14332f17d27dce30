"""Flags the hops that produce an event, so that all the others run without returning to Python."""

from rtsv.kernel.hop import AUDIO
from rtsv.kernel.records import Record
from rtsv.kernel.stage import Stage
from rtsv.scoring.records import ACCEPT

# Bits of a hop's `events`.
REFRESHED, TURN_ENDED, VERDICT_CHANGED, RUNNING = 1, 2, 4, 8
REPORTED = TURN_ENDED | VERDICT_CHANGED | RUNNING

_RUNNING_INTERVAL_HOPS = 16  # hops


def build_stage() -> Stage:
    state = [(name, "i4") for name in ("last_verdict", "last_speaker", "has_unreported_update", "hops_since_report")]
    return Stage("events", process_hop, state=state, hop=[("events", "i4")], runs_on_control=True)


def process_hop(hop: Record, state: Record) -> None:
    decision = hop.recent
    hop.events = REFRESHED * decision.is_updated | TURN_ENDED * hop.turn.is_updated
    if decision.is_updated:
        speaker = decision.speaker if decision.verdict == ACCEPT else 0
        has_changed = decision.verdict != state.last_verdict or speaker != state.last_speaker
        hop.events |= VERDICT_CHANGED * has_changed
        state.last_verdict, state.last_speaker, state.has_unreported_update = decision.verdict, speaker, not has_changed
    state.hops_since_report = min(state.hops_since_report + (hop.kind == AUDIO), _RUNNING_INTERVAL_HOPS)
    if state.hops_since_report == _RUNNING_INTERVAL_HOPS and state.has_unreported_update:
        hop.events |= RUNNING
        state.hops_since_report = state.has_unreported_update = 0
