"""Diarization of staged meetings and real calls, against Resemblyzer; also noise, guests, `segments` and `compare`.

Errors are those of `pyannote.metrics`, with a collar of 0.5 s in all and overlapped speech scored.
"""

import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from pyannote.core import Annotation, Segment, Timeline
from pyannote.database.util import load_rttm
from pyannote.metrics.diarization import DiarizationErrorRate
from threadpoolctl import threadpool_limits

import rtsv
from benchmarks import scenes
from benchmarks.common import WIDE_RATE, format_percentage, make_wideband_parser, print_table
from benchmarks.shared_channels import make_rooms
from benchmarks.speaker_pool import SpeakerPool, generate_silence, run_cases
from benchmarks.staged_meetings import write_meetings

PARTS = ("accuracy", "peer", "scaling", "noise", "segments", "guests", "compare")


def read_reference(path):
    return next(iter(load_rttm(path.with_suffix(".rttm")).values()))


def diarize_live(model, samples, rate):
    diarizer = rtsv.Diarizer(rate, model=model)
    chunks = (samples[start : start + rate // 10] for start in range(0, len(samples), rate // 10))
    return [turn for chunk in chunks for turn in diarizer.push(chunk)] + diarizer.finish()


def evaluate_system(diarize, paths):
    """Return the error rate of `diarize` over `paths`, how often its count is right, and its CPU seconds an hour."""
    metric, is_count_right, cpu_seconds, hours = DiarizationErrorRate(collar=0.5), [], 0, 0
    for path in paths:
        (samples, rate), reference, hypothesis = (
            soundfile.read(path, dtype="float32"),
            read_reference(path),
            Annotation(),
        )
        start_time = time.process_time()
        turns = diarize(samples, rate)
        cpu_seconds, hours = cpu_seconds + time.process_time() - start_time, hours + len(samples) / rate / 3600
        for start, end, label, *_ in turns:
            hypothesis[Segment(start, end)] = label
        metric(reference, hypothesis, uem=Timeline([Segment(0, len(samples) / rate)]))
        is_count_right.append(len(hypothesis.labels()) == len(reference.labels()))
    parts = " / ".join(
        f"{metric[name] / metric['total']:.1%}" for name in ("missed detection", "false alarm", "confusion")
    )
    return [f"{abs(metric):.1%}", parts, format_percentage(is_count_right), f"{cpu_seconds / hours:.1f}"]


def print_comparison(title, systems, recording_sets):
    samples, rate = soundfile.read(next(iter(recording_sets.values()))[0], 10 * WIDE_RATE, dtype="float32")
    for diarize in systems.values():
        diarize(samples, rate)  # loads the kernels
    rows = [
        [f"{len(paths)} {kind}", name, *evaluate_system(diarize, paths)]
        for kind, paths in recording_sets.items()
        for name, diarize in systems.items()
    ]
    header = ["Recordings", "System", "Error", "Missed / false / confused", "Count right", "CPU seconds an hour"]
    print_table(title, header, rows)


def measure_scaling(model_name, paths, hours):
    """Yield the time and the peak memory for `hours` and for a tenth of it, each in a process of its own."""
    for duration in (hours / 10, hours):
        command = [sys.executable, "-m", "benchmarks.meeting_scaling", model_name, str(duration), *paths]
        output = subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
        cpu_seconds, megabytes, count = json.loads(output)
        yield [f"{duration:g}", f"{cpu_seconds:.1f}", f"{megabytes:.0f}", count]


def measure_comparisons(pool, case_count):
    """Yield the verdicts of `compare` on two sessions of one speaker, and on two speakers of one sex."""

    def run_case(rng, durations):
        first_index, second_index = pool.sample_target_pair(rng)
        first = pool.sample_speech(first_index, durations[0], rng)
        others = (
            pool.sample_speech(index, durations[1], rng)
            for index in (second_index, pool.sample_impostor(rng, first_index))
        )
        return [bool(rtsv.compare(first, other, WIDE_RATE, model=pool.model)) for other in others]

    for durations in ((1, 1), (2, 2), (4, 4)):
        rates = run_cases(functools.partial(run_case, durations=durations), 3 * case_count, "Comparisons").T
        label = "`compare` on {} s and {} s: one speaker / two speakers accepted".format(*durations)
        yield label, " / ".join(map(format_percentage, rates)), ""


def measure_guest_names(rooms, pool, case_count):
    """Yield the speech that `diarize` names as the owner, when a guest of their sex says 1 to 3 s in the same room."""

    def run_case(rng):
        enrolment_index, test_index = pool.sample_target_pair(rng)
        owner = pool.sample_speech(test_index, 20, rng)
        guest = pool.sample_speech(pool.sample_impostor(rng, test_index), rng.uniform(1, 3), rng)
        gap = generate_silence(rng.uniform(0, 1), rng)
        parts = [owner[: len(owner) // 2], gap, guest, gap, owner[len(owner) // 2 :]]
        samples = rooms[rng.integers(len(rooms))](np.concatenate(parts), int(rng.integers(2**31)))
        turns = rtsv.diarize(
            samples, WIDE_RATE, speakers={"owner": pool.voiceprints[enrolment_index]}, model=pool.model
        )
        ends = np.cumsum([len(part) for part in parts]) / WIDE_RATE
        named, labelled = (
            Timeline([Segment(*turn[:2]) for turn in each]) for each in ([turn for turn in turns if turn.name], turns)
        )
        return [
            timeline.crop(Timeline(segments)).duration()
            for segments in ([Segment(ends[1], ends[2])], [Segment(0, ends[0]), Segment(ends[3], ends[4])])
            for timeline in (named, labelled)
        ]

    named_seconds, labelled_seconds = run_cases(run_case, case_count // 2, "Guests").sum(0).reshape(2, 2).T
    label = "`diarize`: a guest's 1-3 s / the owner's speech, given the owner's name"
    yield label, " / ".join(f"{rate:.1%}" for rate in named_seconds / labelled_seconds), ""


def measure_noise(model, directory):
    """Yield each noise file of `directory`, and how many of its excerpts of 5 s `diarize` refuses."""
    for path in sorted(directory.iterdir()):
        samples, rate = soundfile.read(path, dtype="float32")
        starts, refused_count = range(0, len(samples) - 5 * rate + 1, 5 * rate), 0
        for start in starts:
            try:
                rtsv.diarize(samples[start : start + 5 * rate], rate, model=model)
            except rtsv.RtsvError:
                refused_count += 1
        yield [path.stem, f"{refused_count} of {len(starts)}"]


def main():
    parser = make_wideband_parser(__doc__)
    parser.add_argument("--calls", type=Path, help="a directory of real calls, each with its RTTM")
    parser.add_argument("--meetings", type=int, default=49, help="and as many recordings of one person")
    parser.add_argument("--peer-step", type=int, default=6, help="the peer runs on one meeting and call in this many")
    parser.add_argument("--hours", type=float, default=10)
    parser.add_argument("--cache", type=Path, help="a directory that keeps the staged audio")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    model = rtsv.load_model(arguments.model)
    systems = {"`diarize`": functools.partial(rtsv.diarize, model=model)}
    with tempfile.TemporaryDirectory() as temporary_directory, threadpool_limits(1):
        stage = functools.partial(write_meetings, arguments.manifest, arguments.cache or Path(temporary_directory))
        meetings = stage(list(itertools.islice(itertools.cycle(range(2, 9)), arguments.meetings)))
        recordings = {"meetings": meetings} | (
            {"calls": sorted(arguments.calls.glob("*.flac"))} if arguments.calls else {}
        )
        if "accuracy" in arguments.only:
            print_comparison(
                "Diarization", systems | {"`Diarizer`": functools.partial(diarize_live, model)}, recordings
            )
            print_comparison("One person", systems, {"recordings": stage([1] * arguments.meetings)})
        if "peer" in arguments.only:
            from benchmarks.spectral_baseline import load_diarizer

            subsets = {kind: paths[:: arguments.peer_step] for kind, paths in recordings.items()}
            print_comparison("Against the peer", systems | {"Resemblyzer": load_diarizer()}, subsets)
        if "scaling" in arguments.only:
            rows = measure_scaling(arguments.model, meetings[6:7] or meetings[:1], arguments.hours)
            print_table("One meeting, repeated", ["Hours", "CPU seconds", "Peak MB", "Speakers"], list(rows))
    if "noise" in arguments.only:
        rows = measure_noise(model, arguments.manifest.parent / "noise" / arguments.manifest.stem)
        print_table("Noise alone", ["Noise", "Excerpts refused"], list(rows))
    measures = {
        "segments": (scenes.measure_conversations,),
        "guests": (functools.partial(measure_guest_names, make_rooms(arguments.manifest, 6)),),
        "compare": (measure_comparisons,),
    }
    if selected := [measure for part in arguments.only for measure in measures.get(part, ())]:
        pool = SpeakerPool(arguments.manifest, model)
        rows = [row for measure in selected for row in measure(pool, arguments.cases)]
        print_table("Scenes", ["Scene", "Result", "Goal"], rows)


if __name__ == "__main__":
    main()
