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
MODEL = ROWS = _connection = None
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
        import conf, numpy
        class Model:
            weight = 7
        conf.RATE, conf.TABLE["a"], conf.options.size, conf.Limits.most = 5, 2, 3, 4
        conf.DERIVED, conf.ADDED, conf.MODEL = numpy.arange(3), "new", Model()
        conf.pick, conf.ROWS = lambda: "patched", (n for n in [1])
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
        show(run(look), run(look, LocalRunner()), run(lambda: next(conf.ROWS)))
    """
    on_grid, local, error = project(script, {"conf.py": CONF})
    assert on_grid == local == [50, 2, 3, True, 4, [0, 1, 2], "new", 7, "patched", "lock"]
    assert "conf.ROWS was set in the caller, and cannot travel" in error


SHOP = """
import collections, dataclasses, functools, math, operator, sqlite3, threading, numpy
from pathlib import Path
RATE, CAST, BACKEND, MISSING = 1, int, math, object()
KEY = lambda n: n
scale = functools.partial(operator.mul, 1)

class Unit:
    def __init__(self, *names):
        self.names, self.rate, self.lock = set(names), 1, threading.Lock()
    def __call__(self, n):
        return self.rate * n

class Wrapper:
    def __init__(self):
        self._values = {"hosts": set("abcdefgh"), "rate": 1}
    def __getattr__(self, name):
        return self._values[name]

class Service:
    _instance = connection = None
    class Inner:
        rate = 1
    def go(self):
        return 1
    @classmethod
    def ask(cls):
        if cls.connection is None:
            cls.connection = sqlite3.connect(":memory:")
        return cls.connection.execute("select 7").fetchone()[0]

@dataclasses.dataclass(frozen=True)
class Frozen:
    rate: int = 1

def pooled(name):
    if name not in _pool:
        _pool[name] = sqlite3.connect(":memory:")
    return _pool[name].execute("select 8").fetchone()[0]

KG, LB, wrapper, frozen, _pool = Unit(*"abcdefgh"), Unit(*"ijklmnop"), Wrapper(), Frozen(), {}
FACTOR, CURRENT, BY_FROZEN = {KG: 1.0, LB: 0.45}, KG, {frozen: "old"}
OPTIONS = {"rate": 1, "clean": lambda: RATE, "none": MISSING, "tags": set("abcdefgh")}
PATHS = {"base": str(Path(__file__).parent), "rate": 1}
WORDS = Path(__file__).parent / "words.txt"
COUNTS = collections.defaultdict(lambda: RATE)
CONFIG = {"db": {"port": 1}, "log": {"level": 1}}
DB, LOG = CONFIG["db"], CONFIG["log"]
BUFFER = numpy.zeros(4)
HEAD = BUFFER[:2]
"""
LATER = """
import dataclasses, shop
def taxed(n, rate=shop.RATE):
    return n * rate
@dataclasses.dataclass
class Order:
    rate: int = shop.RATE
"""
LOOKS = {
    "[shop.FACTOR[shop.LB], shop.CURRENT is shop.LB, shop.KG(1), shop.LB(1)]": [0.45, True, 1, 5],
    "[shop.CAST(2.5), shop.KEY(1), shop.scale(2), shop.BACKEND.__name__]": [2.5, -1, 10, "cmath"],
    "[shop.OPTIONS['rate'], shop.OPTIONS['clean']()]": [2, 5],
    "[shop.OPTIONS['none'] is shop.MISSING, shop.wrapper.rate]": [True, 3],
    "[shop.Service._instance(2), shop.Service.Inner.rate, shop.Service().go()]": [2, 4, 6],
    "[shop.Service.ask(), shop.pooled('a')]": [7, 8],
    "[shop.frozen.rate, shop.BY_FROZEN[shop.Frozen()]]": [9, "old"],
    "[shop.PATHS['rate'], Path(shop.PATHS['base'], 'words.txt').read_text()]": [2, "one"],
    "[shop.WORDS.read_text(), shop.COUNTS['set'], shop.COUNTS.default_factory()]": ["two", 3, 5],
    "[shop.DB is shop.CONFIG['db'], shop.DB, shop.LOG, shop.CONFIG['log']]": [
        *(True, {"port": 2}, {"level": 3}, {"level": 1})
    ],
    "[shop.HEAD.base is shop.BUFFER, shop.BUFFER.tolist()]": [True, [1, 0, 0, 2]],
    "[later.taxed(2), later.Order().rate]": [10, 5],
}


def test_objects_keep_their_identity_and_get_only_what_was_changed(project):
    script = f"""
        import cmath, functools, operator, shop
        from pathlib import Path
        shop.RATE, shop.CAST, shop.KEY, shop.BACKEND = 5, float, lambda n: -n, cmath
        import later
        shop.scale, shop.frozen = functools.partial(operator.mul, 5), shop.Frozen(9)
        shop.CURRENT, shop.LB.rate, shop.wrapper._values["rate"] = shop.LB, 5, 3
        shop.OPTIONS["rate"] = shop.PATHS["rate"] = shop.DB["port"] = 2
        shop.Service._instance, shop.Service.Inner.rate = shop.Unit(), 4
        shop.Service.go, shop.LOG = lambda self: 6, dict(level=3)
        shop.WORDS, shop.COUNTS["set"] = shop.WORDS.with_name("other.txt"), 3
        shop.BUFFER[[0, 3]] = 1, 2
        looks = [eval("lambda: " + text) for text in {list(LOOKS)!r}]
        show([look() for look in looks], list(map(run, looks)))
    """
    files = {"shop/__init__.py": SHOP, "shop/words.txt": "one", "shop/other.txt": "two"}
    assert project(script, files | {"later.py": LATER}) == [list(LOOKS.values())] * 2


def test_a_large_value_that_modules_share_counts_once(project):
    script = """
        import data, one, two
        data.TABLE[0] = 7
        show(run(lambda: [int(one.TABLE.sum()), one.TABLE is two.TABLE]))
    """
    files = dict.fromkeys(["one.py", "two.py"], "from data import TABLE")
    files["data.py"] = "import numpy\nTABLE = numpy.zeros(1_500_000)"
    assert project(script, files) == [[7, True]]


def test_the_caller_has_the_say_over_what_an_import_sets(project):
    script = """
        import decimal, os, money
        decimal.getcontext().prec, os.environ["STAGE"] = 5, "live"
        look = lambda: [str(money.third()), os.environ["STAGE"]]
        with CacheManager(workers=1) as private:
            show(run(look, private), run(look)[0])
    """
    source = """
        import decimal, os
        decimal.getcontext().prec, os.environ["STAGE"] = 3, "trial"
        third = lambda: 1 / decimal.Decimal(3)
    """
    assert project(script, {"money.py": source}) == [["0.33333", "live"], "0.33333"]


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
            return *early.draws(), *late.draws()
        with DistributedExecutor(CacheManager.connect().get_cache()) as executor:
            show(len({n for pair in executor.map(draw, range(10)) for n in pair}))
    """
    source = """
        import random
        random.seed(1)
        class Sampler:
            _shared = random.Random(2)
            def __init__(self):
                self.all = {"a": [random.Random(3)]}
        rng, sampler = random.Random(4), Sampler()
        def draws(default=random.Random(5)):
            held = random, rng, Sampler._shared, sampler.all["a"][0], default
            return [each.random() for each in held]
    """
    assert project(script, {"early.py": source, "late.py": source}) == [100]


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
