"""Lays out the records of a list of stages, and describes them in a manifest. This step needs no Numba."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rtsv.compiler.fingerprint import find_used_names
from rtsv.execution.manifest import Manifest, StageLayout
from rtsv.execution.table import MAX_ARGUMENTS
from rtsv.kernel.hop import CONTROL_FIELDS
from rtsv.kernel.records import Fields, RecordType, build_record_type
from rtsv.kernel.stage import Stage


@dataclass(frozen=True)
class ExternalFields:
    """The fields of the shared records that the program's caller writes or reads.

    A stage may declare one of them as its output. Otherwise it keeps the value that the caller wrote.
    """

    samples: Fields
    header: Fields = field(default_factory=list)  # of the hop; contiguous, since they travel to the end of the bus
    evidence: Fields = field(default_factory=list)
    trials: Fields = field(default_factory=list)
    search: Fields = field(default_factory=list)
    templates: Fields = field(default_factory=list)
    summary: Fields = field(default_factory=list)


def _collect_outputs(stages: Sequence[Stage], record_name: str) -> Fields:
    """Return the fields of a shared record that `stages` write. Raise TypeError if one has two writers."""
    fields: dict[str, tuple[Any, ...]] = {}
    for stage in stages:
        for kernel_name, *description in getattr(stage, record_name):
            if (name := stage.field_map.get(kernel_name, kernel_name)) in fields:
                raise TypeError(f"{record_name}.{name} has two writers; the second is {stage.name}")
            fields[name] = (name, *description)
    return list(fields.values())


def _exclude_fields(fields: Fields, excluded: Fields) -> Fields:
    excluded_names = {name for name, *_ in excluded}
    return [each for each in fields if each[0] not in excluded_names]


def _order_hop_fields(stages: Sequence[Stage], external: ExternalFields) -> Fields:
    """Return the hop's fields in the order of writing, so that each bus worker passes on one range of bytes."""
    outputs, header = _collect_outputs(stages, "hop"), [*CONTROL_FIELDS, *external.header]
    header_names = {name for name, *_ in header}
    header_index = next((index for index, (name, *_) in enumerate(outputs) if name in header_names), len(outputs))
    return [*external.samples, *outputs[:header_index], *header, *_exclude_fields(outputs[header_index:], header)]


def _build_record_types(stages: Sequence[Stage], external: ExternalFields) -> dict[str, RecordType]:
    fields = {
        "hop": _order_hop_fields(stages, external),
        "search": external.search,
        "templates": external.templates,
        "summary": external.summary,
    }
    for name, predefined in (("evidence", external.evidence), ("trials", external.trials)):
        fields[name] = [*predefined, *_exclude_fields(_collect_outputs(stages, name), predefined)]
    return {name: build_record_type(each) for name, each in fields.items()}


def find_accessed_fields(stage: Stage, record_type: RecordType) -> dict[str, str]:
    """Return the fields of `record_type` that the kernel of `stage` names, keyed by the kernel's name for each."""
    candidates = {name: stage.field_map.get(name, name) for name in sorted(find_used_names(stage.kernel))}
    return {kernel_name: name for kernel_name, name in candidates.items() if name in (record_type.names or ())}


def _describe_stage(stage: Stage, kernel_index: int, hop_type: RecordType) -> StageLayout:
    arguments = tuple(name.removeprefix("_") for name in inspect.signature(stage.kernel).parameters)
    if arguments[:1] != ("hop",) or len(arguments) > 1 + MAX_ARGUMENTS:
        raise TypeError(f"the kernel of {stage.name} must take hop and at most {MAX_ARGUMENTS} more, not {arguments}")
    params = [(name, np.asarray(value).dtype, np.shape(value)) for name, value in stage.params.items()]
    return StageLayout(
        name=stage.name,
        kernel_index=kernel_index,
        arguments=arguments,
        params_type=build_record_type(params) if params else None,
        state_type=build_record_type(stage.state) if stage.state else None,
        runs_on_control=stage.runs_on_control,
        written_hop_fields=tuple(name for name, *_ in _collect_outputs([stage], "hop")),
        accessed_hop_fields=tuple(find_accessed_fields(stage, hop_type).values()),
    )


def build_manifest(stages: Sequence[Stage], records: ExternalFields | Mapping[str, RecordType]) -> Manifest:
    """Return the manifest of `stages`. `records` is the external fields, or the record types of another manifest."""
    if isinstance(records, ExternalFields):
        records = _build_record_types(stages, records)
    return Manifest(tuple(_describe_stage(stage, index, records["hop"]) for index, stage in enumerate(stages)), records)
