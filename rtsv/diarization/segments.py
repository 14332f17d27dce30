"""A verdict on each turn of a recording, using the rest of that speaker's speech."""

from collections.abc import Iterator

from rtsv.audio.source import Source
from rtsv.confirm.confirmation import Confirm
from rtsv.diarization.blocks import BlockExtractor
from rtsv.diarization.clustering import NOT_SPEECH, ClusteringRule
from rtsv.diarization.naming import can_score_sums, score_sums
from rtsv.diarization.offline import iter_windows
from rtsv.diarization.tracker import SpeakerTracker
from rtsv.diarization.turn import find_turn_bounds
from rtsv.result import Result, Verdict
from rtsv.runtime.events import REASONS
from rtsv.runtime.job import build_search_jobs
from rtsv.runtime.programs import get_search_purpose
from rtsv.runtime.speakers import Enrolled, Speakers, to_speakers
from rtsv.runtime.stream import iter_turns
from rtsv.scoring.records import UNCERTAIN
from rtsv.scoring.windows import MIN_TURN_SECONDS

# Merging a guest into an enrolled speaker would be a false accept, so this is stricter than for diarization.
RULE = ClusteringRule(min_similarity=0.68, margin=0.3, imbalance_margin=0.0, min_mass=2.0)
_MAX_PAUSE_SECONDS = 0.35  # as in a stream


def _combine_results(own: Result, pooled: Result) -> Result:
    """Return a turn's result, given those of its `own` speech and of all its speaker's. Either can veto an accept."""
    if Verdict.UNDECIDED not in (own.verdict, pooled.verdict) and (own.verdict, own.name) != (
        pooled.verdict,
        pooled.name,
    ):
        return own._replace(verdict=Verdict.UNDECIDED, name=None, reason=REASONS[UNCERTAIN])
    if pooled.verdict is Verdict.UNDECIDED and own.verdict is not Verdict.UNDECIDED:
        return own
    return pooled._replace(speech_seconds=own.speech_seconds, snr_db=own.snr_db)


def _iter_pooled_turns(speakers: Speakers, source: Source, false_accept_rate: float) -> Iterator[Result]:
    model = speakers.groups[0].model
    extractor, tracker = BlockExtractor(model, source.sample_rate, near_field=True), SpeakerTracker(model, RULE)
    for blocks, labels, _ in iter_windows(extractor, tracker, source):
        speech, rows, pooled = blocks.select_rows(labels != NOT_SPEECH), labels[labels != NOT_SPEECH], {}
        for start, stop in find_turn_bounds(rows, speech.gap_seconds, _MAX_PAUSE_SECONDS):
            row, background = rows[start], speech.backgrounds[stop - 1]
            own = score_sums(speakers, speech.sums[start:stop].sum(0), background, false_accept_rate)
            if row not in pooled:
                pooled[row] = score_sums(
                    speakers, tracker.speakers.sums[row], speech.backgrounds[-1], false_accept_rate
                )
            if own.speech_seconds >= MIN_TURN_SECONDS:
                yield _combine_results(own, pooled[row])._replace(
                    start_seconds=float(speech.start_seconds[start]), end_seconds=float(speech.end_seconds[stop - 1])
                )


def iter_segments(
    enrolled: Enrolled, source: Source, false_accept_rate: float, confirm: Confirm = False, *, learnable: bool = False
) -> Iterator[Result]:
    """Return the result of each turn of `source`, in memory that does not grow with it.

    Each turn is judged alone, as in a stream, if it is `learnable` or if pooled statistics cannot be scored.
    """
    speakers, purpose = to_speakers(enrolled), get_search_purpose(with_turns=learnable)
    jobs = build_search_jobs(speakers, false_accept_rate, running=False, confirm=confirm, purpose=purpose)
    if learnable or not can_score_sums(speakers, confirm):
        return iter_turns(jobs, source)
    return _iter_pooled_turns(speakers, source, false_accept_rate)
