"""An import finds a setting in the worker as it found it in the caller."""

import sqlite3
from contextlib import closing

import pytest

CONF = "DB, TOKEN, LEVEL, DEBUG = FOLDER + '/dev', 'dev', 'WARNING', False\nS = {'db': DB}"
HEAD = "import conf, csv, logging, os, sqlite3\n"
READ = "\ndef q(): return str(c.execute('select v from t').fetchone()[0])"
OPEN = "c = sqlite3.connect(conf.DB)\n"
# The module, the change, and the answers if that comes before its import, and after.
CASES = {
    "a pragma": (
        OPEN + "c.execute(f'pragma case_sensitive_like={int(conf.DEBUG)}')\n"
        "def q(): return c.execute('select v like ? from t', ['DEV']).fetchone()[0]",
        "conf.DEBUG = True",
        [0, 1],
    ),
    "a text factory": (
        OPEN + "if conf.DEBUG: c.text_factory = bytes" + READ,
        "conf.DEBUG = True",
        ["b'dev'", "dev"],
    ),
    "a logger": (
        "log = logging.getLogger(__name__)\nlog.setLevel(conf.LEVEL)\ndef q(): return log.level",
        "conf.LEVEL = 'DEBUG'",
        [10, 30],
    ),
    "a dialect": (
        "csv.register_dialect(__name__, delimiter=';' if conf.DEBUG else ',')\n"
        "def q(): return csv.get_dialect(__name__).delimiter",
        "conf.DEBUG = True",
        [";", ","],
    ),
    "the environment": (
        "os.environ[__name__] = conf.TOKEN\ndef q(): return os.environ[__name__]",
        "conf.TOKEN = 'prod'",
        ["prod", "dev"],
    ),
    "a file": (OPEN + READ, "conf.DB = conf.FOLDER + '/prod'", ["prod", "dev"]),
    "a file within an object": (
        "class Store:\n def __init__(self, path): self.c = sqlite3.connect(path)\n"
        "store = Store(conf.S['db'])" + READ.replace("c.execute", "store.c.execute"),
        "conf.S['db'] = conf.FOLDER + '/prod'",
        ["prod", "dev"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_import_finds_a_change_only_if_that_came_first(project, tmp_path, case):
    for name in "dev", "prod":
        with closing(sqlite3.connect(tmp_path / name)) as link:
            link.execute(f"create table t as select '{name}' v")
    source, change, (after_it, before_it) = CASES[case]
    files = {
        "conf.py": f"FOLDER = {str(tmp_path)!r}\n{CONF}",
        "early.py": HEAD + source,
        "late.py": f"import conf, early\n{HEAD}{source}\ndef both(): return [q(), early.q()]",
    }
    script = f"import conf, early\n{change}\nimport late\n"
    script += "show(run(late.q), run(early.q), run(late.both))"
    assert project(script, files) == [after_it, before_it, [after_it, before_it]]


BRANCHES = "if {}:\n def q(): return 'hi'\nelse:\n def q(): return 'lo'"
LOGGER = (
    f"{HEAD}log = logging.getLogger(__name__)\nlog.setLevel(conf.LEVEL)\ndef q(): return log.level"
)


def test_each_import_finds_the_value_of_its_own_time(project):
    files = {"conf.py": "LEVEL = 10"} | {f"{name}.py": LOGGER for name in "abc"}
    script = "import conf, a\nconf.LEVEL = 20\nimport b\nconf.LEVEL = 30\nimport c\n"
    script += "every = lambda: [c.q(), b.q(), a.q(), conf.LEVEL]\nfirst = run(every)\n"
    script += "conf.LEVEL = 10\nshow(first, run(every))"
    assert project(script, files) == [[30, 20, 10, 30], [30, 20, 10, 10]]


def test_a_function_is_that_of_the_callers_branch_whatever_chose_it(project):
    files = {
        "conf.py": "import types\nS = types.SimpleNamespace(level=1)",
        "m.py": "import conf\n" + BRANCHES.format("conf.S.level > 5"),
    }
    assert project("import conf\nconf.S.level = 10\nimport m\nshow(run(m.q))", files) == ["hi"]


UNCHANGEABLE = {
    "E.A.value": "class E(enum.Enum): A = conf.S.level, 'x'",
    "O.I.A.value": "class O:\n class I(enum.Enum): A = conf.S.level",
    "P().p": "class P:\n if conf.S.level > 5: \n  @property\n  def p(self): return 10\n"
    " else:\n  @property\n  def p(self): return 1",
    "f()": "if conf.S.level > 5:\n @functools.cache\n def f(): return 10\n"
    "else:\n @functools.cache\n def f(): return 1",
    "T._fields": "T = collections.namedtuple('T', f'a{conf.S.level}')",
}


def test_what_cannot_be_changed_and_comes_out_otherwise_is_an_error(project):
    source = ["import collections, conf, enum, functools", *UNCHANGEABLE.values()]
    source.append("F = enum.Enum('F', {name: name for name in set('abcdef')})")
    files = {"conf.py": "class S: level = 1", "m.py": "\n".join(source)}
    uses = ", ".join(f"run(lambda: m.{use})" for use in ["F.a.value", *UNCHANGEABLE])
    right, *wrong = project(f"import conf\nconf.S.level = 10\nimport m\nshow({uses})", files)
    assert right == "a" and all("comes out otherwise" in each for each in wrong)


def test_what_the_caller_has_undone_stays_undone(project):
    plugin = "import reg\nreg.N += 1\nreg.L.append(__name__)\nreg.D['all'][__name__] = 1"
    files = {"reg.py": "N, L, D = 0, [], {'all': {}}\nLEVEL = 1", "a.py": plugin, "c.py": plugin}
    files["b.py"] = plugin + "\nreg.LEVEL = 10"
    script = """
        import reg, a, b
        reg.N = 0
        reg.LEVEL = 1
        reg.L.clear(), reg.D["all"].clear()
        first = run(lambda: [reg.N, a.__name__, b.__name__, reg.LEVEL, reg.L, reg.D])
        import c
        show(first, run(lambda: [c.__name__, b.__name__, reg.N, reg.LEVEL, reg.L, reg.D]))
    """
    assert project(script, files) == [
        [0, "a", "b", 1, [], {"all": {}}],
        ["c", "b", 1, 1, ["c"], {"all": {"c": 1}}],
    ]


@pytest.mark.parametrize("imports", ["reg, a, b", "a, b, reg"])
def test_so_do_class_attributes_and_what_it_has_deleted(project, imports):
    files = {
        "reg.py": "class K:\n level = count = 1\ndef step(by): K.count += by",
        "a.py": "import reg\nreg.K.level = 5\nreg.step(1)\nreg.NEW = reg.K.extra = 2",
        "b.py": "import reg\nSEEN = reg.NEW",
    }
    script = f"""
        import {imports}
        reg.K.level = 1
        reg.step(-1)
        del reg.NEW
        delattr(reg.K, "extra")
        def look():
            gone = [hasattr(reg, "NEW"), hasattr(reg.K, "extra")]
            return [a.__name__, b.SEEN, reg.K.level, reg.K.count, *gone]
        show(look(), run(look))
    """
    assert project(script, files) == [["a", 2, 1, 1, False, False]] * 2


def test_so_do_patches_and_what_is_undone_by_a_computed_name(project):
    files = {
        "reg.py": "class K:\n own = 1\n def m(self): return 1\n def n(self): pass\n"
        "def f(): return 1\no = K()",
        "a.py": "import reg\nreg.K.n.t = 2\nreg.f = reg.K.m = lambda *_: 2\nreg.A = reg.o.z = 2\n"
        "for name in ['own']: setattr(reg.K, name, 2)",
    }
    script = """
        import reg
        originals = reg.f, reg.K.m
        import a
        reg.f, reg.K.m = originals
        for name in ["own"]: setattr(reg.K, name, 1)
        vars(reg).pop("A")
        del reg.o.z, reg.K.n.t
        def look():
            left = vars(reg.o) | vars(reg.K.n)
            return [a.__name__, reg.f(), reg.o.m(), reg.K.own, hasattr(reg, "A"), left]
        show(look(), run(look))
    """
    assert project(script, files) == [["a", 1, 1, 1, False, {}]] * 2


def test_a_named_tuple_has_the_callers_defaults(project):
    source = """
import collections, os, typing
LEVEL = int(os.environ.get("LEVEL_OF_CALLER", 1))
P = collections.namedtuple("P", "a b", defaults=[LEVEL])
class Q(typing.NamedTuple): a: int = LEVEL
class R(collections.namedtuple("R", "a", defaults=[LEVEL])): pass
S = collections.namedtuple("S", "items other", defaults=[[], object()])
"""
    script = "import os\nos.environ['LEVEL_OF_CALLER'] = '8'\nimport m\n"
    script += "m.S().items.append(3)\nshow(run(lambda: [*m.P(0), *m.Q(), *m.R(), m.S().items]))"
    assert project(script, {"m.py": source}) == [[0, 8, 8, 8, [3]]]


def test_the_records_of_many_imports_stay_small(project):
    files = {f"m{n}.py": "A, B, C = 1, 'b', [3]" for n in range(800)}
    script = "import tracemalloc\ntracemalloc.start()\nfor n in range(800): __import__(f'm{n}')\n"
    assert project(script + "show(tracemalloc.get_traced_memory()[0] < 5e6)", files) == [True]


def test_what_an_inner_import_assigns_is_not_overridden(project):
    files = {
        "conf.py": "LEVEL = 10",
        "boot.py": "import conf\nconf.LEVEL = 40",
        "m.py": f"{HEAD}import boot\nlogging.getLogger('m').setLevel(conf.LEVEL)\n"
        "def q(): return logging.getLogger('m').level",
    }
    script = "import conf\nconf.LEVEL = 20\nimport m\nconf.LEVEL = 20\nshow(run(m.q))"
    assert project(script, files) == [40]


def test_a_scratch_folder_that_a_module_makes_is_not_lent(project, tmp_path):
    files = {
        "conf.py": f"import tempfile\nTMP = tempfile.mkdtemp(dir={str(tmp_path)!r})",
        "m.py": f"{HEAD}with open(conf.TMP + '/log', 'a') as log: log.write('x')\ndel log\n"
        "def q(): return open(conf.TMP + '/log').read()",
    }
    assert project("import conf, m\nshow(run(m.q))", files) == ["x"]
