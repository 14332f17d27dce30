"""Files that each release wrote, and the results that it computed. They are never regenerated: a release adds more."""

import copy
import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import rtsv
from rtsv.storage import container
from tests.support import (
    DEMO_DIRECTORY,
    ENROLMENT_FILE,
    RELEASE_0_1,
    RELEASE_0_2,
    RELEASE_0_3,
    TARGET_FILE,
    enrol_clip,
    list_stream_turns,
    load_clip,
    make_noise,
    parse_json_lines,
    run_cli,
)

RESULTS_0_2 = json.loads((RELEASE_0_2 / "results.json").read_text())
RESULTS_0_3 = json.loads((RELEASE_0_3 / "results.json").read_text())

# The int8 network rounds a few activations differently from one CPU to the next.
TOLERANCES = {"score": 2e-3, "llr": 0.05}


def copy_store(source, tmp_path):
    return rtsv.Store(shutil.copytree(source, tmp_path / source.name))


def read_voiceprint(path, model=None):
    return rtsv.Voiceprint.from_bytes(path.read_bytes(), model)


def import_voiceprint(path, name, store):
    process = run_cli("speakers", "import", path, name, "--store", store.folder)
    assert process.returncode == 0, process.stderr
    return store[name]


def find_audio(file_name, release):
    return (release if file_name.endswith(".rtsv") else DEMO_DIRECTORY) / file_name


def stream_samples(speakers, samples, sample_rate):
    """Return the running result after each second of `samples`."""
    verifier = rtsv.Verifier(speakers, sample_rate)
    return [verifier.push(samples[start : start + sample_rate]) for start in range(0, len(samples), sample_rate)]


def keeps_llrs(name):
    """The shipped calibration of 0.3.0's `robust` has been withdrawn, so its results have other LLRs."""
    return not re.fullmatch(r"(compact-)?robust|bob-undo-.|search", name)


def assert_results_match(results, expected, name):
    """Compare each field of `expected`, which maps a field's name to one value for each of `results`."""
    for field, values in expected.items():
        if keeps_llrs(name) or field != "llr":
            actual = [getattr(result, field) for result in results]
            assert actual == pytest.approx(values, abs=TOLERANCES.get(field, 1e-4)), field


def assert_scores_as_in_0_3(speakers, name):
    """Verify, stream and segment the sample audio, and compare with the results that 0.3.0 saved under `name`."""
    expected = RESULTS_0_3[name]
    verified = [rtsv.verify(speakers, find_audio(file_name, RELEASE_0_3)) for file_name in expected["files"]]
    samples = np.concatenate([load_clip("owner", 16000), load_clip("stranger-1", 16000)[:80000]])
    assert_results_match(verified, expected["verify"], name)
    running = {field: values for field, values in expected["running"].items() if keeps_llrs(name) or field == "score"}
    assert_results_match(stream_samples(speakers, samples, 16000), running, name)
    assert_results_match(list_stream_turns(speakers, RELEASE_0_3 / "stream.rtsv"), expected["segments"], name)


def test_files_of_0_1_give_its_scores(tmp_path):
    expected = json.loads((RELEASE_0_1 / "scores.json").read_text())
    store = copy_store(RELEASE_0_1 / "store", tmp_path)
    speakers = {**store, "exported": read_voiceprint(RELEASE_0_1 / "exported.voiceprint")}
    scores = {name: rtsv.verify(speaker, RELEASE_0_1 / "stream.rtsv").score for name, speaker in speakers.items()}
    assert scores == pytest.approx(expected, rel=1e-3, abs=0.01)


