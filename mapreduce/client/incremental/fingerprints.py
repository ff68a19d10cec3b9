"""Digests of code and values that come out the same in another process.

A pickle would not: it differs by line numbers, by the order of sets, by which equal strings are one
object, and by the tokens of classes. Where this is unsure, it errs towards another digest.
"""

import dis
import enum
import functools
import sys
import threading
import typing
from collections.abc import Container, Iterator
from contextlib import suppress
from contextvars import ContextVar
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
from xxhash import xxh3_128

from ....transport.encoding.decorated import CACHED, is_dispatcher, is_importable
from ....transport.encoding.generators import finder_of, generator_types
from ....transport.encoding.values import PROTOCOL
from ...shipping.addresses import address_of, content_of
from ...shipping.module_state import THREADING, kind_of
from ..packaging.imports import imports_in, nested_code

_HEAP_TYPE = 1 << 9
_BY_COMPUTED_NAME = {"globals", "eval", "exec"}
_SEARCHING = {"modules", "__main__", "__subclasses__"}  # in a worker, they find no more of a script
_WITHOUT_VALUE = {*THREADING, "_io", "weakref"}  # the modules of such objects
_WITHOUT_IDENTITY = tuple, type, CodeType, FunctionType, BuiltinFunctionType, ModuleType
_NOT_OF_A_CLASS = {"__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_OF_THE_IMPORT = {
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__"),
    *("__annotations__", "__annotate__", "__warningregistry__"),
}
_OF_CODE = (
    *("co_name", "co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_code"),
    *("co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable"),
)


class OpaqueError(Exception):
    """A value has no fingerprint."""


class Fingerprints:
    """What a variable of a module or the script holds is only named, and needs its own."""

    def __init__(self, own_modules: Container[str], is_shipped: bool) -> None:
        """If the code `is_shipped`, then what cannot be pickled never reaches a task."""
        self.own_modules, self.is_shipped = own_modules, is_shipped
        self.generator_types = generator_types()
        self.classes: dict[int, type] = {}  # by id, those met so far that travel by value
        self.modules: set[str] = set()  # and those that the code refers to, or may import
        self.open_sets: set[int] = set()
        self.script: dict[str, Any] | None = None  # its variables
        self.of_script: dict[str, Any] = {}  # those of them that the code has named
        self.met: dict[int, tuple[str, int, Any]] = {}  # by id: in which value first, and where

    def of(self, value: Any, home: str = "", name: str = "") -> bytes:
        """`home` is the module whose variable it is: what that defines is more than its name.

        With a `name`, it also counts which of its objects are those of an earlier value with one.
        """
        pickler = _Pickler(self, value, home)
        try:
            pickler.dump(value)
        except OpaqueError:
            raise
        except Exception as error:  # such as a chain of objects that is too long
            raise OpaqueError(type(error).__name__) from None
        if name:
            memo = pickler.memo.copy()  # pyright: ignore[reportAttributeAccessIssue]
            memo |= pickler.sets
            pickler.structure.update(ascii(self._met_before(name, memo)).encode())
        return pickler.structure.digest() + pickler.text.digest()

    def _met_before(self, name: str, memo: dict[int, tuple[int, Any]]) -> list[Any]:
        shared = []
        for key, (place, obj) in memo.items():
            if not issubclass(type(obj), _WITHOUT_IDENTITY):
                first, its_place, _ = self.met.setdefault(key, (name, place, obj))
                shared += [(place, first, its_place)] * (first != name)
        return sorted(shared)  # a pickler's memo is in the order of addresses


def _described(*parts: Any) -> tuple[Any, ...]:
    """As a state, which may refer back to the object. Nothing ever unpickles it."""
    return tuple, (), parts


