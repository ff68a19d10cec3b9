"""How the user's source sets variables after an import: as settings, or as state of one process.

A connection that a module opens on demand will be opened in the worker too. One that the caller
may have chosen must not be swapped for that, so a job that uses it fails.
"""

import ast
import functools
import linecache
import sys
from collections.abc import Iterable

from .source_index import (
    Function,
    assignments,
    declared_global,
    name_of,
    names_in,
    nodes_in,
    parameters_of,
    parsed,
    root_of,
)
from .undoings import Undoings

FILLS = frozenset({"add", "append", "extend", "put", "put_nowait", "setdefault", "update"})
_LOGS = frozenset({"debug", "info", "warning"})


class Setters:
    """Variables and attributes, by their last names."""

    def __init__(self, tree: ast.AST) -> None:
        classes = (node for node in nodes_in(tree) if isinstance(node, ast.ClassDef))
        methods = {member for cls in classes for member in cls.body}
        self.managed = set[str]()  # its functions set or fill them
        self.left_behind = set[str]()  # the worker must build them up itself
        self.rebound = declared_global(tree)
        self.awaited = _tested_for_absence(tree)
        imported = _imported(tree)
        self.set_from_outside = _set_from_outside(tree, imported)
        self.undoings = Undoings(tree, imported)
        defined = {node.name for node in nodes_in(tree) if isinstance(node, Function)}
        defined -= {member.name for member in methods if isinstance(member, Function)}
        builtins = {"hash", "id"} - defined - imported.keys()
        self.keyed_by_process = _keyed_by_process(tree, builtins)
        self.given_arguments = _given_arguments(tree, imported)
        self.chosen_through: list[tuple[str, set[str]]] = []  # by a name as in `given_arguments`
        for function in [node for node in nodes_in(tree) if isinstance(node, Function)]:
            self.managed |= {name for node in nodes_in(function) for name in _set_by(node)}
            keyed = _keyed_by_process(function, builtins)
            self.keyed_by_process |= keyed
            self.left_behind |= _redone_by(function) | (keyed & _answered_from(function))
            name = ".__init__" if function.name.startswith("__") else f".{function.name}"
            name = name if function in methods else function.name
            self.chosen_through.append((name, _chosen_through(function)))


@functools.lru_cache(maxsize=4096)
def setters_in(source: str | bytes) -> Setters:
    return Setters(parsed(source))


def script_sources() -> list[str]:
    variables = vars(sys.modules["__main__"])
    if isinstance(cells := variables.get("_ih"), list):  # what IPython has run
        return cells
    return ["".join(linecache.getlines(variables.get("__file__") or ""))]


def keyed_by_script() -> set[str]:
    scripts = map(setters_in, script_sources())
    return {name for each in scripts for name in each.keyed_by_process & each.set_from_outside}


def managed_by(modules: list[Setters], filled: set[str]) -> tuple[frozenset[str], frozenset[str]]:
    """What their code sets with nothing of its callers', and what of that it sets on demand."""
    everyone = [*modules, *map(setters_in, script_sources())]
    given = {name for each in everyone for name in each.given_arguments}
    managed = {name for each in modules for name in each.managed} - filled
    managed -= {name for each in everyone for name in each.set_from_outside}
    for each in modules:
        managed.difference_update(*(names for by, names in each.chosen_through if by in given))
    awaited = {name for each in everyone for name in each.awaited}
    return frozenset(managed), frozenset(managed & awaited)


def _set_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Global(names):
            return names
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return [name_of(node)]
        case ast.Attribute(container, method) if method in FILLS:
            return [name_of(container)]
    return []


def _chosen_through(function: Function) -> set[str]:
    """Those that take their value from an argument, which the job's calls need not repeat."""
    required, optional = parameters_of(function)
    branches = (node for node in nodes_in(function) if isinstance(node, ast.If))
    conditional = {id(target) for branch in branches for target, _ in assignments(branch)}
    shared, chosen = declared_global(function), set[str]()
    for target, value in assignments(function):
        is_on_demand = id(target) in conditional or isinstance(value, ast.BoolOp)
        given = optional if is_on_demand else optional | required
        if isinstance(target, ast.Subscript):  # each key has an entry of its own
            given = given - names_in(target.slice)
        is_local = isinstance(target, ast.Name) and target.id not in shared
        if not is_local and given & names_in(value):
            chosen.add(name_of(target))
    return chosen


def _set_from_outside(tree: ast.AST, imported: dict[str, str]) -> set[str]:
    """As in `db.connection = ...`, where `db` was imported."""
    targets = [target for target, value in assignments(tree) if not _is_none(value)]
    targets = [target for target in targets if not isinstance(target, ast.Name)]
    return {name_of(target) for target in targets if root_of(target) in imported}


