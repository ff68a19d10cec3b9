"""`submit --incremental`, as from cron: no edit goes unnoticed, and it says which there was."""

import json
import os
import subprocess

import pytest

from harness.cluster import GRIDNODE

JOB = """
import importlib
from gridnode.mapreduce import Sum, current_task
from rules import spelling

def mapper(place, line):
    plugin = importlib.import_module("plug" + current_task().params["kind"])
    import shapes
    yield shapes.shape(plugin.change(spelling.fix(line))), 1

reducer = Sum()
"""
SPELLING = """
from importlib import resources

def fix(word):
    return word + resources.files("rules").joinpath("ending.txt").read_text()
"""


@pytest.fixture(autouse=True)
def without_bytecode(monkeypatch):
    """Python would take an edit within one second, and of one size, for no edit."""
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def install(cluster, body):
    """As pip would, and always as the same version."""
    cluster.write("site/shapes.py", f"def shape(word): return {body}")
    cluster.write("site/shapes-1.0.dist-info/RECORD", f"shapes.py,sha256={body.encode().hex()},1\n")


def test_each_kind_of_edit_is_noticed_and_named(cluster, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(cluster.folder / "site"))
    files = {"job.py": JOB, "rules/__init__.py": "", "rules/spelling.py": SPELLING}
    files |= {
        "rules/ending.txt": "s",
        "site/plugin.py": "change = str",
        "a.in": "cat",
        "b.in": "dog",
    }
    for name, content in files.items():
        cluster.write(name, content)
    install(cluster, "word")
    cluster.form("A")

    def submit(*more):
        arguments = "--input", "*.in", "--incremental", "--json", "--param", "kind=in"
        done = cluster.run("submit", "job.py", *arguments, *more)
        return " ".join(sorted(json.loads(done.stdout))), done.stderr.strip()

    def changed(what):
        return f"reusing 0 of 2 splits; changed: {what}"

    assert submit() == ("cats dogs", "reusing 0 of 2 splits; nothing is kept of an earlier run")
    cluster.write("b.in", "eel")
    assert submit() == ("cats eels", "reusing 1 of 2 splits, 50% of the input")
    cluster.write("rules/ending.txt", "z")
    assert submit() == ("catz eelz", changed("the file 'rules/ending.txt'"))
    cluster.write("rules/spelling.py", SPELLING.replace("word +", "word[1:] +"))
    assert submit() == ("atz elz", changed("the module rules.spelling"))
    cluster.write("site/plugin.py", "change = str.upper")
    assert submit() == ("ATZ ELZ", changed("the imported plugin"))
    # The worker goes on with what it has imported, so what it makes must not be kept.
    install(cluster, "word * 2")
    assert submit()[1] == changed("the imported shapes")
    assert submit()[0] == "ATZATZ ELZELZ"
    assert submit("--partitions", 3) == (
        "ATZATZ ELZELZ",
        "reusing 2 of 2 splits, 100% of the input",
    )
    assert submit("--param", "n=1")[1] == changed("the parameter 'n'")
    assert submit("--encoding", "latin-1")[1] == changed("how the files are read")
    cluster.write("job.py", JOB.replace("fix(line)", "fix(line[1:])"))
    assert submit() == ("LZLZ TZTZ", changed("the mapper"))


