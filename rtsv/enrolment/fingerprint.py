"""A coarse cepstral fingerprint of an enrolment's first speech, and a measure of how much of it repeats a phrase."""

import numpy as np

from rtsv.compiler.jit import entry
from rtsv.kernel.decorators import inlined
from rtsv.kernel.records import Floats, Record
from rtsv.kernel.scalars import ramp, to_float
from rtsv.kernel.stage import Stage
from rtsv.models.config import ModelConfig

MAX_STEPS, CEPSTRUM_COUNT = 320, 8
HOPS_PER_STEP = 4
_WINDOW_STEPS = 12  # each window of about 0.7 s is compared with every earlier one
_MIN_LAG, _MAX_LAG = 8, 208
_FIRST_SCORED_STEP = 60  # no phrase can have been repeated before this step
# Mean cosines: free speech stays under the first, and a repeated phrase exceeds the second.
_VARIED_COSINE, _REPEATED_COSINE = 0.50, 0.65


def build_stage(recipe: ModelConfig) -> Stage:
    state = [("steps", "f4", (MAX_STEPS, CEPSTRUM_COUNT)), ("hops", "i4")]
    return Stage("fingerprint", process_hop, {"cepstra": np.int32(min(recipe.cepstra, CEPSTRUM_COUNT))}, state)


def process_hop(hop: Record, params: Record, state: Record) -> None:
    """Add the cepstra of a speech hop to the current step, until the fingerprint is full."""
    if hop.speech and state.hops < MAX_STEPS * HOPS_PER_STEP:
        for c in range(params.cepstra):
            state.steps[state.hops // HOPS_PER_STEP, c] += hop.moments[1 + c]
        state.hops += 1


def copy_steps(state: Record) -> Floats:
    """Return a copy of the complete steps in this stage's `state`, of shape (step count, CEPSTRA)."""
    return np.array(state["steps"][: state["hops"] // HOPS_PER_STEP])


@inlined
def _normalize_steps(steps: Floats, normalized: Floats) -> None:
    """Write `steps` to `normalized`, with the mean removed, liftered, and each row scaled to unit length."""
    for c in range(CEPSTRUM_COUNT):
        mean = 0.0
        for step in range(len(steps)):
            mean += steps[step, c] / to_float(len(steps))
        for step in range(len(steps)):  # weighted, or the low-order cepstra would dominate
            normalized[step, c] = (steps[step, c] - mean) * np.sqrt(to_float(c + 1))
    for step in range(len(steps)):
        squared_norm = 1e-18
        for c in range(CEPSTRUM_COUNT):
            squared_norm += normalized[step, c] * normalized[step, c]
        for c in range(CEPSTRUM_COUNT):
            normalized[step, c] /= np.sqrt(squared_norm)


@inlined
def _compute_lagged_cosine(normalized: Floats, step: int, lag: int) -> float:
    """Return the cosine between row `step` and the row `lag` before it, or 0 if there is no such row."""
    cosine = 0.0
    for c in range(CEPSTRUM_COUNT if step >= lag else 0):
        cosine += normalized[step, c] * normalized[step - lag, c]
    return cosine


@inlined
def compute_repeated_fraction(steps: Floats, scratch: Floats) -> float:
    """Return the repeated fraction of `steps`, from 0 to 1.

    It is based on the mean cosine between each window and the most similar earlier window. Speech that is too short to
    measure counts as repeated. `scratch` has shape (STEPS, CEPSTRA + 1).
    """
    if len(steps) <= _FIRST_SCORED_STEP:
        return 1.0
    _normalize_steps(steps, scratch)
    max_window_sums, similarity_sum = scratch[:, CEPSTRUM_COUNT], 0.0
    for lag in range(_MIN_LAG, _MAX_LAG):
        window_sum = 0.0
        for step in range(len(steps)):
            entering = _compute_lagged_cosine(scratch, step, lag)
            leaving = _compute_lagged_cosine(scratch, step - _WINDOW_STEPS, lag)
            window_sum += entering - leaving
            max_window_sums[step] = window_sum if lag == _MIN_LAG else max(max_window_sums[step], window_sum)
    for step in range(_FIRST_SCORED_STEP, len(steps)):
        similarity_sum += max_window_sums[step]
    mean_cosine = similarity_sum / to_float(_WINDOW_STEPS * (len(steps) - _FIRST_SCORED_STEP))
    return ramp(mean_cosine, _VARIED_COSINE, _REPEATED_COSINE)


@entry
def _measure_repetition(steps: Floats, scratch: Floats) -> float:
    return compute_repeated_fraction(steps, scratch)


def measure_repetition(steps: Floats) -> float:
    """Return the repeated fraction of the start of `steps`, from 0 to 1. This is the entry point for Python."""
    return _measure_repetition(np.array(steps[:MAX_STEPS]), np.zeros((MAX_STEPS, CEPSTRUM_COUNT + 1), np.float32))