def _given_arguments(tree: ast.AST, imported: dict[str, str]) -> set[str]:
    """The functions that may get any. What may be a method has a dot before its name."""
    names = {".__init__"}
    calls = (node for node in nodes_in(tree) if isinstance(node, ast.Call))
    bare = {id(call.func) for call in calls if not call.args and not call.keywords}
    for node in nodes_in(tree):
        if isinstance(node, ast.Name) and id(node) not in bare:
            names.add(imported.get(node.id, node.id))
        elif isinstance(node, ast.Attribute) and id(node) not in bare:
            root = imported.get(root_of(node), "")
            if root not in sys.stdlib_module_names:
                names |= {node.attr, f".{node.attr}"} if root else {f".{node.attr}"}
    return names


def _imported(tree: ast.AST) -> dict[str, str]:
    aliases = (node for node in nodes_in(tree) if isinstance(node, ast.alias))
    tops = ((alias.asname, alias.name.partition(".")[0]) for alias in aliases)
    return {name or top: top for name, top in tops}


def _is_none(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _tested_for_absence(tree: ast.AST) -> set[str]:
    names, queues, has_counter = set[str](), set[str](), False
    shared = declared_global(tree)
    for node in nodes_in(tree):
        match node:
            case ast.If(ast.Compare(_, [ast.NotIn()], [table])):
                names |= {name_of(table)} & {name_of(each) for each, _ in assignments(node)}
            case ast.If(tested) | ast.IfExp(tested) | ast.UnaryOp(ast.Not(), tested):
                names.add(name_of(tested))
            case ast.BoolOp(_, [tested, *_]) | ast.Compare(tested, [ast.Is() | ast.IsNot()]):
                names.add(name_of(tested))
            case ast.Compare(ast.Call(ast.Name("len"), [tested])):
                names.add(name_of(tested))
            case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(str(name)), *_]):
                names.add(name)
            case ast.Try(body, [_, *_]):
                names.update(name_of(each) for line in body for each in nodes_in(line))
            case ast.Attribute(queue, "empty" | "get_nowait"):
                queues.add(name_of(queue))
            case ast.AugAssign(target):
                has_counter |= isinstance(target, ast.Attribute) or name_of(target) in shared
    # A pool that counts its connections would wait for those that have stayed behind.
    return names - queues if has_counter else names | queues


def _redone_by(function: Function) -> set[str]:
    """What a flag guards must run in the worker too, if it reaches beyond the module's variables.

    So the flag stays behind, with the variables that a second run would add to.
    """
    tested, raised, grown = set[str](), set[str](), set[str]()
    reaches_beyond = False
    for node in nodes_in(function):
        match node:
            case ast.If(ast.Name(name) | ast.UnaryOp(ast.Not(), ast.Name(name))):
                tested.add(name)
            case ast.Assign([ast.Name(name)], ast.Constant(True)) if name.startswith("_"):
                raised.add(name)
            case ast.AugAssign(ast.Name(name)) | ast.Attribute(ast.Name(name), "append" | "extend"):
                grown.add(name)
            case ast.Expr(ast.Call(ast.Attribute(_, method))) if method not in FILLS | _LOGS:
                reaches_beyond = True
    flags = declared_global(function) & tested & raised
    return flags | grown if flags and reaches_beyond else set()


def _is_of_process(keys: Iterable[ast.AST | None], builtins: set[str], held: set[str]) -> bool:
    nodes = (node for key in keys if key for node in nodes_in(key))
    return any(
        (isinstance(node, ast.Call) and ast.unparse(node.func) in builtins)
        or (isinstance(node, ast.Name) and node.id in held)
        for node in nodes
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


def _keyed_by_process(scope: ast.AST, builtins: set[str]) -> set[str]:
    """`id`, and the `hash` of text, give other numbers in each process."""
    names, held = set[str](), set[str]()
    for target, value in assignments(scope):
        if (
            isinstance(scope, Function)
            and isinstance(value, ast.Call)
            and ast.unparse(value.func) in builtins
        ):
            held.add(ast.unparse(target))
        is_entry = isinstance(target, ast.Subscript)
        if _is_of_process([target.slice] if is_entry else _keys_in(value), builtins, held):
            names.add(name_of(target))
    for node in nodes_in(scope):
        match node:
            case ast.Call(ast.Attribute(table, "add" | "setdefault"), [key, *_]):
                names |= {name_of(table)} if _is_of_process([key], builtins, held) else set()
    return names


def _answered_from(function: Function) -> set[str]:
    """If it fills such a table too, that is a memo, which the worker can build up."""
    answers = (node.value for node in nodes_in(function) if isinstance(node, ast.Return))
    return {name_of(answer) for answer in answers if isinstance(answer, ast.Subscript)}
