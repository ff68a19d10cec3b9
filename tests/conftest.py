import contextlib
import itertools
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from harness.cluster import Cluster
from harness.gate import Gate
from harness.hosts import Lan, missing_requirement
from harness.projects import project, project_cluster  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Run in the background, this process ignores Ctrl-C, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """So that no test touches the user's key or records."""
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        os.environ[name] = str(tmp_path_factory.mktemp("home"))
    os.environ.pop("GRIDNODE_CONFIG", None)


@pytest.fixture
def cases():
    folder = Path(__file__).parents[2] / "shared" / "cases"
    if not folder.is_dir():
        pytest.skip("the reference data in ../shared/cases is absent")
    return folder


@pytest.fixture
def make_cluster(tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            Cluster(tmp_path / f"cluster{next(numbers)}", **settings)
        )


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


def _unlist(module):
    package, _, name = module.__name__.rpartition(".")
    sys.modules.pop(module.__name__, None)
    getattr(sys.modules.get(package), "__dict__", {}).pop(name, None)


def pytest_collection_finish(session):
    """Each job takes along all of its caller's own modules, so only the running file is listed."""
    for name, module in list(sys.modules.items()):
        if name.startswith("tests.") and name.rpartition(".")[2].startswith("test_"):
            _unlist(module)


@pytest.fixture(scope="module", autouse=True)
def listed_module(request):
    sys.modules[request.module.__name__] = request.module
    yield
    _unlist(request.module)


@pytest.fixture(scope="session")
def trio(tmp_path_factory, own_folders):
    """Three nodes, each with another hash seed, for tests that do them no harm."""
    with Cluster(tmp_path_factory.mktemp("trio"), persistent=True) as shared:
        shared.form("ABC")
        yield shared


@pytest.fixture
def manager(trio):
    with trio.connect("A") as connected:
        yield connected
        for name in connected.cache_names:
            if name.startswith("c-"):
                connected.remove_cache(name)


@pytest.fixture
def new_cache(manager):
    def make(entries=()):
        made = manager.get_cache(f"c-{os.urandom(4).hex()}")
        made.put_all(entries)
        return made

    return make


@pytest.fixture
def cache(new_cache):
    return new_cache()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


@pytest.fixture
def without():
    """Skips on a user's machine, and never in CI."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture
def lan(without):
    if reason := missing_requirement():
        without(reason)
    with contextlib.closing(Lan()) as network:
        yield network
