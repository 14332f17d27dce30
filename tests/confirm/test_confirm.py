"""The whole confirmation path, with a tiny ONNX model in place of the large one."""

import dataclasses
import http.server
import os
import socket
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
import soundfile
from scipy import signal

import rtsv
from rtsv.confirm.filter_bank import compute_filter_bank
from rtsv.confirm.large_model import LargeModel, load_large_model
from rtsv.frontend.resample import Resampler
from tests.bus.test_bus import run_on_bus
from tests.runtime.test_verification import get_speech, push_hops
from tests.support import (
    ENROLMENT_FILE,
    IMPOSTOR_FILE,
    TARGET_FILE,
    assert_error,
    build_search_job,
    enrol_clip,
    load_clip,
    make_noise,
    parse_json_lines,
    require_onnxruntime,
    run_cli,
    write_wav,
)
from tests.training.test_training import make_corpus


def write_tiny_model(path, bins=80, size=16, seed=0, pooled=True):
    """Write a model that projects each band's variance over time by random weights with mean 1. Return its path."""
    weights = np.random.default_rng(seed).normal(1, 5, (bins, size)).astype(np.float32)
    nodes = [
        onnx.helper.make_node("Mul", ["x", "x"], ["squares"]),
        onnx.helper.make_node("ReduceMean", ["squares"], ["variances"], axes=[1], keepdims=int(not pooled)),
        onnx.helper.make_node("MatMul", ["variances", "weights"], ["embedding"]),
    ]
    inputs_and_outputs = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", [1, "T", bins]), ("embedding", None))
    ]
    graph = onnx.helper.make_graph(
        nodes, "tiny", *inputs_and_outputs, [onnx.numpy_helper.from_array(weights, "weights")]
    )
    onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 13)]), path)
    return str(path)


@pytest.fixture(scope="module")
def tiny_model_path(tmp_path_factory):
    require_onnxruntime()
    return write_tiny_model(tmp_path_factory.mktemp("onnx") / "tiny.onnx")


@pytest.fixture(scope="module")
def confirmed_voiceprint(tiny_model_path):
    """Enrolled with confirmation, under a calibration in which the small model decides and the cosine adds a little."""
    calibration = {name: array for name, array in enrol_clip().model.calibration.items() if "." not in name}
    arrays = {**calibration, "fusion": np.float32([1, 0.2]), "probe": load_large_model(tiny_model_path).probe}
    arrays["offset"] = np.asarray(arrays["offset"] - 0.2 * arrays["slopes"][0], np.float32)  # the tiny cosine is near 1
    model = enrol_clip().model.replace_calibration(
        enrol_clip().model.calibration | {f"confirmed.{name}": array for name, array in arrays.items()}
    )
    return rtsv.enroll(load_clip("owner-enrol"), 8000, model, confirm=tiny_model_path)


def test_the_score_is_the_fusion_of_both_models(confirmed_voiceprint, tiny_model_path):
    result, cosine_alone = (
        rtsv.verify(v, TARGET_FILE, confirm=tiny_model_path)
        for v in (confirmed_voiceprint, dataclasses.replace(confirmed_voiceprint, model=enrol_clip().model))
    )
    assert result
    assert 0.5 < cosine_alone.score <= 1
    assert result.score == pytest.approx(
        rtsv.verify(enrol_clip(), TARGET_FILE).score + 0.2 * cosine_alone.score, abs=1e-4
    )
    assert cosine_alone.reason == "the model is not calibrated"
    assert not rtsv.verify(confirmed_voiceprint, IMPOSTOR_FILE, confirm=tiny_model_path)


