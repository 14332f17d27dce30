import dataclasses
import tracemalloc

import numpy as np
import pytest

import rtsv
from rtsv.channel import synthesis
from rtsv.compiler.layout import ExternalFields
from rtsv.compiler.program import compile_stages
from rtsv.execution.executor import Executor
from rtsv.frontend.resample import Resampler
from rtsv.kernel.records import aligned_zeros
from rtsv.kernel.stage import Stage
from tests.support import (
    ENROLMENT_FILE,
    TARGET_FILE,
    build_search_job,
    enrol_clip,
    for_each_model,
    load_clip,
    make_noise,
)


def push_hops(speakers, *parts, **options):
    """Return the result after each hop of the concatenated `parts`, and the final result."""
    verifier, samples = rtsv.Verifier(speakers, 8000, **options), np.concatenate(parts)
    return [verifier.push(hop) for hop in np.split(samples, range(120, len(samples), 120))] + [verifier.finish()]


def get_speech(name, seconds):
    """Return `seconds` of the clip `name`, from its speech onset."""
    samples = load_clip(name)
    start = np.argmax(np.abs(samples) > 0.02)
    return samples[start : start + int(8000 * seconds)]


@for_each_model
def test_the_target_is_accepted_and_impostors_are_not(model):
    target = rtsv.enroll(ENROLMENT_FILE, model=model)
    assert rtsv.verify(target, TARGET_FILE).verdict == "accept"
    for impostor in ("stranger-1", "stranger-2"):
        assert not rtsv.verify(target, load_clip(impostor), 8000)
        assert not any(push_hops(target, load_clip(impostor)))


@for_each_model
@pytest.mark.parametrize("window", ["all", "recent"])
@pytest.mark.parametrize("rate", [8000, 44100])
def test_any_chunking_gives_the_same_results(model, window, rate):
    samples, rng, outputs = Resampler(8000, rate)(load_clip()), np.random.default_rng(0), []
    for split_count in (0, 7, 2000):
        verifier = rtsv.Verifier(enrol_clip(model), rate, window=window)
        results = [
            verifier.push(chunk) for chunk in np.split(samples, np.sort(rng.integers(len(samples), size=split_count)))
        ]
        results.append(verifier.finish())
        outputs.append((results[-1][:10], [utterance for result in results for utterance in result.utterances]))
    assert outputs[0] == outputs[1] == outputs[2]
    assert outputs[0][1]
    if window == "all":
        assert rtsv.verify(enrol_clip(model), samples, rate)[:10] == outputs[0][0]


def write_constant(hop):
    hop.gap_seconds = 1.0


def write_from_allocated_array(hop):
    hop.gap_seconds = np.ones(hop.kind + 1, np.float32).sum()


def test_a_stage_that_allocates_does_not_compile():
    def run_stage(kernel):
        program = compile_stages([Stage("probe", kernel)], ExternalFields([]))
        Executor(program).run(hops := aligned_zeros(1, program.hop_type))
        return hops["gap_seconds"][0]

    assert run_stage(write_constant) == 1
    # Without its runtime, Numba cannot return a new array from `np.empty`.
    with pytest.raises(Exception, match="Only accept returning of array passed into the function"):
        run_stage(write_from_allocated_array)


@for_each_model
def test_push_allocates_no_buffer_for_float32_samples(model):
    def measure_peak_bytes(samples):
        tracemalloc.start()
        verifier.push(samples)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    verifier, samples = rtsv.Verifier(enrol_clip(model), 16000), Resampler(8000, 16000)(load_clip())
    verifier.push(samples)
    assert measure_peak_bytes(samples) < 4096  # only the results of its few turns
    assert measure_peak_bytes(samples.astype(np.float64)) > samples.nbytes  # a conversion is detected


def test_memory_does_not_grow_with_the_stream():
    verifier, samples = rtsv.Verifier(enrol_clip(), 8000), load_clip()
    verifier.push(samples)
    tracemalloc.start()
    for _ in range(30):
        verifier.push(samples)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 10_000


@for_each_model
@pytest.mark.parametrize("samples", [np.zeros(0), np.zeros(40000), get_speech("owner", 0.3)])
def test_too_little_speech_is_undecided(model, samples):
    result = rtsv.verify(enrol_clip(model), samples, 8000)
    assert (result.verdict, result.reason, bool(result)) == ("undecided", "too little speech", False)
    assert np.isfinite([result.llr, result.score]).all()


@pytest.mark.parametrize("invalid_sample", [np.nan, np.inf, 1e30])
def test_invalid_samples_are_rejected_and_leave_the_state_unchanged(invalid_sample):
    verifier, samples = rtsv.Verifier(enrol_clip(), 8000, window="all"), load_clip()
    verifier.push(samples[:30000])
    with pytest.raises(rtsv.RtsvError, match="NaN"):
        verifier.push(np.append(samples, np.float32(invalid_sample)))
    verifier.push(samples[30000:])
    assert verifier.finish().llr == rtsv.verify(enrol_clip(), samples, 8000).llr


