import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import log_loss, roc_curve

from rtsv.evaluation.metrics import (
    DcfParameters,
    Scores,
    compute_confidence_interval,
    compute_eer,
    compute_eer_per_speaker,
    generate_bootstrap_weights,
)


@pytest.mark.parametrize("decimals", [9, 1, 0])  # fewer decimals give more ties
@pytest.mark.parametrize("seed", range(5))
def test_metrics_agree_with_scikit_learn(decimals, seed):
    rng = np.random.default_rng(seed)
    is_target, weights = rng.random(600) < 0.2, rng.integers(1, 4, 600).astype(float)
    llr = np.round(rng.normal(3 * is_target - 1.5, 1.7), decimals)
    scores = Scores(llr, is_target)
    false_accepts, hits, _ = roc_curve(is_target, llr, sample_weight=weights, drop_intermediate=False)
    positions = np.arange(len(hits))
    crossing = optimize.brentq(
        lambda position: np.interp(position, positions, 1 - hits - false_accepts), 0, positions[-1]
    )
    assert scores.compute_det_curve(weights).compute_eer() == pytest.approx(
        np.interp(crossing, positions, false_accepts)
    )
    assert scores.compute_det_curve(weights).compute_min_dcf(DcfParameters(0.05, 2, 1)) == pytest.approx(
        np.min(0.1 * (1 - hits) + 0.95 * false_accepts) / 0.1
    )
    balanced_weights = 1 / np.bincount(is_target)[is_target.astype(int)]
    assert scores.compute_cllr() == pytest.approx(
        log_loss(is_target, 1 / (1 + np.exp(-llr)), sample_weight=balanced_weights) / np.log(2)
    )
    calibrated = IsotonicRegression().fit_transform(llr, is_target, sample_weight=balanced_weights).clip(0, 1)
    assert scores.compute_min_cllr() == pytest.approx(
        log_loss(is_target, calibrated, sample_weight=balanced_weights) / np.log(2)
    )


def test_metrics_match_closed_forms():
    is_target, quantiles = np.repeat([False, True], 5000), stats.norm.ppf((np.arange(5000) + 0.5) / 5000)
    assert compute_eer(np.concatenate([quantiles, quantiles + 2]), is_target) == pytest.approx(
        stats.norm.cdf(-1), abs=1e-3
    )
    uninformative, perfect = Scores(np.zeros(10000), is_target), Scores(is_target * 1.0, is_target)
    assert (
        uninformative.compute_det_curve().compute_eer(),
        uninformative.compute_det_curve().compute_min_dcf(DcfParameters()),
        uninformative.compute_cllr(),
        uninformative.compute_min_cllr(),
    ) == pytest.approx((0.5, 1, 1, 1))
    assert (
        perfect.compute_det_curve().compute_eer(),
        perfect.compute_det_curve().compute_min_dcf(DcfParameters()),
        perfect.compute_min_cllr(),
    ) == (0, 0, 0)


def test_eer_per_speaker_ignores_a_score_offset_between_speakers():
    llr, is_target = np.array([0, 1, 10, 11]), np.array([False, True, False, True])
    assert (compute_eer(llr, is_target), compute_eer_per_speaker(llr, is_target, np.array([0, 0, 1, 1]))) == (0.5, 0)


def test_speaker_bootstrap_interval_is_wider_than_the_binomial_one():
    rng, (claimed_speakers, test_speakers) = (
        np.random.default_rng(0),
        np.indices((20, 20)).reshape(2, -1).repeat(30, axis=1),
    )
    is_target = claimed_speakers == test_speakers
    scores = Scores(
        rng.normal(2, 1.5, 20)[claimed_speakers] * is_target + rng.standard_normal(len(is_target)), is_target
    )
    low, high = compute_confidence_interval(
        scores.compute_det_curve(weights).compute_eer()
        for weights in generate_bootstrap_weights(claimed_speakers, test_speakers, is_target)
    )
    assert low < scores.compute_det_curve().compute_eer() < high
    assert high - low > 4 * np.sqrt(0.25 / is_target.sum())
