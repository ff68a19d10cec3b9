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


class Made(enum.Enum):
    BY_DEF = enum.auto()  # a function, and no decorator
    OTHERWISE = enum.auto()
    NOWHERE = enum.auto()


class Declarations(NamedTuple):
    values: dict[str, Any]  # by `name` or `Class.name`: the literal, or how it is made
    unlisted: Made  # how any other is made
    managed: frozenset[str] = frozenset()  # those that the module's own functions assign to

    def of(self, name: str) -> Any:
        return self.values.get(name, self.unlisted)


@functools.lru_cache(maxsize=1024)
def declarations_in(source: bytes) -> Declarations:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return Declarations({}, Made.OTHERWISE)
    values = _declared(tree)
    for cls in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        values |= {f"{cls.name}.{name}": value for name, value in _declared(cls).items()}
    managed = {
        name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names
    }
    return Declarations(
        values, Made.OTHERWISE if "*" in values else Made.NOWHERE, frozenset(managed)
    )


def _declared(scope: ast.Module | ast.ClassDef) -> dict[str, Any]:
    bindings = Counter(name for statement in scope.body for name in _bound(statement))
    values: dict[str, Any] = dict.fromkeys(bindings, Made.OTHERWISE)
    for statement in scope.body:
        match statement:
            case ast.FunctionDef(name=name, decorator_list=[]) if bindings[name] == 1:
                values[name] = Made.BY_DEF
            case ast.AnnAssign(ast.Name(name), _, value) if value and bindings[name] == 1:
                values[name] = _literal(value)
            case ast.Assign(targets, value):
                names = [target.id for target in targets if isinstance(target, ast.Name)]
                values |= {name: _literal(value) for name in names if bindings[name] == 1}
    return values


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
