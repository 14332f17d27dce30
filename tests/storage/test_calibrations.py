"""Which calibration applies to a voiceprint."""

import dataclasses
import itertools

import pytest

import rtsv
from tests.support import ENROLMENT_FILE, TARGET_FILE, enrol_clip, parse_json_lines, run_cli


def shift_calibration(offset):
    """Return `classic` with `offset` added to every LLR."""
    model = rtsv.load_model("classic")
    return model.replace_calibration({**model.calibration, "offset:one": model.calibration["offset:one"] + offset})


BASELINE_LLR = rtsv.verify(enrol_clip("classic"), TARGET_FILE).llr


def run_for_llr(*arguments):
    return parse_json_lines(run_cli(*arguments, "--json").stdout)[-1]["llr"]


def test_a_named_model_file_overrides_the_store(empty_store, tmp_path):
    empty_store["her"] = enrol_clip("classic")
    (model_path := tmp_path / "cal.model").write_bytes(shift_calibration(2).to_bytes())
    for arguments in (
        ["verify", "her", TARGET_FILE],
        ["identify", TARGET_FILE],
        ["replay", TARGET_FILE, "--fast", "--window", "all"],
    ):
        assert run_for_llr(*arguments, "--model", model_path) == pytest.approx(BASELINE_LLR + 2, abs=1e-4)
    assert run_cli("enroll", "again", ENROLMENT_FILE, "--model", model_path).returncode == 0
    assert run_for_llr("verify", "again", TARGET_FILE) == pytest.approx(BASELINE_LLR + 2, abs=0.01)
    assert run_for_llr("verify", "her", TARGET_FILE) == pytest.approx(BASELINE_LLR, abs=1e-4)


def test_an_import_changes_no_other_speakers_verdicts_in_any_order(tmp_path):
    permissive = dataclasses.replace(enrol_clip("classic", "stranger-2"), model=shift_calibration(30))
    steps = {
        "him": lambda store: store.import_voiceprint("him", permissive),
        "her": lambda store: store.save("her", enrol_clip("classic")),
    }
    results = []
    for order in itertools.permutations(steps):
        store = rtsv.Store(tmp_path / order[0])
        for name in order:
            steps[name](store)
        assert rtsv.verify(store["her"], TARGET_FILE).llr == BASELINE_LLR
        assert (
            store.apply_store_calibration(permissive.model).calibration_id == rtsv.load_model("classic").calibration_id
        )
        results.append(rtsv.identify(store, TARGET_FILE))
    assert results[0] == results[1]
    assert results[0].name == "her"


def test_a_calibration_fitted_for_the_store_applies_to_all_its_voiceprints(empty_store):
    imported = dataclasses.replace(enrol_clip("classic"), model=shift_calibration(5))
    empty_store.import_voiceprint("before", imported)
    assert rtsv.verify(empty_store["before"], TARGET_FILE).llr == pytest.approx(BASELINE_LLR + 5, abs=1e-4)
    empty_store.save_model(shift_calibration(1))
    empty_store.import_voiceprint("after", imported)
    empty_store["new"] = enrol_clip("classic")
    assert [rtsv.verify(stored, TARGET_FILE).llr for stored in empty_store.values()] == pytest.approx(
        [BASELINE_LLR + 1] * 3, abs=1e-4
    )
