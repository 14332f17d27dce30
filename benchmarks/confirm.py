"""What confirmation costs live: CPU against a sliding large model, and the small model's hop latency."""

import time

import numpy as np

import rtsv
from benchmarks.common import NARROW_RATE, load_sessions, make_parser, print_table
from rtsv.audio.source import Block, Source
from rtsv.bus.messages import DATA
from rtsv.bus.supervisor import Bus, prepare_playback
from rtsv.confirm.large_model import DEFAULT_LARGE_MODEL, load_large_model
from rtsv.frontend.resample import Resampler
from rtsv.frontend.settings import WIDEBAND_RATE
from rtsv.runtime.job import build_search_jobs

REPEAT_COUNT = 4


def measure_live_run(voiceprint, samples, confirm):
    """Replay `samples` in real time, and return the process's CPU seconds and each hop's latency."""
    configs, source = prepare_playback(
        build_search_jobs(voiceprint, confirm=confirm), Source(WIDEBAND_RATE, iter([Block(samples)])), fast=False
    )
    with Bus(configs) as bus:
        start_time = time.process_time()
        latencies = [time.monotonic() - message.time for (message,) in bus.run(source) if message.kind == DATA]
        return time.process_time() - start_time, latencies


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--confirm-model", default=DEFAULT_LARGE_MODEL)
    parser.add_argument("--seconds", type=int, default=10)
    arguments = parser.parse_args()
    large_model, speech = load_large_model(arguments.confirm_model), load_sessions(arguments.manifest)[0][1]
    systems = {"robust": False, "robust with --confirm": large_model}
    voiceprints = {
        name: rtsv.enroll(speech[: 30 * NARROW_RATE], NARROW_RATE, confirm=confirm) for name, confirm in systems.items()
    }
    wideband_samples = Resampler(NARROW_RATE, WIDEBAND_RATE)(
        speech[30 * NARROW_RATE :][: arguments.seconds * NARROW_RATE]
    )
    cpu_seconds, latencies, sliding_window_seconds = dict.fromkeys(systems, 0.0), {name: [] for name in systems}, 0.0
    for _ in range(REPEAT_COUNT):  # interleaved, since a shared machine's speed drifts
        start_time = time.process_time()
        for end in range(24000, len(wideband_samples), 1600):
            large_model.embed(wideband_samples[end - 24000 : end])
        sliding_window_seconds += time.process_time() - start_time
        for name, confirm in systems.items():
            seconds, run_latencies = measure_live_run(voiceprints[name], wideband_samples, confirm)
            cpu_seconds[name] += seconds
            latencies[name] += run_latencies
    cpu_seconds["what confirmation adds"] = cpu_seconds["robust with --confirm"] - cpu_seconds["robust"]
    cpu_seconds["the large model over 1.5 s every 100 ms"] = sliding_window_seconds
    rows = [
        [
            name,
            f"{seconds / REPEAT_COUNT / arguments.seconds:.1%}",
            f"{seconds / sliding_window_seconds:.2f}",
            *(
                f"{1000 * np.quantile(latencies[name], quantile):.2f}" if name in systems else ""
                for quantile in (0.5, 0.99)
            ),
        ]
        for name, seconds in cpu_seconds.items()
    ]
    print_table(
        "Live, on the bus", ["System", "Share of a core", "Against sliding", "Hop latency p50, ms", "p99, ms"], rows
    )


if __name__ == "__main__":
    main()
