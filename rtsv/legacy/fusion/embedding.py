"""Pools the network's activations into a speaker embedding, and scores it against a cohort for AS-norm."""

import numpy as np

from rtsv.kernel.decorators import inlined
from rtsv.kernel.linear import add_scaled, decay_sums, dot, scale_vector
from rtsv.kernel.records import LANES, Arrays, Record
from rtsv.kernel.scalars import clip
from rtsv.kernel.simd import broadcast, exp, load, reduce_sum
from rtsv.kernel.stage import Stage
from rtsv.kernel.validation import get_validated_array
from rtsv.legacy.fusion.config import FusionConfig
from rtsv.models.neural.pooling import add_step, compute_moments
from rtsv.scoring.records import WINDOW_COUNT

# Cohort scores are weighted by exp(sharpness x score). Like a top-k selection, that measures the density of the
# cohort around this embedding, and it needs no sort.
_COHORT_SHARPNESS = 10.0
_IN_DOMAIN_MEAN, _OUT_OF_DOMAIN_MEAN = 0.3, 0.1  # that weighted mean for a voice within the cohort, and far outside it


def build_stage(config: FusionConfig, trained: Arrays) -> Stage:
    pooled, size, cohort_size = 2 * config.network_width, config.embedding, config.references
    matrices = {"projection": (size, pooled), "whitening": (size, size), "cohort": (cohort_size, size)}
    vectors = {
        "projection_scale": (size,),
        "bias": (size,),
        "centre": (size,),
        "whitening_scale": (size,),
        "cohort_scale": (cohort_size,),
        "voice": (pooled,),
        "voice_bias": (),
    }
    params = {
        name: get_validated_array(trained, f"embedding.{name}", *shape, dtype=np.int8)
        for name, shape in matrices.items()
    }
    params |= {name: get_validated_array(trained, f"embedding.{name}", *shape) for name, shape in vectors.items()}
    # The weights and then the bias of a linear estimate of reverberation. They are part of the calibration.
    params["echo"] = get_validated_array({"echo": np.zeros(pooled + 1, np.float32), **trained}, "echo", pooled + 1)
    state = [("unwhitened", "f4", size), ("cohort_scores", "f4", cohort_size)]
    measures = ("total_attention", "cohort_mean", "cohort_deviation", "speech_odds", "reverberation", "cohort_distance")
    evidence = [
        ("activation_sums", "f4", (WINDOW_COUNT, pooled)),  # of the activations, then of their squares
        ("pooled", "f4", pooled),
        ("embedding", "f4", (WINDOW_COUNT, size)),
        *((name, "f4", WINDOW_COUNT) for name in measures),
    ]
    return Stage("embedding", process_hop, params, state, evidence=evidence, runs_on_control=True)


@inlined
def _compute_embedding(params: Record, state: Record, evidence: Record, window: int) -> None:
    sums, vector, pooled = evidence.activation_sums[window], evidence.embedding[window], evidence.pooled
    compute_moments(sums, evidence.total_attention[window], pooled)
    for row in range(len(vector)):
        state.unwhitened[row] = dot(params.projection[row], pooled) * params.projection_scale[row] + params.bias[row]
    scale_vector(state.unwhitened, 1.0 / np.sqrt(dot(state.unwhitened, state.unwhitened) + 1e-12), state.unwhitened)
    # WCCN attenuates the directions of within-speaker variation.
    add_scaled(params.centre, -1.0, state.unwhitened)
    for row in range(len(vector)):
        vector[row] = dot(params.whitening[row], state.unwhitened) * params.whitening_scale[row]
    scale_vector(vector, 1.0 / np.sqrt(dot(vector, vector) + 1e-12), vector)


@inlined
def _compute_cohort_statistics(params: Record, state: Record, evidence: Record, window: int) -> None:
    for row in range(len(params.cohort)):
        state.cohort_scores[row] = dot(params.cohort[row], evidence.embedding[window])
    total_weight, first_moment, second_moment = broadcast(0), broadcast(0), broadcast(0)
    for i in range(0, len(params.cohort), LANES):
        scores = load(state.cohort_scores, i) * load(params.cohort_scale, i)
        weights = exp(_COHORT_SHARPNESS * scores)
        total_weight += weights
        first_moment += weights * scores
        second_moment += weights * scores * scores
    mean = evidence.cohort_mean[window] = reduce_sum(first_moment) / reduce_sum(total_weight)
    evidence.cohort_deviation[window] = np.sqrt(
        max(reduce_sum(second_moment) / reduce_sum(total_weight) - mean * mean, 1e-4)
    )


def process_hop(hop: Record, params: Record, state: Record, evidence: Record) -> None:
    pooled = evidence.pooled
    for window in range(WINDOW_COUNT):
        sums = evidence.activation_sums[window]
        decay_sums(sums, evidence.keep[window])
        evidence.total_attention[window] *= evidence.keep[window]
        if hop.speech and hop.attention > 0.0:
            weight = hop.attention * evidence.weight[window]
            evidence.total_attention[window] += weight
            add_step(hop.activations, weight, sums)
        if evidence.due[window]:
            _compute_embedding(params, state, evidence, window)
            _compute_cohort_statistics(params, state, evidence, window)
            evidence.speech_odds[window] = dot(params.voice, pooled) + params.voice_bias
            evidence.reverberation[window] = clip(dot(params.echo, pooled) + params.echo[len(pooled)], 0.0, 1.0)
            cohort_distance = (_IN_DOMAIN_MEAN - evidence.cohort_mean[window]) / (_IN_DOMAIN_MEAN - _OUT_OF_DOMAIN_MEAN)
            evidence.cohort_distance[window] = clip(cohort_distance, 0.0, 1.2)
