"""Earlier calibrations: version 1 of the format (releases 0.1.0 and 0.2.0) is converted to version 2 (0.3.0)."""

import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from rtsv.kernel.records import Arrays
from rtsv.kernel.validation import get_validated_array
from rtsv.legacy.models import find_superseded_model
from rtsv.legacy.terms import PARTS, VERSION, Terms, pack_terms
from rtsv.storage.calibrations import CONFIRMED_PREFIX, STAGE_MODULES, get_calibration_part, replace_calibration_part

if TYPE_CHECKING:
    from rtsv.storage.model import Model

STAGE_MODULES[VERSION] = "rtsv.legacy.term_stage"

# Version 1 had a row of sixteen weights for each part. Some weights applied to the sum of two terms.
_VERSION_1_TERMS = (
    *("one", "test_brevity", "test_noise", "test_band_limit"),
    *("enrolment_brevity", "enrolment_noise", "enrolment_band_limit", "enrolment_brevity*enrolment_brevity"),
    *("test_brevity*test_noise", "test_noise*enrolment_noise", "test_band_limit*enrolment_band_limit", "same_set_up"),
    *("test_echo+enrolment_echo", "test_echo*enrolment_echo"),
    *("test_unfamiliarity+enrolment_unfamiliarity", "test_unfamiliarity*enrolment_unfamiliarity"),
)
# The weight of the threshold term `few_words`, which version 1 left implicit, by `speaker_model`.
_FEW_WORDS_WEIGHTS = {"map": 4.0, "em": 1.5, "network": 3.5, "fusion": 3.5}

# Withdrawn calibrations, whose false-accept rates were too high, and the models that they came with. The key is a hash
# of `weights` in version 1, and of `once` in version 2.
_WITHDRAWN_CALIBRATIONS = {
    "d0cbf8d5eaa5d7e3": "robust-0.2",
    "6b12231ff243a748": "robust-0.2",
    "44ce04c194dff2c7": "classic",
    "a108e4cf1d548a2d": "cohort",
    "3a43ccabbd4d1d97": "robust-0.2",
    "b991293239c0ab41": "classic",
    "b1016d605fe93bf9": "cohort",
    "a643df65e0b0630a": "robust",
}


def _convert_weights(part: Arrays, few_words_weight: float) -> Terms:
    """Return the terms that give the same LLRs and verdicts. The gate on the cosine becomes a second threshold."""
    term_count = min(max(part["weights"].size // 3, 1), len(_VERSION_1_TERMS))
    rows = list(get_validated_array(part, "weights", 3, term_count))
    if "gate" in part:
        rows.append(get_validated_array(part, "gate", len(_VERSION_1_TERMS)))
    terms = {}
    for name, row in zip(PARTS, rows, strict=False):
        pairs = zip(_VERSION_1_TERMS, row, strict=False)
        terms[name] = {term: float(weight) for summed_terms, weight in pairs for term in summed_terms.split("+")}
        if "threshold" in name:
            terms[name]["few_words"] = few_words_weight
    if "gate" in part:
        terms["second_threshold"] |= {"llr": 1.0, "cosine": -float(get_validated_array(part, "gate_slope"))}
    return terms


def convert_calibration(calibration: Arrays, speaker_model: str) -> Arrays:
    """Return `calibration` with the terms of version 2 added to each part that is in version 1.

    The original arrays stay, and the terms are derived from them on every load. A file sorts its arrays by name, which
    would change the order of summation and so the last bits of each LLR.
    """
    for confirmed in (False, True):
        part = get_calibration_part(calibration, confirmed=confirmed)
        if "weights" in part:
            arrays = {name: array for name, array in part.items() if name.partition(":")[0] not in PARTS}
            arrays |= pack_terms(_convert_weights(part, _FEW_WORDS_WEIGHTS[speaker_model]))
            prefixed = {(CONFIRMED_PREFIX if confirmed else "") + name: array for name, array in arrays.items()}
            calibration = replace_calibration_part(calibration, prefixed, confirmed=confirmed)
    return calibration


def replace_withdrawn_calibration(model: Model, load_shipped_model: Callable[[str], Model]) -> Model:
    """Return `model` with the current shipped calibration in place of each withdrawn part.

    Stores and exported voiceprints hold copies of shipped models. A calibration that a user fitted is never replaced.
    """
    for confirmed in (False, True):
        part = get_calibration_part(model.calibration, confirmed=confirmed)
        array = part.get("weights", part.get("once", np.zeros(0)))
        name = _WITHDRAWN_CALIBRATIONS.get(hashlib.sha256(array.tobytes()).hexdigest()[:16])
        if name and (shipped := load_shipped_model(find_superseded_model(name, model.id) or name)).id == model.id:
            model = model.replace_calibration(
                replace_calibration_part(model.calibration, shipped.calibration, confirmed=confirmed)
            )
    return model
