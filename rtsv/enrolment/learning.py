"""Scoring pooled statistics without their audio, and updating voiceprints from turn events."""

import copy
from collections.abc import Mapping, Sequence

from rtsv.enrolment.checks import check_matches_target
from rtsv.enrolment.sessions import get_backgrounds, merge_sessions
from rtsv.errors import RtsvError
from rtsv.kernel.hop import FINISH
from rtsv.kernel.records import as_record, pad_to_lanes
from rtsv.models.families import get_family
from rtsv.result import Result
from rtsv.runtime.events import EventDecoder
from rtsv.runtime.job import build_search_jobs
from rtsv.runtime.speakers import Enrolled
from rtsv.scoring.thresholds import DEFAULT_FALSE_ACCEPT_RATE, MAX_FALSE_ACCEPT_RATE
from rtsv.storage.store import Store
from rtsv.storage.voiceprint import Voiceprint

# An unlabelled turn needs this duration, this posterior, and this LLR against the labelled speech alone.
_MIN_UNLABELLED_SECONDS, _MIN_UNLABELLED_PROBABILITY, _MIN_UNLABELLED_LLR = 1.5, 0.99, 6.0
_MAX_UNLABELLED_WEIGHT = 0.25  # of all such turns together, relative to the labelled speech


def can_learn(voiceprint: Voiceprint) -> bool:
    return get_family(voiceprint.model.recipe).TURN_OPERATIONS is not None and not voiceprint.confirmed


def score_statistics(
    enrolled: Enrolled, statistics: Voiceprint, false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE
) -> Result:
    """Return the result of `verify` for the speech that `statistics` pool. All must share one model that can learn."""
    (job,) = build_search_jobs(enrolled, false_accept_rate, "all", running=False)
    executor, decoder = job.create_executor(job.program.split_at_scoring()[1]), EventDecoder(job)
    if operations := get_family(statistics.model.recipe).TURN_OPERATIONS:
        operations.restore_state(executor.state, statistics.arrays)
    hop = as_record({"kind": FINISH, "background": pad_to_lanes(get_backgrounds(statistics)[-1])}, job.program.hop_type)
    executor.run(hop)
    decoder.update_result(hop.tobytes(), 0)
    return decoder.result


def find_duplicate(voiceprint: Voiceprint, others: Mapping[str, Voiceprint]) -> str | None:
    """Return the name in `others` under which the speech of `voiceprint` is accepted, if there is one."""
    comparable = {
        name: copy.replace(other, model=voiceprint.model) if other.model is not voiceprint.model else other
        for name, other in others.items()
        if other.model.id == voiceprint.model.id and can_learn(other)
    }
    return score_statistics(comparable, voiceprint).name if comparable and can_learn(voiceprint) else None


def save_sessions(
    store: Store, name: str, sessions: Sequence[Voiceprint], *, add: bool = False, replace: bool = False
) -> tuple[Voiceprint, str | None]:
    """Save validated `sessions` as `name`. Return the voiceprint, and a warning if the speaker has another name."""
    with store.hold_lock():  # read again, in case another enrolment has changed it meanwhile
        if add:
            store.update_with_undo(name, voiceprint := merge_sessions([store[name], *sessions]))
            return voiceprint, None
        store.save(name, voiceprint := merge_sessions(sessions), replace=replace)
    duplicate = find_duplicate(
        voiceprint, {key: each for key, each in store.scan_voiceprints()[0].items() if key != name}
    )
    return voiceprint, duplicate and (
        f"This sounds like {duplicate!r}, and under two names neither is named reliably. "
        "If it is one person, remove one name and add their recordings to the other."
    )


def get_turn_statistics(turns: Sequence[Result]) -> list[Voiceprint]:
    """Return the statistics of each of `turns`. Raise `RtsvError` if any has none."""
    statistics = [turn.speech for turn in turns if turn.speech]
    if not turns or len(statistics) < len(turns):
        raise RtsvError("this cannot be learned from; it must be a turn of one voice, scored with learnable=True")
    return statistics


def learn(store: Store, name: str, turns: Result | Sequence[Result], *, force: bool = False) -> Voiceprint:
    """Add one or more `turns` to the voiceprint of `name`, and return it. `store.undo(name)` reverts this.

    The turns come from a `Verifier` or from `segments`, with `learnable=True`.
    """
    statistics = get_turn_statistics(turns := [turns] if isinstance(turns, Result) else turns)
    with store.hold_lock():
        target = store[name]
        if not can_learn(target) or any(target.model.id != each.model.id for each in statistics):
            raise RtsvError(f"{name!r} has a voiceprint that cannot learn from turns; add a recording to it instead")
        if not force and target.model.calibration:
            results = [
                score_statistics(target, each, MAX_FALSE_ACCEPT_RATE)._replace(
                    start_seconds=turn.start_seconds, end_seconds=turn.end_seconds
                )
                for each, turn in zip(statistics, turns, strict=True)
            ]
            check_matches_target([(None, result) for result in results], target.model.calibration)
        return save_sessions(store, name, [copy.replace(each, model=target.model) for each in statistics], add=True)[0]


def learn_if_sure(store: Store, turn: Result) -> bool:
    """Add an unlabelled `turn` to the speaker that it was accepted as, if the margin is wide. Return whether it was.

    It is scored against the labelled speech alone, so one error does not make the next more likely.
    """
    is_confident = turn.speech_seconds >= _MIN_UNLABELLED_SECONDS and turn.probability >= _MIN_UNLABELLED_PROBABILITY
    if not turn.name or turn.speech is None or not is_confident:
        return False
    with store.hold_lock():
        if turn.name not in store:  # removed since the stream began
            return False
        target = store[turn.name]
        operations = get_family(target.model.recipe).TURN_OPERATIONS
        if not operations or not can_learn(target) or target.model.id != turn.speech.model.id:
            return False
        recipe, statistics = target.model.recipe, turn.speech.arrays
        labelled, updated = (
            copy.replace(target, arrays=operations.add_unlabelled_turn(recipe, target.arrays, statistics, weight))
            for weight in (0.0, _MAX_UNLABELLED_WEIGHT)
        )
        if not (result := score_statistics(labelled, turn.speech)) or result.llr < _MIN_UNLABELLED_LLR:
            return False
        store.update_with_undo(turn.name, updated)
    return True
