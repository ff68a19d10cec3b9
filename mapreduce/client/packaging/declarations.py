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

from ....transport.encoding.values import ATOMS
from .imports import absolute_name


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
    starred: tuple[str, ...] = ()  # modules of which it imports all

    def of(self, name: str) -> Any:
        return self.values.get(name, self.unlisted)


@functools.lru_cache(maxsize=1024)
def declarations_in(source: bytes, package: str) -> Declarations:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return Declarations({}, Made.OTHERWISE)
    values = _declared(tree, package)
    starred = tuple(
        absolute_name(node.module, node.level, package)
        for node in tree.body
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
    )
    unlisted = Made.OTHERWISE if "*" in values else Made.NOWHERE
    return Declarations(values, unlisted, starred)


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
            source = absolute_name(statement.module, statement.level, package)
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
