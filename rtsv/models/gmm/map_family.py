"""The GMM-UBM family of Suhadi et al.: each language's UBM, adapted to the speaker by MAP."""

from collections.abc import Sequence

import numpy as np

from rtsv.frontend.gaussians import (
    PADDING_LOG_WEIGHT,
    adapt_map,
    compute_density_terms,
    compute_log_weights,
    count_moments,
)
from rtsv.kernel.decorators import inlined
from rtsv.kernel.pointers import as_array
from rtsv.kernel.records import LANES, Arrays, Fields, Record
from rtsv.kernel.stage import Stage
from rtsv.models.families import TemplateStages
from rtsv.models.gmm import likelihood, stages, statistics
from rtsv.models.gmm.alignment import load_ubms
from rtsv.models.gmm.config import GmmConfig
from rtsv.scoring.records import RECENT

TRAINER = stages.TRAINER
TURN_OPERATIONS = None
REPEATED_TEXT_PENALTY = 6.5  # for a telephone channel, which leaves less speaker information

_adapt_gaussian, _compute_density_terms = inlined(adapt_map), inlined(compute_density_terms)


def build_feature_stages(config: GmmConfig, trained: Arrays, *, enrolling: bool) -> list[Stage]:
    return stages.build_features(config, trained, enrolling=enrolling, needs_ubms=True)


def build_enrolment_stages(config: GmmConfig, _: Arrays) -> list[Stage]:
    return [*stages.build_evidence(config), statistics.build_stage(config, 1, count_moments(config.feature_dimension))]


def build_scoring_stages(config: GmmConfig, trained: Arrays) -> list[Stage]:
    return [
        *stages.build_evidence(config),
        likelihood.build_stage(config, trained, config.language_count, config.components),
    ]


def extract_statistics(config: GmmConfig, state: Record) -> Arrays:
    return {"stats": statistics.extract_statistics(config, state["evidence"])}


def merge_sessions(config: GmmConfig, sessions: Sequence[tuple[Arrays, float]]) -> Arrays:
    parts = [
        statistics.load_statistics(config, arrays, count_moments(config.feature_dimension)) for arrays, _ in sessions
    ]
    return {"stats": np.sum(parts, axis=0)}


def get_template_fields(config: GmmConfig) -> Fields:
    return likelihood.get_template_fields(config, config.language_count, config.components)


def _write_summary(_hop: Record, evidence: Record, summary: Record) -> None:
    ubm_count, component_count, moments_per_frame = summary.stats.shape
    for ubm in range(ubm_count):
        for k in range(component_count):
            for m in range(moments_per_frame):
                summary.stats[ubm, k, m] = evidence.stats[RECENT, ubm, k // LANES, m, k % LANES]


def _write_template(_hop: Record, params: Record, summary: Record, templates: Record) -> None:
    tiles, (ubm_count, component_count, size) = as_array(templates, 1)[0].tiles, params.means.shape
    for ubm in range(ubm_count):
        for k in range(tiles.shape[1] * LANES):
            column, constant = tiles[ubm, k // LANES, :, k % LANES], PADDING_LOG_WEIGHT
            if k < component_count:
                sums, constant = summary.stats[ubm, k], params.log_weights[ubm, k]
                for d in range(size):
                    prior = params.means[ubm, k, d], params.variances[ubm, k, d], params.relevance
                    mean, variance = _adapt_gaussian(sums[0], sums[1 + d], sums[1 + size + d], *prior)
                    constant_term, column[1 + d], column[1 + size + d] = _compute_density_terms(mean, variance)
                    constant += constant_term
            column[0] = constant


def build_template_extractor(config: GmmConfig, trained: Arrays) -> TemplateStages:
    weights, means, variances = map(np.stack, zip(*load_ubms(config, trained), strict=True))
    params = {"log_weights": compute_log_weights(weights), "means": means, "variances": variances}
    return TemplateStages(
        [("stats", "f4", (config.language_count, config.components, count_moments(config.feature_dimension)))],
        Stage("summary", _write_summary, runs_on_control=True),
        Stage("template", _write_template, params | {"relevance": np.float32(config.relevance)}, runs_on_control=True),
    )
