"""Each kernel gets the output of the stages before it, and is compared with `reference`."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rtsv
from rtsv.execution.executor import Executor
from rtsv.frontend.gaussians import unpack_gmms
from rtsv.frontend.hop_buffer import HopBuffer
from rtsv.frontend.spectrum import build_coarse_filters, compute_band_floor
from tests import reference
from tests.support import RELEASE_0_2, build_search_job, enrol_clip, load_clip, make_noise

FUSION_MODEL = "robust-0.2"
every_narrowband_model = pytest.mark.parametrize("model", [FUSION_MODEL, "classic", "cohort"])


def add_noise(name):
    samples = load_clip(name)
    return samples + make_noise(len(samples) / 8000 + 1, 0.004)[: len(samples)]


@functools.cache
def run_feature_stages(model, name="owner"):
    """Return the configuration, the model's arrays, and the hops as the stages before the accumulator leave them."""
    job = build_search_job(enrol_clip(model))
    config, samples = job.model.recipe, add_noise(name)
    hops = next(HopBuffer(config, job.program.hop_type, 8000, len(samples) // config.hop).split_hops(samples))
    Executor(job.program.split_at_scoring()[0]).run(hops)
    return config, job.model.arrays, hops


def get_speech_frames(model, name="owner"):
    config, _, all_hops = run_feature_stages(model, name)
    hops = all_hops[all_hops["speech"] != 0]
    return hops, hops["moments"][:, 1 : 1 + config.feature_dimension].astype(float)


def load_ubms(model):
    config, arrays, _ = run_feature_stages(model)
    return unpack_gmms(arrays, "world", config.language_count, config.components, config.feature_dimension)


def verify_stream(target, window):
    """Return the final result, and the expected weight of each speech frame in it."""
    verifier = rtsv.Verifier(target, 8000, window=window)
    verifier.push(add_noise("owner"))
    config = target.model.recipe
    hops, _ = get_speech_frames(FUSION_MODEL if config.speaker_model == "fusion" else config.name)
    ages = np.arange(len(hops))[::-1] * config.hop_seconds
    return verifier.finish(), np.exp(-ages / config.memory_seconds * (window == "recent"))


@every_narrowband_model
def test_framing_vad_and_level(model):
    config, _, hops = run_feature_stages(model)
    frames = reference.extract_frames(add_noise("owner").astype(float), config.hop)
    assert_allclose(hops["frame"], frames, atol=1e-6)
    speech, onsets, endings, snr = reference.detect_speech(frames, 3 + round(0.33 / config.hop_seconds))
    assert_array_equal([hops["speech"], hops["onset"], hops["endpoint"]], [speech, onsets, endings])
    assert 0.5 < speech.mean() < 0.95
    assert_allclose(hops["snr_db"], snr, atol=1e-3)
    assert_allclose(
        hops["log_gain"], reference.compute_log_gains(frames, onsets, endings, config.hop_seconds), atol=1e-3
    )


@every_narrowband_model
def test_background(model):
    config, _, all_hops = run_feature_stages(model)
    hops, bands = all_hops[all_hops["level_db"] > -125], config.bands
    floor = compute_band_floor(config, build_coarse_filters(config))[:bands]
    expected = reference.estimate_background(
        hops["bands"][:, :bands], floor, hops["log_gain"], hops["speech"], config.hop_seconds
    )
    assert_allclose(hops["background"][-1, :bands], expected, atol=1e-3)


def test_level_converges_to_the_p56_active_level():
    gain_db = 10 / np.log(10) * run_feature_stages("classic", "owner-enrol")[2]["log_gain"][-1]
    assert reference.measure_p56_level_db(add_noise("owner-enrol")) + gain_db == pytest.approx(-26, abs=0.7)


@every_narrowband_model
def test_spectrum(model):
    config, _, all_hops = run_feature_stages(model)
    hops = all_hops[all_hops["speech"] != 0]
    for field, bands in [("bands", config.bands), ("fine", 64)][: 1 + (model == FUSION_MODEL)]:
        expected = reference.compute_log_mel(
            hops["frame"].astype(float), hops["log_gain"].astype(float), bands, config.pre_emphasis
        )
        assert_allclose(hops[field][:, :bands], expected, atol=1e-3)


@pytest.mark.parametrize("model", ["classic", FUSION_MODEL])
def test_simm(model):
    config, arrays, all_hops = run_feature_stages(model)
    has_signal = all_hops["level_db"] > -130
    hops, cleaned = all_hops[has_signal], all_hops[has_signal]["clean_bands"][:, : config.bands]
    (clean,) = unpack_gmms(arrays, "clean", 1, config.simm_components, config.bands)
    expected, _ = reference.run_simm(
        hops["bands"][:, : config.bands].astype(float), hops["log_gain"].astype(float), *clean
    )
    speech = hops["speech"] != 0
    assert_allclose(cleaned[speech], expected[speech], atol=5e-3)
    assert np.abs(cleaned - hops["bands"][:, : config.bands])[speech].mean() > 0.1


@every_narrowband_model
def test_cepstra(model):
    (config, arrays, _), (hops, features) = run_feature_stages(model), get_speech_frames(model)
    expected = reference.compute_mfcc(
        hops["clean_bands" if config.simm else "bands"][:, : config.bands].astype(float),
        hops["onset"],
        config,
        arrays["cepstra.prior"],
    )
    assert_allclose(features, expected, atol=1e-4)


def test_alignment_and_speech_classifier():
    (config, arrays, _), (hops, features) = run_feature_stages("classic"), get_speech_frames("classic")
    for language, ubm in enumerate(load_ubms("classic")):
        likelihood, posterior = reference.evaluate_gmm(features, *ubm)
        assert_allclose(hops["ubm_log_likelihoods"][:, language], likelihood, atol=1e-3)
        assert_allclose(hops["posteriors"][:, language], posterior, atol=1e-4)
    speech, non_speech = (
        reference.evaluate_gmm(features, *mixture)[0]
        for mixture in unpack_gmms(arrays, "voice", 2, 32, config.feature_dimension)
    )
    assert_allclose(hops["speech_odds"], np.clip(speech - non_speech, -3, 3) + arrays["voice.bias"], atol=1e-3)


def test_fusion_network():
    (_, arrays, all_hops), (hops, _) = run_feature_stages(FUSION_MODEL), get_speech_frames(FUSION_MODEL)
    fine = all_hops["fine"][all_hops["speech"] != 0].astype(float)
    assert_allclose(
        hops["centred_fine"], reference.subtract_running_mean(fine, arrays["fine.prior"], 30, 0.5), atol=1e-4
    )
    steps = hops[hops["attention"] > 0]
    outputs = [
        reference.run_fusion_network(bands.astype(float), arrays)
        for bands in reference.split_segments(hops["centred_fine"], hops["onset"])
    ]
    assert len(outputs) > 1
    for field, expected in zip(("activations", "attention"), zip(*outputs, strict=True), strict=True):
        assert_allclose(steps[field], np.concatenate(expected), atol=1e-3)


@pytest.mark.parametrize("window", ["all", "recent"])
def test_map_statistics_and_the_llr_of_suhadi_et_al(window):
    target = rtsv.enroll(add_noise("owner-enrol"), 8000, "classic")
    (result, weights), features = verify_stream(target, window), get_speech_frames("classic")[1]
    ubm_scores = [
        np.average(reference.evaluate_gmm(features, *ubm)[0], weights=weights) for ubm in load_ubms("classic")
    ]
    language = np.argmax(ubm_scores)
    speaker = reference.adapt_gmm(get_speech_frames("classic", "owner-enrol")[1], *load_ubms("classic")[language], 16)
    expected = np.average(reference.evaluate_gmm(features, *speaker)[0], weights=weights) - ubm_scores[language]
    assert (result.score, result.language) == (pytest.approx(expected, abs=1e-3), ("en", "de", "zh")[language])


def test_nearest_reference_normalisation_excludes_the_claimed_speaker():
    config, arrays, _ = run_feature_stages("cohort")
    target, features = enrol_clip("cohort"), get_speech_frames("cohort")[1]
    target_score = reference.evaluate_gmm(features, *unpack_gmms(target.arrays, "speaker", 1, 16, 28)[0])[0].mean()
    reference_scores = [
        reference.evaluate_gmm(features, *mixture)[0].mean()
        for mixture in unpack_gmms(arrays, "references", config.references, 16, 28)
    ]
    assert verify_stream(target, "all")[0].score == pytest.approx(target_score - max(reference_scores), abs=1e-3)
    nearest = target.model.reference_names[np.argmax(reference_scores)]
    assert rtsv.verify({nearest: target}, add_noise("owner"), 8000).score == pytest.approx(
        target_score - sorted(reference_scores)[-2], abs=1e-3
    )


def test_the_em_reservoir_keeps_every_frame_until_full_and_then_a_uniform_sample():
    features = get_speech_frames("cohort", "owner-enrol")[1]
    assert_allclose(rtsv.enroll(add_noise("owner-enrol"), 8000, "cohort").arrays["frames"], features, atol=1e-6)
    small_model = rtsv.load_model("cohort").changed({"em_frames": 256})
    sample = rtsv.enroll(add_noise("owner-enrol"), 8000, small_model).arrays["frames"]
    indices = np.abs(sample[:, None] - features).sum(2).argmin(1)
    assert len(set(indices)) > 250
    assert np.histogram(indices, 4, (0, len(features)))[0].min() > 45


@pytest.mark.parametrize("window", ["all", "recent"])
def test_embedding_supervector_fusion_and_calibration(window):
    (config, arrays, _), (ubm,) = run_feature_stages(FUSION_MODEL), load_ubms(FUSION_MODEL)
    target = rtsv.enroll(add_noise("owner-enrol"), 8000, rtsv.load_model(RELEASE_0_2 / "calibrated-robust.model"))
    result, weights = verify_stream(target, window)

    def compute_vectors(name, weights):
        hops, features = get_speech_frames(FUSION_MODEL, name)
        posterior = reference.evaluate_gmm(features, *ubm)[1] * np.reshape(weights, (-1, 1))
        vector = reference.compute_supervector(features, posterior, ubm.means, ubm.variances, config.relevance, arrays)
        return vector, *reference.compute_fusion_embedding(
            hops["activations"].astype(float), hops["attention"] * weights, arrays
        )

    sides = compute_vectors("owner-enrol", 1.0), compute_vectors("owner", weights)
    cosine = sides[0][1] @ sides[1][1]
    parts = (
        np.mean([(cosine - mean) / deviation for _, _, mean, deviation, *_ in sides]),
        reference.compute_nap_cosine(sides[0][0], sides[1][0], arrays),
    )
    assert result.score == pytest.approx(arrays["fusion.weights"] @ parts, abs=0.01)
    assert sides[1][4] > 0

    snr = np.average(get_speech_frames(FUSION_MODEL)[0]["snr_db"], weights=weights)
    test_duration = min(config.hop_seconds * weights.sum() ** 2 / np.sum(weights**2), 12) ** -0.5
    power = np.abs(np.fft.rfft(get_speech_frames(FUSION_MODEL)[0]["frame"] * np.hamming(256))) ** 2
    below, low, high, above = (power[:, first : first + 4].sum(1) for first in (3, 11, 100, 116))
    edges = np.average(10 * np.log10(below / low * above / high), weights=weights)
    test_noise, enrolment_noise = np.clip((40 - np.array([snr, target.snr_db])) / 25, 0, 1.2)
    test_band_limit, enrolment_band_limit = np.clip((-12 - np.array([edges, target.edges_db])) / 10, 0, 1)
    enrolment_duration = target.speech_seconds**-0.5
    terms = [1, test_duration, test_noise, test_band_limit]
    terms += [enrolment_duration, enrolment_noise, enrolment_band_limit, enrolment_duration**2]
    terms += [test_duration * test_noise, test_noise * enrolment_noise, test_band_limit * enrolment_band_limit]
    background = run_feature_stages(FUSION_MODEL)[2]["background"][-1, : config.bands]
    distance_db = 10 / np.log(10) * np.std(background - target.arrays["backgrounds"][0])
    reverberation = np.clip([target.model.calibration["echo"] @ np.append(side[5], 1) for side in sides], 0, 1)
    cohort_distances = np.clip([(0.3 - side[2]) / 0.2 for side in sides], 0, 1.2)
    terms += [np.clip((3.2 - distance_db) / 2, 0, 1), reverberation.sum(), reverberation.prod()]
    terms += [cohort_distances.sum(), cohort_distances.prod()]
    assert result.snr_db == pytest.approx(snr, abs=1e-3)
    weights = target.model.calibration["weights"].astype(float)
    assert result.llr == pytest.approx([result.score, 1, 0] @ weights @ terms, abs=5e-3)
