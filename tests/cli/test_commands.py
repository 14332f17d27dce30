import os
import pty
import subprocess
import sys
import time

import numpy as np
import pytest

import rtsv
from tests.support import (
    ENROLMENT_FILE,
    IMPOSTOR_FILE,
    TARGET_FILE,
    assert_error,
    build_command,
    enrol_clip,
    load_clip,
    make_noise,
    parse_json_lines,
    run_cli,
    write_wav,
)


def test_enrol_verify_identify_and_their_exit_codes(empty_store, tmp_path):
    assert parse_json_lines(run_cli("enroll", "Zoë", ENROLMENT_FILE, "--json").stdout)[0]["model"] == "robust"
    accepted = run_cli("verify", "Zoë", TARGET_FILE, "--json")
    (result,) = parse_json_lines(accepted.stdout)
    assert (accepted.returncode, result["verdict"], result["name"]) == (0, "accept", "Zoë")
    assert result["llr"] == pytest.approx(rtsv.verify(empty_store["Zoë"], TARGET_FILE).llr, abs=1e-5)
    assert run_cli("verify", "Zoë", IMPOSTOR_FILE).returncode == 1
    assert run_cli("verify", "Zoë", write_wav(tmp_path / "short.wav", load_clip()[:4000])).returncode == 3
    unidentified = run_cli("identify", IMPOSTOR_FILE)
    assert (unidentified.returncode, unidentified.stdout.split()[0], unidentified.stdout.split()[-1]) == (
        1,
        "nobody",
        "Zoë",
    )


@pytest.mark.parametrize("kind", ["missing", "empty", "text", "nan", "directory", "header"])
def test_invalid_file_gives_a_one_line_error(store, tmp_path, kind):
    path = tmp_path / "bad.wav"
    {
        "missing": lambda: None,
        "empty": path.touch,
        "text": lambda: path.write_text("not audio\n" * 99),
        "nan": lambda: write_wav(path, np.append(load_clip(), np.nan)),
        "directory": path.mkdir,
        "header": lambda: write_wav(path, np.zeros(0)),
    }[kind]()
    assert_error(run_cli("verify", "owner", path), "bad.wav")
    if kind == "nan":
        assert_error(run_cli("replay", path, "owner", "--fast"), "NaN")
        assert_error(run_cli("enroll", "owner", path, "--replace"), "NaN")
        assert store["owner"].to_bytes() == enrol_clip().to_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["verify", "bob", TARGET_FILE], "no one named 'bob'"),
        (["verify", "owner"], "Missing argument"),
        (["verify", "owner", TARGET_FILE, "--model", "classic"], "enrolled with robust"),
        (["verify", "owner", TARGET_FILE, "--false-accept-rate", "1e-7"], "supports false-accept rates down to"),
        (["verify", "owner", TARGET_FILE, "--format", "u8"], "--rate"),
        (["enroll", "owner", TARGET_FILE], "--replace"),
        (["enroll", "owner", IMPOSTOR_FILE, "--add"], "--force"),
        (["enroll", "new", TARGET_FILE, "--model", "nope"], "no model 'nope'"),
        (["speakers", "import", TARGET_FILE], "not an rtsv voiceprint"),
    ],
)
def test_usage_error_gives_a_one_line_error(store, arguments, cause):
    assert_error(run_cli(*arguments), cause)
    assert store["owner"].sessions == 1


def test_export_import_and_remove(store, tmp_path):
    exported, other_store = tmp_path / "owner.voiceprint", tmp_path / "elsewhere"
    assert run_cli("speakers", "export", "owner", exported).returncode == 0
    assert_error(run_cli("speakers", "export", "owner", exported), "already exists")
    assert run_cli("speakers", "--store", other_store, "import", exported).returncode == 0
    assert_error(run_cli("speakers", "import", exported, "--store", other_store), "already enrolled")
    assert run_cli("speakers", "remove", "owner").returncode == 0
    assert len(store) == 0
    assert [row["name"] for row in parse_json_lines(run_cli("speakers", "--json", "--store", other_store).stdout)] == [
        "owner"
    ]
    assert rtsv.verify(rtsv.Store(other_store)["owner"], TARGET_FILE)


@pytest.mark.parametrize("arguments", [["--help"], ["speakers"], ["verify", "--help"]])
def test_help_and_listing_do_not_import_numba(store, arguments):
    process = run_cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (process.returncode, "click" in process.stderr, "numba" in process.stderr) == (0, True, False)


