import pytest

import rtsv
from tests.support import CORPUS, enrol_clip, require_dependency


@pytest.fixture(scope="session")
def corpus_directory():
    require_dependency(CORPUS.is_dir(), "the speech corpus in ../shared")
    return CORPUS


@pytest.fixture(autouse=True)
def empty_store(tmp_path, monkeypatch):
    """Point RTSV_STORE at a temporary directory, so that no test accesses the user's own voiceprints."""
    monkeypatch.setenv("RTSV_STORE", str(tmp_path / "store"))
    for name in ("RTSV_CONFIRM_MODEL", "RTSV_DEBUG"):
        monkeypatch.delenv(name, raising=False)
    return rtsv.Store(tmp_path / "store")


@pytest.fixture
def store(empty_store):
    empty_store["owner"] = enrol_clip()
    return empty_store
