import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import rtsv
from tests.support import (
    DEMO_DIRECTORY,
    TARGET_FILE,
    assert_error,
    build_command,
    build_search_job,
    enrol_clip,
    run_cli,
)

NAMES = [
    "../x",
    "/etc/x",
    "a/b\\c",
    ".",
    "CON",
    "José",
    "Jose\u0301",
    "josé",
    "\x1b[2Jx\n",
    "=1+1",
    "-x",
    "名" * 200,
    "a\0b",
]


def list_files(store):
    return {path for path in store.folder.rglob("*") if path.is_file()}


def test_any_text_is_a_distinct_name(empty_store, tmp_path):
    for count, name in enumerate(NAMES, 1):
        empty_store.save(name, enrol_clip("classic"))
        assert len(empty_store) == count
    assert list(rtsv.Store(empty_store.folder)) == sorted(NAMES)
    assert list(tmp_path.iterdir()) == [empty_store.folder]
    assert all(path.stat().st_mode & 0o077 == 0 for path in [empty_store.folder, *empty_store.folder.rglob("*")])
    listing = run_cli("speakers").stdout
    assert "\x1b" not in listing
    assert len(listing.splitlines()) == 1 + len(NAMES)


@pytest.mark.parametrize("name", ["", "  ", "x" * 201, "\udc80"])
def test_an_invalid_name_is_refused(empty_store, name):
    with pytest.raises(rtsv.RtsvError, match="name"):
        empty_store[name] = enrol_clip()


def test_a_store_is_a_mapping(store):
    assert store.get("nobody") is None
    assert rtsv.verify(store["owner"], TARGET_FILE).llr == rtsv.verify(enrol_clip(), TARGET_FILE).llr
    with pytest.raises(KeyError):
        del store["nobody"]
    with pytest.raises(rtsv.RtsvError, match="already enrolled"):
        store.save("owner", enrol_clip())


def test_removing_a_speaker_removes_all_their_data(store):
    (path,) = store.list_voiceprint_files()
    path.with_name(path.name + ".partial").write_bytes(path.read_bytes())
    del store["owner"]
    assert {path.suffix for path in list_files(store)} <= {".model", ""}


def test_a_store_keeps_the_model_and_its_own_calibration(empty_store):
    model = rtsv.load_model("classic").changed({"relevance": 8})
    empty_store["a"] = rtsv.enroll(TARGET_FILE, model=model)
    empty_store.save_model(model.replace_calibration(rtsv.load_model("classic").calibration))
    empty_store["b"] = rtsv.enroll(TARGET_FILE, model=model)
    assert all(v.model.id == model.id and v.model.calibration for v in rtsv.Store(empty_store.folder).values())


def test_corruption_is_reported_and_the_speaker_can_still_be_removed(store):
    (path,) = store.list_voiceprint_files()
    store["other"] = enrol_clip()
    data = bytearray(path.read_bytes())
    data[5000] ^= 1
    path.write_bytes(data)
    with pytest.raises(rtsv.RtsvError, match="checksum"):
        store["owner"]
    listing = run_cli("speakers")
    assert (listing.returncode, "other" in listing.stdout, path.name in listing.stderr) == (2, True, True)
    del store["owner"]
    assert list(store) == ["other"]


def test_a_full_disk_loses_nothing(store, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in list_files(store)}
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    for other in (enrol_clip(name="stranger-1"), enrol_clip("classic")):
        with pytest.raises(rtsv.RtsvError, match="No space"):
            store["owner"] = other
    assert {path: path.read_bytes() for path in list_files(store)} == before


def test_a_kill_while_writing_loses_nothing(store):
    script = "import rtsv, sys; s = rtsv.Store(sys.argv[1]); v = s['owner']; print(flush=True)\n"
    script += "while True: s['owner'] = v; s.save_model(v.model)"
    for attempt in range(8):
        with subprocess.Popen([sys.executable, "-c", script, store.folder], stdout=subprocess.PIPE) as writer:
            writer.stdout.readline()
            time.sleep(0.01 + 0.0037 * attempt)
            writer.kill()
        assert writer.returncode == -signal.SIGKILL
        assert rtsv.Store(store.folder)["owner"].to_bytes() == enrol_clip().to_bytes()


def test_concurrent_enrolments_lose_no_update(store):
    def run_enrolment(arguments):
        return subprocess.run(build_command("enroll", *arguments), capture_output=True, check=False).returncode

    with ThreadPoolExecutor(4) as pool:
        codes = list(pool.map(run_enrolment, [("owner", TARGET_FILE, "--add")] * 2 + [("new", TARGET_FILE)] * 2))
    assert sorted(codes) == [0, 0, 0, 2]
    assert (store["owner"].sessions, store["new"].sessions) == (3, 1)


def test_a_corrupt_file_blocks_no_other_speaker_and_its_speaker_is_not_misidentified(store):
    (path,) = store.list_voiceprint_files()
    store["him"] = enrol_clip(name="stranger-2")
    path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    (store.folder / "models" / "._x.model").write_bytes(b"\0\5\26\7")
    assert (run_cli("speakers").returncode, run_cli("identify", TARGET_FILE).returncode) == (0, 0)
    intact = build_search_job(store).search[0]

    path.write_bytes(path.read_bytes()[:-50])
    intact_process, corrupt_process = (
        run_cli("identify", DEMO_DIRECTORY / "stranger-2.opus"),
        run_cli("identify", TARGET_FILE),
    )
    assert (intact_process.returncode, intact_process.stdout.split()[:2], corrupt_process.returncode) == (
        0,
        ["accept", "him"],
        3,
    )
    assert "the voiceprint of 'owner' cannot be read" in corrupt_process.stderr
    assert_error(run_cli("verify", "owner", TARGET_FILE), "'owner' cannot be read")
    assert (list(store), len(store), list(dict(store))) == (["him"], 1, ["him"])
    search = build_search_job(store).search[0]
    assert search["accept"] + search["log_guest_odds"] > intact["accept"] + intact["log_guest_odds"]


def _enrol_in_a_worker(store, name):
    store[name] = store["owner"]
    return len(store)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_store_can_be_passed_to_workers_by_pickle_or_by_fork(store):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(_enrol_in_a_worker, store, "spawned").result() == 2
    with store.hold_lock():
        child = multiprocessing.get_context("fork").Process(target=_enrol_in_a_worker, args=(store, "forked"))
        child.start()
        child.join(0.5)
        assert "forked" not in store
    child.join(10)
    assert (child.exitcode, "forked" in store) == (0, True)


def test_an_empty_directory_name_writes_nothing(tmp_path):
    assert_error(run_cli("enroll", "her", TARGET_FILE, "--store", "", cwd=tmp_path), "empty")
    assert_error(run_cli("speakers", "--store", "", cwd=tmp_path), "empty")
    assert list(tmp_path.iterdir()) == []


def test_an_unreadable_store_raises_instead_of_appearing_empty(tmp_path):
    (tmp_path / "file").touch()
    for arguments in (["speakers"], ["identify", TARGET_FILE], ["verify", "her", TARGET_FILE]):
        assert_error(run_cli(*arguments, "--store", tmp_path / "file"), "Not a directory")
