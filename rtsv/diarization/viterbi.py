"""The most likely sequence of states, where each change of state has a cost."""

import numpy as np
from numpy.typing import NDArray

from rtsv.compiler.jit import entry
from rtsv.kernel.records import Floats, as_contiguous_floats

type Labels = NDArray[np.int64]


@entry
def _decode(scores: Floats, change_costs: Floats, path: Labels) -> None:
    """Write `path`. `scores` is overwritten with the best path's score into each state, less the row's maximum."""
    for step in range(len(scores)):
        row, best = scores[step], 0
        for state in range(len(row)):
            if step:
                row[state] += max(scores[step - 1, state], -change_costs[step])
            best = state if row[state] > row[best] else best
        path[step], peak = best, row[best]
        for state in range(len(row)):
            row[state] -= peak
    for step in range(len(scores) - 1, 0, -1):
        if scores[step - 1, path[step]] >= -change_costs[step]:
            path[step - 1] = path[step]


def decode_states(log_likelihoods: NDArray[np.floating], change_costs: NDArray[np.floating]) -> Labels:
    """Return the best state for each row of `log_likelihoods`. A change just before row i costs `change_costs[i]`."""
    path = np.zeros(len(log_likelihoods), np.int64)
    _decode(np.array(log_likelihoods, np.float32, order="C"), as_contiguous_floats(change_costs), path)
    return path
