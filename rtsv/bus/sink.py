"""The receiving end of the bus, which passes the last workers' hops to the event decoders."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtsv.bus.config import LAST_WORKER, WORKER_NAMES, PipelineConfig
from rtsv.bus.messages import END, Message
from rtsv.runtime.events import NO_SPEECH_YET, Event, EventDecoder
from rtsv.runtime.merging import EventMerger
from rtsv.runtime.programs import Purpose
from rtsv.storage.container import unpack_arrays, unpack_map
from rtsv.storage.voiceprint import Voiceprint


class Sink:
    """`result` and `lost_seconds` describe the stream so far. `decoder` and `reports` are the first pipeline's."""

    def __init__(self, configs: Sequence[PipelineConfig]) -> None:
        self._decoders = [EventDecoder(config.job, config.get_span(LAST_WORKER)) for config in configs]
        self._merger, self._sample_rate = EventMerger(self._decoders), configs[0].sample_rate
        self.decoder, self.result, self.lost_seconds = self._decoders[0], NO_SPEECH_YET, 0.0
        self.reports: dict[str, Any] = {}

    def decode_messages(self, messages: Sequence[Message]) -> list[Event]:
        """Return the events in `messages`, one from each pipeline. They do not depend on the batch size."""
        self.lost_seconds += messages[0].gap / self._sample_rate
        if messages[0].kind == END:
            return self._decode_end([unpack_map(message.data, "message") for message in messages])
        for decoder, message in zip(self._decoders, messages, strict=True):
            decoder.decode_hops(message.data)
        self.result = self._merger.result
        return self._merger.collect_events()

    def _decode_end(self, reports: Sequence[dict[str, Any]]) -> list[Event]:
        self.reports = reports[0]
        if self.decoder.job.purpose is Purpose.ENROL:
            return []
        for decoder, report in zip(self._decoders, reports, strict=True):
            llrs = np.frombuffer(report[WORKER_NAMES[LAST_WORKER]]["llrs"], np.float32)
            decoder.decode_last_hop(report["hop"], llrs.tolist())
        events = self._merger.collect_events(has_ended=True)
        self.result = events[-1].result
        return events

    def get_top_llrs(self) -> dict[str, float]:
        return {name: llr for decoder in self._decoders for name, llr in decoder.get_top_llrs().items()}

    def get_session(self) -> Voiceprint:
        """Return the unchecked session statistics of an enrolment that has ended."""
        report = self.reports[WORKER_NAMES[LAST_WORKER]]
        return Voiceprint(self.decoder.job.model, unpack_arrays(report, "arrays"), *report["quality"])
