"""The summary metrics and the score file of one evaluation."""

import csv
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from rtsv.evaluation.metrics import (
    DcfParameters,
    Scores,
    compute_confidence_interval,
    compute_eer_per_speaker,
    generate_bootstrap_weights,
)
from rtsv.evaluation.scoring import TrialScores
from rtsv.evaluation.text import escape_cell
from rtsv.evaluation.trials import Trials
from rtsv.result import Verdict


def summarise_trials(
    trials: Trials,
    trial_scores: TrialScores,
    costs: DcfParameters = DcfParameters(),  # noqa: B008 - it is frozen
) -> dict[str, Any]:
    """Return the metrics of `trial_scores`. Rates are fractions, and intervals are 95%, from a speaker bootstrap."""
    is_target, (claimed_speakers, test_speakers) = trials.is_target, trials.infer_speakers()
    scores, resampled_metrics = Scores(trial_scores.llr, is_target), []
    for weights in generate_bootstrap_weights(claimed_speakers, test_speakers, is_target):
        resampled = scores.compute_det_curve(weights)
        resampled_metrics.append(
            (resampled.compute_eer(), resampled.compute_min_dcf(costs), scores.compute_cllr(weights))
        )
    curve = scores.compute_det_curve()
    summary: dict[str, Any] = {
        "target_trials": int(is_target.sum()),
        "nontarget_trials": int((~is_target).sum()),
        "unscored_trials": int((~trial_scores.scored).sum()),
        "eer": curve.compute_eer(),
        "eer_per_speaker": compute_eer_per_speaker(trial_scores.llr, is_target, claimed_speakers),
        "min_dcf": curve.compute_min_dcf(costs),
        "dcf_parameters": dataclasses.asdict(costs),
        "cllr": scores.compute_cllr(),
        "min_cllr": scores.compute_min_cllr(),
    }
    for name, values in zip(("eer", "min_dcf", "cllr"), np.transpose(resampled_metrics), strict=True):
        summary[f"{name}_interval"] = compute_confidence_interval(values)
    for trial_class, mask in (("targets", is_target), ("nontargets", ~is_target)):
        summary[trial_class] = {
            verdict.value: float(np.mean(trial_scores.verdict[mask] == code)) for code, verdict in enumerate(Verdict)
        }
    return summary


def write_scores(path: Path, trials: Trials, trial_scores: TrialScores) -> None:
    """Write a line of `enrol test llr verdict score` to `path` for each trial. Names that contain spaces are quoted."""
    columns = (
        map(list(map(escape_cell, trials.enrolments)).__getitem__, trials.enrolment_indices.tolist()),
        map(list(map(escape_cell, trials.tests)).__getitem__, trials.test_indices.tolist()),
        map("{:.6f}".format, trial_scores.llr.tolist()),
        map([verdict.value for verdict in Verdict].__getitem__, trial_scores.verdict.tolist()),
        map("{:.6f}".format, trial_scores.score.tolist()),
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=" ", lineterminator="\n").writerows(zip(*columns, strict=True))
