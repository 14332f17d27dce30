"""The running score of the GMM families: a speaker's mean log-likelihood per frame, minus that of an alternative model.

The alternative is the most likely language's UBM (Suhadi et al., Eqs. 2-6), the nearest reference speaker
(Ortega-Garcia et al.), or none.
"""

import numpy as np

from rtsv.frontend.gaussians import compute_log_likelihood, unpack_gmms
from rtsv.kernel.decorators import inlined
from rtsv.kernel.pointers import as_array
from rtsv.kernel.records import LANES, Arrays, Fields, Floats, Record, round_up
from rtsv.kernel.scalars import INFINITY, add_compensated
from rtsv.kernel.stage import Stage
from rtsv.models.gmm.config import GmmConfig
from rtsv.scoring.records import SCORE, WINDOW_COUNT


def get_template_fields(config: GmmConfig, mixture_count: int, component_count: int) -> Fields:
    return [
        ("tiles", "f4", (mixture_count, round_up(component_count) // LANES, 1 + 2 * config.feature_dimension, LANES))
    ]


def build_stage(config: GmmConfig, trained: Arrays, mixture_count: int, component_count: int) -> Stage:
    """Return the scoring stage for templates of `mixture_count` mixtures, each of `component_count` Gaussians."""
    references = np.zeros((0, 1, 1, LANES), np.float32)
    if config.normalisation == "nearest":
        sizes = config.references, config.reference_components, config.feature_dimension
        references = np.stack([mixture.build_tiles() for mixture in unpack_gmms(trained, "references", *sizes)])
    alternative_count = {"world": config.language_count, "nearest": config.references, "none": 0}[config.normalisation]
    state = [
        ("posterior", "f4", round_up(max(component_count, config.reference_components))),
        ("alternatives", "f4", (alternative_count, WINDOW_COUNT, 2)),
    ]
    return Stage(
        "score",
        _score_against_ubms if config.normalisation == "world" else _score_against_references,
        {"references": references},
        state,
        evidence=[("language", "i4", WINDOW_COUNT)],
        trials=[SCORE, ("likelihoods", "f4", (mixture_count, WINDOW_COUNT, 2))],
        runs_on_control=True,
    )


@inlined
def _add_to_windows(sums: Floats, value: float, evidence: Record) -> None:
    for window in range(WINDOW_COUNT):
        add_compensated(sums[window], evidence.keep[window], evidence.weight[window] * value)


@inlined
def _accumulate_likelihoods(tiles: Floats, sums: Floats, hop: Record, state: Record, evidence: Record) -> None:
    for mixture in range(len(tiles)):
        log_likelihood = compute_log_likelihood(tiles[mixture], hop.moments, state.posterior) if hop.speech else 0.0
        _add_to_windows(sums[mixture], log_likelihood, evidence)


@inlined
def _score_trials(
    hop: Record, state: Record, evidence: Record, templates: Record, trials: Record, by_language: bool
) -> None:
    for index in range(len(trials)):
        if not trials[index].skipped:
            _accumulate_likelihoods(templates[index].tiles, trials[index].likelihoods, hop, state, evidence)
    for window in range(WINDOW_COUNT):
        if not evidence.due[window]:
            continue
        best_index, best, second_best = 0, -INFINITY, -INFINITY
        for index in range(len(state.alternatives)):
            value = state.alternatives[index, window, 0]
            if value > best:
                best_index, best, second_best = index, value, best
            else:
                second_best = max(second_best, value)
        evidence.language[window] = best_index * by_language
        for index in range(len(trials)):
            trial = trials[index]
            target = trial.likelihoods[min(evidence.language[window], len(trial.likelihoods) - 1), window, 0]
            alternative = second_best if not by_language and best_index == templates[index].own_reference else best
            trial.score[window] = (target - (alternative if alternative > -INFINITY else 0.0)) / evidence.mass[window]


def _score_against_ubms(
    hop: Record, state: Record, evidence: Record, search: Record, templates: Record, trials: Record
) -> None:
    for ubm in range(len(state.alternatives)):
        _add_to_windows(state.alternatives[ubm], hop.ubm_log_likelihoods[ubm] if hop.speech else 0.0, evidence)
    _score_trials(hop, state, evidence, as_array(templates, search.count), as_array(trials, search.count), True)


def _score_against_references(
    hop: Record, params: Record, state: Record, evidence: Record, search: Record, templates: Record, trials: Record
) -> None:
    _accumulate_likelihoods(params.references, state.alternatives, hop, state, evidence)
    _score_trials(hop, state, evidence, as_array(templates, search.count), as_array(trials, search.count), False)
