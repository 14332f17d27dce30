import dataclasses

import numpy as np
import pytest
import soundfile

import rtsv
from device_sim.arena import Arena, MemoryBudgetError
from device_sim.clock import Clock
from device_sim.phone import Phone, PhoneWorkerFactory
from device_sim.profile import Profile, load_profile
from rtsv.audio.source import Block
from rtsv.compiler import program
from rtsv.execution.table import FIRST_ARGUMENT
from rtsv.frontend import hop_buffer
from rtsv.runtime.job import build_enrolment_job
from tests.support import (
    ENROLMENT_FILE,
    TARGET_FILE,
    assert_error,
    build_search_job,
    enrol_clip,
    for_each_model,
    load_clip,
    parse_json_lines,
    run_cli,
)

LARGE_PROFILE = Profile("large", 2**23)


def run_simulator(*arguments):
    return run_cli(*arguments, program="device_sim")


@pytest.mark.parametrize(
    ("model", "profile", "transport"),
    [
        ("classic", "feature-phone", "inproc"),
        ("cohort", "wearable", "inproc"),
        ("robust", "wearable", "ipc"),
        ("compact", "wearable", "inproc"),
    ],
)
def test_enroll_and_run_fit_memory_budget_and_match_verify_score(model, profile, transport, empty_store):
    (enrolment_metrics,) = parse_json_lines(
        run_simulator("enroll", "her", ENROLMENT_FILE, "--model", model, "--profile", profile, "--json").stdout
    )
    process = run_simulator(
        "run", TARGET_FILE, "her", "--profile", profile, "--window", "all", "--transport", transport, "--json"
    )
    (metrics,) = parse_json_lines(process.stdout)
    assert (process.returncode, metrics["dropped_hops"]) == (0, 0)
    assert metrics["score"] == pytest.approx(
        rtsv.verify(rtsv.enroll(ENROLMENT_FILE, model=model), TARGET_FILE).score, abs=1e-6
    )
    assert (
        max(enrolment_metrics["peak_arena_bytes"], metrics["peak_arena_bytes"])
        <= load_profile(profile).memory
        < metrics["python_resident_bytes"]
    )


@for_each_model
@pytest.mark.parametrize("enrolling", [True, False])
def test_all_kernel_buffers_are_allocated_in_arena(model, enrolling, monkeypatch):
    phone = Phone(
        build_enrolment_job(rtsv.load_model(model)) if enrolling else build_search_job(enrol_clip(model)), LARGE_PROFILE
    )
    arena, kernel_arguments = Arena.from_size(phone.plan.total_bytes), []
    data = load_clip()[: phone.config.block_size].tobytes()
    for module in (program, hop_buffer):
        monkeypatch.setattr(
            module,
            "compile_unchecked",
            lambda kernel, *_: lambda *arguments: kernel_arguments.extend(arguments) or kernel(*arguments),
        )
    for index in range(5):
        worker = PhoneWorkerFactory(phone.plan, 0, arena)(phone.config, index)
        data = bytes(worker.process_data(data))
        addresses = worker.executor.table[:, FIRST_ARGUMENT:]
        offsets = addresses[addresses != 0] - arena.block.ctypes.data
        assert 0 <= offsets.min() <= offsets.max() <= len(arena.block)
    arrays = [argument for argument in kernel_arguments if isinstance(argument, np.ndarray) and argument.size]
    assert len(arrays) >= 13
    assert all(np.shares_memory(array, arena.block) for array in arrays)


@for_each_model
def test_reported_peak_memory_is_exact(model):
    job, audio = build_search_job(enrol_clip(model)), [Block(load_clip())]
    reference_sink, metrics = Phone(job, LARGE_PROFILE).process_audio(audio)
    peak_bytes = metrics["peak_arena_bytes"]
    assert Phone(job, Profile("exact", peak_bytes)).process_audio(audio)[0].result.score == reference_sink.result.score
    with pytest.raises(MemoryBudgetError):
        Phone(job, Profile("one byte too small", peak_bytes - 1))


def test_model_over_memory_budget_fails_with_memory_table(store):
    process = run_simulator("run", TARGET_FILE, "owner", "--profile", "feature-phone")
    assert (process.returncode, process.stdout) == (2, "")
    assert all(
        fragment in process.stderr
        for fragment in ("read-only", "writable", "network", "embedding", "queues", "feature-phone has 131,072")
    )


