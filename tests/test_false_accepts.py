"""The default model's false-accept rate, on a trial list small enough to run with every change."""

import csv

import numpy as np
import soundfile

import rtsv
from tests.support import CORPUS, needs_corpus


@needs_corpus
def test_false_accept_rate_is_near_one_percent_and_targets_are_accepted():
    with (CORPUS / "test.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if float(row["seconds"]) >= 40]
    rng, enrolled, test_segments = np.random.default_rng(0), {}, []
    for row in rows:
        samples, rate = soundfile.read(CORPUS / row["path"], 40 * 8000, dtype="float32")
        if row["speaker"] not in enrolled:
            enrolled[row["speaker"]] = row["sex"], rtsv.enroll(samples[: 30 * rate], rate, force=True)
        else:
            test_segments.append((row, samples[rng.integers(30 * rate) :][: 7 * rate]))
    accepted = {True: [], False: []}
    for row, samples in test_segments:
        for speaker, (sex, target) in enrolled.items():
            if sex == row["sex"]:
                accepted[speaker == row["speaker"]].append(bool(rtsv.verify(target, samples, rate)))
    assert len(accepted[False]) > 700
    assert np.mean(accepted[False]) <= 0.02
    assert np.mean(accepted[True]) >= 0.45
