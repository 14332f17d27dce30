import numpy as np
import pytest

from rtsv.compiler.jit import entry
from rtsv.execution.executor import Executor
from rtsv.frontend.hop_buffer import HopBuffer
from rtsv.frontend.simm import linearise_observation
from rtsv.kernel.simd import broadcast, reduce_max
from rtsv.runtime.job import build_enrolment_job
from rtsv.storage.model import load_model
from tests import reference
from tests.support import load_clip, make_noise


@entry
def compute_sla_terms(ratio, variances):
    b, g = linearise_observation(broadcast(ratio), broadcast(variances / 2))
    return reduce_max(b), reduce_max(g)


@pytest.mark.parametrize(
    "case", [(0, -1, 0.8, 0.2), (0, 0, 0.5, 0.3), (-1, 1, 0.4, 0.4), (2, -2, 0.6, 0.1), (0, 0.7, 0.2, 0.7)]
)
def test_sla_terms_agree_with_monte_carlo(case):
    rng, (speech_mean, noise_mean, speech_variance, noise_variance) = np.random.default_rng(0), case
    x, n = (
        rng.normal(speech_mean, speech_variance**0.5, 4_000_000),
        rng.normal(noise_mean, noise_variance**0.5, 4_000_000),
    )
    z = np.logaddexp(x, n)
    b, g = compute_sla_terms(np.exp(noise_mean - speech_mean), speech_variance + noise_variance)
    assert b == pytest.approx(np.polyfit(n, z, 1)[0], abs=0.015)
    assert speech_mean + g == pytest.approx(z.mean(), abs=0.015)
    assert (b, speech_mean + g) == pytest.approx(reference.compute_sla(*case), abs=1e-5)


def test_b_stays_monotonic_under_large_variances():
    assert np.diff([compute_sla_terms(np.exp(gap), 30.0)[0] for gap in np.linspace(-8, 8, 200)]).min() > -1e-6


def build_front_end():
    job = build_enrolment_job(load_model("classic"))
    return job.model.recipe, Executor(job.program.slice_by_name(None, "cepstra"))


def measure_noise_error_db(samples, noise_rms):
    """Return the error of the noise estimate at each hop, averaged over the bands."""
    (recipe, executor), estimates = build_front_end(), []
    for hops in HopBuffer(recipe, executor.program.hop_type, 8000, 1).split_hops(samples):
        executor.run(hops)
        estimates.append(executor.state["simm"]["noise_mean"][:15] - hops["log_gain"][0])
    frames = reference.extract_frames(make_noise(3, noise_rms), 120)[3:]
    return 4.343 * np.mean(
        estimates - reference.compute_log_mel(frames, np.zeros(len(frames)), 15, 0.95).mean(0), axis=1
    )


SPEECH = load_clip("owner-enrol")[: 16 * 8000]
WHITE_NOISE = make_noise(16, 1.0, seed=1)


@pytest.mark.parametrize(("before", "after"), [(0.003, 0.02), (0.02, 0.003)])
def test_noise_estimate_tracks_a_step_in_the_noise(before, after):
    samples = SPEECH + WHITE_NOISE * np.repeat([before, after], 8 * 8000).astype(np.float32)
    assert abs(measure_noise_error_db(samples, before)[200:530].mean()) < 3
    assert abs(measure_noise_error_db(samples, after)[-330:].mean()) < 3


def test_noise_estimate_recovers_from_a_start_in_mid_word():
    start = np.argmax(np.abs(SPEECH[:40000])) - 400
    errors = measure_noise_error_db((SPEECH + 0.004 * WHITE_NOISE)[start:], 0.004)
    assert errors[6] > 10
    assert abs(errors[130:400].mean()) < 3


@pytest.mark.parametrize("prefix", [np.zeros(8000, np.float32), make_noise(1, 1e-6)])
def test_noise_estimate_recovers_from_a_start_in_silence(prefix):
    assert abs(measure_noise_error_db(np.concatenate([prefix, SPEECH + 0.01 * WHITE_NOISE]), 0.01)[270:540].mean()) < 3


def test_noise_estimate_stays_finite_for_an_hour():
    (recipe, executor), rng = build_front_end(), np.random.default_rng(0)
    hop_buffer = HopBuffer(recipe, executor.program.hop_type, 8000)
    square = np.sign(np.sin(np.arange(len(SPEECH), dtype=np.float32)))
    for _ in range(3600 // 16):
        signal = (SPEECH, WHITE_NOISE, SPEECH + WHITE_NOISE / 50, 0 * WHITE_NOISE, square, np.ones_like(WHITE_NOISE))[
            rng.integers(6)
        ]
        for hops in hop_buffer.split_hops(signal * np.float32(10 ** rng.uniform(-8, 4))):
            executor.run(hops)
            assert np.isfinite(hops["clean_bands"]).all()
    assert all(np.isfinite(values).all() for values in executor.state["simm"])
