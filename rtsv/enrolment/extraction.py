"""Extracting the statistics of recording sessions, and enrolling from them."""

from collections.abc import Iterable, Sequence

from rtsv.audio.source import Source
from rtsv.enrolment.checks import SessionStatistics, check_matches_target, check_single_speaker, select_valid_sessions
from rtsv.enrolment.sessions import merge_sessions
from rtsv.errors import prefix_errors
from rtsv.kernel.records import Floats
from rtsv.runtime.job import Job, build_enrolment_job, build_search_jobs
from rtsv.runtime.stream import Stream
from rtsv.scoring.thresholds import MAX_FALSE_ACCEPT_RATE
from rtsv.storage.model import load_model
from rtsv.storage.voiceprint import Voiceprint


class StatisticsAccumulator:
    """Accumulates the unchecked statistics of one recording session."""

    def __init__(self, job: Job, sample_rate: int) -> None:
        self._stream, self._hop_seconds = Stream([job], sample_rate), job.model.recipe.hop_seconds

    def push(self, samples: Floats) -> float:
        """Return the seconds of speech so far."""
        self._stream.push(samples)
        return int(self._stream.executors[0].evidence["recent_speech_hops"]) * self._hop_seconds

    def finish(self) -> Voiceprint:
        self._stream.flush()
        return self._stream.get_session()


class SpeakerChecker:
    """Collects what the checks on the speaker of an enrolment need, unless `force` disables them.

    The default model tests for a single speaker, whichever model `job` has, since it is the most accurate at that.
    """

    def __init__(self, job: Job, sample_rate: int, add_to: Voiceprint | None = None, *, force: bool = False) -> None:
        default_model, confirm = load_model(), job.confirmation.large_model if job.confirmation else None
        self._accumulator = self._target_stream = None
        if not force and default_model.id != job.model.id:
            self._accumulator = StatisticsAccumulator(build_enrolment_job(default_model), sample_rate)
        if add_to and not force and add_to.model.calibration:
            jobs = build_search_jobs(add_to, MAX_FALSE_ACCEPT_RATE, "all", running=False, confirm=confirm)
            self._target_stream = Stream(jobs, sample_rate)

    def push(self, samples: Floats) -> None:
        for consumer in (self._accumulator, self._target_stream):
            if consumer:
                consumer.push(samples)

    def tap_source(self, source: Source) -> Source:
        """Return `source`, with each block also pushed to this checker."""
        return source.observe_blocks(lambda block: self.push(block.samples))

    def finish(self, name: str | None, session: Voiceprint) -> SessionStatistics:
        embeddings = (self._accumulator.finish() if self._accumulator else session).arrays.get("pieces")
        return SessionStatistics(
            name, session, embeddings, self._target_stream.finish() if self._target_stream else None
        )


class SessionExtractor:
    """Extracts the statistics of one recording session, together with what its checks need."""

    def __init__(self, job: Job, sample_rate: int, add_to: Voiceprint | None = None, *, force: bool = False) -> None:
        self._accumulator = StatisticsAccumulator(job, sample_rate)
        self._checker = SpeakerChecker(job, sample_rate, add_to, force=force)

    def push(self, samples: Floats) -> float:
        """Return the seconds of speech so far."""
        self._checker.push(samples)
        return self._accumulator.push(samples)

    def finish(self, name: str | None = None) -> SessionStatistics:
        return self._checker.finish(name, self._accumulator.finish())


def extract_statistics(
    job: Job, source: Source, add_to: Voiceprint | None = None, *, force: bool = False
) -> SessionStatistics:
    extractor = SessionExtractor(job, source.sample_rate, add_to, force=force)
    with prefix_errors(source.name):
        for block in source.blocks:
            extractor.push(block.samples)
    return extractor.finish(source.name)


def validate_sessions(sessions: Sequence[SessionStatistics], *, force: bool = False) -> list[Voiceprint]:
    """Return the usable `sessions`. Raise `EnrolmentError` if they cannot make a voiceprint."""
    usable = select_valid_sessions(sessions)
    if results := [(each.name, each.target_result) for each in usable if each.target_result is not None]:
        check_matches_target(results, usable[0].session.model.calibration)
    if not force:
        check_single_speaker(usable)
    return [each.session for each in usable]


def enrol_sources(
    job: Job, sources: Iterable[Source], add_to: Voiceprint | None = None, *, force: bool = False
) -> Voiceprint:
    """Return a voiceprint from `sources`, one for each session, merged into `add_to` if that is given."""
    extracted = [extract_statistics(job, source, add_to, force=force) for source in sources]
    sessions = validate_sessions(extracted, force=force)
    return merge_sessions([add_to, *sessions] if add_to else sessions)