@pytest.mark.parametrize(
    ("cpu_load", "hop_count", "is_overloaded", "expected_drops"),
    [(0.9, 1000, False, 0), (1.25, 20, True, 0), (1.25, 1000, True, 193)],
)
def test_overload_causes_queueing_then_dropped_hops(cpu_load, hop_count, is_overloaded, expected_drops):
    clock = Clock(Profile("slow", 1, queue_depth=8), 0.015)
    blocks = list(clock.simulate_queue([Block(np.zeros(120, np.float32))] * hop_count, [cpu_load * 0.015] * hop_count))
    assert (clock.missed_deadlines > 0, clock.max_queue_length > 1) == (is_overloaded, is_overloaded)
    assert sum(block.gap for block in blocks) / 120 == pytest.approx(expected_drops, abs=1)
    assert sum(block.gap + len(block.samples) for block in blocks) == 120 * hop_count


@pytest.mark.parametrize("real_time", [False, True])
def test_processed_and_dropped_hops_sum_to_input_under_overload(real_time):
    phone = Phone(build_search_job(enrol_clip()), dataclasses.replace(LARGE_PROFILE, queue_depth=4))
    phone.hop_cost = 0.03
    metrics = phone.process_audio([Block(load_clip(rate=16000)[:24000])], real_time=real_time)[1]
    assert metrics["hops"] + metrics["dropped_hops"] == 100
    assert (metrics["dropped_hops"] > 40, metrics["missed_deadlines"], metrics["longest_queue"]) == (
        True,
        metrics["hops"],
        4,
    )


def test_arrival_times_do_not_drift():
    *_, last_block = Clock(Profile("p", 1, buffer_ms=30, jitter_ms=9), 0.015).simulate_queue(
        [Block(np.zeros(120, np.float32))] * 200_000, [0] * 200_000
    )
    assert last_block.time == pytest.approx(3000, abs=1e-9)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("slowdown = 2", "needs memory"),
        ('memory = "lots"', "128 KiB"),
        ("memory = 9\nslowdwn = 2", "slowdwn"),
        ("memory = 9\nslowdown = nan", "slowdown must"),
        ("memory: 9", "TOML"),
    ],
)
def test_invalid_profile_error_names_cause(tmp_path, text, expected_message):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(rtsv.RtsvError, match=expected_message):
        load_profile(tmp_path / "p.toml")


def test_load_profile_accepts_bom_crlf_units_and_key_variants(tmp_path):
    (tmp_path / "watch.toml").write_bytes(b'\xef\xbb\xbfMemory = "1.5 MiB"\r\nqueue-depth = 3\r\n')
    assert load_profile(tmp_path / "watch.toml") == Profile("watch", 3 * 2**19, queue_depth=3)


def test_degrade_writes_channel_output_to_file(tmp_path):
    assert run_simulator("degrade", TARGET_FILE, tmp_path / "call.wav", "--preset", "gsm-call").returncode == 0
    samples, sample_rate = soundfile.read(tmp_path / "call.wav")
    assert (len(samples), sample_rate) == (len(load_clip()), 8000)
    assert rtsv.verify(enrol_clip(), samples, sample_rate).llr < rtsv.verify(enrol_clip(), TARGET_FILE).llr
    assert_error(run_simulator("degrade", TARGET_FILE, tmp_path / "call.wav"), "already exists")
    assert_error(run_simulator("degrade", TARGET_FILE, tmp_path / "b.wav", "--preset", "moon"), "gsm-call")


def test_bench_reports_every_stage_and_writes_plot(tmp_path):
    process = run_simulator(
        "bench", "--model", "classic", "--transport", "inproc", "--seconds", 0.5, "--json", "--plot", tmp_path / "a.svg"
    )
    (metrics,) = parse_json_lines(process.stdout)
    assert list(metrics["stages"]) == [stage.name for stage in build_search_job(enrol_clip("classic")).program.stages]
    for summary in (metrics["latency"], metrics["bare_latency"], *metrics["stages"].values()):
        assert 0 < summary["p50_us"] <= summary["p99_us"] <= summary["max_us"] < np.inf
    assert "bare ZeroMQ" in (tmp_path / "a.svg").read_text()
