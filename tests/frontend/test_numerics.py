"""Resampling, the Fourier transform, vector functions and EM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import GaussianMixture

from rtsv.compiler.jit import entry
from rtsv.execution.executor import Executor
from rtsv.frontend.gaussians import compute_moments
from rtsv.frontend.hop_buffer import HopBuffer
from rtsv.frontend.resample import Resampler
from rtsv.kernel import simd
from rtsv.models.gmm import em
from rtsv.runtime.job import build_enrolment_job
from rtsv.storage.model import load_model

RATES = [8000, 11025, 16000, 22050, 44100, 44101, 48000, 96000]


def make_tone(hz, rate, count):
    return np.sin(2 * np.pi * hz * np.arange(count) / rate)


@pytest.mark.parametrize("rate", RATES)
def test_resampling_preserves_the_passband_with_under_5_ms_of_delay(rate):
    for hz in (100, 1000, 3650):
        out = Resampler(rate, 8000)(make_tone(hz, rate, rate))
        assert 8000 - 40 < len(out) <= 8000
        assert_allclose(out[50:], make_tone(hz, 8000, len(out))[50:], atol=5e-3)


@pytest.mark.parametrize("rate", RATES[1:])
def test_resampling_does_not_alias_into_the_passband(rate):
    for hz in (4350, 5000, 0.49 * rate):
        assert np.abs(Resampler(rate, 8000)(make_tone(hz, rate, rate))[50:]).max() < 10 ** (-50 / 20)


@pytest.mark.parametrize("rate", RATES)
def test_resampling_in_chunks_equals_whole(rate):
    rng, resample = np.random.default_rng(rate), Resampler(rate, 8000)
    samples = rng.standard_normal(20000)
    chunks = np.split(samples, np.sort(rng.integers(20000, size=300)))
    assert_array_equal(np.concatenate([resample(chunk) for chunk in chunks]), Resampler(rate, 8000)(samples))


@entry
def compute_exp_and_log(values, exps, logs):
    for i in range(0, len(values), 16):
        simd.store(exps, i, simd.exp(simd.load(values, i)))
        simd.store(logs, i, simd.log(simd.load(exps, i)))


@pytest.mark.parametrize("model", ["classic", "robust"])
def test_power_spectrum_matches_numpy_in_every_bin(model):
    job = build_enrolment_job(load_model(model))
    recipe, executor = job.model.recipe, Executor(job.program.split_at_scoring()[0])
    samples = np.random.default_rng(0).normal(0, 0.1, 2000).astype(np.float32)
    hops = next(HopBuffer(recipe, job.program.hop_type, recipe.sample_rate).split_hops(samples))
    executor.run(hops)
    hop = hops[-1]
    expected = np.abs(np.fft.rfft(hop["frame"] * np.hamming(len(hop["frame"])))) ** 2 * np.exp(hop["log_gain"])
    assert_allclose(executor.state["spectrum"]["power"][: len(expected)], expected, rtol=1e-4)


def test_vector_exp_and_log():
    values = np.linspace(-39, 39, 16000, dtype=np.float32)
    exps, logs = np.zeros((2, 16000), np.float32)
    compute_exp_and_log(values, exps, logs)
    assert_allclose(exps, np.exp(values.astype(float)), rtol=1e-5)
    assert_allclose(logs, np.log(exps.astype(float)), rtol=2e-7, atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_em_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    means = rng.normal(0, 2, (10, 6))
    data = (means[rng.integers(10, size=20000)] + rng.standard_normal((20000, 6))).astype(np.float32)
    initial = em.fit_gmm(data, 10, iterations=1)
    weights = initial.weights.astype(float)
    reference = GaussianMixture(
        10,
        covariance_type="diag",
        max_iter=5,
        tol=0,
        weights_init=weights / weights.sum(),
        means_init=initial.means,
        precisions_init=1 / initial.variances,
    ).fit(data.astype(float))
    refined = em.refine_gmm(initial, data, 5)
    for actual, expected in zip(refined, (reference.weights_, reference.means_, reference.covariances_), strict=True):
        assert_allclose(actual, expected, atol=5e-3)
    assert em.compute_statistics(refined, compute_moments(data))[1] == pytest.approx(reference.score(data), abs=1e-4)
