"""Classifies a loud frame as speech or another sound, by the log-likelihood ratio of two small mixtures."""

import numpy as np

from rtsv.frontend.gaussians import compute_log_likelihood, unpack_gmms
from rtsv.kernel.records import Arrays, Record
from rtsv.kernel.scalars import add_compensated, clip
from rtsv.kernel.stage import Stage
from rtsv.kernel.validation import get_validated_array
from rtsv.models.gmm.config import GmmConfig
from rtsv.scoring.records import WINDOW_COUNT

COMPONENTS = 32
_MAX_LOG_ODDS = 3.0  # limits the influence of a single frame on the mean


def build_stage(config: GmmConfig, trained: Arrays) -> Stage:
    tiles = np.stack(
        [mixture.build_tiles() for mixture in unpack_gmms(trained, "voice", 2, COMPONENTS, config.feature_dimension)]
    )
    params = {"tiles": tiles, "bias": get_validated_array(trained, "voice.bias")}
    return Stage("voice", process_hop, params, [("posterior", "f4", COMPONENTS)], hop=[("speech_odds", "f4")])


def process_hop(hop: Record, params: Record, state: Record) -> None:
    if hop.speech:
        speech = compute_log_likelihood(params.tiles[0], hop.moments, state.posterior)
        non_speech = compute_log_likelihood(params.tiles[1], hop.moments, state.posterior)
        hop.speech_odds = clip(speech - non_speech, -_MAX_LOG_ODDS, _MAX_LOG_ODDS) + params.bias


def _average_log_odds(hop: Record, state: Record, evidence: Record) -> None:
    for window in range(WINDOW_COUNT):
        weighted = evidence.weight[window] * hop.speech_odds if hop.speech else 0.0
        add_compensated(state.sums[window], evidence.keep[window], weighted)
        if evidence.due[window]:
            evidence.speech_odds[window] = state.sums[window, 0] / evidence.mass[window]


MEAN_STAGE = Stage(
    "mean_speech_odds",
    _average_log_odds,
    state=[("sums", "f4", (WINDOW_COUNT, 2))],
    evidence=[("speech_odds", "f4", WINDOW_COUNT)],
    runs_on_control=True,
)
