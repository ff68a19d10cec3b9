"""A variable of the caller's modules that cannot travel is an error that names it."""

import pytest

ON_DEMAND = """
import sqlite3
link = None
def get():
    global link
    if link is None:
        link = sqlite3.connect(":memory:")
    return link
"""
# The module, what the caller does, what the job looks at, and the variable that the error names.
REFUSED = {
    "a large array that has changed in place": (
        "import numpy\nbig, same = numpy.zeros(3_000_000), numpy.ma.ones(3_000_000)",
        "m.big[3] = 5",
        "m.same.sum() + m.big.sum()",
        "m.big",
    ),
    "a class that was made after the import": (
        "from collections import namedtuple\nRow = namedtuple('Row', 'a b')\n"
        "def use(header):\n global Row\n Row = namedtuple('Row', header)",
        "m.use('b a')",
        "m.Row(1, 2).a",
        "m.Row",
    ),
    "a connection that the caller has assigned": (
        ON_DEMAND,
        "m.link = m.sqlite3.connect('')",
        "m.get().total_changes",
        "m.link",
    ),
    "a connection that the caller has chosen": (
        f"{ON_DEMAND}def use(path):\n global link\n link = sqlite3.connect(path)",
        "m.use('')",
        "m.get().total_changes",
        "m.link",
    ),
    "a connection that nothing opens on demand": (
        "import sqlite3\nlink = None\ndef start():\n global link\n link = sqlite3.connect('')",
        "m.start()",
        "m.link.total_changes",
        "m.link",
    ),
    "a pool that counts its connections": (
        "import queue, sqlite3\nidle, made = queue.Queue(), 0\ndef use():\n global made\n"
        " if idle.empty() and made < 1:\n  made += 1\n  idle.put(sqlite3.connect(''))\n"
        " idle.put(idle.get())",
        "m.use()",
        "m.use()",
        "m.idle",
    ),
    "hashes that the caller has added": (
        "SEEN = set()\ndef see(word):\n key = hash(word)\n SEEN.add(key)",
        "m.see('a')",
        "hash('a') in m.SEEN",
        "m.SEEN",
    ),
    "hashes that the script has made": ("T = set()", "m.T = {hash('a')}", "1 in m.T", "m.T"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_travel_is_an_error_that_names_it(project, case):
    source, change, look, name = REFUSED[case]
    (error,) = project(f"import m\n{change}\nshow(run(lambda: {look}))", {"m.py": source})
    assert f"{name} was set in the caller, and cannot travel" in error


GUARDED = """
import sqlite3
link = None
class Held:
    link = None
def init():
    global link
    if link is None: link = sqlite3.connect("")
    if Held.link is None: Held.link = sqlite3.connect("")
def checked():
    if link is None: raise RuntimeError("not ready")
"""


def test_an_error_names_what_the_caller_has_opened_and_the_job_has_not(project):
    script = """
        import m
        m.init()
        def error_of(look):
            with CacheManager.connect() as manager:
                (cache := manager.get_cache())[0] = 0
                task = MapReduceTask(cache).mapped_with(lambda key, value: [(0, look())])
                try:
                    task.reduced_with(lambda key, values: 0).execute()
                except JobError as error:
                    return str(error).partition("Traceback")[0]
        looks = [lambda: m.link.total_changes, lambda: m.Held.link.total_changes, m.checked]
        show(*map(error_of, [*looks, lambda: m.sqlite3.none, lambda: m.init() or m.link.none]))
    """
    direct, held, checked, *unrelated = project(script, {"m.py": GUARDED})
    for error, name in (direct, "m.link"), (held, "m.Held.link"), (checked, "m.link"):
        assert name in error and "`setup`" in error
    assert not any("`setup`" in error for error in unrelated)
