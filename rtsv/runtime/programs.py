"""The stages that a model runs for each purpose."""

import copy
import enum
import weakref

from rtsv.compiler.layout import ExternalFields
from rtsv.compiler.program import compile_stages
from rtsv.confirm.confirmation import Confirmation
from rtsv.enrolment import chunk_embeddings, clipping, fingerprint, turn_statistics
from rtsv.execution.program import Program
from rtsv.frontend.hop_buffer import get_sample_fields
from rtsv.frontend.level import LEVEL_FIELDS
from rtsv.frontend.stages import build_vad_stages
from rtsv.frontend.vad import VAD_FIELDS
from rtsv.frontend.voicing import VOICING_FIELDS
from rtsv.kernel.records import Arrays
from rtsv.kernel.stage import Stage
from rtsv.models.config import ModelConfig
from rtsv.models.families import get_family
from rtsv.scoring import decision, events, measures, records, rule, top_k, turn_outcomes
from rtsv.storage.calibrations import build_calibration_stage, get_calibration_part
from rtsv.storage.model import Model


class Purpose(enum.Enum):
    ENROL = enum.auto()
    CLAIMS = enum.auto()  # verification: a separate verdict for each speaker
    SEARCH = enum.auto()  # open-set identification among the speakers
    # A family without pooled statistics runs these two as a plain search.
    SEARCH_WITH_TURNS = enum.auto()  # each turn event also carries its statistics
    SEARCH_WITH_SESSION = enum.auto()  # `Stream.get_session` also gives the statistics of the scored speech


def get_search_purpose(*, with_turns: bool) -> Purpose:
    return Purpose.SEARCH_WITH_TURNS if with_turns else Purpose.SEARCH


# A program holds no reference to its model, so it is freed with the model.
_programs: weakref.WeakKeyDictionary[Model, dict[object, Program]] = weakref.WeakKeyDictionary()


def get_calibration(model: Model, confirmation: Confirmation | None) -> Arrays:
    """Return the calibration's arrays, which are empty for an uncalibrated model."""
    return confirmation.calibration if confirmation else get_calibration_part(model.calibration, confirmed=False)


def _build_stages(model: Model, purpose: Purpose, confirmation: Confirmation | None) -> list[Stage]:
    recipe, family, trained = model.recipe, get_family(model.recipe), {**model.calibration, **model.arrays}
    features = family.build_feature_stages(recipe, trained, enrolling=purpose is Purpose.ENROL)
    checks = [fingerprint.build_stage(recipe)]
    if family.TURN_OPERATIONS:
        checks.append(chunk_embeddings.build_stage(family.TURN_OPERATIONS.get_embedding_size(recipe), model.arrays))
    if purpose is Purpose.ENROL:
        return [
            *build_vad_stages(recipe),
            clipping.build_stage(),
            *features,
            *family.build_enrolment_stages(recipe, trained),
            *checks,
        ]
    backend = [
        build_calibration_stage(get_calibration(model, confirmation), recipe.bands),
        turn_outcomes.build_stage(),
        *(
            [rule.build_claims_stage()]
            if purpose is Purpose.CLAIMS
            else [decision.build_stage(), top_k.STAGE, events.build_stage()]
        ),
    ]
    backend = confirmation.wrap_stages(backend) if confirmation else backend
    stages = [*build_vad_stages(recipe), *features, *family.build_scoring_stages(recipe, trained), *backend]
    if purpose is Purpose.SEARCH_WITH_TURNS and family.TURN_OPERATIONS:
        return [*stages, turn_statistics.build_stage(stages)]
    if purpose is Purpose.SEARCH_WITH_SESSION and family.TURN_OPERATIONS:
        cepstra = [
            stage for stage in family.build_feature_stages(recipe, trained, enrolling=True) if stage.name == "cepstra"
        ]
        return [*stages, *cepstra, *checks]
    return stages


def get_hop_fields(recipe: ModelConfig) -> ExternalFields:
    """Return the hop fields that no stage declares. Every purpose has the same, so that they share their kernels."""
    marks = [*VOICING_FIELDS, *VAD_FIELDS, *LEVEL_FIELDS, *records.TURN_MARKS, ("clipped_fraction", "f4")]
    return ExternalFields(get_sample_fields(recipe), header=[*marks, *records.DECISION_FIELDS, *top_k.TOP_K_FIELDS])


def get_external_fields(recipe: ModelConfig) -> ExternalFields:
    # A reference speaker with the target's name is excluded from the target's impostors.
    templates = [("own_reference", "i4"), *measures.get_template_fields(recipe.bands)]
    return copy.replace(
        get_hop_fields(recipe),
        evidence=records.OPTIONAL_EVIDENCE,
        trials=records.TRIAL,
        search=records.SEARCH,
        templates=[*templates, *get_family(recipe).get_template_fields(recipe)],
    )


def get_program(model: Model, purpose: Purpose, confirmation: Confirmation | None = None) -> Program:
    """Return the cached program. Raise `RtsvError` if the arrays of `model` do not match its recipe."""
    programs, key = _programs.setdefault(model, {}), (purpose, confirmation and confirmation.large_model)
    if key not in programs:
        programs[key] = compile_stages(_build_stages(model, purpose, confirmation), get_external_fields(model.recipe))
    return programs[key]
