"""Renaming and the undo history, also when a write fails or the process is killed."""

import copy
import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

import rtsv
from tests.support import RELEASE_0_3, enrol_clip


def build_version(sessions):
    return copy.replace(enrol_clip("classic"), sessions=sessions)


@pytest.fixture
def history_store(empty_store):
    """A store in which `ada` has three sessions, and the undo history has two and one."""
    empty_store["ada"] = build_version(1)
    for sessions in (2, 3):
        empty_store.update_with_undo("ada", build_version(sessions))
    return empty_store


def undo_all(store, name):
    """Undo until nothing is left, and return the session count of each version, starting with the current one."""
    session_counts = [store[name].sessions]
    while True:
        try:
            store.undo(name)
        except rtsv.RtsvError:
            return session_counts
        session_counts.append(store[name].sessions)


def generate_killed_stores(store, operation, tmp_path, monkeypatch):
    """Run `operation`, and return a copy of `store` from before each file system change, as a kill would leave it."""
    snapshots, indices = [], itertools.count()

    def wrap_method(method):
        def snapshot_and_call(*arguments, **options):
            snapshots.append(rtsv.Store(shutil.copytree(store.folder, tmp_path / f"killed-{next(indices)}")))
            return method(*arguments, **options)

        return snapshot_and_call

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, wrap_method(getattr(Path, name)))
        operation()
    return snapshots


def test_rename_keeps_the_undo_history(history_store):
    history_store.rename("ada", "Ada L")
    assert undo_all(history_store, "Ada L") == [3, 2, 1]
    assert list(history_store) == ["Ada L"]


def test_versions_can_be_counted_and_read(history_store):
    history_store.rename("ada", "eve")
    assert [history_store.count_versions(name) for name in ("eve", "ada")] == [2, 0]
    assert [version.sessions for version in history_store.iter_versions("eve")] == [2, 1]


def test_rename_keeps_the_history_of_a_released_store(tmp_path):
    original, renamed = (rtsv.Store(shutil.copytree(RELEASE_0_3 / "store", tmp_path / name)) for name in "ab")
    renamed.rename("bob", "rob")
    expected = undo_all(original, "bob")
    assert (undo_all(renamed, "rob"), len(expected)) == (expected, 3)


def test_a_kill_during_rename_leaves_one_name_with_its_history(history_store, tmp_path, monkeypatch):
    stores = generate_killed_stores(history_store, lambda: history_store.rename("ada", "eve"), tmp_path, monkeypatch)
    names = set()
    for store in stores:
        voiceprints, errors = store.scan_voiceprints()
        assert (len(voiceprints), errors) == (1, [])
        (name,) = voiceprints
        names.add(name)
        store[other_name := "ada" if name == "eve" else "eve"] = build_version(9)
        assert (undo_all(store, other_name), undo_all(store, name)) == ([9], [3, 2, 1])
    assert names == {"ada", "eve"}


def test_removal_after_a_killed_rename_leaves_no_voiceprint_data(history_store, tmp_path, monkeypatch):
    for store in generate_killed_stores(
        history_store, lambda: history_store.rename("ada", "eve"), tmp_path, monkeypatch
    ):
        del store[next(iter(store))]
        assert [*store.folder.glob("earlier/*"), *store.folder.glob("voiceprints/*")] == []


def test_a_kill_during_an_addition_leaves_no_empty_undo_step(history_store, tmp_path, monkeypatch):
    def add_session():
        history_store.update_with_undo("ada", build_version(4))

    for store in generate_killed_stores(history_store, add_session, tmp_path, monkeypatch):
        assert undo_all(store, "ada") in ([3, 2, 1], [4, 3, 2, 1])


@pytest.mark.parametrize("failing_write", [0, 1])
def test_a_failed_addition_leaves_no_undo_step(history_store, monkeypatch, failing_write):
    write_indices = itertools.count()

    def fail_one_write(_):
        if next(write_indices) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_one_write)
    with pytest.raises(rtsv.RtsvError, match="No space"):
        history_store.update_with_undo("ada", build_version(4))
    assert undo_all(history_store, "ada") == [3, 2, 1]


def test_the_default_store_is_that_of_the_command(monkeypatch, tmp_path):
    monkeypatch.setenv("RTSV_STORE", str(tmp_path / "shared"))
    assert (rtsv.Store().folder, rtsv.Store(tmp_path).folder) == (tmp_path / "shared", tmp_path)
    monkeypatch.setenv("RTSV_STORE", "")
    assert rtsv.Store().folder.name == "rtsv"
