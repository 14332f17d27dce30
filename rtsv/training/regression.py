"""Logistic regression, by Newton's method."""

import numpy as np

from rtsv.evaluation.metrics import Float64Array, Labels

_RIDGE = 1e-4


def logistic_regression(inputs: Float64Array, is_target: Labels, prior: float = 0.5) -> Float64Array:
    """Return the weights that make `inputs @ weights` an LLR. Targets have the total weight `prior`, however many."""
    shares = np.where(is_target, prior, 1 - prior) / np.bincount(is_target, minlength=2)[is_target.astype(int)]
    prior_logit = np.log(prior / (1 - prior))
    scales = np.sqrt(np.mean(inputs**2, axis=0)) + 1e-9
    scaled, weights = inputs / scales, np.zeros(inputs.shape[1])

    def compute_loss(candidate: Float64Array) -> float:
        logits = scaled @ candidate + prior_logit
        return float(shares @ (np.logaddexp(0, logits) - is_target * logits) + _RIDGE / 2 * candidate @ candidate)

    for _ in range(100):
        posteriors = 0.5 + 0.5 * np.tanh((scaled @ weights + prior_logit) / 2)
        hessian = (scaled.T * (shares * posteriors * (1 - posteriors))) @ scaled + _RIDGE * np.eye(len(weights))
        step = np.linalg.solve(hessian, scaled.T @ (shares * (posteriors - is_target)) + _RIDGE * weights)
        previous_loss = compute_loss(weights)
        while (loss := compute_loss(weights - step)) > previous_loss + 1e-12:
            step /= 2
        weights = weights - step
        if previous_loss - loss < 1e-9:
            break
    return np.asarray(weights / scales)
