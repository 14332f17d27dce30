"""Version 2 of the calibration format: weights with names such as `offset:test_noise*enrolment_noise`."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from rtsv.kernel.records import Arrays
from rtsv.kernel.validation import get_validated_array

VERSION = 2
PARTS = ("slope", "offset", "threshold", "second_threshold")

type Terms = Mapping[str, Mapping[str, float]]  # by part, then by a measure or the product of two


def pack_terms(terms: Terms) -> Arrays:
    named = {f"{part}:{term}": weight for part, weights in terms.items() for term, weight in weights.items()}
    return {name: np.asarray(value, np.float32) for name, value in {"version": VERSION, **named}.items()}


def parse_terms(calibration: Arrays) -> Terms:
    terms: dict[str, dict[str, float]] = defaultdict(dict)
    for name in calibration:
        part, _, term = name.partition(":")
        if part in PARTS:
            terms[part][term] = float(get_validated_array(calibration, name))
    return terms
