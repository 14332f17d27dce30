"""The family of Ortega-Garcia et al.: a GMM for each speaker, fitted by EM."""

from collections.abc import Sequence

import numpy as np

from rtsv.frontend.gaussians import pack_gmms, unpack_gmms
from rtsv.kernel.records import Arrays, Fields, Record
from rtsv.kernel.stage import Stage
from rtsv.kernel.validation import get_validated_rows
from rtsv.models.families import TemplateFunction
from rtsv.models.gmm import em, likelihood, reservoir, stages
from rtsv.models.gmm.config import GmmConfig

TRAINER = stages.TRAINER
TURN_OPERATIONS = None
REPEATED_TEXT_PENALTY = 1.5


def build_feature_stages(config: GmmConfig, trained: Arrays, *, enrolling: bool) -> list[Stage]:
    return stages.build_features(config, trained, enrolling=enrolling, needs_ubms=config.normalisation == "world")


def build_enrolment_stages(config: GmmConfig, _: Arrays) -> list[Stage]:
    return [*stages.build_evidence(config), reservoir.build_stage(config)]


def build_scoring_stages(config: GmmConfig, trained: Arrays) -> list[Stage]:
    return [*stages.build_evidence(config), likelihood.build_stage(config, trained, 1, config.em_components)]


def extract_statistics(_: GmmConfig, state: Record) -> Arrays:
    return {"frames": state["sample"]["frames"][: state["sample"]["frame_count"]].copy()}


def merge_sessions(config: GmmConfig, sessions: Sequence[tuple[Arrays, float]]) -> Arrays:
    """Refit the GMM to a bounded sample, to which each session contributes in proportion to its speech."""
    total_seconds, samples = sum(seconds for _, seconds in sessions), []
    for arrays, seconds in sessions:
        frames = get_validated_rows(arrays, "frames", config.em_frames, config.feature_dimension)
        frame_count = min(len(frames), int(config.em_frames * seconds / total_seconds))
        samples.append(frames[np.arange(frame_count) * len(frames) // max(frame_count, 1)])
    frames = np.concatenate(samples)
    return {"frames": frames, **pack_gmms("speaker", [em.fit_gmm(frames, config.em_components)])}


def get_template_fields(config: GmmConfig) -> Fields:
    return likelihood.get_template_fields(config, 1, config.em_components)


def build_template_extractor(config: GmmConfig, _: Arrays) -> TemplateFunction:
    sizes = 1, config.em_components, config.feature_dimension
    return lambda arrays, _: {"tiles": unpack_gmms(arrays, "speaker", *sizes)[0].build_tiles()}
