"""A job sees the variables of the caller's modules as the caller does."""

import pytest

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


# The modules, what the caller does after `import m`, what the job looks at, and what that must be.
CASES = {
    "a registry that another module fills": (
        "RATES, COUNT = {}, 0\ndef add(name):\n global COUNT\n assert name not in RATES\n"
        " RATES[name] = 3\n COUNT += 1",
        "import plug",
        "[m.RATES.copy(), __import__('plug').m.RATES, m.COUNT]",
        [{"a": 3}, {"a": 3}, 1],
    ),
    "a variable that is bound to another part": (
        "ALL = {'a': {'n': 1}, 'b': {'n': 9}}\nACTIVE = ALL['a']",
        "m.ACTIVE = m.ALL['b']",
        "[m.ALL['a'], m.ACTIVE]",
        [{"n": 1}, {"n": 9}],
    ),
    "a library's table": (
        "import html.entities, os\nTABLE, ENV = html.entities.name2codepoint, os.environ",
        "m.TABLE = {'x': 1}",
        "[m.TABLE, len(m.html.entities.name2codepoint), m.ENV is m.os.environ]",
        [{"x": 1}, 252, True],
    ),
    "an enum's value and descriptors": (
        "import enum\nclass E(enum.Enum):\n A = [1]\nclass F:\n def __init__(s, n): s.n = n\n"
        " def __get__(s, *_): return s.n\nclass Row:\n a, b = F(1), F(2)\n"
        "NOW, FIELDS = E.A.value, [vars(Row)[n] for n in 'ab']",
        "m.NOW = [7]; m.FIELDS.reverse()",
        "[m.E.A.value, m.NOW, m.Row.a, m.FIELDS[0].n]",
        [[1], [7], 1, 2],
    ),
    "what differs only by the order of a set": (
        "import collections, math\nNONE, NULLS = object(), {math.nan, *'abcdefgh'}\n"
        "D = collections.namedtuple('P', 'v tags'); P = D; D = P(NONE, frozenset('abcdefgh'))",
        "pass",
        "[m.math.nan in m.NULLS, m.D.v is m.NONE]",
        [True, True],
    ),
    "what is prepared once": (
        "import sqlite3\ndb, _ready = sqlite3.connect(':memory:'), False\ndef count():\n"
        " global _ready\n if not _ready:\n  db.execute('create table t as select 1')\n"
        "  _ready = True\n return db.execute('select count(*) from t').fetchone()[0]",
        "m.count()",
        "m.count()",
        1,
    ),
    "what is filled once, and added to later": (
        "UNITS, _ready = {}, False\ndef add(name):\n global _ready\n if not _ready:\n"
        "  UNITS['m'] = 1\n  _ready = True\n UNITS[name] = 2",
        "m.add('km')",
        "m.UNITS",
        {"m": 1, "km": 2},
    ),
    "a key that is NaN": (
        "import math\nNAMES = {math.nan: 'missing'}",
        "m.NAMES[1] = 'one'",
        "[m.NAMES[m.math.nan], m.NAMES[1]]",
        ["missing", "one"],
    ),
    "connections that are opened on demand": (
        "import collections, functools, sqlite3\nnew = lambda: sqlite3.connect(':memory:')\n"
        "class Db:\n link = functools.cached_property(lambda self: new())\n"
        "db, pool = Db(), collections.defaultdict(new)",
        "m.db.link, m.pool['a']",
        "[each.total_changes for each in (m.db.link, m.pool['a'])]",
        [0, 0],
    ),
    "tables whose keys differ by process": (
        "ONE = object()\nNAMES, STOP = {}, {hash(w) for w in ['a', 'b']}\nNAMES[id(ONE)] = 'one'\n"
        "_memo = {}\ndef size(x):\n if id(x) not in _memo: _memo[id(x)] = 3\n return _memo[id(x)]",
        "m.size(m.ONE)",
        "[m.NAMES[id(m.ONE)], hash('a') in m.STOP, m.size(m.ONE)]",
        ["one", True, 3],
    ),
    "a large table that is loaded on demand": (
        "TABLE = {}\ndef size():\n if not TABLE: TABLE['a'] = bytes(17 << 20), *[len] * 6000\n"
        " TABLE.update(dict.fromkeys(range(6000)))\n return len(TABLE['a'][0])",
        "m.size()",
        "m.size()",
        17 << 20,
    ),
    "a pool of connections": (
        "import queue, sqlite3\nidle = queue.Queue()\ndef use():\n"
        " link = sqlite3.connect(':memory:') if idle.empty() else idle.get()\n"
        " idle.put(link)\n return link.total_changes",
        "m.use()",
        "m.use()",
        0,
    ),
    "what was deleted, and a hash of the module's own": (
        "LIMIT, T = 1, {}\nclass K: n = 1\ndef hash(s): return 7\ndef add(k): T[hash(k)] = k",
        "del m.LIMIT, m.K.n; m.add('a')",
        "[getattr(m, 'LIMIT', 9), getattr(m.K, 'n', 9), m.T[7]]",
        [9, 9, "a"],
    ),
    "a function that dispatches by type": (
        "import functools\n@functools.singledispatch\ndef f(x): return 'any'\n"
        "@f.register\ndef _(x: int): return 'int'\n@f.register\ndef _(x: str): return 'str'",
        "m.f.register(float, lambda x: 'float')",
        "[m.f(None), m.f(1), m.f(''), m.f(1.0)]",
        ["any", "int", "str", "float"],
    ),
    "a static method that was wrapped": (
        "class K:\n @staticmethod\n def s(): return 1",
        "import functools; old = m.K.s\nm.K.s = staticmethod(functools.wraps(old)(lambda: 7))",
        "m.K().s()",
        7,
    ),
    "a class of attrs": (
        "import attrs\n@attrs.frozen\nclass C:\n n: list = attrs.Factory(list)",
        "pass",
        "m.C().n",
        [],
    ),
    "functions and methods that were changed": (
        "import functools\ndef twice(f):\n return functools.wraps(f)(lambda: 2 * f())\n"
        "@twice\ndef f(): return 1\ndef g(): return g.n\nclass K:\n @staticmethod\n def s(): pass",
        "m.f, m.g.n, m.K.s = m.twice(m.f), 5, staticmethod(lambda: 6)",
        "[m.f(), m.g(), m.K().s()]",
        [4, 5, 6],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_job_sees_what_the_caller_sees(project, case):
    source, change, look, expected = CASES[case]
    script = f"import m\n{change}\nlook = lambda: {look}\nshow(run(look), look())"
    assert project(script, {"m.py": source, "plug.py": "import m\nm.add('a')"}) == [expected] * 2


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_pool_that_spawns_has_the_script_and_its_modules(project, method):
    script = f"""
        import multiprocessing, conf
        conf.RATE = 5
        def scale(n):
            return conf.times(n) + 1
        def look():
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                return pool.map(scale, [1, 2]) + pool.map(conf.times, [3])
        show(run(look))
    """
    assert project(script, {"conf.py": "RATE = 1\ndef times(n): return n * RATE"}) == [[6, 11, 15]]


def test_a_module_that_only_the_job_imports_finds_what_the_caller_has_set(project):
    script = """
        import conf
        conf.RATE = 5
        def look():
            import derived
            return derived.DOUBLE
        show(run(look), look())
    """
    files = {"conf.py": "RATE = 1", "derived.py": "from conf import RATE\nDOUBLE = 2 * RATE"}
    assert project(script, files) == [10, 10]


def test_what_was_too_large_for_one_job_travels_with_the_next(project):
    script = """
        import os, importlib.resources, words
        words.KINDS["stop"] = [bytes(17 << 20)]
        (large := importlib.resources.files("words") / "large").touch()
        os.truncate(large, 65 << 20)
        run(lambda: words.__name__)
        words.KINDS["stop"] = ["a"]
        large.unlink()
        text = lambda: (importlib.resources.files("words") / "data.txt").read_text()
        show(run(lambda: words.KINDS), run(text))
    """
    files = {"words/__init__.py": "KINDS = {'stop': ['the']}", "words/data.txt": "small"}
    assert project(script, files) == [{"stop": ["a"]}, "small"]