class _Pickler(cloudpickle.Pickler):
    def __init__(self, fingerprints: Fingerprints, root: Any, home: str) -> None:
        self.structure, self.text = xxh3_128(), xxh3_128()
        super().__init__(SimpleNamespace(write=self.structure.update), PROTOCOL)
        self._all, self._root, self._home = fingerprints, root, home
        self.sets: dict[int, tuple[int, Any]] = {}  # as in its memo, which they pass by

    def persistent_id(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is str or kind is bytes:
            data = obj if kind is bytes else obj.encode("utf-8", "surrogatepass")
            self.text.update(data)
            return 2 * len(data) + (kind is str)
        if kind is set or kind is frozenset:
            return [kind, self._of_set(obj), self._place_of(obj) if kind is set else 0]
        return None

    def _place_of(self, items: set[Any]) -> int:
        return self.sets.setdefault(id(items), (-1 - len(self.sets), items))[0]

    def _of_set(self, items: Any) -> bytes:
        if set(map(type, items)) in ({str}, {int}, {bytes}):
            return self._all.of(sorted(items))
        if id(items) in self._all.open_sets:  # one of its items refers to it
            return b""
        self._all.open_sets.add(id(items))
        try:
            return b"".join(sorted(map(self._all.of, list(items))))
        finally:
            self._all.open_sets.remove(id(items))

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if obj is tuple:
            return NotImplemented
        if kind is CodeType:
            self._all.modules.update(imports_in(obj, ""))
            return _described([getattr(obj, name) for name in _OF_CODE])
        if issubclass(kind, ModuleType):
            self._all.modules.add(obj.__name__)
            return _described(obj.__name__, self._variables_unless_named(obj))
        if kind is FunctionType or kind is CACHED or issubclass(kind, type):
            if self._is_named(obj):
                return _described(obj.__module__, obj.__qualname__)
            return self._class(obj) if issubclass(kind, type) else self._function(obj)
        if issubclass(kind, enum.Enum):
            return _described(kind, _without(vars(obj), {"_inverted_"}))
        if kind is typing.TypeVar:
            return _described(obj.__name__)
        if issubclass(kind, self._all.generator_types) and (finder := finder_of(obj)):
            return _described(finder)
        return self._object(obj)

    def _variables_unless_named(self, module: ModuleType) -> dict[str, Any] | None:
        is_named = sys.modules.get(module.__name__) is module and module.__name__ != "__main__"
        return None if is_named else variables_in(vars(module))

    def _is_named(self, obj: Any) -> bool:
        """Whether its name says all that is not covered elsewhere."""
        if issubclass(type(obj), type) and not obj.__flags__ & _HEAP_TYPE:
            return True
        if (obj is self._root and obj.__module__ == self._home) or not is_importable(obj):
            return False
        return obj.__module__ not in self._all.own_modules or "." not in obj.__qualname__

    def _class(self, cls: type) -> tuple[Any, ...]:
        if not is_importable(cls):
            self._all.classes[id(cls)] = cls
        attributes = _without(vars(cls), _NOT_OF_A_CLASS)
        return _described(type(cls), cls.__qualname__, cls.__bases__, attributes)

    def _function(self, function: Any) -> tuple[Any, ...]:
        if type(function) is CACHED:
            return _described(_without(vars(function), {"cache_parameters"}))
        if is_dispatcher(function):
            return _described(dict(function.registry))
        parts = [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)]
        parts += map(_content_of, function.__closure__ or ())
        with suppress(NameError):  # since Python 3.14 they are computed only now
            parts.append(function.__annotations__)
        return _described(function.__qualname__, parts, self._globals_of(function))

    def _globals_of(self, function: FunctionType) -> Any:
        variables = function.__globals__
        home = variables.get("__name__", "__main__")
        if home != "__main__" and getattr(sys.modules.get(home), "__dict__", None) is variables:
            return home
        names = sorted(set(_global_names(function.__code__)))
        attributes = {name for part in nested_code(function.__code__) for name in part.co_names}
        may_search = not self._all.is_shipped and not _SEARCHING.isdisjoint(attributes)
        if may_search or not _BY_COMPUTED_NAME.isdisjoint(names):
            reached = variables_in(variables)
        else:
            reached = {name: variables[name] for name in names if name in variables}
        if self._all.script is None and home in ("__main__", "__job__"):
            self._all.script = variables
        if variables is not self._all.script:
            return reached
        self._all.of_script |= reached
        return list(reached)

    def _object(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is functools.cached_property:
            return _described(kind, obj.func)
        if kind is ContextVar and not self._all.is_shipped:
            with suppress(LookupError):
                return _described(obj.name, obj.get())
            return _described(obj.name)
        try:
            reduce = self.dispatch_table.get(kind)
            reduced = reduce(obj) if reduce else obj.__reduce_ex__(PROTOCOL)
        except Exception:
            has_value = kind.__module__ not in _WITHOUT_VALUE or kind is threading.local
            if has_value and not self._all.is_shipped:
                raise OpaqueError(kind_of(obj)) from None
            address = address_of(obj)
            return _described(kind, address, None if address is None else content_of(obj))
        if not isinstance(reduced, str):
            return reduced
        # Pickle would name it, but one of the user's may have been changed since its import.
        is_own = kind.__module__ in self._all.own_modules
        state = getattr(obj, "__dict__", None) if is_own else None
        return _described(kind, getattr(obj, "__module__", None), reduced, state)


def variables_in(namespace: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in namespace.copy().items()
        if name.isidentifier() and name not in _OF_THE_IMPORT
    }


def _without(attributes: Any, names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in names}


def _content_of(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # it has no value yet
        return []


def _global_names(code: CodeType) -> Iterator[str]:
    for part in nested_code(code):
        for step in dis.get_instructions(part):
            if step.opname.endswith(("_GLOBAL", "_GLOBALS", "LOAD_NAME")):
                yield step.argval