def test_empty_high_bands_are_filled_consistently_and_wideband_is_unchanged():
    narrow = compute_filter_bank(Resampler(8000, 16000)(load_clip()))
    for rate in (16000, 44100):
        saved = (
            np.round(signal.resample(load_clip(), len(load_clip()) * rate // 8000) * 2**15).astype(np.float32) / 2**15
        )
        resampled = compute_filter_bank(Resampler(rate, 16000)(saved))[: len(narrow)]
        assert np.abs(resampled - narrow[: len(resampled)])[:, 60:].mean() < 0.05
    assert np.ptp(narrow[:, 60:], axis=1).max() < 1e-5
    wide, rate = soundfile.read(TARGET_FILE, dtype="float32")
    assert np.ptp(compute_filter_bank(Resampler(rate, 16000)(wide))[:, 60:], axis=1).mean() > 1


def test_no_accept_precedes_the_first_confirmation(confirmed_voiceprint, tiny_model_path):
    results = push_hops(
        confirmed_voiceprint,
        load_clip(),
        make_noise(2.5),
        get_speech("owner", 2),
        confirm=tiny_model_path,
        false_accept_rate=0.05,
    )
    first_accept = next(index for index, result in enumerate(results) if result)
    assert results[first_accept - 1].reason == "not yet confirmed"
    assert 2.5 <= results[first_accept].speech_seconds < 3
    assert results[-2].reason == "not yet confirmed"
    assert results[-1]


def test_the_large_model_runs_periodically_on_bounded_segments_of_speech(
    confirmed_voiceprint, tiny_model_path, monkeypatch
):
    durations, embed = [], LargeModel.embed
    monkeypatch.setattr(
        LargeModel, "embed", lambda self, samples: durations.append(len(samples) / 16000) or embed(self, samples)
    )
    rtsv.verify(confirmed_voiceprint, make_noise(20), 8000, confirm=tiny_model_path)
    assert durations == []
    result = rtsv.verify(confirmed_voiceprint, np.tile(get_speech("owner", 5), 8), 8000, confirm=tiny_model_path)
    assert result.speech_seconds / 3 <= len(durations) <= result.speech_seconds / 2
    assert max(durations) <= 8


@pytest.mark.parametrize("rate", [8000, 44100])
def test_chunks_threads_and_processes_agree(confirmed_voiceprint, tiny_model_path, rate):
    samples = Resampler(8000, rate)(
        np.concatenate(
            [load_clip(), make_noise(0.5), get_speech("stranger-1", 1.5), make_noise(2.5), load_clip()[:30000]]
        )
    )
    verifier = rtsv.Verifier(confirmed_voiceprint, rate, confirm=tiny_model_path)
    results = [
        verifier.push(chunk)
        for chunk in np.split(samples, np.sort(np.random.default_rng(0).integers(len(samples), size=900)))
    ]
    results.append(verifier.finish())
    utterances = [utterance for result in results for utterance in result.utterances]
    assert [utterance.verdict for utterance in utterances[-2:]] == ["reject", "accept"]
    for options in ({"batch_hops": 1}, {"transport": "ipc"} if rate == 8000 else {}):
        _, events = run_on_bus(
            build_search_job(confirmed_voiceprint, confirm=tiny_model_path), samples, rate, **options
        )
        assert events[-1].result[:10] == results[-1][:10]
        assert [result for kind, result in events if kind == "utterance"] == utterances


def test_reset_drops_the_confirmation(confirmed_voiceprint, tiny_model_path):
    verifier = rtsv.Verifier(confirmed_voiceprint, 8000, confirm=tiny_model_path)
    assert verifier.push(get_speech("owner", 6))
    verifier.reset()
    assert verifier.push(get_speech("owner", 2)).reason == "not yet confirmed"


def test_the_commands_calibrate_enrol_verify_and_evaluate(tiny_model_path, tmp_path, empty_store):
    tiny_model_options = {"env": {"RTSV_CONFIRM_MODEL": tiny_model_path}}
    assert run_cli("enroll", "ada", ENROLMENT_FILE, "--confirm-model", tiny_model_path).returncode == 0
    assert "not calibrated" in run_cli("verify", "ada", TARGET_FILE, **tiny_model_options).stdout
    corpus = make_corpus(tmp_path / "corpus", (0.8, 0.9, 1.05))
    assert run_cli("calibrate", corpus, "--confirm", "--false-accept-rate", "5%", **tiny_model_options).returncode == 0
    outputs = [
        parse_json_lines(run_cli(*arguments, "--json", "--false-accept-rate", "5%", **tiny_model_options).stdout)[-1]
        for arguments in (
            ["verify", "ada", TARGET_FILE],
            ["identify", TARGET_FILE],
            ["replay", TARGET_FILE, "--fast", "--window", "all"],
        )
    ]
    assert outputs[0]["llr"] == outputs[1]["llr"] == outputs[2]["llr"] != outputs[0]["score"]
    (tmp_path / "list").write_text(f"1\t{ENROLMENT_FILE}\t{TARGET_FILE}\n0\t{ENROLMENT_FILE}\t{IMPOSTOR_FILE}\n")
    run_cli(
        "evaluate",
        tmp_path / "list",
        "--confirm",
        "--false-accept-rate",
        "5%",
        "--scores",
        tmp_path / "scores",
        **tiny_model_options,
    )
    assert float((tmp_path / "scores").read_text().splitlines()[0].split()[-3]) == pytest.approx(
        outputs[0]["llr"], abs=1e-3
    )
    assert_error(run_cli("run", TARGET_FILE, "ada", program="device_sim"), "--confirm")


def test_without_its_large_model_a_confirmed_voiceprint_is_an_error(confirmed_voiceprint, empty_store, tmp_path):
    empty_store["ada"] = confirmed_voiceprint
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        no_network = {
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "1",
            "HF_ENDPOINT": f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}",
        }
        assert_error(run_cli("verify", "ada", TARGET_FILE, env=no_network), "could not fetch", "--confirm-model")


def test_invalid_files_and_shapes_raise_specific_errors(confirmed_voiceprint, tiny_model_path, tmp_path):
    cases = {
        tmp_path / "absent.onnx": "there is no large model",
        write_wav(tmp_path / "audio.wav", load_clip()): "not an ONNX model",
        write_tiny_model(tmp_path / "bins.onnx", bins=40): r"failed on filter banks of shape \[1, frames, 80\]",
        write_tiny_model(tmp_path / "frames.onnx", pooled=False): "one embedding is needed",
        write_tiny_model(tmp_path / "size.onnx", size=8): "another large model",
        write_tiny_model(tmp_path / "other.onnx", seed=1): "another large model",
    }
    for path, message in cases.items():
        with pytest.raises(rtsv.RtsvError, match=message):
            rtsv.verify(confirmed_voiceprint, TARGET_FILE, confirm=path)
    for speakers in (enrol_clip(), {"a": confirmed_voiceprint, "b": enrol_clip()}):
        with pytest.raises(rtsv.RtsvError, match="enrolled with confirm=True"):
            rtsv.verify(speakers, TARGET_FILE, confirm=tiny_model_path)


def test_a_failure_in_mid_stream_is_an_error(confirmed_voiceprint, tiny_model_path, monkeypatch):
    def raise_error(*_):
        raise rtsv.RtsvError("the large model failed")

    monkeypatch.setattr(LargeModel, "embed", raise_error)
    with pytest.raises(rtsv.RtsvError, match="large model failed"):
        rtsv.verify(confirmed_voiceprint, TARGET_FILE, confirm=tiny_model_path)
    with pytest.raises(rtsv.RtsvError, match="large model failed"):
        run_on_bus(build_search_job(confirmed_voiceprint, confirm=tiny_model_path), load_clip())


def test_telemetry_is_off_before_onnxruntime_loads(tiny_model_path):
    audit_hook = (
        "import os, sys\nseen = []\nsys.addaudithook(lambda event, a: event == 'import' and a[0] == 'onnxruntime' "
    )
    audit_hook += "and seen.append(os.environ.get('ORT_DISABLE_TELEMETRY')))\n"
    script = f"{audit_hook}import rtsv; rtsv.Enroller(8000, confirm={tiny_model_path!r}); print(seen[0])"
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"1"


def test_the_default_download_is_checksummed_and_is_the_only_request(tiny_model_path, tmp_path):
    with open(tiny_model_path, "rb") as file:
        data, requested_paths = file.read(), []

    class HubHandler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested_paths.append(self.path)
            self.send_response(200)
            for name, value in {"Content-Length": len(data), "ETag": '"a"', "X-Repo-Commit": "a" * 40}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(data)

    with http.server.HTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {
            "HF_HOME": tmp_path,
            "HF_HUB_CACHE": tmp_path,
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        }
        variables |= {"HF_HUB_DISABLE_TELEMETRY": "", "HF_HUB_DISABLE_PROGRESS_BARS": 1, "NO_PROXY": "127.0.0.1"}
        process = run_cli(
            "enroll", "ada", ENROLMENT_FILE, "--confirm", env={key: str(value) for key, value in variables.items()}
        )
        hub.shutdown()
    assert_error(process, "checksum")
    assert requested_paths
    assert all(path.endswith(".onnx") for path in requested_paths)
