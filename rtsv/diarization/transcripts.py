"""Adds the speakers of turns to a transcript: Whisper's JSON, SRT or WebVTT."""

import bisect
import codecs
import collections
import copy
import io
import itertools
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import webvtt

from rtsv.diarization.turn import Turn
from rtsv.errors import RtsvError, escape_unprintable, prefix_errors

MAX_TRANSCRIPT_BYTES = 2**26
_MIN_MATCHED_FRACTION = 0.5  # of the cues that must hold speech, and of the speech that must lie in cues
_TOLERANCE_SECONDS = 1.0
_MAX_LATE_FRACTION = 0.1  # of the cues; Whisper sometimes invents one after the end of the audio
_WORD_TIME = re.compile(r"<((?:\d+:)?\d\d:\d\d\.\d{3})>")
_VOICE_TAG = re.compile(r"</?v(?:[.\s][^<>]*)?>")
_SRT_LOOKALIKES = str.maketrans("<>{}", "\uff1c\uff1e\uff5b\uff5d")  # SRT cannot escape its markup
_CUE_KEYS = ("segments", "chunks", "transcription")  # as Whisper, transformers and whisper.cpp write it

type Span = tuple[float, float]
type Json = dict[str, Any]


class TurnIndex:
    """Looks up `turns`, which are in order and not empty, by time."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self._turns = turns
        self._starts, self._ends = [turn.start_seconds for turn in turns], [turn.end_seconds for turn in turns]

    def _find_range(self, start: float, end: float) -> slice:
        return slice(bisect.bisect_right(self._ends, start), bisect.bisect_left(self._starts, end))

    def find_label(self, span: Span) -> str:
        """Return the label with the most speech in `span`, or else that of the nearest turn."""
        (start, end), indices, seconds = span, self._find_range(*span), collections.defaultdict[str, float](float)
        for turn in self._turns[indices]:
            seconds[turn.label] += min(end, turn.end_seconds) - max(start, turn.start_seconds)
        if seconds:
            return max(seconds, key=seconds.__getitem__)
        neighbours = self._turns[max(indices.start - 1, 0) : indices.start + 1]
        return min(neighbours, key=lambda turn: max(turn.start_seconds - end, start - turn.end_seconds)).label

    def group_words(self, spans: Sequence[Span]) -> Iterator[tuple[str, slice]]:
        """Yield each run of words that has one speaker."""
        stop = 0
        for label, run in itertools.groupby(map(self.find_label, spans)):
            yield label, slice(stop, stop := stop + len(list(run)))

    def check_fit(self, cues: Sequence[Span], audio_seconds: float) -> None:
        """Raise `RtsvError` if the times of `cues` show that they belong to another recording."""
        nearby = [self._find_range(start - _TOLERANCE_SECONDS, end + _TOLERANCE_SECONDS) for start, end in cues]
        covered_seconds, position = 0.0, 0.0
        for start, end in sorted((start - _TOLERANCE_SECONDS, end + _TOLERANCE_SECONDS) for start, end in cues):
            if end > (start := max(start, position)):
                turns, position = self._turns[self._find_range(start, end)], end
                covered_seconds += sum(min(end, turn.end_seconds) - max(start, turn.start_seconds) for turn in turns)
        coverage = covered_seconds / sum(turn.end_seconds - turn.start_seconds for turn in self._turns)
        if sum(start > audio_seconds for start, _ in cues) > _MAX_LATE_FRACTION * len(cues):
            cause = f"it runs to {max(end for _, end in cues):.0f} s, and the audio ends at {audio_seconds:.0f} s"
        elif (count := sum(each.start < each.stop for each in nearby)) < _MIN_MATCHED_FRACTION * len(cues):
            cause = f"only {count} of its {len(cues)} cues fall on speech"
        elif coverage < _MIN_MATCHED_FRACTION:
            cause = f"it covers only {coverage:.0%} of the speech"
        else:
            return
        raise RtsvError(f"the transcript does not fit the audio: {cause}", code="transcript_mismatch")


class Transcript(Protocol):
    spans: list[Span]  # of its cues, in seconds

    def format_with_speakers(self, index: TurnIndex) -> str:
        """Return the transcript in its own format, with each cue's speaker."""


def _read_span(item: Json) -> Span:
    """Return the times of a cue or a word. transformers leaves the last one without an end."""
    if "offsets" in item:
        start, end = item["offsets"]["from"] / 1000, item["offsets"]["to"] / 1000
    else:
        start, end = item["timestamp"] if "timestamp" in item else (item["start"], item["end"])
    if not all(map(math.isfinite, span := (start, start if end is None else max(start, end)))):
        raise ValueError(span)
    return span


def _read_word_spans(cue: Json) -> list[Span]:
    """Return the times of a cue's words. One without times, as an aligner leaves digits, follows the previous."""
    spans, position = [], _read_span(cue)[0]
    for word in cue.get("words") or ():
        spans.append(_read_span(word) if word.get("start") is not None else (position, position))
        position = spans[-1][1]
    return spans


