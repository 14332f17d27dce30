import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rtsv
from rtsv.audio.files import load_samples
from tests.diarization.support import RATE, synthesize_babble, synthesize_music
from tests.support import CORPUS, ENROLMENT_FILE, IMPOSTOR_FILE, TARGET_FILE, enrol_clip, load_clip, needs_corpus


def test_embeddings_have_unit_length_and_separate_speakers():
    matrix = rtsv.embed([ENROLMENT_FILE, TARGET_FILE, IMPOSTOR_FILE])
    assert (matrix.dtype, matrix.shape) == (np.float32, (3, rtsv.load_model().recipe.embedding))
    assert_allclose(np.linalg.norm(matrix, axis=1), 1, atol=1e-5)
    assert_array_equal(matrix[1], rtsv.embed(TARGET_FILE))
    assert matrix[0] @ matrix[1] > matrix[0] @ matrix[2] + 0.2
    assert (rtsv.embed([TARGET_FILE]).shape, rtsv.embed([]).shape) == ((1, matrix.shape[1]), (0, matrix.shape[1]))


def test_the_cosine_of_narrowband_embeddings_is_the_score_of_verify():
    first, second = rtsv.embed([load_clip("owner-enrol"), load_clip()], 8000)
    assert first @ second == pytest.approx(rtsv.verify(enrol_clip(), load_clip(), 8000).score, abs=0.02)


def test_half_a_second_of_speech_has_an_embedding():
    assert np.isfinite(rtsv.embed(load_clip("owner", RATE)[RATE // 2 : RATE], RATE)).all()


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (np.zeros(3 * RATE), "silence"),
        (load_clip("owner", RATE)[RATE : RATE + 2000], "too short|under 0.5 s"),
        (synthesize_music(), "music"),
        (np.concatenate([np.zeros(RATE), 0.02 * synthesize_music()]), "music"),
    ],
    ids=["silence", "short", "music", "quiet music"],
)
def test_audio_without_speech_gets_a_clear_message(samples, cause):
    for function in (rtsv.embed, rtsv.diarize):
        with pytest.raises(rtsv.RtsvError, match=cause) as caught:
            function(samples, RATE)
        assert caught.value.code in ("too_little_speech", "not_speech")
    for other in (samples, load_clip("owner", RATE)[: 3 * RATE]):
        result = rtsv.compare(samples, other, RATE)
        assert (result.verdict, result.reason in ("too little speech", "not speech")) == ("undecided", True)


def assert_no_speech(samples):
    for function in (rtsv.embed, rtsv.diarize):
        with pytest.raises(rtsv.RtsvError, match=r"music or noise|silence or music"):
            function(samples, RATE)
    assert rtsv.compare(samples, samples[: len(samples) // 2], RATE).verdict == "undecided"
    diarizer = rtsv.Diarizer(RATE)
    assert sum(turn.end_seconds - turn.start_seconds for turn in diarizer.push(samples) + diarizer.finish()) < 1


@pytest.mark.parametrize("seed", range(4))
def test_babble_is_not_speech(seed):
    assert_no_speech(synthesize_babble(seed=seed))


@needs_corpus
@pytest.mark.parametrize("name", ["dev/boat", "dev/wind", "train/waves", "train/storm"])
def test_recorded_noise_is_not_speech(name):
    (path,) = (CORPUS / "noise").glob(f"{name}.*")
    assert_no_speech(np.append(np.zeros(RATE, np.float32), load_samples(path, RATE)[: 20 * RATE]))


def test_an_error_names_the_recording_of_a_list():
    with pytest.raises(rtsv.RtsvError, match=r"^recording 1: too little speech"):
        rtsv.embed([load_clip(), np.zeros(8000)], 8000)


def test_a_model_without_embeddings_is_refused():
    with pytest.raises(rtsv.RtsvError, match=r"classic .* has no embeddings"):
        rtsv.embed(TARGET_FILE, model="classic")


def test_compare_accepts_one_speaker_and_rejects_two():
    assert rtsv.compare(ENROLMENT_FILE, TARGET_FILE).verdict == "accept"
    assert rtsv.compare(TARGET_FILE, load_clip("stranger-2"), 8000).verdict == "reject"
    assert rtsv.compare(load_clip()[:32000], load_clip("owner-enrol")[:32000], 8000).llr > 0  # too short to enrol
    with pytest.raises(rtsv.RtsvError, match="rate"):
        rtsv.compare(np.zeros(8000), np.zeros(8000), 8000, false_accept_rate=2)


@pytest.mark.parametrize("seed", range(6))
def test_compare_is_independent_of_the_order(seed):
    rng = np.random.default_rng(seed)
    first, second = (load_clip(name)[: rng.integers(4000, 60000)] for name in rng.choice(["owner", "stranger-1"], 2))
    assert rtsv.compare(first, second, 8000) == rtsv.compare(second, first, 8000)


def test_compare_does_not_accept_a_recording_of_two_speakers():
    mixed = np.concatenate([load_clip("owner-enrol"), load_clip("stranger-2")])
    result = rtsv.compare(mixed, load_clip(), 8000)
    assert (result.verdict, "more than one voice" in result.reason) == ("undecided", True)
