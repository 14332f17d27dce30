"""The score is a weighted sum of two cosines: that of the embeddings under AS-norm, and that of the supervectors."""

import functools
from collections.abc import Sequence

import numpy as np

from rtsv.frontend import running_mean
from rtsv.frontend.stages import build_cepstral_stages
from rtsv.kernel.linear import dot, quantize_int8, tile_matrix
from rtsv.kernel.pointers import as_array
from rtsv.kernel.records import Arrays, Fields, Record
from rtsv.kernel.stage import Stage
from rtsv.kernel.validation import get_validated_array
from rtsv.legacy.fusion import embedding, network, supervector
from rtsv.legacy.fusion.config import FusionConfig
from rtsv.models.families import EvidenceFunction, TemplateFunction
from rtsv.models.gmm import alignment, statistics
from rtsv.scoring import hop_blocks, pauses
from rtsv.scoring.records import PLAIN_SCORE, RECENT, SCORE, WINDOW_COUNT

TRAINER = None
TURN_OPERATIONS = None
REPEATED_TEXT_PENALTY = 3.5


def build_feature_stages(config: FusionConfig, trained: Arrays, *, enrolling: bool) -> list[Stage]:
    return [
        *build_cepstral_stages(config, trained, fine=True, band_pass=config.has_band_pass(enrolling=enrolling)),
        alignment.build_stage(config, trained),
        running_mean.build_stage(config, trained),
        network.build_stage(config, trained),
        pauses.STAGE,
    ]


def build_enrolment_stages(config: FusionConfig, trained: Arrays) -> list[Stage]:
    """A supervector holds only means, so it needs no second-order statistics."""
    return [
        *hop_blocks.build_stages(config.hop_seconds),
        statistics.build_stage(config, WINDOW_COUNT, 1 + config.feature_dimension),
        embedding.build_stage(config, trained),
    ]


def build_scoring_stages(config: FusionConfig, trained: Arrays) -> list[Stage]:
    params = {"weights": get_validated_array(trained, "fusion.weights", 2)}
    score = Stage("score", process_hop, params, trials=[SCORE, PLAIN_SCORE], runs_on_control=True)
    return [*build_enrolment_stages(config, trained), supervector.build_stage(config, trained), score]


def process_hop(
    _hop: Record, params: Record, evidence: Record, search: Record, templates: Record, trials: Record
) -> None:
    templates, trials = as_array(templates, search.count), as_array(trials, search.count)
    for window in range(WINDOW_COUNT):
        if not evidence.due[window]:
            continue
        for index in range(len(templates)):
            template, trial = templates[index], trials[index]
            if not trial.skipped:
                cosine = dot(template.embedding, evidence.embedding[window])
                normalised = (cosine - template.cohort_mean) / template.cohort_deviation
                normalised += (cosine - evidence.cohort_mean[window]) / evidence.cohort_deviation[window]
                supervector_cosine = (
                    dot(template.supervector, evidence.supervector[window]) * template.supervector_scale
                )
                trial.plain_score[window] = cosine
                trial.score[window] = params.weights[0] * 0.5 * normalised + params.weights[1] * supervector_cosine


def extract_statistics(config: FusionConfig, state: Record) -> Arrays:
    evidence = state["evidence"]
    return {
        "stats": statistics.extract_statistics(config, evidence),
        "pooled": evidence["activation_sums"][RECENT].copy(),
        "attention": np.array(evidence["total_attention"][RECENT]),
    }


def _load_statistics(config: FusionConfig, arrays: Arrays) -> Arrays:
    return {
        "stats": statistics.load_statistics(config, arrays, 1 + config.feature_dimension),
        "pooled": get_validated_array(arrays, "pooled", 2 * config.network_width),
        "attention": get_validated_array(arrays, "attention", min_value=0),
    }


def merge_sessions(config: FusionConfig, sessions: Sequence[tuple[Arrays, float]]) -> Arrays:
    parts = [_load_statistics(config, arrays) for arrays, _ in sessions]
    return {name: np.asarray(np.sum([part[name] for part in parts], axis=0)) for name in parts[0]}


def get_template_fields(config: FusionConfig) -> Fields:
    scalars = [(name, "f4") for name in ("cohort_mean", "cohort_deviation", "supervector_scale")]
    return [*scalars, ("embedding", "f4", config.embedding), ("supervector", "i1", supervector.get_size(config))]


def build_template_extractor(config: FusionConfig, trained: Arrays) -> TemplateFunction:
    return functools.partial(_compute_template, config, trained)


def _compute_template(
    config: FusionConfig, trained: Arrays, arrays: Arrays, compute_evidence: EvidenceFunction
) -> Arrays:
    sums = _load_statistics(config, arrays)
    evidence = compute_evidence(
        {
            "stats": tile_matrix(sums["stats"][0].T)[:, : 1 + config.feature_dimension],
            "activation_sums": sums["pooled"],
            "total_attention": sums["attention"],
        }
    )
    values = {
        name: evidence[name][RECENT]
        for name in ("embedding", "cohort_mean", "cohort_deviation", "reverberation", "cohort_distance")
    }
    vector = supervector.project_template(config, evidence["supervector"][RECENT], trained)
    values["supervector"], values["supervector_scale"] = quantize_int8(vector)
    return values
