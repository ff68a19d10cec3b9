"""Which objects the caller has put into its modules, where an import would put others.

Nothing was watching when that happened. So this follows the calls in the source, from the script
on, and looks up what their assignments name in the running program.
"""

import ast
import functools
import inspect
import sys
import traceback
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any

from ...shipping.inheritance import Bundle
from ...shipping.module_state import length_of
from .setters import FILLS, script_sources
from .source_index import Body, SourceIndex, index_of, name_of, names_in, root_of

_ANY = "*"  # among the names that hold a choice: all do, as in the script

Scope = Mapping[str, Any]


class Choices:
    def __init__(self, bundle: Bundle) -> None:
        self._modules = bundle.modules
        self.assigned: list[Any] = []
        self.altered: list[Any] = []  # an attribute of each was assigned
        self.filled = set[str]()  # the names of containers
        self._followed: set[tuple[int, int, frozenset[str]]] = set()

    def follow_script(self) -> None:
        sources = list(map(index_of, script_sources()))
        running = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        for frame in running:  # a framework may have called it
            if (name := frame.f_globals.get("__name__", "")) in self._modules:
                source = self._source(name)
                for body in source.functions.get(frame.f_code.co_name, ()):
                    self._follow(body, source, frame.f_globals, set())
        # A function that is only handed on, as `setup` is, runs in the worker.
        pending, called = ["", *(frame.f_code.co_name for frame in running)], set[str]()
        while pending:
            if (name := pending.pop()) not in called:
                called.add(name)
                for source in sources:
                    for body in source.functions.get(name, ()):
                        self._follow(body, source, vars(sys.modules["__main__"]), {_ANY})
                        pending += body.called

    def follow_imports(self, names: Iterable[str]) -> None:
        for name in names:
            source, variables = self._source(name), getattr(sys.modules.get(name), "__dict__", None)
            for body in source.functions[""] if variables else ():
                self._follow(body, source, variables or {}, set())

    def _source(self, name: str) -> SourceIndex:
        module = self._modules[name]
        package = name if module.is_package else name.rpartition(".")[0]
        return index_of(module.source or "", package)

    def _follow(self, body: Body, source: SourceIndex, variables: Any, given: set[str]) -> None:
        """What code does to another module is a choice, as is what it makes of `given`."""
        scope = ChainMap(variables, _imported(source))
        for target, value, unless in body.assignments:
            is_given = _ANY in given or bool(names_in(value) & given - unless)
            if isinstance(target, ast.Name) and target.id not in body.shared:
                given = given | {target.id} if is_given else given
            elif is_given or root_of(target) in source.imports:
                self._note(target, value, source, scope)
        for target, value in body.patches:
            self._note(target, value, source, ChainMap(scope, sys.modules))
        for call in body.calls:
            is_outward = _ANY in given or root_of(call.func) in source.imports
            match call.func:
                case ast.Attribute(table, method) if is_outward and method in FILLS:
                    if length_of(_find(table, scope)) is not None:
                        self.filled.add(name_of(table))
            for function, bound in _callees(call.func, scope):
                self._enter(function, bound, call, None if is_outward else given)

    def _note(self, target: ast.expr, value: ast.expr, source: SourceIndex, scope: Scope) -> None:
        if root_of(value) in source.imports:  # the import makes that one too
            return
        self.assigned.append(_find(target, scope))
        if isinstance(target, ast.Attribute):
            self.altered.append(_find(target.value, scope))

    def _enter(
        self, function: FunctionType, bound: list[Any], call: ast.Call, given: set[str] | None
    ) -> None:
        if (module := function.__globals__.get("__name__", "")) not in self._modules:
            return
        code, source = function.__code__, self._source(module)
        names = code.co_varnames[: code.co_argcount]
        arguments: list[tuple[str | None, ast.expr]] = [(k.arg, k.value) for k in call.keywords]
        arguments += zip(names[len(bound) :], call.args, strict=False)
        passed = set[str]()
        for name, value in arguments:
            if given is None or names_in(value) & given:
                is_plain = name in code.co_varnames and not isinstance(value, ast.Starred)
                passed |= {name or ""} if is_plain else set(code.co_varnames[len(bound) :])
        key = id(function), id(bound[0]) if bound else 0, frozenset(passed)
        if key not in self._followed:
            self._followed.add(key)
            variables = ChainMap(dict(zip(names, bound, strict=False)), function.__globals__)
            for body in source.functions.get(code.co_name, ()):
                if body.line == code.co_firstlineno:
                    self._follow(body, source, variables, passed)


def _imported(source: SourceIndex) -> dict[str, Any]:
    """For the imports within functions."""
    return {
        alias: functools.reduce(_attribute, names, sys.modules.get(module))
        for alias, (module, *names) in source.imports.items()
    }


def _attribute(holder: Any, name: str) -> Any:
    return None if holder is None else inspect.getattr_static(holder, name, None)


def _find(node: ast.expr, scope: Scope) -> Any:
    """Without running any of the user's code. None, if that is not enough."""
    match node:
        case ast.Name(name):
            return scope.get(name)
        case ast.Attribute(holder, name):
            return _attribute(_find(holder, scope), name)
        case ast.Subscript(holder, key) if issubclass(type(table := _find(holder, scope)), dict):
            key = key.value if isinstance(key, ast.Constant) else _find(key, scope)
            return dict.get(table, key) if type(key) in (str, int) else None
    return None


def _callees(node: ast.expr, scope: Scope) -> Iterator[tuple[FunctionType, list[Any]]]:
    """Each with the arguments that Python adds."""
    callee, bound = _find(node, scope), []
    if issubclass(type(callee), type):  # its instance is a new one, unless `__new__` keeps it
        callee, bound = _attribute(callee, "__new__"), [callee]
    elif isinstance(node, ast.Attribute) and type(callee) in (FunctionType, classmethod):
        holder = _find(node.value, scope)
        is_bound = type(callee) is classmethod or _attribute(type(holder), node.attr) is callee
        bound = [holder] if is_bound else []
    for _ in range(10):  # through decorators
        if type(callee) is FunctionType:
            yield callee, bound
        wrapper: Any = callee
        is_method = type(wrapper) in (staticmethod, classmethod)
        callee = wrapper.__func__ if is_method else _attribute(wrapper, "__wrapped__")
