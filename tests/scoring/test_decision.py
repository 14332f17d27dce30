"""The hysteresis of the running verdict, given synthetic LLRs. The accept threshold is 2."""

import numpy as np
import pytest

from rtsv.kernel.records import aligned_zeros
from rtsv.scoring.records import ACCEPT, RECENT
from tests.support import build_search_job, enrol_clip


@pytest.mark.parametrize(
    ("llrs", "expected"),
    [
        ([1.9, 2.01, 0.1, -0.1, 1.9], [0, 1, 1, 0, 0]),  # a low-scoring target is held while its LLR is positive
        ([9, 1.1, 0.9], [1, 1, 0]),  # a large drop releases it earlier
        ([4, 0.7, 0.5], [1, 1, 0]),
        ([9, 0.1, 2.01, 0.1], [1, 0, 1, 1]),  # the next accept resets the peak
    ],
)
def test_the_release_threshold_depends_on_the_drop_from_the_peak(llrs, expected):
    job, actual = build_search_job(enrol_clip("classic")), []
    job.search[["accept", "stream_offset", "reject"]] = (1.5, 0.5, 0)
    executor, hops = job.create_executor(job.program.slice_by_name("decision")), aligned_zeros(1, job.program.hop_type)
    executor.evidence["due"][RECENT], executor.evidence["speech_seconds"] = 1, 5
    for llr in llrs:
        executor.trials["llr"], executor.trials["domain_weight"] = llr, 1
        executor.run(hops)
        actual.append(hops["recent"]["verdict"][0] == ACCEPT)
    assert np.array_equal(actual, expected)
