"""An edit that could change a result changes the fingerprint, and nothing else does."""

import os
import subprocess
import sys
import textwrap
import threading

import pytest

from gridnode.mapreduce.client.incremental.fingerprints import Fingerprints, OpaqueError

# Each defines `f`, with the first text in place of `@@`, and then with the second.
EDITS = {
    "constant": ("def f(x): return x + @@", "1", "2"),
    "type of a constant": ("def f(x): return @@", "1", "1.0"),
    "sign of zero": ("def f(x): return @@", "0.0", "-0.0"),
    "text or bytes": ("def f(x): return @@", "'a'", "b'a'"),
    "border of two texts": ("f = @@", "['ab', 'c']", "['a', 'bc']"),
    "operator": ("def f(x): return x @@ 2", "+", "*"),
    "attribute": ("def f(x): return x.@@()", "lower", "upper"),
    "what is caught": ("def f(x):\n try: x()\n except @@: pass", "KeyError", "OSError"),
    "helper's helper": ("def h(): return @@\ndef g(): return h()\ndef f(): return g()", "1", "2"),
    "helper of a lambda": ("N = @@\ndef f(): return [(lambda: N)() for _ in 'a']", "1", "2"),
    "class in a function": ("N = @@\ndef f():\n class A: n = N\n return A", "1", "2"),
    "recursion": ("def g(): return f() + @@\ndef f(): return g()", "1", "2"),
    "default": ("def f(x=@@): return x", "1", "2"),
    "keyword default": ("def f(*, x=@@): return x", "1", "2"),
    "closure": ("def make(n): return lambda: n\nf = make(@@)", "1", "2"),
    "function's attribute": ("def f(): return f.n\nf.n = @@", "1", "2"),
    "annotation": ("def f(x: @@): pass", "int", "str"),
    "computed name": ("N = @@\ndef f(name): return globals()[name]", "1", "2"),
    "eval": ("N = @@\ndef f(): return eval('N')", "1", "2"),
    "partial": ("f = functools.partial(max, @@)", "1", "2"),
    "built-in": ("f = @@", "min", "max"),
    "library's function": ("f = @@", "json.dumps", "json.loads"),
    "module": ("import @@ as m\ndef f(): return m.loads", "json", "pickle"),
    "bound built-in": ("f = {'a': @@}.get", "1", "2"),
    "pattern": ("f = re.compile('a', @@).match", "0", "re.I"),
    "cached": ("@functools.cache\ndef f(): return @@", "1", "2"),
    "dispatched": (
        "@functools.singledispatch\ndef f(x): pass\nf.register(int, lambda x: @@)",
        *"12",
    ),
    "method": ("class A:\n def m(self): return @@\nf = A()", "1", "2"),
    "base's method": ("class A:\n def m(self): return @@\nclass B(A): pass\nf = B().m", "1", "2"),
    "property": ("class f:\n @property\n def p(self): return @@", "1", "2"),
    "cached property": ("class f:\n @functools.cached_property\n def p(self): return @@", *"12"),
    "static method": ("class f:\n @staticmethod\n def p(): return @@", "1", "2"),
    "metaclass": ("class M(type): n = @@\nclass f(metaclass=M): pass", "1", "2"),
    "instance": ("class A: pass\nf = A()\nf.n = @@", "1", "2"),
    "slots": ("class A: __slots__ = 'n',\nf = A()\nf.n = @@", "1", "2"),
    "dataclass": ("@dataclasses.dataclass\nclass f:\n n: int = @@", "1", "2"),
    "named tuple": ("f = collections.namedtuple('P', @@)", "'a b'", "'b a'"),
    "enum": ("class E(enum.Enum): A = [@@]\nf = E.A", "1", "2"),
    "generic": ("T = typing.TypeVar('T')\nclass f(typing.Generic[T], abc.ABC): n = @@", "1", "2"),
    "set": ("def f(x): return x in {'a', 'b', 'c', @@}", "'d'", "'e'"),
    "set of sets": ("f = {frozenset('abc'), ('x', None), @@}", "1", "2"),
    "set that holds itself": ("class A: pass\na = A()\nf = a.all = {a}\na.n = @@", "1", "2"),
    "order of a dict": ("f = dict.fromkeys(@@)", "'ab'", "'ba'"),
    "sharing": ("a = []\nf = [a, @@]", "a", "[]"),
    "array": ("f = numpy.zeros(100_000)\nf[77_777] = @@", "1", "2"),
    "strided array": ("f = numpy.arange(@@, 9 + @@)[::2]", "1", "2"),
    "expression": ("f = pyarrow.compute.field('a') > @@", "1", "2"),
    "generator": ("f = random.Random(@@)", "1", "2"),
    "process's generator": ("from random import @@ as f", "choice", "random"),
    "beside a lock": ("f = [threading.Lock(), logging.getLogger('a'), @@]", "1", "2"),
}
IMPORTS = """import abc, collections, dataclasses, enum, functools, json, logging, random, re
import threading, typing, numpy, pyarrow.compute
"""


def fingerprint(source, is_shipped=True):
    names = {"__name__": "__job__"}
    exec(IMPORTS + source, names)
    prints = Fingerprints((), is_shipped)
    digests = {"": prints.of(names["f"])}
    while new := sorted(prints.of_script.keys() - digests.keys()):
        digests[new[0]] = prints.of(prints.of_script[new[0]])
    return b"".join(digests.values()).hex()


def all_fingerprints(above=""):
    return [fingerprint(above + source.replace("@@", one)) for source, one, _ in EDITS.values()]


@pytest.mark.parametrize("is_shipped", [True, False])
def test_each_edit_is_noticed(is_shipped):
    unnoticed = [
        name
        for name, (source, *texts) in EDITS.items()
        if len({fingerprint(source.replace("@@", text), is_shipped) for text in texts}) < 2
    ]
    assert not unnoticed


def test_another_process_agrees_whatever_its_hash_seed_and_line_numbers():
    program = f"""
        import runpy
        print(*runpy.run_path({__file__!r})["all_fingerprints"]("\\n\\n# a remark\\n"))
    """
    command, env = [sys.executable, "-c", textwrap.dedent(program)], {"PYTHONHASHSEED": "7"}
    theirs = subprocess.check_output(command, text=True, env=os.environ | env).split()
    pairs = zip(EDITS, theirs, all_fingerprints(), strict=True)
    assert [name for name, one, other in pairs if one != other] == []


def test_what_the_code_does_not_reach_is_left_out():
    source = "N = @@\ndef reducer(): return N\ndef f(x): return x.N"
    assert fingerprint(source.replace("@@", "1")) == fingerprint(source.replace("@@", "2"))


def test_a_value_that_cannot_be_read_has_none_where_the_code_would_get_it():
    values = (number for number in range(3))
    with pytest.raises(OpaqueError, match="generator"):
        Fingerprints((), is_shipped=False).of([threading.Lock(), values])
