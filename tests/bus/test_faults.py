"""However a run is terminated, it exits promptly, never with an accept, and leaks no process or socket file."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from rtsv.bus.config import WORKER_NAMES
from tests.support import build_command, load_clip, parse_json_lines, wait_until, write_wav


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def replay_until_accept(tmp_path, transport="ipc"):
    """Yield a real-time replay process and its children, once it has reported an accept."""
    file = write_wav(tmp_path / "long.wav", np.tile(load_clip(), 6))
    with tempfile.TemporaryDirectory() as socket_directory:
        arguments = build_command(
            "replay",
            file,
            "owner",
            "--json",
            "--transport",
            transport,
            "--publish",
            f"ipc://{socket_directory}/results",
        )
        with subprocess.Popen(
            arguments,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "TMPDIR": socket_directory},
        ) as process:
            try:
                assert any('"accept"' in line for line in process.stdout)
                children = psutil.Process(process.pid).children(recursive=True)
                yield process, children
                assert wait_until(lambda: all(map(has_exited, children)), 3)
                assert list(Path(socket_directory).iterdir()) == []
            finally:
                process.kill()


@pytest.mark.parametrize(
    ("name", "transport"), list(zip(WORKER_NAMES, ["ipc", "tcp", "ipc", "tcp", "ipc"], strict=True))
)
def test_a_killed_worker_ends_the_run_with_an_error(store, tmp_path, name, transport):
    with replay_until_accept(tmp_path, transport) as (process, children):
        next(child for child in children if child.cmdline()[-1] == name).kill()
        kill_time = time.monotonic()
        output, errors = process.communicate(timeout=10)
        assert time.monotonic() - kill_time < 2
        assert process.returncode == 2
        assert errors.splitlines()[-1].startswith(f"rtsv: error: the {name} worker died")
        assert '"final"' not in output


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_run_with_its_exit_status(store, tmp_path, signal_number):
    with replay_until_accept(tmp_path) as (process, _):
        process.send_signal(signal_number)
        assert process.wait(5) == (-signal_number if signal_number == signal.SIGKILL else 128 + signal_number)
        assert "Traceback" not in process.stderr.read()
        if signal_number == signal.SIGINT:
            assert parse_json_lines(process.stdout.read())[-1]["event"] == "final"


def test_a_closed_output_pipe_ends_the_run_silently(store, tmp_path):
    with replay_until_accept(tmp_path) as (process, _):
        process.stdout.close()
        assert process.wait(5) == 141
        assert process.stderr.read() == ""
