"""Converting a voiceprint to a template, the record that the scoring stages read."""

import copy
import functools
import re
import weakref
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from rtsv.compiler.program import compile_stages
from rtsv.enrolment.sessions import get_varied_seconds, pad_backgrounds
from rtsv.execution.executor import Executor
from rtsv.kernel.hop import FINISH
from rtsv.kernel.records import Arrays, Record, Records, aligned_zeros, as_record, pad_to_lanes
from rtsv.kernel.validation import get_validated_array
from rtsv.models.families import TemplateStages, get_family
from rtsv.runtime.programs import Purpose, get_external_fields, get_program
from rtsv.scoring.records import RECENT
from rtsv.storage.model import Model
from rtsv.storage.voiceprint import Voiceprint

# Each entry is freed with its key.
_writers: weakref.WeakKeyDictionary[Model, Callable[[Arrays, Records], None]] = weakref.WeakKeyDictionary()
_templates: weakref.WeakKeyDictionary[Voiceprint, bytes] = weakref.WeakKeyDictionary()


def _compute_evidence(model: Model, statistics: Mapping[str, Any]) -> Record:
    """Return the evidence that a stream with these `statistics` has, so that enrolment and test are measured alike."""
    program = get_program(model, Purpose.SEARCH)
    executor = Executor(program.split_at_scoring()[1].slice_by_name(None, "calibrate"))
    for name, values in statistics.items():
        executor.evidence[name][RECENT] = values
    executor.run(as_record({"kind": FINISH}, program.hop_type))
    return executor.evidence


def _build_writer(model: Model) -> Callable[[Arrays, Records], None]:
    """Return a function that writes the family's fields of a template from a voiceprint's arrays."""
    method, model_reference = (
        get_family(model.recipe).build_template_extractor(model.recipe, {**model.calibration, **model.arrays}),
        weakref.ref(model),
    )
    if not isinstance(method, TemplateStages):

        def write_with_function(arrays: Arrays, template: Records) -> None:
            compute_evidence = functools.partial(_compute_evidence, cast(Model, model_reference()))
            for name, value in method(arrays, compute_evidence).items():
                template[name] = value

        return write_with_function
    program = compile_stages(
        [method.template_stage], copy.replace(get_external_fields(model.recipe), summary=method.summary_fields)
    )

    def write_with_kernel(arrays: Arrays, template: Records) -> None:
        dtype = program.records["summary"]
        summary = as_record(
            {name: get_validated_array(arrays, name, *dtype[name].shape) for name, *_ in method.summary_fields}, dtype
        )
        Executor(program, templates=template, summary=summary).run(aligned_zeros(1, program.hop_type))

    return write_with_kernel


def get_template(voiceprint: Voiceprint) -> bytes:
    """Return the cached template. Raise `RtsvError` unless `voiceprint` matches its model, and the model its recipe."""
    if voiceprint not in _templates:
        model, channels = voiceprint.model, pad_backgrounds(voiceprint)
        quality = {
            **dict(zip(("seconds", "snr_db", "edges_db"), voiceprint.quality, strict=True)),
            "varied_seconds": get_varied_seconds(voiceprint),
            **channels,
            "backgrounds": pad_to_lanes(channels["backgrounds"]),
        }
        template = as_record(quality, get_program(model, Purpose.SEARCH).records["templates"])
        if model not in _writers:
            _writers[model] = _build_writer(model)
        _writers[model](voiceprint.arrays, template)
        _templates[voiceprint] = template.view(np.uint8).tobytes()
    return _templates[voiceprint]


def build_templates(model: Model, voiceprints: Mapping[str, Voiceprint]) -> Records:
    records = aligned_zeros(len(voiceprints), get_program(model, Purpose.SEARCH).records["templates"])
    records.view(np.uint8).data[:] = b"".join(map(get_template, voiceprints.values()))
    references = {name.casefold(): index for index, name in enumerate(model.reference_names)}
    records["own_reference"] = -1
    for index, name in enumerate((str(name).casefold() for name in voiceprints) if references else ()):
        # In a trial list a speaker's key is the path of a recording, whose directory is usually the speaker's name.
        matches = (references[part] for part in (name, *re.split(r"[/\\]", name)) if part in references)
        records["own_reference"][index] = next(matches, -1)
    return records
