"""What a module's source gives its variables, so that it shows which ones were set since."""

import ast
import dis
import enum
import functools
import itertools
import marshal
import os
import sys
from collections import Counter
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from ...transport.pickling import ATOMS

_FILLS = frozenset({"add", "append", "extend", "setdefault", "update"})
_LOGS = frozenset({"debug", "info", "warning"})


class Made(enum.Enum):
    BY_DEF = enum.auto()  # a function with no decorator, and only constants for defaults
    DECORATED = enum.auto()
    OTHERWISE = enum.auto()
    NOWHERE = enum.auto()


class Imported(NamedTuple):
    module: str
    name: str = ""  # none for the module itself


class Declarations(NamedTuple):
    values: dict[str, Any]  # by `name` or `Class.name`: the literal, or how it is made
    unlisted: Made  # how any other is made
    managed: frozenset[str] = frozenset()  # variables and attributes that its functions set or fill
    starred: tuple[str, ...] = ()  # modules of which it imports all
    set_once: frozenset[str] = frozenset()  # by a function that a flag keeps from running again
    rebound: frozenset[str] = frozenset()  # with `global`

    def of(self, name: str) -> Any:
        return self.values.get(name, self.unlisted)


@functools.lru_cache(maxsize=1024)
def declarations_in(source: bytes, package: str) -> Declarations:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return Declarations({}, Made.OTHERWISE)
    values = _declared(tree, package)
    managed, set_once = set[str](), set[str]()
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            managed |= {name for node in ast.walk(function) for name in _set_by(node)}
            set_once |= _redone_by(function)
    starred = tuple(
        _source_of(node, package)
        for node in tree.body
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
    )
    unlisted = Made.OTHERWISE if "*" in values else Made.NOWHERE
    rebound = frozenset(n for g in ast.walk(tree) if isinstance(g, ast.Global) for n in g.names)
    return Declarations(values, unlisted, frozenset(managed), starred, frozenset(set_once), rebound)


def _redone_by(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    """What a flag guards must run in the worker too, if it reaches beyond the module's variables.

    So the flag stays behind, with the variables that a second run would add to.
    """
    shared, tested, raised, grown = set[str](), set[str](), set[str](), set[str]()
    reaches_beyond = False
    for node in ast.walk(function):
        match node:
            case ast.Global(names):
                shared.update(names)
            case ast.If(ast.Name(name) | ast.UnaryOp(ast.Not(), ast.Name(name))):
                tested.add(name)
            case ast.Assign([ast.Name(name)], ast.Constant(True)) if name.startswith("_"):
                raised.add(name)
            case ast.AugAssign(ast.Name(name)) | ast.Attribute(ast.Name(name), "append" | "extend"):
                grown.add(name)
            case ast.Expr(ast.Call(ast.Attribute(_, method))) if method not in _FILLS | _LOGS:
                reaches_beyond = True
    flags = shared & tested & raised
    return flags | grown if flags and reaches_beyond else set()


def _set_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Global(names):
            return names
        case ast.Attribute(_, name, ast.Store()):
            return [name]
        case ast.Subscript(ast.Name(name) | ast.Attribute(_, name), _, ast.Store()):
            return [name]
        case ast.Attribute(ast.Name(name) | ast.Attribute(_, name), method) if method in _FILLS:
            return [name]
    return []


def _source_of(statement: ast.ImportFrom, package: str) -> str:
    within = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
    return ".".join(filter(None, [within, statement.module]))


def _declared(scope: ast.Module | ast.ClassDef, package: str) -> dict[str, Any]:
    bindings = Counter(name for statement in scope.body for name in _bound(statement))
    values: dict[str, Any] = dict.fromkeys(bindings, Made.OTHERWISE)
    for statement in scope.body:
        for name, made in _made_by(statement, package):
            if bindings[name.partition(".")[0]] == 1:
                values[name] = made
    return values


def _made_by(statement: ast.stmt, package: str) -> Iterator[tuple[str, Any]]:
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() if statement.decorator_list:
            yield statement.name, Made.DECORATED
        case ast.FunctionDef(name, arguments) | ast.AsyncFunctionDef(name, arguments):
            defaults = [*arguments.defaults, *filter(None, arguments.kw_defaults)]
            is_fixed = all(type(_literal(each)) in (*ATOMS, tuple) for each in defaults)
            yield name, Made.BY_DEF if is_fixed else Made.OTHERWISE
        case ast.ClassDef(name):
            yield from ((f"{name}.{n}", v) for n, v in _declared(statement, package).items())
        case ast.AnnAssign(ast.Name(name), _, value) if value:
            yield name, _literal(value)
        case ast.Assign(targets, value):
            yield from ((t.id, _literal(value)) for t in targets if isinstance(t, ast.Name))
        case ast.Import(aliases):
            for alias in aliases:
                top = alias.name.partition(".")[0]
                yield alias.asname or top, Imported(alias.name if alias.asname else top)
        case ast.ImportFrom(_, aliases):
            source = _source_of(statement, package)
            yield from ((a.asname or a.name, Imported(source, a.name)) for a in aliases)


def _literal(expression: ast.expr) -> Any:
    try:
        return ast.literal_eval(expression)
    except (ValueError, TypeError, RecursionError):
        return Made.OTHERWISE


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def before_an_edit(module: ModuleType) -> Declarations | None:
    """From its bytecode on disk, if that shows that its file has changed since the import."""
    try:
        status = os.stat(module.__file__ or "")
        with open(getattr(module.__spec__, "cached", None) or "", "rb") as file:
            header, rest = file.read(16), file.read()
        stamp = [0, int(status.st_mtime) % 2**32, status.st_size]
        cached = [int.from_bytes(header[at : at + 4], "little") for at in (4, 8, 12)]
        if cached[0] or cached == stamp or sys.dont_write_bytecode:
            return None
        code = marshal.loads(rest)
    except (OSError, ValueError, EOFError):
        return None
    values: dict[str, Any] = dict.fromkeys(code.co_names, Made.OTHERWISE)
    for load, store in itertools.pairwise(dis.get_instructions(code)):
        if load.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and store.opname == "STORE_NAME":
            values[store.argval] = load.argval
    return Declarations(values, Made.NOWHERE)