def test_an_accept_is_early_is_held_and_expires_in_silence():
    samples = load_clip()
    results = push_hops(enrol_clip(), samples, make_noise(3))
    first_accept, last_speech_hop = (
        next(i for i, result in enumerate(results) if result),
        np.flatnonzero(np.abs(samples) > 0.01)[-1] // 120,
    )
    assert results[first_accept].speech_seconds < 4
    assert all(results[first_accept : last_speech_hop + 100])
    assert (results[last_speech_hop + 140].verdict, results[last_speech_hop + 140].reason) == ("undecided", "silence")


def test_an_impostor_is_not_accepted_after_an_expiry_or_a_reset():
    assert not any(
        push_hops(enrol_clip(), load_clip(), make_noise(2.5), load_clip("stranger-1"))[len(load_clip()) // 120 + 150 :]
    )
    verifier = rtsv.Verifier(enrol_clip(), 8000)
    assert verifier.push(get_speech("owner", 6))
    verifier.reset()
    assert verifier.push([]).speech_seconds == 0
    assert not verifier.push(get_speech("stranger-1", 1.5))


def test_a_speaker_change_revokes_the_accept():
    results = push_hops(enrol_clip(), get_speech("owner", 6), get_speech("stranger-1", 7))
    assert results[399]
    assert not any(results[400 + 300 :])
    assert results[-1].verdict == "reject"


def test_each_turn_has_its_own_verdict():
    results = push_hops(
        enrol_clip(),
        make_noise(1),
        get_speech("owner", 4),
        make_noise(0.5),
        get_speech("stranger-1", 1.5),
        make_noise(1),
    )
    *_, target, impostor = (utterance for result in results for utterance in result.utterances)
    assert (target.verdict, impostor.verdict) == ("accept", "reject")
    assert (impostor.start_seconds, impostor.end_seconds) == pytest.approx((5.5, 7.05), abs=0.1)


def test_identify_returns_the_enrolled_name_or_none():
    speakers = {"ada": enrol_clip(), "bob": enrol_clip(name="stranger-2")}
    identified, impostor = rtsv.identify(speakers, TARGET_FILE), rtsv.identify(speakers, load_clip("stranger-1"), 8000)
    assert (identified.name, identified.llr) == ("ada", pytest.approx(identified.llrs["ada"]))
    assert identified.llrs["bob"] < 0
    assert (bool(impostor), impostor.name) == (False, None)
    names = [result.name for result in push_hops(speakers, load_clip(), load_clip("stranger-2"))]
    assert list(dict.fromkeys(names)) == [None, "ada", "bob"]


def test_thresholds_rise_with_a_lower_rate_more_speakers_and_repeated_tests():
    def get_thresholds(rate, speakers=1):
        return build_search_job({str(i): enrol_clip() for i in range(speakers)}, rate).search[0]

    searches = [get_thresholds(*arguments) for arguments in ((0.05,), (0.01,), (0.01, 10), (0.01, 100))]
    assert np.diff([search["accept"] + search["log_guest_odds"] for search in searches]).min() > 0
    assert searches[1]["stream_offset"] > 0
    for rate in (1e-6, 0, 1, np.nan):
        with pytest.raises(rtsv.RtsvError, match="false-accept rate"):
            get_thresholds(rate)


def test_an_uncalibrated_model_never_accepts():
    target = dataclasses.replace(enrol_clip(), model=enrol_clip().model.replace_calibration({}))
    assert rtsv.verify(target, TARGET_FILE).reason == "the model is not calibrated"
    assert not any(push_hops(target, load_clip()))


def test_a_session_is_never_added_with_another_model():
    with pytest.raises(rtsv.RtsvError, match="was enrolled with"):
        rtsv.enroll(TARGET_FILE, model="classic", add_to=enrol_clip())


@pytest.mark.parametrize(
    "generate_sound",
    [
        synthesis.generate_music,
        synthesis.generate_beeps,
        synthesis.generate_clicks,
        synthesis.generate_hum,
        synthesis.generate_siren,
    ],
)
def test_non_speech_is_neither_accepted_nor_enrolled(generate_sound):
    for seed in range(4):
        sound = 0.05 * generate_sound(20 * 8000, 8000, np.random.default_rng(1000 + seed)) + make_noise(20)
        assert not any(
            result or any(result.utterances) for result in push_hops(enrol_clip(), sound, false_accept_rate=0.2)
        )
        with pytest.raises(rtsv.EnrolmentError):
            rtsv.enroll(sound, 8000)
