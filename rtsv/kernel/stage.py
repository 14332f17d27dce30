"""The definition of a stage: a kernel, its read-only parameters, and the fields that it writes."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rtsv.kernel.records import Fields


@dataclass(frozen=True)
class Stage:
    """One step of a program, built for one model.

    The kernel processes one hop. Its parameter names select the records that it receives, starting with `hop`:

    hop        this hop's values, which are passed to later stages, also across the bus
    params     its constants
    state      its private memory, which is zero at the start of a stream.
    evidence   the statistics that the scoring stages have accumulated over the stream
    search     the options of this run
    templates  one for each enrolled speaker, read-only
    trials     one for each enrolled speaker: the scores of this stream against that speaker
    summary    the statistics of a voiceprint, for the stages that write or read one

    `hop`, `evidence` and `trials` are made of the fields that stages declare here. A kernel may read those of earlier
    stages, and writes only its own.
    """

    name: str
    kernel: Callable[..., None]
    params: Mapping[str, Any] = field(default_factory=dict)
    state: Fields = field(default_factory=list)
    hop: Fields = field(default_factory=list)
    evidence: Fields = field(default_factory=list)
    trials: Fields = field(default_factory=list)
    runs_on_control: bool = False  # whether it also runs on control hops, which carry no audio
    field_map: Mapping[str, str] = field(default_factory=dict)  # from a field name in the kernel to that in the record

    def remap_fields(self, **field_map: str) -> Stage:
        """Return a copy whose kernel accesses, under each keyword, the record field that its value names."""
        return copy.replace(self, field_map={**self.field_map, **field_map})
