"""Who spoke when in a whole recording."""

from collections.abc import Iterator
from numbers import Integral

import numpy as np

from rtsv.audio.pacing import split_large_blocks
from rtsv.audio.source import Source
from rtsv.confirm.confirmation import Confirm
from rtsv.diarization.blocks import BlockExtractor
from rtsv.diarization.clustering import MAX_SPEAKERS, NOT_SPEECH, ClusteringRule
from rtsv.diarization.features import BlockFeatures
from rtsv.diarization.naming import SpeakerNamer, format_label
from rtsv.diarization.outliers import pool_outlier_sums
from rtsv.diarization.tracker import SpeakerTracker
from rtsv.diarization.turn import Turn, TurnPart, join_turns, split_turn_parts
from rtsv.diarization.viterbi import Labels
from rtsv.errors import RtsvError, prefix_errors
from rtsv.kernel.records import Floats
from rtsv.runtime.speakers import Speakers
from rtsv.scoring.thresholds import DEFAULT_FALSE_ACCEPT_RATE
from rtsv.scoring.windows import HOPS
from rtsv.storage.model import Model

RULE = ClusteringRule(
    min_similarity=0.76,
    margin=1.6,
    imbalance_margin=0.05,
    min_mass=11.0,
    max_margin_mass=120.0,
    min_outlier_evidence=2.0,
)
MIN_SPEECH_SECONDS = 0.5
_WINDOW_BLOCKS = 1500  # about five minutes of speech. Clustering is cubic in this, and linear in the count of windows.


def iter_windows(
    extractor: BlockExtractor, tracker: SpeakerTracker, source: Source
) -> Iterator[tuple[BlockFeatures, Labels, Labels]]:
    """Yield each window of `source`, its blocks' rows of `tracker.speakers`, and their outlier ids.

    The next window renumbers the rows.
    """

    def commit_window(*, is_last: bool) -> tuple[BlockFeatures, Labels, Labels]:
        blocks = tracker.compute_features(extractor.pop_blocks(None if is_last else _WINDOW_BLOCKS))
        labelling = tracker.label_window(blocks, is_last=is_last)
        return blocks, tracker.commit_blocks(blocks, labelling), labelling.outlier_ids

    with prefix_errors(source.name):
        for block in split_large_blocks(source.blocks, source.sample_rate):
            if block.gap:
                extractor.skip(block.gap / source.sample_rate)
            extractor.push(block.samples)
            if extractor.block_count > _WINDOW_BLOCKS:
                yield commit_window(is_last=False)
    extractor.flush()
    while extractor.block_count > _WINDOW_BLOCKS:
        yield commit_window(is_last=False)
    yield commit_window(is_last=True)


def _check_speech(speech_seconds: float, sound_seconds: float, audio_seconds: float) -> None:
    if speech_seconds >= MIN_SPEECH_SECONDS:
        return
    if sound_seconds - speech_seconds >= max(2 * MIN_SPEECH_SECONDS, 0.1 * audio_seconds):
        raise RtsvError("this does not sound like speech; it may be music or noise", code="not_speech")
    cause = "it is too short" if audio_seconds < 2 * MIN_SPEECH_SECONDS else "it may be silence, music or noise"
    raise RtsvError(
        f"too little speech: {speech_seconds:.1f} s in {audio_seconds:.1f} s of audio; {cause}",
        code="too_little_speech",
    )


def _find_parts(
    extractor: BlockExtractor, tracker: SpeakerTracker, source: Source, hop_seconds: float
) -> tuple[list[TurnPart], Floats]:
    """Return the parts of all turns, with their rows of `tracker.speakers`, and the last background."""
    windows, speech_hops, sound_hops = [], 0.0, 0.0
    id_arrays, outlier_sums = [], dict[int, Floats]()
    for blocks, labels, outlier_ids in iter_windows(extractor, tracker, source):
        speech = blocks.select_rows(labels != NOT_SPEECH)
        speech_hops += float(speech.sums[:, HOPS].sum())
        sound_hops += float(blocks.sums[:, HOPS].sum())
        if len(speech.masses):
            windows.append(
                (speech.start_seconds, speech.end_seconds, speech.features, speech.masses, speech.gap_seconds)
            )
            ids = np.where(outlier_ids, outlier_ids + len(outlier_sums), 0)[labels != NOT_SPEECH]
            id_arrays.append(ids)
            outlier_sums |= pool_outlier_sums(speech, ids)
            background = speech.backgrounds[-1].copy()
    with prefix_errors(source.name):
        _check_speech(*(hops * hop_seconds for hops in (speech_hops, sound_hops, extractor.hop_count)))
    # Only now are all the speakers known, so earlier windows are decoded again.
    if len(windows) > 1 or not len(speech.masses):
        labels = np.concatenate([tracker.relabel_blocks(*window[2:]) for window in windows])
    labels = labels[labels != NOT_SPEECH]
    starts, ends = (np.concatenate([window[column] for window in windows], dtype=np.float64) for column in (0, 1))
    return split_turn_parts(starts, ends, labels, np.concatenate(id_arrays), outlier_sums), background


def diarize_source(
    model: Model,
    source: Source,
    speakers: Speakers,
    speaker_count: int | None = None,
    false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE,
    confirm: Confirm = False,
) -> tuple[list[Turn], float]:
    """Return the turns of `source`, and its duration in seconds.

    All speakers are numbered in the order in which they first speak, so enrolling one renumbers no other.
    """
    if speaker_count is not None and not (isinstance(speaker_count, Integral) and 1 <= speaker_count <= MAX_SPEAKERS):
        raise RtsvError(f"the speaker count must be a whole number from 1 to {MAX_SPEAKERS}, not {speaker_count!r}")
    namer = SpeakerNamer(speakers, model, source.sample_rate, false_accept_rate, confirm)
    extractor, tracker = BlockExtractor(model, source.sample_rate), SpeakerTracker(model, RULE, speaker_count)
    source = source.observe_blocks(lambda block: namer.push(block.samples))
    parts, background = _find_parts(extractor, tracker, source, model.recipe.hop_seconds)
    namer.flush()
    for part in parts:
        namer.add_turn(part.row, part.start_seconds, part.end_seconds)
    rows = dict.fromkeys(part.row for part in parts)
    claims = {row: namer.find_name(row, tracker.speakers.sums[row], background) for row in rows}
    # Two speakers are different people, so a name goes only to its best claim.
    rows_by_name = {claims[row][0]: row for row in sorted(rows, key=lambda row: claims[row][1])}
    names = {row: name for name, row in rows_by_name.items()}
    labels, turns = {row: format_label(number, speakers) for number, row in enumerate(rows, 1)}, []
    for part in parts:
        name = namer.confirm_name(names.get(part.row), part.outlier_sums, background)
        turns.append(part.create_turn(name or labels[part.row], name))
    return join_turns(turns), extractor.hop_count * model.recipe.hop_seconds
