"""Baum-Welch statistics: the zeroth-, first- and second-order sums of the frames for each UBM component."""

import numpy as np

from rtsv.frontend.gaussians import accumulate_statistics, untile_statistics
from rtsv.kernel.linear import decay_sums
from rtsv.kernel.records import LANES, Arrays, Floats, Record, round_up
from rtsv.kernel.stage import Stage
from rtsv.kernel.validation import get_validated_array
from rtsv.models.gmm.config import UbmConfig
from rtsv.scoring.records import RECENT


def build_stage(config: UbmConfig, window_count: int, moment_count: int) -> Stage:
    """Return a stage that sums the first `moment_count` moments of each frame, in the first `window_count` windows."""
    shape = (window_count, config.language_count, round_up(config.components) // LANES, moment_count, LANES)
    return Stage("stats", process_hop, evidence=[("stats", "f4", shape)], runs_on_control=True)


def process_hop(hop: Record, evidence: Record) -> None:
    for window in range(len(evidence.stats)):
        sums = evidence.stats[window]
        decay_sums(sums, evidence.keep[window])
        if hop.speech:
            for ubm in range(len(sums)):
                accumulate_statistics(hop.posteriors[ubm], hop.moments, evidence.weight[window], sums[ubm])


def extract_statistics(config: UbmConfig, evidence: Record) -> Floats:
    """Return the recent window's statistics, of shape (UBMs, components, moments)."""
    return np.stack([untile_statistics(sums, config.components) for sums in evidence["stats"][RECENT]])


def load_statistics(config: UbmConfig, arrays: Arrays, moment_count: int) -> Floats:
    """Return a voiceprint's statistics, after checking their shape and that no count is negative."""
    sums = get_validated_array(arrays, "stats", config.language_count, config.components, moment_count)
    get_validated_array({"stats": sums[..., 0]}, "stats", config.language_count, config.components, min_value=0)
    return sums
