"""Verification accuracy on commands that went through Home Assistant's automatic gain and noise suppression.

It needs `pyspeex-noise`, the library that Home Assistant uses for both. Enrolments are unprocessed, as the page's are.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
from pyspeex_noise import AudioProcessor

from benchmarks.common import WIDE_RATE, format_percentage, make_source_factory, print_table
from benchmarks.speaker_pool import try_enrol
from rtsv.audio.files import load_samples
from rtsv.evaluation.metrics import compute_eer
from rtsv.evaluation.scoring import score_pairs
from rtsv.evaluation.trials import read_trials
from rtsv.scoring.records import ACCEPT

COMMAND_SECONDS, CHUNK_SAMPLES = 3, 160
# Home Assistant's `auto_gain_dbfs` (0-31) and `noise_suppression_level` (0-4).
SETTINGS = {"Unprocessed": (0, 0), "Gain": (15, 0), "Noise suppression": (0, 2), "Both": (15, 2)}


def enhance_audio(samples, auto_gain, noise_suppression):
    """Return `samples` as 16-bit audio, processed as by Home Assistant's `MicroVadSpeexEnhancer`."""
    pcm = np.rint(np.clip(samples, -1, 1) * 32767).astype("<i2")
    chunks = pcm[: len(pcm) // CHUNK_SAMPLES * CHUNK_SAMPLES].reshape(-1, CHUNK_SAMPLES)
    if auto_gain or noise_suppression:
        processor = AudioProcessor(300 * auto_gain, -15 * noise_suppression)
        chunks = [np.frombuffer(processor.Process10ms(chunk.tobytes()).audio, "<i2") for chunk in chunks]
    return np.concatenate(chunks) / np.float32(32768)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", type=Path, nargs="+", help="trial lists with one file per enrolment")
    parser.add_argument("--model", default="robust")
    parser.add_argument("--gain-db", type=float, default=0, help="applied to the commands first; -25 is a distant one")
    arguments = parser.parse_args()
    enrol_file = functools.cache(lambda path: try_enrol(load_samples(path, WIDE_RATE), arguments.model))
    rows = []
    for list_path in arguments.lists:
        trials, cells = read_trials(list_path), []
        speakers = {name: enrol_file(path) for name, (path,) in trials.enrolments.items()}
        commands = [
            load_samples(path, WIDE_RATE)[: COMMAND_SECONDS * WIDE_RATE] * 10 ** (arguments.gain_db / 20)
            for path in trials.tests.values()
        ]
        is_enrolled = np.array([voiceprint is not None for voiceprint in speakers.values()])[trials.enrolment_indices]
        is_target = trials.is_target[is_enrolled]
        for setting in SETTINGS.values():
            tests = [make_source_factory(enhance_audio(samples, *setting), WIDE_RATE) for samples in commands]
            scores = score_pairs(
                speakers, tests, trials.enrolment_indices[is_enrolled], trials.test_indices[is_enrolled]
            )
            is_accepted = scores.verdict == ACCEPT
            rates = compute_eer(scores.llr, is_target), is_accepted[is_target], is_accepted[~is_target]
            cells.append(" / ".join(map(format_percentage, rates)))
        rows.append([list_path.stem, *cells])
    print_table("EER / targets accepted / impostors accepted", ["List", *SETTINGS], rows)


if __name__ == "__main__":
    main()
