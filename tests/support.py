"""Audio, voiceprints and helpers that many tests share."""

import functools
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

import rtsv
from rtsv.audio.files import load_samples
from rtsv.runtime.job import build_search_jobs
from rtsv.storage.model import DEMO_DIRECTORY, SHIPPED_MODELS

ROOT = Path(__file__).parent.parent
CORPUS = ROOT.parent / "shared" / "corpus"
RELEASE_0_1, RELEASE_0_2, RELEASE_0_3 = (ROOT / "tests/storage/released" / name for name in ("0.1.0", "0.2.0", "0.3.0"))
needs_corpus = pytest.mark.usefixtures("corpus_directory")
# `compact` runs the same stages as `robust`, so only the tests of devices and of accuracy take it too.
for_each_model = pytest.mark.parametrize("model", [name for name in SHIPPED_MODELS if name != "compact"])
TARGET_FILE, ENROLMENT_FILE, IMPOSTOR_FILE = (
    str(DEMO_DIRECTORY / f"{name}.opus") for name in ("owner", "owner-enrol", "stranger-1")
)


def require_dependency(available, description):
    """Skip the test unless `available` is true. In CI, fail it instead."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")


def require_onnxruntime():
    require_dependency(importlib.util.find_spec("onnxruntime"), "the confirm extra")


def require_torch():
    require_dependency(importlib.util.find_spec("torch"), "the train extra")


@functools.cache
def _decode_clip(name, rate):
    return load_samples(DEMO_DIRECTORY / f"{name}.opus", rate)


def load_clip(name="owner", rate=8000):
    return _decode_clip(name, rate).copy()


@functools.cache
def enrol_clip(model="robust", name="owner-enrol"):
    return rtsv.enroll(load_clip(name), 8000, model)


def build_search_job(*arguments, **options):
    (job,) = build_search_jobs(*arguments, **options)
    return job


def list_stream_turns(speakers, audio, sample_rate=None):
    """Return the turns of `audio` as a stream reports them, each judged on its own speech."""
    return [turn._replace(speech=None) for turn in rtsv.segments(speakers, audio, sample_rate, learnable=True)]


def make_noise(seconds, rms=1e-4, seed=0):
    return (rms * np.random.default_rng(seed).standard_normal(int(8000 * seconds))).astype(np.float32)


def write_wav(path, samples, rate=8000, subtype="FLOAT"):
    soundfile.write(path, samples, rate, subtype)
    return str(path)


def build_command(*arguments, program="rtsv"):
    return [sys.executable, "-m", program, *map(str, arguments)]


def run_cli(*arguments, program="rtsv", stdin=b"", env=None, **options):
    process = subprocess.run(
        build_command(*arguments, program=program),
        input=stdin,
        capture_output=True,
        env={**os.environ, **(env or {})},
        check=False,
        timeout=300,
        **options,
    )
    process.stdout, process.stderr = process.stdout.decode(), process.stderr.decode()
    return process


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_error(process, *fragments):
    """Assert that `process` exited with status 2 and printed a one-line error that contains each of `fragments`."""
    lines = [line for line in process.stderr.splitlines() if not line.startswith(("Compiling", "Listening"))]
    assert process.returncode == 2, process.stderr
    assert len(lines) == 1, process.stderr
    assert "unexpected" not in lines[0]
    assert all(fragment in lines[0] for fragment in fragments), lines[0]


def wait_until(condition, timeout=10):
    """Poll `condition` until it returns a true value or the timeout expires, and return its last value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return value


def generate_mutations(data, count, seed=0):
    """Yield `count` corrupted copies of `data`: bytes are overwritten, deleted or inserted, or it is truncated."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        offset, random_bytes = int(len(data) * rng.random() ** 3), rng.bytes(rng.integers(1, 6))
        yield (
            data[:offset] + random_bytes + data[offset + len(random_bytes) :],
            data[:offset] + data[offset + len(random_bytes) :],
            data[:offset] + random_bytes + data[offset:],
            data[:offset],
        )[rng.integers(4)]
