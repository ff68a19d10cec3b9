"""The user's own packages, compiled modules and zips, on other hosts too."""

import shutil
import subprocess
import sysconfig
import zipfile
from pathlib import Path

import numpy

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


def test_a_scripts_cached_properties_and_dispatchers_travel(project):
    script = """
        import functools, threading
        class Box:
            @functools.cached_property
            def size(self):
                return 3
        @functools.singledispatch
        def total(value):
            return value
        @total.register
        def _(values: list):
            return sum(map(total, values))
        guard = {"lock": threading.Lock()}
        def locked():
            return len(guard)
        show(run(lambda: total([Box().size, [4]])), run(lambda: locked()))
    """
    total, error = project(script, {})
    assert total == 7 and "locked uses it through `guard`" in error


def test_a_module_that_parses_arguments_gets_the_callers_on_a_private_cluster(project):
    script = """
        sys.argv[1:] = ["7"]
        import options
        with CacheManager(workers=1) as private:
            show(run(lambda: options.size, private))
    """
    source = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("size", type=int)
        size = parser.parse_args().size
    """
    assert project(script, {"options.py": source}) == [7]


def test_a_scripts_cached_functions_travel_in_code_and_in_values(project):
    script = """
        import functools, conf
        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        class Scale:
            @functools.lru_cache(maxsize=3, typed=True)
            def of(self, n):
                return 2 * n
        conf.FIB, half = fib, functools.cache(conf.half)
        look = lambda: [fib(80), Scale().of(2), Scale.of.cache_info().maxsize, half(4)]
        show(run(look), run(lambda: conf.FIB(80)))
    """
    files = {"conf.py": "def half(n): return n // 2"}
    assert project(script, files) == [[23416728348467685, 4, 3, 2], 23416728348467685]
