import numpy as np
import pytest

import rtsv
from rtsv.compiler.program import compile_stages
from rtsv.execution.executor import Executor
from rtsv.frontend.hop_buffer import HopBuffer
from rtsv.frontend.stages import build_vad_stages
from rtsv.kernel.records import as_words
from rtsv.models.presets import CLASSIC
from rtsv.runtime.job import build_enrolment_job
from rtsv.runtime.programs import get_hop_fields
from tests.support import build_search_job, enrol_clip, for_each_model, load_clip, make_noise


def test_two_writers_of_one_field_are_rejected():
    with pytest.raises(TypeError, match="level_db has two writers"):
        compile_stages([*build_vad_stages(CLASSIC), build_vad_stages(CLASSIC)[-1]], get_hop_fields(CLASSIC))


@for_each_model
@pytest.mark.parametrize("enrolling", [False, True])
def test_each_stage_writes_only_its_own_fields(model, enrolling):
    job = build_enrolment_job(enrol_clip(model).model) if enrolling else build_search_job(enrol_clip(model))
    executor, recipe = Executor(job.program, job.search, job.templates), job.model.recipe
    buffer, written = (
        HopBuffer(recipe, job.program.hop_type, 8000, 1),
        {stage.name: set() for stage in job.program.stages},
    )

    def snapshot_fields(hops):
        records = {"hop": hops, "evidence": executor.evidence, "trials": executor.trials, "state": executor.state}
        return {
            (key, name): r[name].tobytes() for key, r in records.items() for name in r.dtype.names if name != "evidence"
        }

    for hops in buffer.split_hops(np.concatenate([load_clip()[:12000], make_noise(0.6)])):
        before = snapshot_fields(hops)
        for row, stage in enumerate(job.program.stages):
            executor.run_table(executor.table[row : row + 1], as_words(hops))
            after = snapshot_fields(hops)
            written[stage.name] |= {key for key in after if after[key] != before[key]}
            before = after
    for stage in job.program.code.stages:
        declared = {
            (key, stage.field_map.get(n, n)) for key in ("hop", "evidence", "trials") for n, *_ in getattr(stage, key)
        }
        assert written[stage.name] <= {*declared, ("state", stage.name)}, stage.name
    assert sum(map(bool, written.values())) >= len(written) - 1


def test_a_setting_that_affects_only_verdicts_does_not_change_a_new_models_id():
    first = rtsv.load_model("classic")
    new = rtsv.Model(first.recipe, first.arrays)
    assert new.changed({"memory_seconds": 5}).id == new.id
    assert first.changed({"memory_seconds": 5}).id != first.id
    assert rtsv.Model.from_bytes(new.changed({"memory_seconds": 5}).to_bytes()).recipe.memory_seconds == 5
    assert rtsv.Model(first.recipe.replace_settings({"floor_db": -50}), first.arrays).id != new.id
