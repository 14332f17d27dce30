"""The two windows of evidence, recent speech and the current turn: their time limits, and their statistics' layout.

A window's statistics are one vector, so that stretches of speech add and subtract as a whole. It starts with a header
of `HEADER_SIZE` values, and the rest is the family's. Voiceprints store such vectors, so the indices are fixed.
"""

from typing import Any

import numpy as np

from rtsv.kernel.decorators import inlined
from rtsv.kernel.records import Floats, Record

SILENCE_TIMEOUT_SECONDS = 2.0  # of silence, after which a running verdict expires
MIN_TURN_SECONDS = 0.25  # a shorter turn is a click or a breath, and is not reported

HOPS, SNR_DB, EDGES_DB, LEVEL_DB = 0, 3, 4, 5  # a family may use indices 1 and 2
HEADER_SIZE = 16


def get_hop_params(hop_seconds: float) -> dict[str, Any]:
    """Return the parameter `hop_seconds`, rounded up so that a whole number of hops reaches a limit that it equals."""
    return {"hop_seconds": np.float32(hop_seconds * (1 + 1e-6))}


@inlined
def add_hop_to_header(hop: Record, sums: Floats) -> None:
    """Add the count and the quality measures of `hop`, if it is speech, to the header of `sums`."""
    if hop.speech:
        sums[HOPS] += 1.0
        sums[SNR_DB] += hop.snr_db
        sums[EDGES_DB] += hop.edges_db
        sums[LEVEL_DB] += hop.level_db
