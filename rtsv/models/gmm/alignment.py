"""Each frame's log-likelihood and component posteriors under every language's UBM."""

import numpy as np

from rtsv.frontend.gaussians import DiagGmm, compute_log_likelihood, unpack_gmms
from rtsv.kernel.records import Arrays, Record, round_up
from rtsv.kernel.stage import Stage
from rtsv.models.gmm.config import UbmConfig


def load_ubms(config: UbmConfig, trained: Arrays) -> list[DiagGmm]:
    """Return the UBM of each language, from the model's arrays."""
    return unpack_gmms(trained, "world", config.language_count, config.components, config.feature_dimension)


def build_stage(config: UbmConfig, trained: Arrays) -> Stage:
    params = {"tiles": np.stack([ubm.build_tiles() for ubm in load_ubms(config, trained)])}
    fields = [
        ("posteriors", "f4", (config.language_count, round_up(config.components))),
        ("ubm_log_likelihoods", "f4", (config.language_count,)),
    ]
    return Stage("align", process_hop, params, hop=fields)


def process_hop(hop: Record, params: Record) -> None:
    if hop.speech:
        for ubm in range(len(params.tiles)):
            hop.ubm_log_likelihoods[ubm] = compute_log_likelihood(params.tiles[ubm], hop.moments, hop.posteriors[ubm])
