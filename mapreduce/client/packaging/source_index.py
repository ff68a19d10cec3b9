"""What each function in some source assigns and calls."""

import ast
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .imports import absolute_name

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Body:
    """Of a function, or of what is outside all functions."""

    def __init__(self, scope: ast.Module | Function, is_script: bool) -> None:
        nodes = list(_run_by(scope, is_script))
        self.line, self.shared, required = 0, set[str](), set[str]()
        if not isinstance(scope, ast.Module):
            self.line = min(each.lineno for each in (scope, *scope.decorator_list))
            self.shared, required = declared_global(scope), parameters_of(scope)[0]
        self.calls = [node for node in nodes if isinstance(node, ast.Call)]
        self.called = [name_of(call.func) for call in self.calls]
        self.patches = [patch for call in self.calls for patch in _patches(call)]
        tested = {
            name_of(each) for node in nodes if isinstance(node, ast.If) for each in _tested(node)
        }
        # With the arguments that make no choice: a job must repeat them, as it opens it on demand.
        self.assignments: list[tuple[ast.expr, ast.expr, set[str]]] = []
        for target, value in itertools.chain.from_iterable(map(assigned_by, nodes)):
            is_on_demand = name_of(target) in tested or isinstance(value, ast.BoolOp)
            unless = required if is_on_demand else set[str]()
            if isinstance(target, ast.Subscript):
                unless = unless | names_in(target.slice)
            if not isinstance(value, ast.Constant):
                self.assignments.append((target, value, unless))


class SourceIndex(NamedTuple):
    functions: dict[str, list[Body]]  # a constructor by its class's name too; the rest under ""
    imports: dict[str, list[str]]  # by the name that each binds: the module, and the name in it


@functools.lru_cache(maxsize=4096)
def index_of(text: str | bytes, package: str | None = None) -> SourceIndex:
    """The script has no package."""
    tree, is_script = parsed(text), package is None
    functions, imports = {"": [Body(tree, is_script)]}, dict[str, list[str]]()
    for node in nodes_in(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                functions.setdefault(name, []).append(Body(node, is_script))
            case ast.ClassDef(name, body=body):
                inits = (f for f in body if isinstance(f, Function) and f.name == "__init__")
                functions.setdefault(name, []).extend(Body(each, is_script) for each in inits)
            case ast.Import(aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    imports[alias.asname or top] = [alias.name if alias.asname else top]
            case ast.ImportFrom(module, aliases, level):
                module = absolute_name(module, level, package or "")
                imports |= {each.asname or each.name: [module, each.name] for each in aliases}
    return SourceIndex(functions, imports)


def parsed(text: str | bytes) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.parse("")


@functools.lru_cache(maxsize=64)
def nodes_in(scope: ast.AST) -> tuple[ast.AST, ...]:
    """Each scope is searched for a dozen things, and to walk it takes longer than any of those."""
    return tuple(node for node in ast.walk(scope) if not isinstance(node, ast.expr_context))


def _run_by(scope: ast.AST, is_script: bool) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(scope))[::-1]
    while pending:
        node = pending.pop()
        is_for_script = isinstance(node, ast.If) and "__name__" in names_in(node.test)
        if not isinstance(node, Function | ast.Lambda) and (is_script or not is_for_script):
            yield node
            pending += list(ast.iter_child_nodes(node))[::-1]


def _tested(branch: ast.If) -> Iterator[ast.AST]:
    """What it both tests and assigns."""
    names = {name_of(each) for each in nodes_in(branch.test)}
    return (target for target, _ in assignments(branch) if name_of(target) in names)


def _patches(call: ast.Call) -> Iterator[tuple[ast.expr, ast.expr]]:
    """`setattr`, `mock.patch` and their like, as assignments."""
    match name_of(call.func), call.args:
        case "setattr" | "object", [holder, ast.Constant(str(name)), value, *_]:
            yield ast.Attribute(holder, name), value
        case "setattr" | "patch", [ast.Constant(str(path)), value, *_]:
            first, *rest = path.split(".")
            yield functools.reduce(ast.Attribute, rest, ast.Name(first)), value


def name_of(node: ast.AST) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Subscript(container):
            return name_of(container)
    return ""


def root_of(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return name_of(node)


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in nodes_in(node) if isinstance(each, ast.Name)}


def declared_global(scope: ast.AST) -> set[str]:
    return {name for node in nodes_in(scope) if isinstance(node, ast.Global) for name in node.names}


def parameters_of(function: Function) -> tuple[set[str], set[str]]:
    """Those that are required, and those that are optional."""
    arguments = function.args
    positional = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    optional = set(positional[len(positional) - len(arguments.defaults) :])
    optional |= {each.arg for each in (*arguments.kwonlyargs, arguments.kwarg) if each}
    return set(positional) - optional - {"self", "cls"}, optional


def assignments(scope: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    return itertools.chain.from_iterable(map(assigned_by, nodes_in(scope)))


def assigned_by(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                yield from _unpacked(target, value)
        case ast.AnnAssign(target, _, value) if value:
            yield target, value
        case ast.Call(ast.Attribute(table, "update"), _, keywords):
            yield from ((ast.Subscript(table, ast.Constant(k.arg)), k.value) for k in keywords)


def _unpacked(target: ast.expr, value: ast.expr) -> Iterable[tuple[ast.expr, ast.expr]]:
    if not isinstance(target, ast.Tuple):
        return [(target, value)]
    values = value.elts if isinstance(value, ast.Tuple) else itertools.repeat(value)
    return zip(target.elts, values, strict=False)
