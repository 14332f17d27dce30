"""Selecting when the large model runs and on which audio, from the speech and turn marks of the stream's hops."""

from typing import NamedTuple

import numpy as np

from rtsv.frontend.resample import Resampler
from rtsv.frontend.settings import WIDEBAND_RATE
from rtsv.kernel.hop import AUDIO, RESET
from rtsv.kernel.records import Floats
from rtsv.scoring.windows import MIN_TURN_SECONDS

MARK_FIELDS = ("kind", "speech", "turn_ends", "carried_speech", "carried_hops")  # the arguments of `process_marks`
_INTERVAL_SECONDS = 2.5  # of speech between requests
_PRE_ROLL_HOPS = 4  # included before a turn's first speech frame
_CONTEXT_SECONDS = 3.5  # a short remainder of a turn is embedded together with the audio before it
_MAX_SEGMENT_SECONDS = 8.0
_MAX_INPUT_SECONDS = 0.25  # buffered before resampling, which on every live hop would add to its latency


class Request(NamedTuple):
    speech_seconds: float  # since the previous request
    ends_turn: bool
    segment: Floats | None  # at 16 kHz, or None if there is no new speech to embed


class Segmenter:
    """Buffers a bounded part of the current turn's audio, and cuts segments from it."""

    def __init__(self, hop_seconds: float, sample_rate: int) -> None:
        self._hop_seconds, self._hop_samples = hop_seconds, round(hop_seconds * WIDEBAND_RATE)
        self._max_hops = round(_MAX_SEGMENT_SECONDS / hop_seconds)
        self._context_hops = round(_CONTEXT_SECONDS / hop_seconds)
        self._resampler, self._input = Resampler(sample_rate, WIDEBAND_RATE), bytearray()
        self._max_input_bytes = round(_MAX_INPUT_SECONDS * sample_rate) * np.dtype(np.float32).itemsize
        self._resampler(np.zeros(0, np.float32))  # compiles it before live audio arrives
        # One hop of delay keeps the resampled audio ahead of the hops at every sample rate.
        self._audio, self._audio_start_hop = np.zeros(self._hop_samples, np.float32), 0
        self.hop_count = 0
        self._reset_state()

    def _reset_state(self) -> None:
        self._start_hop, self._is_in_turn = self.hop_count, False  # no segment starts before `_start_hop`
        self._new_hops = self._new_speech_hops = self._turn_speech_hops = 0

    def add_audio(self, samples: bytes) -> None:
        """Buffer float32 `samples`. They must arrive before the marks of their hops."""
        self._input += samples
        if len(self._input) > self._max_input_bytes:
            self._resample_input()

    def _resample_input(self) -> None:
        """Extend the 16 kHz audio with the buffered input, and drop the part before `_start_hop`."""
        if self._input:
            samples, self._input = np.frombuffer(self._input, np.float32), bytearray()
            self._audio = np.concatenate([self._audio, self._resampler(samples)])
        self._audio = self._audio[(self._start_hop - self._audio_start_hop) * self._hop_samples :]
        self._audio_start_hop = self._start_hop

    def _cut_segment(self, carried_hops: int) -> Floats:
        self._resample_input()
        stop = max(self.hop_count - self._start_hop - carried_hops, 1)
        start = max(stop - max(self._new_hops - carried_hops, self._context_hops), 0)
        return self._audio[start * self._hop_samples : stop * self._hop_samples].copy()

    def process_marks(
        self, kind: int, speech: int, turn_ends: int, carried_speech: int, carried_hops: int
    ) -> Request | None:
        """Return the request that is due on this hop, if any.

        The latest `carried_hops` hops, of which `carried_speech` are speech, belong to the next turn.
        """
        self.hop_count += kind == AUDIO
        self._start_hop = max(self._start_hop, self.hop_count - self._max_hops)
        self._new_hops = min(self._new_hops + 1, self.hop_count - self._start_hop)
        self._new_speech_hops += speech
        self._turn_speech_hops += speech
        self._is_in_turn = self._is_in_turn or bool(speech)
        request = None
        if turn_ends or self._new_speech_hops * self._hop_seconds >= _INTERVAL_SECONDS:
            if (self._turn_speech_hops - carried_speech) * self._hop_seconds >= MIN_TURN_SECONDS:
                seconds = max(self._new_speech_hops - carried_speech, 0) * self._hop_seconds
                request = Request(seconds, bool(turn_ends), self._cut_segment(carried_hops) if seconds else None)
                self._new_hops = carried_hops
            self._new_speech_hops = carried_speech
        if turn_ends:
            self._turn_speech_hops, self._is_in_turn = carried_speech, carried_speech > 0
        if turn_ends or not self._is_in_turn:
            self._start_hop = max(self._start_hop, self.hop_count - max(_PRE_ROLL_HOPS, carried_hops))
        if kind == RESET:
            self._reset_state()
        return request
