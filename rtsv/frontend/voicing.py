"""Detects voicing by autocorrelation at the start of a stream, before a pause has given a noise estimate.

Commands often start in speech, and the energy detector would take their first syllable as the noise floor.
"""

import numpy as np

from rtsv.frontend.settings import FrontEndConfig
from rtsv.kernel.linear import dot
from rtsv.kernel.records import Fields, Record
from rtsv.kernel.stage import Stage

VOICING_FIELDS: Fields = [("voiced", "i4")]

_DECIMATED_LENGTH = 128  # samples of a frame at 4 kHz
_CORRELATION_LENGTH, _MIN_LAG, _MAX_LAG = 64, 10, 58  # pitches from 400 down to 70 Hz
_CORRELATION_THRESHOLD = 0.7  # noise in this band reaches about 0.45 at its best lag


def build_stage(front_end: FrontEndConfig) -> Stage:
    params = {"start_hops": np.int32(round(front_end.voicing_seconds / front_end.hop_seconds))}
    return Stage(
        "voicing", process_hop, params, [("band", "f4", _DECIMATED_LENGTH), ("hop_count", "i4")], hop=VOICING_FIELDS
    )


def process_hop(hop: Record, params: Record, state: Record) -> None:
    hop.voiced = False
    if state.hop_count >= params.start_hops:
        return
    state.hop_count += 1
    frame, band, decimation = hop.frame, state.band, len(hop.frame) // _DECIMATED_LENGTH
    for step in range(_DECIMATED_LENGTH - 4):  # the energy detector's band
        band[step] = 0.0
        for i in range(step * decimation, (step + 2) * decimation):
            band[step] += frame[i] - frame[i + 2 * decimation]
    reference = band[:_CORRELATION_LENGTH]
    power = dot(reference, reference)
    for lag in range(_MIN_LAG, _MAX_LAG):
        lagged = band[lag : lag + _CORRELATION_LENGTH]
        hop.voiced |= dot(reference, lagged) > _CORRELATION_THRESHOLD * 0.5 * (power + dot(lagged, lagged))