def test_a_temporary_cluster_reuses_a_pipelines_last_run(tmp_path):
    (tmp_path / "job.py").write_text("def pipeline(rows, params): return rows.top(1, by='n')")
    (tmp_path / "a.csv").write_text("n,m\n1,2\n")

    def submit():
        command = [*GRIDNODE, "submit", "job.py", "--input", "*.csv", "--incremental"]
        command += ["--incremental-dir", "kept", "--incremental-size", "1MB"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return done.stdout.split(), done.stderr.splitlines()[-1]

    submit()
    (tmp_path / "b.csv").write_text("n,m\n3,4\n")
    assert submit() == (["n", "m", "3", "4"], "reusing 1 of 2 splits, 50% of the input")
    assert os.listdir(tmp_path / "kept") == ["incremental"]


def test_a_module_that_was_edited_but_not_reloaded_is_not_taken_for_the_new_one(cluster):
    cluster.write("helper.py", "def fix(word): return word + '1'")
    cluster.write("a.log", "cat")
    script = """
        import pathlib, helper
        from gridnode.mapreduce import LocalRunner
        pathlib.Path("helper.py").write_text("def fix(word): return word + '2'")
        lines = LocalRunner().read("a.log").map(lambda word: helper.fix(word)).incremental()
        print(*lines, lines.counters["gridnode.splits_reused"])
    """
    assert [cluster.script(script).stdout for _ in range(3)] == ["cat1 0\n", "cat2 0\n", "cat2 1\n"]


@pytest.mark.parametrize("runner", ["LocalRunner()", "CacheManager(workers=1)"])
@pytest.mark.parametrize("kind", ["list", "set"])
def test_a_script_counts_by_its_objects_and_not_by_its_text(cluster, runner, kind):
    cluster.write("a.log", "cat")
    script = """
        import traceback
        from gridnode.mapreduce import LocalRunner
        from gridnode.node import CacheManager
        a = [{kind}([n]) for n in range(20)]; b = {b}
        def is_shared(line):
            traceback.format_stack()  # it reads the script, as a sample of a slow task does
            return a[0] is b[0]
        with {runner} as runner:
            lines = runner.read("a.log").map(is_shared).incremental()
            print(*lines, lines.counters["gridnode.splits_reused"])
    """
    for b, printed in [
        ("a[:]", "True 0"),
        ("a[:]  # so", "True 1"),
        ("[e.copy() for e in a]", "False 0"),
    ]:
        assert cluster.script(script.format(b=b, runner=runner, kind=kind)).stdout == f"{printed}\n"


def test_it_needs_files(trio):
    assert "--incremental needs --input" in trio.fails("submit", "wordcount", "--incremental")


# What the mapper evaluates, the files at first, the edit after which it gives 2, and what is named.
OUT_OF_SIGHT = {
    "a helper of the script": ("helper()", {}, {"helper.txt": "2"}, "the function helper"),
    "code that is run by its path": (
        "runpy.run_path('rules.py')['K']",
        {"rules.py": "K = 1"},
        {"rules.py": "K = 2"},
        "rules.py'",
    ),
    "what a late import reads": (
        "__import__('late').K",
        {"late.py": "K = int(open('k.txt').read())", "k.txt": "1"},
        {"k.txt": "2"},
        "k.txt'",
    ),
    "what a late import has not found": (
        "__import__('late').K",
        {"late.py": "try: K = int(open('k.txt', 'r+').read())\nexcept OSError: K = 1"},
        {"k.txt": "2"},
        "k.txt'",
    ),
    "a module that was missing on a path that the mapper adds": (
        "sys.path.append(os.path.abspath('lib')) or importlib.invalidate_caches()"
        " or (2 if importlib.util.find_spec('f' + str('ar')) else 1)",
        {"lib/other.py": ""},
        {"lib/far.py": ""},
        "far.py'",
    ),
    "a hidden file of a package": (
        "int(open(__import__('pack').__path__[0] + '/.k').read())",
        {"pack/__init__.py": "", "pack/.k": "1"},
        {"pack/.k": "2"},
        "the file 'pack/.k'",
    ),
    "a package that was missing": (
        "2 if importlib.util.find_spec('ex' + str('tra')) else 1",
        {},
        {"extra.py": ""},
        "the imported extra",
    ),
    "a path that the mapper adds": (
        "sys.path.append(os.path.abspath('lib')) or importlib.import_module('f' + str('ar')).K",
        {"lib/far.py": "K = 1"},
        {"lib/far.py": "K = 2"},
        "far.py'",
    ),
}
SCRIPT = """
import importlib.util, os, runpy, sys
from gridnode.mapreduce import MapReduceTask, Max
from gridnode.node import CacheManager

with CacheManager(workers=1) as manager:
    for edit in ({{}}, {{}}, {edit}):
        for name, text in edit.items():
            open(name, "w").write(text)
        exec(f"def helper(): return {{open('helper.txt').read()}}")
        task = MapReduceTask(manager.read("a.txt")).mapped_with(lambda _, v: [(0, {look})])
        print(task.reduced_with(Max()).incremental(verbose=True).execute()[0])
"""


@pytest.mark.parametrize("case", OUT_OF_SIGHT)
def test_code_that_no_import_statement_names(cluster, case):
    look, files, edit, named = OUT_OF_SIGHT[case]
    for name, text in ({"a.txt": "x", "helper.txt": "1"} | files).items():
        cluster.write(name, text)
    done = cluster.script(SCRIPT.format(look=look, edit=edit))
    assert done.stdout.split() == ["1", "1", "2"]
    _, second, third = done.stderr.splitlines()
    assert "1 of 1" in second and "0 of 1" in third and named in third
