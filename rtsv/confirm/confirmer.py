"""Running one stream's stages, with the large model's embeddings applied before scoring."""

import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from rtsv.confirm.confirmation import Confirmation
from rtsv.confirm.segmenter import MARK_FIELDS, Request, Segmenter
from rtsv.execution.executor import Executor
from rtsv.kernel.hop import AUDIO, RESET
from rtsv.kernel.records import Arrays, Floats, Records, as_words, build_field_reader
from rtsv.scoring.records import RECENT, STREAM_MODE, TURN, WINDOW_COUNT

# An embedding applies this long after its request, however soon it is ready, so that replay is exact.
# No turn can begin and become long enough to report in less.
_DELAY_SECONDS = 0.24
_MEMORY_SECONDS = 2.0  # shorter than the small model's, since each segment already includes context


class Confirmer:
    """Wraps `executor`. The stages before scoring run once, and their marks select the audio to embed.

    The large model runs in its own thread, and is awaited only on the hop where its embedding applies.
    """

    def __init__(self, confirmation: Confirmation, executor: Executor, sample_rate: int) -> None:
        self._confirmation, self._executor = confirmation, executor
        self._feature_table, self._scoring_table = np.split(executor.table, [executor.program.manifest.scoring_index])
        self._marks = build_field_reader(executor.program.hop_type, *MARK_FIELDS)
        self._segmenter = Segmenter(confirmation.hop_seconds, sample_rate)
        self._delay_hops = int(_DELAY_SECONDS / confirmation.hop_seconds + 1e-6)
        self._requests: deque[tuple[int, Request]] = deque()  # each with the hop count at which it applies
        self._unsubmitted: list[Floats] = []
        self._thread_pool, self._embeddings = ThreadPoolExecutor(1), deque[Future[Floats]]()
        self._sums = np.zeros((WINDOW_COUNT, confirmation.embedding_size), np.float32)  # weighted by seconds of speech
        self.add_audio = self._segmenter.add_audio

    def get_arrays(self) -> Arrays:
        """Return the arrays that a confirmed voiceprint stores."""
        return {"large.probe": self._confirmation.large_model.probe, "large.sum": self._sums[RECENT].copy()}

    def run(self, hops: Records) -> None:
        self.run_words(as_words(hops))

    def run_words(self, words: Floats) -> None:
        """Run the stages on the hop record in each row of `words`. `add_audio` must have received their samples."""
        if len(self._feature_table):
            self._executor.run_table(self._feature_table, words)
        start = 0
        for index, (kind, *marks) in enumerate(self._marks.iter_unpack(words.data)):
            if request := self._segmenter.process_marks(kind, *marks):
                self._requests.append((self._segmenter.hop_count + self._delay_hops, request))
                self._unsubmitted += [] if request.segment is None else [request.segment]
            if kind != AUDIO or self._is_request_due():
                self._executor.run_table(self._scoring_table, words[start:index])
                start = index
                while self._requests and (kind != AUDIO or self._is_request_due()):
                    self._apply_request(self._requests.popleft()[1])
                if kind == RESET:
                    self._sums[:] = 0
        self._executor.run_table(self._scoring_table, words[start:] if start else words)
        self._submit_segments()  # last, or the large model's thread would take the GIL from a live hop

    def _is_request_due(self) -> bool:
        return bool(self._requests) and self._requests[0][0] <= self._segmenter.hop_count

    def _submit_segments(self) -> None:
        while self._unsubmitted:
            segment = self._unsubmitted.pop(0)
            self._embeddings.append(self._thread_pool.submit(self._confirmation.large_model.embed, segment))

    def _apply_request(self, request: Request) -> None:
        decays = self._executor.search["mode"][0] == STREAM_MODE
        if decays and self._executor.evidence["pending"]:  # the verdict has expired, which empties the window
            self._sums[RECENT] = 0
        if request.segment is not None:
            if decays:
                self._sums[RECENT] *= math.exp(-request.speech_seconds / _MEMORY_SECONDS)
            self._submit_segments()
            self._sums += request.speech_seconds * self._embeddings.popleft().result()
        if len(self._executor.trials):  # an enrolment has none
            for window in (RECENT, TURN) if request.ends_turn else (RECENT,):
                self._executor.trials["large_cosine"][:, window] = self._confirmation.score_embedding(
                    self._sums[window]
                )
                self._executor.state["confirmation"]["arrived"][window] = 1
        if request.ends_turn:
            self._sums[TURN] = 0
