"""Merging the results and events of several speaker groups, each of which scores the stream with its own model."""

import math
from collections.abc import Mapping, Sequence

from rtsv.result import Result, Verdict
from rtsv.runtime.events import NO_SPEECH_YET, Event, EventDecoder

_RANKS = {Verdict.REJECT: 0, Verdict.UNDECIDED: 1, Verdict.ACCEPT: 2}
_SAME_TURN_SECONDS = 0.15  # the groups' detectors end one turn within this time of each other


class EventMerger:
    """Orders the events of `decoders` by time, independently of the chunk size. Those of one decoder pass unchanged."""

    def __init__(self, decoders: Sequence[EventDecoder]) -> None:
        self._decoders = decoders
        self._queue: list[tuple[float, int, Event]] = []
        self._running, self._reported = dict.fromkeys(range(len(decoders)), NO_SPEECH_YET), NO_SPEECH_YET
        self._turns: dict[int, Result] = {}
        self._turn_deadline = 0.0
        self._finals: dict[int, Result] = {}

    @property
    def result(self) -> Result:
        """The running result."""
        if len(self._decoders) == 1:
            return self._decoders[0].result
        return self._select_best({group: decoder.result for group, decoder in enumerate(self._decoders)})

    def collect_events(self, *, has_ended: bool = False) -> list[Event]:
        """Return the merged events up to the time that every decoder has reached."""
        if len(self._decoders) == 1:
            pending, self._decoders[0].pending = self._decoders[0].pending, []
            return [event for _, event in pending]
        for group, decoder in enumerate(self._decoders):
            self._queue += [(time, group, event) for time, event in decoder.pending]
            decoder.pending.clear()
        self._queue.sort(key=lambda entry: entry[:2])
        seconds, merged = math.inf if has_ended else min(decoder.seconds for decoder in self._decoders), []
        while self._queue and self._queue[0][0] <= seconds:
            time, group, event = self._queue.pop(0)
            merged += self._flush_turn(time) + self._merge_event(time, group, event)
        merged += self._flush_turn(seconds)
        if has_ended:
            llrs = {name: llr for final in self._finals.values() for name, llr in (final.llrs or {}).items()}
            merged.append(Event("final", self._select_best(self._finals)._replace(llrs=llrs)))
            self._finals = {}
        return merged

    def _select_best(self, results: Mapping[int, Result]) -> Result:
        """Return the best of `results`, which are keyed by group. It is a reject only if all of them are.

        Groups of one model differ only in calibration, so the raw score ranks them: a lenient one cannot win by that.
        """
        ranked = sorted(results.items(), key=lambda pair: (_RANKS[pair[1].verdict], pair[1].score))
        by_model = {self._decoders[group].job.model.id: result for group, result in ranked}
        best = max(by_model.values(), key=lambda result: (_RANKS[result.verdict], result.llr))
        competing_odds = sum(math.exp(min(each.llr - best.llr, 60)) for each in results.values() if each is not best)
        return best._replace(probability=best.probability / (1 + competing_odds * best.probability))

    def _merge_event(self, time: float, group: int, event: Event) -> list[Event]:
        if event.kind == "final":
            self._finals[group] = event.result
            return []
        if event.kind == "utterance":
            previous_turn = self._flush_turn(math.inf) if group in self._turns else []
            self._turn_deadline = self._turn_deadline if self._turns else time + _SAME_TURN_SECONDS
            self._turns[group] = event.result
            return previous_turn
        self._running[group] = event.result
        previous, self._reported = self._reported, self._select_best(self._running)
        if (self._reported.verdict, self._reported.name) != (previous.verdict, previous.name):
            return [Event("verdict", self._reported)]
        return [Event("running", self._reported)] if self._reported[:3] == event.result[:3] else []

    def _flush_turn(self, seconds: float) -> list[Event]:
        """Group 0 segments the turns. A turn that only other groups ended is reported only if it is an accept."""
        if not self._turns or seconds < self._turn_deadline:
            return []
        results, self._turns = self._turns, {}
        best = self._select_best(results)
        return [Event("utterance", best)] if best or 0 in results else []
