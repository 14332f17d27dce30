"""The linear decision boundary that accepts the most targets while each group of non-targets keeps to its limit."""

import numpy as np

from rtsv.evaluation.metrics import Float64Array, Indices, Labels

# The widths of the sigmoids that stand in for a step, in standard deviations of the non-target scores.
_TARGET_WIDTH, _NONTARGET_WIDTH = 0.3, 0.1
_STEP_COUNT, _LEARNING_RATE = 600, 0.04
_LIMIT_WEIGHT = 1.0  # of the squared log ratio by which a group exceeds its limit, against the share of targets


def fit_boundary(
    scores: Float64Array,
    inputs: Float64Array,
    is_target: Labels,
    groups: Indices,
    limits: Float64Array,
    min_weights: Float64Array,
) -> tuple[Float64Array, float]:
    """Return `weights`, at least `min_weights`, and `offset`. A trial passes if scores + inputs @ weights + offset > 0.

    Group `g` may pass `limits[g]` non-targets. Each group's targets count equally. The optimiser is projected Adam.
    """
    unit, means, deviations = scores[~is_target].std() + 1e-9, inputs.mean(0), inputs.std(0) + 1e-3
    columns = np.column_stack([scores / unit, np.ones(len(scores)), (inputs - means) / deviations]).astype(np.float32)
    targets, nontargets = columns[is_target], columns[~is_target]
    shares = 1 / np.maximum(np.bincount(groups[is_target]), 200)[groups[is_target]]
    shares, groups = shares / shares.sum(), groups[~is_target]
    weights, (mean, mean_square) = np.zeros(columns.shape[1], np.float32), np.zeros((2, columns.shape[1]))
    weights[:2] = 1, -np.quantile(nontargets[:, 0], 0.98)
    for step in range(_STEP_COUNT):
        hits = 0.5 + 0.5 * np.tanh(targets @ weights / (2 * _TARGET_WIDTH))
        errors = 0.5 + 0.5 * np.tanh(nontargets @ weights / (2 * _NONTARGET_WIDTH))
        counts = np.bincount(groups, errors, len(limits)) + 1e-6
        multipliers = (_LIMIT_WEIGHT * np.maximum(np.log(counts / limits), 0) / counts).astype(np.float32)
        gradient = (multipliers[groups] * errors * (1 - errors) / _NONTARGET_WIDTH) @ nontargets
        gradient -= (shares * hits * (1 - hits) / _TARGET_WIDTH) @ targets
        mean, mean_square = 0.8 * mean + 0.2 * gradient, 0.9 * mean_square + 0.1 * gradient**2
        weights[1:] -= (_LEARNING_RATE * (1 - step / _STEP_COUNT) * mean / (np.sqrt(mean_square) + 1e-8))[1:]
        weights[2:] = np.maximum(weights[2:], min_weights * deviations / unit)
    scaled = weights[2:] / deviations * unit
    return scaled, float(weights[1] * unit - scaled @ means)
