"""From a false-accept rate to the thresholds that hold it."""

import math

import numpy as np

from rtsv.errors import RtsvError
from rtsv.kernel.records import Arrays
from rtsv.kernel.validation import get_validated_array

DEFAULT_FALSE_ACCEPT_RATE = 0.01
MAX_FALSE_ACCEPT_RATE = 0.2
RATE_COUNT = 24  # of a calibration's tables `rates`, `once` and `stream`
_UNREADABLE_ODDS_FACTOR = 10
_CONFUSABLE_SHARE = 0.5  # calibration holds the rate for impostors of the same sex, in its hardest group


def compute_thresholds(
    calibration: Arrays, false_accept_rate: float, speaker_count: int, unreadable_count: int = 0
) -> dict[str, float]:
    """Return the search record's thresholds. Without a calibration `accept` is NaN, and nothing is accepted.

    While some voiceprints are unreadable the voice may be one of theirs, so no one is rejected and guests are likelier.
    """
    if not 0 < false_accept_rate <= MAX_FALSE_ACCEPT_RATE:
        raise RtsvError(f"the false-accept rate must be above 0 and at most {MAX_FALSE_ACCEPT_RATE}; 0.01 means 1%")
    guest_odds = (speaker_count + unreadable_count) * (_UNREADABLE_ODDS_FACTOR if unreadable_count else 1)
    thresholds = {
        "log_guest_odds": math.log(guest_odds),
        "reject": -math.inf if unreadable_count else math.log(speaker_count),
    }
    if not calibration:
        return thresholds | {"accept": math.nan, "high_impostor_llr": 1e6}
    rates = get_validated_array(calibration, "rates", RATE_COUNT, min_value=1e-9)
    if false_accept_rate < rates[0] * (1 - 1e-6):
        raise RtsvError(
            f"this model's calibration supports false-accept rates down to {rates[0]:.2g}, "
            f"not {false_accept_rate:g}; `rtsv calibrate` on more speakers lowers that"
        )
    tables = [get_validated_array(calibration, name, RATE_COUNT) for name in ("once", "stream")]
    # A search shares the rate among the speakers whom a guest could pass for. Below the table, the rate falls at least
    # as fast as exp(-LLR).
    log_rate, log_rates = math.log(false_accept_rate / max(_CONFUSABLE_SHARE * guest_odds, 1)), np.log(rates)
    once, stream = (float(np.interp(log_rate, log_rates, table) + max(log_rates[0] - log_rate, 0)) for table in tables)
    return thresholds | {
        "accept": once - math.log(guest_odds),
        "stream_offset": stream - once,
        "high_impostor_llr": float(tables[0][-1]),
    }
