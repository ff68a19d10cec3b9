"""How the user's source sets variables after an import: as settings, or as state of one process.

A connection that a module opens on demand will be opened in the worker too. One that the caller
may have chosen must not be swapped for that, so a job that uses it fails.
"""

import ast
import functools
import itertools
import linecache
import sys
from collections.abc import Iterable, Iterator

_FILLS = frozenset({"add", "append", "extend", "put", "put_nowait", "setdefault", "update"})
_LOGS = frozenset({"debug", "info", "warning"})

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Setters:
    """Variables and attributes, by their last names."""

    def __init__(self, tree: ast.AST) -> None:
        self.managed = set[str]()  # its functions set or fill them, with nothing of their callers'
        self.left_behind = set[str]()  # the worker must build them up itself
        self.rebound = _declared_global(tree)
        self.awaited = _tested_for_absence(tree)
        self.set_from_outside = _set_from_outside(tree)
        self.keyed_by_process = _keyed_by_process(tree)
        chosen = set[str]()
        for function in [node for node in ast.walk(tree) if isinstance(node, Function)]:
            self.managed |= {name for node in ast.walk(function) for name in _set_by(node)}
            self.left_behind |= _redone_by(function) | _memos_by_process(function)
            chosen |= _chosen_through(function)
        self.managed -= chosen


@functools.lru_cache(maxsize=4096)
def setters_in(source: str | bytes) -> Setters:
    try:
        return Setters(ast.parse(source))
    except (SyntaxError, ValueError):
        return Setters(ast.parse(""))


def script_setters() -> list[Setters]:
    variables = vars(sys.modules["__main__"])
    if isinstance(cells := variables.get("_ih"), list):  # what IPython has run
        return list(map(setters_in, cells))
    return [setters_in("".join(linecache.getlines(variables.get("__file__") or "")))]


def _name_of(node: ast.AST) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Subscript(container):
            return _name_of(container)
    return ""


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _declared_global(scope: ast.AST) -> set[str]:
    return {name for node in ast.walk(scope) if isinstance(node, ast.Global) for name in node.names}


def _set_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Global(names):
            return names
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return [_name_of(node)]
        case ast.Attribute(container, method) if method in _FILLS:
            return [_name_of(container)]
    return []


def _assignments(scope: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    for node in ast.walk(scope):
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    yield from _unpacked(target, value)
            case ast.AnnAssign(target, _, value) if value:
                yield target, value


def _unpacked(target: ast.expr, value: ast.expr) -> Iterable[tuple[ast.expr, ast.expr]]:
    if not isinstance(target, ast.Tuple):
        return [(target, value)]
    values = value.elts if isinstance(value, ast.Tuple) else itertools.repeat(value)
    return zip(target.elts, values, strict=False)


def _chosen_through(function: Function) -> set[str]:
    """Those that take their value from an argument, which the job's calls need not repeat."""
    arguments = function.args
    positional = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    optional = set(positional[len(positional) - len(arguments.defaults) :])
    optional |= {each.arg for each in (*arguments.kwonlyargs, arguments.kwarg) if each}
    required = set(positional) - {"self", "cls"}
    branches = (node for node in ast.walk(function) if isinstance(node, ast.If))
    conditional = {id(target) for branch in branches for target, _ in _assignments(branch)}
    shared, chosen = _declared_global(function), set[str]()
    for target, value in _assignments(function):
        is_on_demand = id(target) in conditional or isinstance(value, ast.BoolOp)
        given = optional if is_on_demand else optional | required
        if isinstance(target, ast.Subscript):  # each key has an entry of its own
            given = given - _names_in(target.slice)
        is_local = isinstance(target, ast.Name) and target.id not in shared
        if not is_local and given & _names_in(value):
            chosen.add(_name_of(target))
    return chosen


def _set_from_outside(tree: ast.AST) -> set[str]:
    """As in `db.connection = ...`, where `db` was imported."""
    aliases = (node for node in ast.walk(tree) if isinstance(node, ast.alias))
    imported = {alias.asname or alias.name.partition(".")[0] for alias in aliases}
    names = set[str]()
    for target, value in _assignments(tree):
        root = target
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        if root is not target and _name_of(root) in imported and not _is_none(value):
            names.add(_name_of(target))
    return names


def _is_none(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _tested_for_absence(tree: ast.AST) -> set[str]:
    names, queues, has_counter = set[str](), set[str](), False
    shared = _declared_global(tree)
    for node in ast.walk(tree):
        match node:
            case ast.If(tested) | ast.IfExp(tested) | ast.UnaryOp(ast.Not(), tested):
                names.add(_name_of(tested))
            case ast.BoolOp(_, [tested, *_]) | ast.Compare(tested, [ast.Is() | ast.IsNot()]):
                names.add(_name_of(tested))
            case ast.Compare(ast.Call(ast.Name("len"), [tested])):
                names.add(_name_of(tested))
            case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(str(name)), *_]):
                names.add(name)
            case ast.Try(body, [_, *_]):
                names.update(_name_of(each) for line in body for each in ast.walk(line))
            case ast.Attribute(queue, "empty" | "get_nowait"):
                queues.add(_name_of(queue))
            case ast.AugAssign(target):
                has_counter |= isinstance(target, ast.Attribute) or _name_of(target) in shared
    # A pool that counts its connections would wait for those that have stayed behind.
    return names - queues if has_counter else names | queues


