import dataclasses
import gc
import itertools
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rtsv
from rtsv.runtime import templates
from rtsv.runtime.job import build_search_jobs
from tests.bus.test_bus import run_on_bus
from tests.runtime.test_verification import push_hops
from tests.support import IMPOSTOR_FILE, TARGET_FILE, enrol_clip, load_clip, make_noise

CONVERSATION = np.concatenate(
    [load_clip(), make_noise(1), load_clip("stranger-2"), make_noise(2.5), load_clip("stranger-1")]
)


def test_speakers_is_an_immutable_picklable_mapping(store):
    speakers = rtsv.Speakers(store)
    store["later"] = enrol_clip()
    assert list(speakers) == list(pickle.loads(pickle.dumps(speakers))) == ["owner"]
    assert rtsv.identify(speakers, TARGET_FILE) == rtsv.identify({"owner": enrol_clip()}, TARGET_FILE)
    with pytest.raises(TypeError):
        speakers["other"] = enrol_clip()
    with pytest.raises(rtsv.RtsvError, match="mapping"):
        rtsv.Speakers({"a": "b"})


def test_a_stream_shares_the_templates_and_builds_none(monkeypatch):
    speakers = rtsv.Speakers({str(i): dataclasses.replace(enrol_clip()) for i in range(100)})
    monkeypatch.setattr(templates, "get_template", None)
    (job,) = build_search_jobs(speakers)
    assert np.shares_memory(job.create_executor().templates, speakers.groups[0].templates)


def test_threads_that_share_speakers_get_identical_results():
    speakers = rtsv.Speakers({"ada": enrol_clip(), "bob": enrol_clip(name="stranger-2")})
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda _: push_hops(speakers, CONVERSATION), range(12)))
    assert runs == [push_hops(speakers, CONVERSATION)] * 12


def test_voiceprints_share_their_model_and_a_deleted_one_is_freed():
    data = enrol_clip().to_bytes()
    first, second = rtsv.Voiceprint.from_bytes(data), rtsv.Voiceprint.from_bytes(data)
    assert first.model is second.model
    assert rtsv.verify(first, TARGET_FILE)
    reference = weakref.ref(first)
    del first
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("other_model", ["classic", "cohort"])
def test_speakers_of_different_models_are_searched_in_one_call_and_on_the_bus(other_model):
    speakers = {"bob": enrol_clip(other_model, "stranger-2"), "ada": enrol_clip()}
    assert [rtsv.identify(speakers, load_clip(n), 8000).name for n in ("owner", "stranger-2")] == ["ada", "bob"]
    impostor = rtsv.identify(speakers, IMPOSTOR_FILE)
    assert (impostor.name, set(impostor.llrs)) == (None, {"ada", "bob"})

    results = push_hops(speakers, CONVERSATION)
    utterances = [utterance for result in results for utterance in result.utterances]
    assert list(dict.fromkeys(result.name for result in results)) == [None, "ada", "bob"]
    assert list(dict.fromkeys(utterance.name for utterance in utterances if utterance)) == ["ada", "bob"]
    assert all(one.end_seconds <= other.start_seconds for one, other in itertools.pairwise(utterances))
    runs = [run_on_bus(build_search_jobs(speakers), CONVERSATION, batch_hops=batch_hops)[1] for batch_hops in (1, 128)]
    assert runs[0] == runs[1]
    assert [result for kind, result in runs[0] if kind == "utterance"] == utterances
    assert runs[0][-1].result == results[-1]._replace(utterances=())