class WhisperTranscript:
    def __init__(self, text: str) -> None:
        self._document = json.loads(text)
        self._key = None if isinstance(self._document, list) else next(filter(self._document.get, _CUE_KEYS), "words")
        self._cues: list[Json] = self._document[self._key] if self._key else self._document
        self.spans, self._word_spans = list(map(_read_span, self._cues)), list(map(_read_word_spans, self._cues))
        self._words: list[Json] = self._document.get("words") or [] if self._key in _CUE_KEYS else []
        self._loose_word_spans = list(map(_read_span, self._words))

    def _split_cue(self, cue: Json, span: Span, word_spans: list[Span], index: TurnIndex) -> Iterator[Json]:
        if not word_spans:
            yield cue | {"speaker": index.find_label(span)}
        for label, indices in index.group_words(word_spans):
            words, part = [word | {"speaker": label} for word in cue["words"][indices]], cue | {"speaker": label}
            if len(words) < len(word_spans):
                texts = [str(word.get("word", word.get("text", ""))) for word in cue["words"]]
                separator = "" if "".join(texts).strip() == str(cue.get("text")).strip() else " "
                text = separator.join(each.strip() if separator else each for each in texts[indices])
                part |= {"start": word_spans[indices][0][0], "end": word_spans[indices][-1][1], "text": text}
                part.pop("tokens", None)  # they would repeat the whole cue
            yield part | {"words": words}

    def format_with_speakers(self, index: TurnIndex) -> str:
        rows = zip(self._cues, self.spans, self._word_spans, strict=True)
        cues = [part for row in rows for part in self._split_cue(*row, index)]
        if isinstance(first_id := cues[0].get("id"), int):
            cues = [cue | {"id": number} for number, cue in enumerate(cues, first_id)]
        words = [
            word | {"speaker": index.find_label(span)}
            for word, span in zip(self._words, self._loose_word_spans, strict=True)
        ]
        document = self._document | {self._key: cues} | ({"words": words} if words else {}) if self._key else cues
        return json.dumps(document)


class SubtitleTranscript:
    def __init__(self, text: str) -> None:
        self._format = "vtt" if text.startswith("WEBVTT") else "srt"
        self._file = webvtt.from_buffer(io.StringIO(text, newline=None), self._format, strict=self._format == "vtt")
        self.spans = [(cue.start_in_milliseconds / 1000, cue.end_in_milliseconds / 1000) for cue in self._file.captions]
        self._word_starts = [
            [webvtt.Timestamp.from_string(time).in_milliseconds() / 1000 for time in _WORD_TIME.findall(cue.raw_text)]
            for cue in self._file.captions
        ]

    def _format_speaker(self, label: str) -> str:
        if self._format == "vtt":
            return f"<v {webvtt.escape(escape_unprintable(label))}>"
        return webvtt.escape(f"{escape_unprintable(label).translate(_SRT_LOOKALIKES)}: ")

    def _split_cue(self, cue: webvtt.Caption, times: list[float], index: TurnIndex) -> Iterator[webvtt.Caption]:
        """`times` are the start of the cue, those of its later words, and its end."""
        texts = re.split(f"(?={_WORD_TIME.pattern})", _VOICE_TAG.sub("", cue.raw_text))[::2]
        if len(texts) > 1 and not texts[0].strip():
            texts, times = texts[1:], [times[0], *times[2:]]
        for label, indices in index.group_words(list(itertools.pairwise(times))):
            part, text = cue.copy(), "".join(texts[indices])
            if indices.start:
                part.identifier, part.comments, text = None, [], _WORD_TIME.sub("", text, 1)
            part.start, part.end = times[indices.start], times[indices.stop]
            part.raw_text = self._format_speaker(label) + text.strip()
            yield part

    def format_with_speakers(self, index: TurnIndex) -> str:
        labelled = copy.copy(self._file)
        labelled.captions = [
            part
            for cue, (start, end), starts in zip(self._file.captions, self.spans, self._word_starts, strict=True)
            for part in self._split_cue(cue, [start, *starts, end], index)
        ]
        return labelled.to_string(self._format, keep_formatting=True).rstrip("\n")


def _decode_text(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RtsvError("the transcript must be UTF-8 or UTF-16 text", code="unreadable_transcript") from None


def parse_transcript(data: bytes) -> Transcript:
    """Return the transcript in `data`, whose format is detected from its contents."""
    if len(data) > MAX_TRANSCRIPT_BYTES:
        raise RtsvError(f"a transcript may be at most {MAX_TRANSCRIPT_BYTES >> 20} MiB", code="unreadable_transcript")
    try:
        text = _decode_text(data).lstrip()
        transcript: Transcript = (WhisperTranscript if text.startswith(("{", "[")) else SubtitleTranscript)(text)
    except RtsvError:
        raise
    except webvtt.WebVTTError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError:
        message = "this is not Whisper's JSON, SRT or WebVTT with times, or it is damaged"
        raise RtsvError(message, code="unreadable_transcript") from None
    if not transcript.spans:
        raise RtsvError("the transcript has no cues", code="unreadable_transcript")
    return transcript


def read_transcript(path: str | os.PathLike[str]) -> Transcript:
    with prefix_errors(os.fspath(path)), open(path, "rb") as file:
        return parse_transcript(file.read(MAX_TRANSCRIPT_BYTES + 1))


def add_speakers(transcript: Transcript, turns: Sequence[Turn], audio_seconds: float = math.inf) -> str:
    """Return the text of `transcript` with the speakers of `turns`. Raise `RtsvError` if it does not fit them."""
    if not turns:
        raise RtsvError("there are no turns to label the transcript with")
    (index := TurnIndex(sorted(turns, key=lambda turn: turn.start_seconds))).check_fit(transcript.spans, audio_seconds)
    return transcript.format_with_speakers(index)
