"""The time and memory of one long diarization. It runs in a process of its own, which imports only rtsv.

`python -m benchmarks.meeting_scaling MODEL HOURS FILE...` repeats the files, and prints the figures as JSON.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import rtsv
from rtsv.audio.files import open_audio
from rtsv.audio.pacing import trim_source
from rtsv.audio.source import Source


def main(model, hours, *paths):
    rtsv.diarize(paths[0], model=model)  # loads the kernels
    blocks = (block for path in itertools.cycle(paths) for block in open_audio(path).blocks)
    source = trim_source(Source(open_audio(paths[0]).sample_rate, blocks), 0, 3600 * float(hours))
    start_time = time.process_time()
    turns = rtsv.diarize(source, model=model)
    cpu_seconds = time.process_time() - start_time
    # Unlike getrusage, this peak does not include that of the parent process.
    megabytes = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    print(json.dumps([cpu_seconds, megabytes, len({turn.label for turn in turns})]))


if __name__ == "__main__":
    main(*sys.argv[1:])
