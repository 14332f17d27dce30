"""The CPU time of each stage on the host."""

import functools
import time

import numpy as np

from rtsv.audio.files import load_samples
from rtsv.frontend.hop_buffer import HopBuffer
from rtsv.kernel.records import Floats, as_words
from rtsv.runtime.job import Job
from rtsv.storage.model import DEMO_DIRECTORY

_REPEAT_COUNT = 5


@functools.cache
def load_demo_speech(sample_rate: int) -> Floats:
    return load_samples(DEMO_DIRECTORY / "owner.opus", sample_rate)


def measure_stage_costs(job: Job, speech: Floats | None = None) -> dict[str, float]:
    """Return each stage's mean CPU seconds per hop of `speech`, with warm caches, as the minimum over several passes.

    A stage's cost is the time that it adds to the preceding stages, since later stages cannot run in isolation.
    """
    recipe, executor, stages = job.model.recipe, job.create_executor(), job.program.stages
    speech = load_demo_speech(recipe.sample_rate) if speech is None else speech
    hop_buffer = HopBuffer(recipe, job.program.hop_type, recipe.sample_rate, capacity=len(speech) // recipe.hop)
    min_seconds = np.full(len(stages) + 1, np.inf)
    hops = as_words(next(hop_buffer.split_hops(speech)))
    for _ in range(_REPEAT_COUNT):
        for stage_count in range(len(min_seconds)):
            executor.reset()
            hops_copy = hops.copy()
            start_time = time.thread_time()
            executor.run_table(executor.table[:stage_count], hops_copy)
            min_seconds[stage_count] = min(min_seconds[stage_count], (time.thread_time() - start_time) / len(hops))
    marginal_costs = np.diff(np.maximum.accumulate(min_seconds))
    return {stage.name: float(cost) for stage, cost in zip(stages, marginal_costs, strict=True)}
