"""The user's own modules and packages, on nodes that can and that cannot see the user's folder."""

import json
import os
import shutil
import subprocess
import sysconfig
import textwrap
import zipfile
from pathlib import Path

import numpy
import pytest

from harness.cluster import GRIDNODE, Cluster

PRELUDE = """
import json, sys
from gridnode.mapreduce import *
from gridnode.node import CacheManager

def run(look, runner=None):
    cache = (runner or CacheManager.connect()).get_cache()
    cache[0] = 0
    task = MapReduceTask(cache).mapped_with(lambda key, value: [(0, look())])
    try:
        return task.reduced_with(lambda key, values: next(values)).execute()[0]
    except JobError as error:
        return str(error).partition("\\n")[0]

def show(*results):
    print(json.dumps(results))
"""


@pytest.fixture(scope="module", params=["same host", "other host"])
def grid(request, tmp_path_factory, own_folders):
    with Cluster(tmp_path_factory.mktemp("modules")) as cluster:
        (cluster.folder / "user").mkdir()
        if request.param == "other host":
            hide = 'mount -t tmpfs none user && exec "$@"'
            cluster.node_command = ["unshare", "--mount", "sh", "-c", hide, "sh", *GRIDNODE]
            if subprocess.run([*cluster.node_command[:6], "true"], cwd=cluster.folder).returncode:
                (pytest.fail if "CI" in os.environ else pytest.skip)("needs root, to hide a folder")
        cluster.form("A")
        yield cluster


@pytest.fixture
def project(grid):
    folder = f"user/{os.urandom(4).hex()}"

    def run(script, files):
        for name, source in files.items():
            grid.write(f"{folder}/{name}", source)
        output = grid.script(PRELUDE + textwrap.dedent(script), f"{folder}/main.py").stdout
        return json.loads(output)

    run.folder = grid.folder / folder
    run.folder.mkdir()
    return run


CONF = """
import dataclasses, logging, pandas, threading
RATE = 1
TABLE = {"a": 1}
DERIVED = RATE * 2
MODEL = LOCK = _connection = None
log = logging.getLogger(__name__)
SENTINEL = object()
FRAME, GUARD = pandas.DataFrame({"n": [1]}), threading.Lock()
HANDLERS = {}
HANDLERS["rate"] = lambda: RATE

@dataclasses.dataclass
class Options:
    size: int = 1

class Limits:
    most = 1

options = Options()

def scale(n, table=TABLE, options=options, sentinel=SENTINEL):
    return [n * RATE, table["a"], options.size, sentinel is SENTINEL]

def pick():
    return "original"

def connection():
    global _connection
    _connection = _connection or threading.Lock()
    return type(_connection).__name__
"""


def test_what_the_caller_has_set_in_its_modules_holds(project):
    script = """
        import conf, numpy, threading
        class Model:
            weight = 7
        conf.RATE, conf.TABLE["a"], conf.options.size, conf.Limits.most = 5, 2, 3, 4
        conf.DERIVED, conf.ADDED, conf.MODEL = numpy.arange(3), "new", Model()
        conf.pick, conf.LOCK = lambda: "patched", threading.Lock()
        conf.FRAME = conf.FRAME * 8
        conf.connection()
        def look():
            with conf.GUARD:
                assert conf.HANDLERS["rate"]() == 5 and conf.FRAME["n"].sum() == 8
            values = [conf.Limits.most, conf.DERIVED.tolist(), conf.ADDED, conf.MODEL.weight]
            return [*conf.scale(10), *values, conf.pick(), conf.connection()]
        def meddle():
            conf.RATE = conf.TABLE["a"] = 0
        run(meddle)
        show(run(look), run(look, LocalRunner()), run(lambda: conf.LOCK.acquire()))
    """
    on_grid, local, error = project(script, {"conf.py": CONF})
    assert on_grid == local == [50, 2, 3, True, 4, [0, 1, 2], "new", 7, "patched", "lock"]
    assert "conf.LOCK was set in the caller, and cannot travel" in error


@pytest.mark.parametrize("runs_first", [True, False])
def test_an_edit_of_a_module_reaches_the_job_and_so_does_what_was_set(project, runs_first):
    script = f"""
        sys.dont_write_bytecode = False
        import pathlib, conf
        conf.SET = 5
        look = lambda: [conf.RATE, conf.DOUBLE, conf.SET]
        if {runs_first}:
            assert run(look) == [1, 2, 5]
        pathlib.Path(conf.__file__).write_text("RATE = 10\\nDOUBLE = 2 * RATE\\nSET = 0\\n")
        show(run(look))
    """
    assert project(script, {"conf.py": "RATE = 1\nDOUBLE = 2 * RATE\nSET = 0\n"}) == [[10, 20, 5]]