def test_withdrawn_calibration_is_replaced_and_user_calibration_is_kept():
    data = (RELEASE_0_1 / "classic.voiceprint").read_bytes()
    target, shipped = rtsv.Voiceprint.from_bytes(data), rtsv.load_model("classic")
    assert target.model.to_bytes() == shipped.to_bytes()
    result = rtsv.verify(target, TARGET_FILE)
    assert result
    assert result.score == pytest.approx(rtsv.verify(enrol_clip("classic"), TARGET_FILE).score, rel=0.05)
    assert rtsv.enroll(TARGET_FILE, add_to=target).sessions == 2

    model_fields = container.unpack_envelope("model", container.unpack_envelope("voiceprint", data)["model"])
    stored = container.unpack_arrays(model_fields, "calibration")
    refitted = shipped.replace_calibration({**stored, "weights": 1.01 * stored["weights"]})
    assert rtsv.Model.from_bytes(refitted.to_bytes()).to_bytes() == refitted.to_bytes()
    assert rtsv.verify(copy.replace(target, model=refitted), TARGET_FILE)


@pytest.fixture
def speakers_0_2(tmp_path):
    store = copy_store(RELEASE_0_2 / "store", tmp_path)
    speakers = {**store, "exported": read_voiceprint(RELEASE_0_2 / "exported.voiceprint")}
    for name in ("robust", "classic"):
        model_path = RELEASE_0_2 / f"calibrated-{name}.model"
        speakers[model_path.stem] = rtsv.Voiceprint.from_bytes(store[name].to_bytes(with_model=False), model_path)
    return speakers


@pytest.mark.parametrize("name", RESULTS_0_2)
def test_files_of_0_2_give_its_scores(speakers_0_2, name):
    speaker, expected = speakers_0_2[name], RESULTS_0_2[name]
    assert speaker.model.id == expected["model_id"]
    # A calibration that a user fitted is kept. A shipped one is replaced by the current one, which changes the LLRs.
    is_user_calibrated = name.startswith("calibrated")
    stable_fields = ("score", "llr") if is_user_calibrated else ("score",)
    assert is_user_calibrated or "version" in speaker.model.calibration
    for file_name, saved in expected["whole"].items():
        result = rtsv.verify(speaker, find_audio(file_name, RELEASE_0_2))
        for field in stable_fields:
            assert getattr(result, field) == pytest.approx(saved[field], abs=1e-4), (file_name, field)
        assert result.verdict == saved["verdict"], file_name

    running = stream_samples(
        speaker, np.concatenate([load_clip(), make_noise(0.6), load_clip("stranger-1")[:40000]]), 8000
    )
    for field in stable_fields:
        assert [getattr(result, field) for result in running] == pytest.approx(expected[f"running_{field}s"], abs=1e-4)
    if is_user_calibrated:
        assert [result.verdict for result in running] == expected["running_verdicts"].split()


def test_old_and_new_voiceprints_are_searched_together_and_old_ones_are_flagged(tmp_path):
    store = copy_store(RELEASE_0_2 / "store", tmp_path)
    del store["classic"], store["cohort"]
    store["bob"] = enrol_clip(name="stranger-2")
    assert [rtsv.identify(store, DEMO_DIRECTORY / f"{name}.opus").name for name in ("owner", "stranger-2")] == [
        "robust",
        "bob",
    ]
    listed = parse_json_lines(run_cli("speakers", "--json", "--store", store.folder).stdout)
    assert {speaker["name"]: speaker["enrol_again"] for speaker in listed} == {"bob": False, "robust": True}
    without_model = store["robust"].to_bytes(with_model=False)
    assert rtsv.verify(rtsv.Voiceprint.from_bytes(without_model, "robust"), TARGET_FILE)


def test_confirmed_voiceprint_of_0_2_keeps_its_large_model_statistics():
    target = read_voiceprint(RELEASE_0_2 / "confirmed.voiceprint", "robust")
    assert (target.confirmed, target.arrays["large.sum"].any()) == (True, True)


@pytest.mark.parametrize("name", ["robust", "classic", "cohort"])
@pytest.mark.parametrize("release", [RELEASE_0_2, RELEASE_0_3], ids=lambda path: path.name)
def test_released_voiceprint_equals_a_new_enrolment_and_accepts_another_session(release, name, tmp_path):
    released = copy_store(release / "store", tmp_path)[name]
    released_score = rtsv.verify(released, TARGET_FILE).score
    reenrolled = rtsv.enroll(ENROLMENT_FILE, model=released.model)
    assert rtsv.verify(reenrolled, TARGET_FILE).score == pytest.approx(released_score, abs=0.02)
    extended = rtsv.enroll(TARGET_FILE, model=name, add_to=released)
    assert extended.sessions == 2
    assert rtsv.verify(extended, TARGET_FILE).score > released_score


