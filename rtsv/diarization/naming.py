"""Gives the speakers of a recording the names of those enrolled, or else numbers."""

import collections
import itertools
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from rtsv.confirm.confirmation import Confirm
from rtsv.enrolment.learning import can_learn, score_statistics
from rtsv.errors import RtsvError
from rtsv.kernel.records import Floats
from rtsv.result import Result, Verdict
from rtsv.runtime.job import build_search_jobs
from rtsv.runtime.speakers import UNNAMED, Speakers
from rtsv.runtime.stream import Stream
from rtsv.scoring.windows import EDGES_DB, HOPS, SNR_DB
from rtsv.storage.model import Model
from rtsv.storage.voiceprint import Voiceprint

_MIN_ACCEPTED_FRACTION = 1 / 3  # of a speaker's speech, where its turns vote


def score_sums(speakers: Speakers, sums: Floats, background: Floats, false_accept_rate: float) -> Result:
    """Return the result of `verify` for the speech that `sums` pool. `speakers` must be one group, of their model."""
    model, hop_count = speakers.groups[0].model, float(sums[HOPS])
    arrays = {"all_sums": sums, "backgrounds": background[None, : model.recipe.bands]}
    quality = hop_count * model.recipe.hop_seconds, float(sums[SNR_DB]) / hop_count, float(sums[EDGES_DB]) / hop_count
    return score_statistics(speakers, Voiceprint(model, arrays, *quality), false_accept_rate)


def can_score_sums(speakers: Speakers, confirm: Confirm) -> bool:
    """Return whether `score_sums` can judge all of `speakers`. A large model would need the audio."""
    return len(speakers.groups) == 1 and not confirm and all(map(can_learn, speakers.values()))


class SpeakerNamer:
    """Names the speakers that `model` finds in a stream, each of whom has an id.

    Those enrolled with `model` are scored on a speaker's pooled statistics. Any others need their own model, so the
    audio is also pushed to a stream of theirs, whose turns vote.
    """

    def __init__(
        self, speakers: Speakers, model: Model, sample_rate: int, false_accept_rate: float, confirm: Confirm
    ) -> None:
        if UNNAMED in speakers:
            raise RtsvError("speakers must be a mapping from names to voiceprints, since each label is a name")
        self._speakers, self._false_accept_rate = speakers, false_accept_rate
        self._pooled_groups, voting_names = [], list[str]()
        for group in speakers.groups:
            if group.model.id == model.id and not (confirm or speakers.confirmed):
                self._pooled_groups.append(self._select_speakers(group.names))
                build_search_jobs(self._pooled_groups[-1], false_accept_rate)  # validates the rate
            else:
                voting_names += group.names
        self._stream = None
        if voting_names:
            voters = self._select_speakers(voting_names)
            self._stream = Stream(
                build_search_jobs(voters, false_accept_rate, running=False, confirm=confirm), sample_rate
            )
        self._turn_results = collections.deque[Result]()
        self._votes = collections.defaultdict[int, collections.Counter[Any]](collections.Counter)

    def _select_speakers(self, names: Iterable[str]) -> Speakers:
        """Return those of `names`, with thresholds for the whole search."""
        selected = {name: self._speakers[name] for name in names}
        return Speakers(selected, len(self._speakers) + self._speakers.unreadable_count - len(selected))

    def push(self, samples: Floats) -> None:
        if self._stream:
            self._turn_results += self._stream.push(samples).utterances

    def flush(self) -> None:
        if self._stream:
            self._turn_results += self._stream.finish().utterances

    def add_turn(self, speaker_id: int, start_seconds: float, end_seconds: float) -> None:
        """Count the votes within the speaker's turn. Turns must be added in order."""
        for result in itertools.takewhile(lambda each: each.start_seconds < end_seconds, self._turn_results):
            overlap_seconds = min(result.end_seconds, end_seconds) - max(result.start_seconds, start_seconds)
            self._votes[speaker_id][result.verdict, result.name] += max(round(1000 * overlap_seconds), 0)
        self.discard_votes(end_seconds)

    def discard_votes(self, before_seconds: float) -> None:
        """Forget the results of the turns that ended before `before_seconds`."""
        while self._turn_results and self._turn_results[0].end_seconds <= before_seconds:
            self._turn_results.popleft()

    def retain_speakers(self, speaker_ids: Set[int]) -> None:
        """Forget the votes of all other speakers, who have been merged into these."""
        for speaker_id in self._votes.keys() - speaker_ids:
            del self._votes[speaker_id]

    def _find_accepted_result(self, sums: Floats, background: Floats) -> Result | None:
        results = [score_sums(group, sums, background, self._false_accept_rate) for group in self._pooled_groups]
        return max(filter(None, results), key=lambda result: result.score, default=None)

    def confirm_name(self, name: str | None, outlier_sums: Floats | None, background: Floats) -> str | None:
        """Return the speaker's `name` for a part of a turn. An outlier span gets it only if it is accepted alone."""
        if name is None or outlier_sums is None:
            return name
        result = self._find_accepted_result(outlier_sums, background)
        return name if result and result.name == name else None

    def find_name(self, speaker_id: int, sums: Floats, background: Floats) -> tuple[str | None, float]:
        """Return the speaker's name, or None, and a score that ranks the speakers who are given one name."""
        if best := self._find_accepted_result(sums, background):
            return best.name, best.llr
        votes = self._votes.get(speaker_id, collections.Counter())
        for (_, name), count in votes.most_common():
            if name and count > max(_MIN_ACCEPTED_FRACTION * votes.total(), votes[Verdict.REJECT, None]):
                return name, count
        return None, -np.inf


def format_label(number: int, taken_names: Mapping[str, object]) -> str:
    """Return the label of the unnamed speaker who is `number` to speak, which differs from all `taken_names`."""
    label = f"speaker {number}"
    while label in taken_names or label.replace(" ", "_") in taken_names:  # RTTM has the second form
        label += "'"
    return label
