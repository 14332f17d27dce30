import pytest

from tests.server.support import run_server
from tests.support import enrol_clip


@pytest.fixture(scope="module")
def module_server(request, tmp_path_factory):
    """One server per test module, started with the module's `SERVER_ARGUMENTS`."""
    with run_server(tmp_path_factory.mktemp("served"), *getattr(request.module, "SERVER_ARGUMENTS", ())) as server:
        yield server


@pytest.fixture
def server(module_server):
    """The module's server, with only the speaker "owner" enrolled."""
    module_server.store.clear()
    module_server.store["owner"] = enrol_clip()
    return module_server