def _redone_by(function: Function) -> set[str]:
    """What a flag guards must run in the worker too, if it reaches beyond the module's variables.

    So the flag stays behind, with the variables that a second run would add to.
    """
    tested, raised, grown = set[str](), set[str](), set[str]()
    reaches_beyond = False
    for node in ast.walk(function):
        match node:
            case ast.If(ast.Name(name) | ast.UnaryOp(ast.Not(), ast.Name(name))):
                tested.add(name)
            case ast.Assign([ast.Name(name)], ast.Constant(True)) if name.startswith("_"):
                raised.add(name)
            case ast.AugAssign(ast.Name(name)) | ast.Attribute(ast.Name(name), "append" | "extend"):
                grown.add(name)
            case ast.Expr(ast.Call(ast.Attribute(_, method))) if method not in _FILLS | _LOGS:
                reaches_beyond = True
    flags = _declared_global(function) & tested & raised
    return flags | grown if flags and reaches_beyond else set()


def _is_of_process(keys: Iterable[ast.AST | None]) -> bool:
    nodes = (node for key in keys if key for node in ast.walk(key))
    return any(
        isinstance(node, ast.Call) and ast.unparse(node.func) in ("hash", "id") for node in nodes
    )


def _keys_in(value: ast.expr) -> list[ast.expr | None]:
    match value:
        case ast.DictComp(key) | ast.SetComp(key):
            return [key]
        case ast.Dict(keys) | ast.Set(keys):
            return list(keys)
        case ast.Call(ast.Name("set" | "frozenset"), [ast.GeneratorExp(key)]):
            return [key]
    return []


def _keyed_by_process(scope: ast.AST) -> set[str]:
    """`id`, and the `hash` of text, give other numbers in each process."""
    names = set[str]()
    for target, value in _assignments(scope):
        is_entry = isinstance(target, ast.Subscript)
        if _is_of_process([target.slice] if is_entry else _keys_in(value)):
            names.add(_name_of(target))
    for node in ast.walk(scope):
        match node:
            case ast.Call(ast.Attribute(table, "add" | "setdefault"), [key, *_]):
                names |= {_name_of(table)} if _is_of_process([key]) else set()
    return names


def _memos_by_process(function: Function) -> set[str]:
    """Such a table, where one function both fills it and answers from it."""
    answers = (node.value for node in ast.walk(function) if isinstance(node, ast.Return))
    returned = {_name_of(answer) for answer in answers if isinstance(answer, ast.Subscript)}
    return returned & _keyed_by_process(function) if returned else set()
