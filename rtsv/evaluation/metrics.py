"""Detection metrics. Tied scores share a threshold, and trials may have weights, which the bootstrap uses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Float64Array = NDArray[np.float64]
type Labels = NDArray[np.bool_]
type Indices = NDArray[np.int64]


@dataclass(frozen=True)
class DcfParameters:
    """The parameters of the detection cost function."""

    target_prior: float = 0.01
    miss: float = 1.0
    false_accept: float = 1.0


class DetCurve(NamedTuple):
    """A DET curve: the error rates at every threshold, from accepting all trials to accepting none."""

    miss: Float64Array
    false_accept: Float64Array

    def compute_eer(self) -> float:
        """Return the equal error rate, interpolated linearly between neighbouring points."""
        return float(np.interp(0, self.miss - self.false_accept, self.miss))

    def compute_min_dcf(self, costs: DcfParameters) -> float:
        """Return the minimum detection cost, normalised so that the cheaper constant decision costs 1."""
        miss, false_accept = costs.miss * costs.target_prior, costs.false_accept * (1 - costs.target_prior)
        return float(np.min(miss * self.miss + false_accept * self.false_accept) / min(miss, false_accept))


class Scores:
    """The LLRs of a set of trials, binned once so that no relevant threshold splits a bin."""

    def __init__(self, llr: NDArray[Any], is_target: Labels) -> None:
        self.llr, self.is_target = np.asarray(llr, float), is_target
        target_scores = np.unique(self.llr[is_target])
        # Even bins lie between two target scores, and odd bins exactly on one.
        bin_indices = np.searchsorted(target_scores, self.llr, "left") + np.searchsorted(
            target_scores, self.llr, "right"
        )
        self._flat_indices, self._bin_count = 2 * bin_indices + is_target, 2 * len(target_scores) + 1
        self._losses = np.logaddexp(0, np.where(is_target, -self.llr, self.llr)) / np.log(2)

    def _compute_fractions(self, weights: Float64Array | None) -> Float64Array:
        """Return each bin's fraction of the non-target and of the target trials, with shape (bin count, 2)."""
        counts = np.bincount(self._flat_indices, weights, 2 * self._bin_count).reshape(-1, 2)
        fractions: Float64Array = counts / counts.sum(0)
        return fractions

    def compute_det_curve(self, weights: Float64Array | None = None) -> DetCurve:
        """Return the DET curve, with each trial weighted by `weights` if given."""
        cumulative = np.vstack([np.zeros(2), self._compute_fractions(weights).cumsum(0)])
        return DetCurve(cumulative[:, 1], 1 - cumulative[:, 0])

    def compute_cllr(self, weights: Float64Array | None = None) -> float:
        """Return the log-likelihood-ratio cost in bits, without recalibration. A constant LLR of 0 costs 1."""
        losses = self._losses if weights is None else self._losses * weights
        return float(np.mean(np.bincount(self.is_target, losses) / np.bincount(self.is_target, weights)))

    def compute_min_cllr(self) -> float:
        """Return the Cllr after the best monotonic recalibration, found by pooling adjacent violators."""
        pools: list[list[float]] = []
        for nontargets, targets in self._compute_fractions(None).tolist():
            pools.append([nontargets, targets])
            while len(pools) > 1 and pools[-1][1] * pools[-2][0] <= pools[-2][1] * pools[-1][0]:
                nontargets_above, targets_above = pools.pop()
                pools[-1] = [pools[-1][0] + nontargets_above, pools[-1][1] + targets_above]
        fractions = np.array(pools)
        return abs(
            float(np.sum(fractions * np.log2(np.where(fractions > 0, fractions / fractions.sum(1, keepdims=True), 1))))
            / 2
        )


def compute_eer(llr: NDArray[Any], is_target: Labels) -> float:
    """Return the EER of `llr`, given the boolean array `is_target`."""
    return Scores(llr, is_target).compute_det_curve().compute_eer()


def group_indices(keys: Indices) -> list[Indices]:
    """Return, for each distinct value of `keys` in ascending order, the indices at which it occurs."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def compute_eer_per_speaker(llr: NDArray[Any], is_target: Labels, claimed_speakers: Indices) -> float | None:
    """Return the mean EER over the claimed speakers, as Ortega-Garcia et al. report it.

    It hides calibration errors. Return None if no speaker has both target and non-target trials.
    """
    rates = [
        compute_eer(llr[group], is_target[group])
        for group in group_indices(claimed_speakers)
        if 0 < is_target[group].sum() < len(group)
    ]
    return float(np.mean(rates)) if rates else None


def generate_bootstrap_weights(
    claimed_speakers: Indices, test_speakers: Indices, is_target: Labels, resample_count: int = 200
) -> Iterator[Float64Array]:
    """Yield trial weights for seeded bootstrap resamples of the speakers, applied to both sides of each trial."""
    rng, speaker_count = np.random.default_rng(0), int(max(claimed_speakers.max(), test_speakers.max())) + 1
    # A speaker drawn twice doubles the weight of their target trials, and does not quadruple it.
    test_indices = np.where(claimed_speakers == test_speakers, speaker_count, test_speakers)
    for _ in range(resample_count):
        draw_counts = np.append(
            np.bincount(rng.integers(speaker_count, size=speaker_count), minlength=speaker_count), 1
        ).astype(float)
        weights = draw_counts[claimed_speakers] * draw_counts[test_indices]
        if 0 < weights @ is_target < weights.sum():
            yield weights


def compute_confidence_interval(values: Iterable[float]) -> tuple[float, float]:
    """Return the central 95% interval of `values`."""
    low, high = np.quantile(list(values), [0.025, 0.975])
    return float(low), float(high)