def test_standard_input_as_wav_or_raw_pcm(store, tmp_path):
    samples = np.rint(load_clip() * 32767).astype("<i2")
    wav = bytearray((tmp_path / write_wav(tmp_path / "a.wav", samples, subtype="PCM_16")).read_bytes())
    wav[4:8] = wav[40:44] = b"\xff\xff\xff\x7f"  # the header of a streaming recorder, which does not know the length
    expected = pytest.approx(rtsv.verify(enrol_clip(), samples, 8000).llr, abs=1e-4)
    inputs = [
        (wav, []),
        (samples, ["--rate", 8000]),
        (np.repeat(samples / 32768, 2).astype("<f4"), ["--rate", 8000, "--channels", 2, "--format", "f32le"]),
    ]
    for data, options in inputs:
        assert (
            parse_json_lines(
                run_cli("replay", "-", "owner", "--window", "all", "--json", *options, stdin=bytes(data)).stdout
            )[-1]["llr"]
            == expected
        )
    assert parse_json_lines(run_cli("verify", "owner", "-", "--json", stdin=bytes(wav)).stdout)[-1]["llr"] == expected


@pytest.mark.parametrize(("seconds", "exit_code"), [(4, 0), (0.5, 3), (0, 3)])
def test_once_and_timeout_do_not_wait_for_a_pipe_to_close(store, tmp_path, seconds, exit_code):
    wav = (tmp_path / write_wav(tmp_path / "a.wav", load_clip(), subtype="PCM_16")).read_bytes()
    with subprocess.Popen(
        build_command("replay", "-", "owner", "--once", "--timeout", 3), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdin.write(wav[: int(16000 * seconds)])
        process.stdin.flush()
        assert process.wait(30) == exit_code


def test_once_rejects_an_impostor(store):
    process = run_cli("replay", IMPOSTOR_FILE, "owner", "--once", "--fast", "--json")
    last_event = parse_json_lines(process.stdout)[-1]
    assert (process.returncode, last_event["event"], last_event["verdict"]) == (1, "final", "reject")
    assert last_event["end_seconds"] < 5


def test_real_time_replay_is_paced_and_equals_fast_replay(store, tmp_path):
    file = write_wav(tmp_path / "a.wav", np.concatenate([load_clip()[:24000], make_noise(0.6)]))
    fast, start = run_cli("replay", file, "--json", "--fast"), time.monotonic()
    assert run_cli("replay", file, "--json").stdout == fast.stdout
    assert time.monotonic() - start > 3.6
    assert {event["event"] for event in parse_json_lines(fast.stdout)} == {"running", "verdict", "utterance", "final"}


def test_live_display_is_used_on_a_terminal(store):
    master_descriptor, slave_descriptor = pty.openpty()
    with subprocess.Popen(
        build_command("replay", TARGET_FILE, "owner", "--timeout", 3),
        stdout=slave_descriptor,
        env={**os.environ, "TERM": "xterm"},
    ):
        os.close(slave_descriptor)
        terminal_output = b""
        try:
            while data := os.read(master_descriptor, 65536):
                terminal_output += data
        except OSError:  # Linux raises EIO once the slave side is closed
            pass
    os.close(master_descriptor)
    assert all(
        word in terminal_output.decode() for word in ("level", "speech", "SNR", "LLR", "verdict", "accept owner")
    )


def test_the_demo_stores_nothing(empty_store):
    process = run_cli("demo", "--json")
    assert [event["verdict"] for event in parse_json_lines(process.stdout) if event["event"] == "final"] == [
        "accept",
        "reject",
        "reject",
    ]
    assert (process.returncode, empty_store.folder.exists()) == (0, False)


def test_compilation_is_logged_only_on_the_first_run(tmp_path):
    script = "import logging, numpy; logging.basicConfig(level=20)\n"
    script += "from rtsv.frontend.resample import Resampler as R; R(16000, 8000)(numpy.ones(9))"
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    processes = [
        subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
        for _ in range(2)
    ]
    assert [process.stderr.count(b"Compiling") for process in processes] == [1, 0]


@pytest.mark.parametrize("model", ["classic", "cohort"])
def test_verify_draws_a_plot(empty_store, tmp_path, model):
    empty_store["owner"] = enrol_clip(model)
    assert run_cli("verify", "owner", TARGET_FILE, "--plot", tmp_path / "a.svg").returncode == 0
    assert ("SIMM" in (tmp_path / "a.svg").read_text()) == (model == "classic")