def test_a_seeded_generator_of_a_module_differs_between_calls(project):
    script = """
        import early
        def draw(_):
            import late
            return early.rng.random(), late.rng.random()
        with DistributedExecutor(CacheManager.connect().get_cache()) as executor:
            show(len({n for pair in executor.map(draw, range(10)) for n in pair}))
    """
    source = "import random\nrng = random.Random(1)"
    assert project(script, {"early.py": source, "late.py": source}) == [20]


PACKAGE = {
    "pk/__init__.py": "from pathlib import Path\nHERE = Path(__file__).parent",
    "pk/words.txt": "one",
    "pk/deep/data.txt": "two",
    "pk/plugins/a.py": "NAME = 'a'",
    "pk/plugins/b.py": "NAME = 'b'",
}
LOOK = """
def look():
    import importlib, importlib.resources, pkgutil, pk
    files = importlib.resources.files("pk")
    names = sorted(each.name for each in files.iterdir() if each.name != "__pycache__")
    plugins = [m.name for m in pkgutil.iter_modules([str(pk.HERE / "plugins")])]
    return [
        names, (files / "words.txt").read_text(), pkgutil.get_data("pk", "deep/data.txt").decode(),
        [importlib.import_module(f"{pk.__name__}.plugins.{name}").NAME for name in plugins],
    ]
"""
NAMES = ["__init__.py", "deep", "plugins", "words.txt"]


def test_a_package_works_whole_and_each_job_sees_it_as_it_is(project):
    script = """
import pk
first = run(look)
(pk.HERE / "words.txt").write_text("uno")
(pk.HERE / "plugins/b.py").write_text("NAME = 'edited'")
show(first, run(look))
"""
    assert project(LOOK + script, PACKAGE) == [
        [NAMES, "one", "two", ["a", "b"]],
        [NAMES, "uno", "two", ["a", "edited"]],
    ]


def test_modules_and_packages_in_a_zip(project):
    with zipfile.ZipFile(project.folder / "lib.zip", "w") as archive:
        for name, source in (PACKAGE | {"zipped.py": "RATE = 1"}).items():
            archive.writestr(name, source)
    script = """
sys.path.append(sys.path[0] + "/lib.zip")
import zipped
zipped.RATE = 5
show(run(look), run(lambda: zipped.RATE))
"""
    assert project(LOOK + script, {}) == [[NAMES, "one", "two", ["a", "b"]], 5]


COUNTER_C = """
#include <Python.h>
static long count = START;
static PyObject *next(PyObject *self, PyObject *unused) { return PyLong_FromLong(++count); }
static PyMethodDef methods[] = {{"next", next, METH_NOARGS, 0}, {0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "counter", 0, -1, methods};
PyMODINIT_FUNC PyInit_counter(void) { return PyModule_Create(&module); }
"""


def test_compiled_modules(project, without):
    if not shutil.which("cc"):
        without("needs a C compiler")
    script = """
        import counter
        def within():
            from pk import counter
            return counter.next()
        show(run(counter.next), run(counter.next), run(within))
    """
    for start in (0, 10):
        for folder in (project.folder, project.folder / "pk"):
            folder.mkdir(exist_ok=True)
            target = folder / f"counter{sysconfig.get_config_var('EXT_SUFFIX')}"
            flags = "-shared", "-fPIC", f"-DSTART={start}", f"-I{sysconfig.get_path('include')}"
            subprocess.run(
                ["cc", *flags, "-xc", "-", "-o", target], input=COUNTER_C.encode(), check=True
            )
        assert project(script, {"pk/__init__.py": ""}) == [start + 1] * 3


def test_a_package_that_is_installed_elsewhere_stays_there(project):
    target, installed = project.folder / "target", Path(numpy.__file__).parents[1]
    for path in installed.glob("numpy*"):
        shutil.copytree(path, target / path.name, ignore=shutil.ignore_patterns("tests"))
    script = f"""
        sys.path.insert(0, {str(target)!r})
        import numpy
        look = lambda: [int(numpy.arange(4).sum()), numpy.__file__]
        with CacheManager(workers=1) as private:
            show(run(look, private), run(look, private), run(look)[0], run(look)[0])
    """
    assert project(script, {}) == [*[[6, f"{target}/numpy/__init__.py"]] * 2, 6, 6]


def test_a_redefined_class_gets_the_instances_of_the_earlier_one(project):
    script = """
        import collections, dataclasses
        cache = CacheManager.connect().get_cache("points")
        for _ in range(2):
            @dataclasses.dataclass(frozen=True)
            class Point:
                x: int
            if not cache:
                cache[Point(1)] = Point(2)
        Other = collections.namedtuple("Row", "a")
        Row = collections.namedtuple("Row", "a b")
        cache["row"] = Other(1)
        in_a_job = run(lambda: current_task().get_cache("points")[Point(1)] == Point(2))
        is_equal = dict(cache.items()) == {Point(1): Point(2), "row": (1,)}
        show(is_equal, type(cache["row"]) is Other, in_a_job)
    """
    assert project(script, {}) == [True] * 3