def test_files_of_0_3_give_its_scores_on_a_recording_of_0_2(tmp_path):
    store, recording = copy_store(RELEASE_0_3 / "store", tmp_path), RELEASE_0_2 / "stream.rtsv"
    import_voiceprint(RELEASE_0_3 / "compact.voiceprint", "compact", store)
    scores = {name: rtsv.verify(store[name], recording).score for name in ("ada", "compact")}
    store.undo("ada")
    scores["undone"] = rtsv.verify(store["ada"], recording).score
    assert scores == pytest.approx(json.loads((RELEASE_0_3 / "scores.json").read_text()), abs=2e-3)


@pytest.mark.parametrize("name", ["robust", "classic", "cohort", "robust-0.2", "calibrated-robust"])
def test_store_of_0_3_gives_its_results(name, tmp_path):
    speaker = copy_store(RELEASE_0_3 / "store", tmp_path)[name]
    assert speaker.model.id == RESULTS_0_3[name]["model_id"]
    assert_scores_as_in_0_3(speaker, name)


def test_search_over_all_models_of_0_3_gives_its_results(tmp_path):
    store = copy_store(RELEASE_0_3 / "store", tmp_path)
    assert_scores_as_in_0_3({name: store[name] for name in RESULTS_0_3["search"]["speakers"]}, "search")


@pytest.mark.parametrize(("name", "depth"), [("bob", 2), ("bob-classic", 1)])
def test_undo_history_of_0_3_restores_each_version(name, depth, tmp_path):
    store = copy_store(RELEASE_0_3 / "store", tmp_path)
    for undo_count in range(depth + 1):
        if undo_count:
            store.undo(name)
        assert_scores_as_in_0_3(store[name], f"{name}-undo-{undo_count}")
    with pytest.raises(rtsv.RtsvError):
        store.undo(name)


def test_store_wide_calibration_of_0_3_applies_to_old_and_new_voiceprints(tmp_path):
    store = copy_store(RELEASE_0_3 / "calibrated-store", tmp_path)
    assert_scores_as_in_0_3(store["ada"], "calibrated-classic")
    process = run_cli("enroll", "again", ENROLMENT_FILE, "--model", "classic", "--store", store.folder)
    assert process.returncode == 0, process.stderr
    assert_scores_as_in_0_3(store["again"], "calibrated-classic")


@pytest.mark.parametrize(
    ("file_name", "name"),
    [
        ("exported-robust.voiceprint", "robust"),
        ("exported-calibrated-classic.voiceprint", "calibrated-classic"),
        ("compact.voiceprint", "compact-robust"),
        ("compact-classic.voiceprint", "compact-classic"),
    ],
)
def test_export_of_0_3_imports_into_an_empty_store_and_gives_its_results(file_name, name, empty_store):
    assert_scores_as_in_0_3(import_voiceprint(RELEASE_0_3 / file_name, "ada", empty_store), name)


def test_voiceprint_of_0_3_without_its_model_opens_with_the_model_name():
    assert_scores_as_in_0_3(read_voiceprint(RELEASE_0_3 / "without-model.voiceprint", "robust"), "robust")


@pytest.mark.parametrize("name", ["robust", "classic"])
def test_recording_of_0_3_replays_on_the_bus_with_its_results(name, tmp_path):
    store = copy_store(RELEASE_0_3 / "store", tmp_path)
    process = run_cli("replay", RELEASE_0_3 / "stream.rtsv", name, "--fast", "--json", "--store", store.folder)
    turns = [SimpleNamespace(**event) for event in parse_json_lines(process.stdout) if event["event"] == "utterance"]
    assert_results_match(turns, RESULTS_0_3[name]["segments"], name)
