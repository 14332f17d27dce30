import pytest

import rtsv
from rtsv.scoring.windows import HOPS
from tests.support import IMPOSTOR_FILE, TARGET_FILE, assert_error, enrol_clip, load_clip, run_cli


def get_longest_turn(store, name):
    return max(rtsv.segments(store, load_clip(name), 8000, learnable=True), key=lambda turn: turn.speech_seconds)


def test_a_labelled_turn_is_verified_added_and_reverted(store):
    before = store["owner"].to_bytes()
    with pytest.raises(rtsv.EnrolmentError, match="someone else"):
        rtsv.learn(store, "owner", get_longest_turn(store, "stranger-1"))
    with pytest.raises(rtsv.RtsvError, match="learnable=True"):
        rtsv.learn(store, "owner", rtsv.verify(store, TARGET_FILE))
    rtsv.learn(store, "owner", get_longest_turn(store, "owner"))
    assert rtsv.verify(store, TARGET_FILE).score > rtsv.verify(enrol_clip(), TARGET_FILE).score
    store.undo("owner")
    assert store["owner"].to_bytes() == before


def test_the_cli_adds_an_excerpt_and_reverts_it(store):
    assert_error(run_cli("enroll", "owner", IMPOSTOR_FILE, "--add", "--end", 6), "someone else")
    assert run_cli("enroll", "owner", TARGET_FILE, "--add", "--start", 1, "--end", 4).returncode == 0
    assert store["owner"].speech_seconds == pytest.approx(enrol_clip().speech_seconds + 2.7, abs=0.4)
    assert run_cli("speakers", "undo", "owner").returncode == 0
    assert_error(run_cli("speakers", "undo", "owner"), "nothing has been added")
    run_cli("enroll", "owner", TARGET_FILE, "--add")
    del store["owner"]
    assert {path.suffix for path in store.folder.rglob("*")} == {"", ".model"}


def test_unlabelled_turns_have_bounded_weight_and_exclude_impostors(store):
    target_turn, impostor_turn = get_longest_turn(store, "owner"), get_longest_turn(store, "stranger-1")
    assert not rtsv.learn_if_sure(store, impostor_turn)
    assert not rtsv.learn_if_sure(store, impostor_turn._replace(name="owner", probability=1.0))  # it is rescored
    assert all(rtsv.learn_if_sure(store, target_turn) for _ in range(30))
    hop_count_ratio = store["owner"].arrays["all_sums"][HOPS] / enrol_clip().arrays["all_sums"][HOPS]
    assert hop_count_ratio == pytest.approx(1.25, abs=1e-3)
    assert not rtsv.verify(store, IMPOSTOR_FILE)
