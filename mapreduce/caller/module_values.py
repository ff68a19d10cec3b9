"""The variables of the caller's own modules, where an import alone might give other values."""

import enum
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from ...transport.errors import GridError, LimitError, UnsupportedValueError
from ...transport.pickling import ATOMS
from ..inheritance import Bundle, Value, pickled_variable
from .declarations import Declarations, Made, before_an_edit, declarations_in

_CONTAINERS = dict, list, set


class _Import:
    """One import of one module. Its file may be edited later, and a job gets the new file."""

    def __init__(self, module: ModuleType, source: bytes) -> None:
        self.spec = module.__spec__
        earlier = before_an_edit(module)
        self._source = None if earlier else source
        self._declared: Declarations = earlier or declarations_in(source)
        self._first_seen: dict[str, int] | None = None
        self._refused: dict[str, tuple[int, GridError]] = {}  # so as not to find out for each job

    def values(self, module: ModuleType, source: bytes) -> dict[str, Value]:
        values, in_doubt = {}, set()
        for name, value in _variables(module):
            declared = self._declared.of(name)
            if "." in name and declared is Made.NOWHERE:  # perhaps by a decorator or a metaclass
                declared = Made.OTHERWISE
            if not _is_as_declared(name, value, declared, module):
                if found := self._value(name, value, declared):
                    values[name] = found
                if declared is Made.OTHERWISE:
                    in_doubt.add(name)
        if self._first_seen is None:
            self._first_seen = {n: hash(v.pickled) for n, v in values.items() if n in in_doubt}
        if source == self._source:
            return values
        # What the old file has computed must not override what the new one does.
        return {n: v for n, v in values.items() if self._first_seen.get(n) != hash(v.pickled)}

    def _value(self, name: str, value: Any, declared: Any) -> Value | None:
        length = len(value) if type(value) in _CONTAINERS else None
        # An import may make anything that is no literal, and may fill a container that is one.
        is_filled = length is not None and type(value) is type(declared)
        kind = type(value).__qualname__ if declared is Made.OTHERWISE or is_filled else None
        if isinstance(pickled := self._pickled(name, value), bytes):
            # A registry of functions is best made anew, as copies would not share its globals.
            is_registry = kind and length is not None and b"cloudpickle" in pickled
            return Value(pickled, "", kind, length) if is_registry else Value(pickled)
        if name in self._declared.managed:
            return None  # as a rule it is opened on demand, and so it will be there too
        kind = "" if declared is Made.NOWHERE else kind
        return Value(None, str(pickled), kind, length if isinstance(pickled, LimitError) else None)

    def _pickled(self, name: str, value: Any) -> bytes | GridError:
        if name in self._refused and self._refused[name][0] == id(value):
            return self._refused[name][1]
        try:
            return pickled_variable(value)
        except (LimitError, UnsupportedValueError) as error:
            refusal = type(error)(str(error))  # without the frames, which hold the value
            if isinstance(error, LimitError) and type(value) not in _CONTAINERS:
                self._refused[name] = id(value), refusal
            return refusal


def _variables(module: ModuleType) -> Iterator[tuple[str, Any]]:
    for name, value in list(vars(module).items()):
        if name.startswith("__") or not name.isidentifier() or issubclass(type(value), ModuleType):
            continue
        yield name, value
        is_class = issubclass(type(value), type) and type(value) is not enum.EnumType
        if is_class and (value.__module__, value.__qualname__) == (module.__name__, name):
            for attribute, each in list(vars(value).items()):
                if not attribute.startswith("_") and not hasattr(type(each), "__get__"):
                    yield f"{name}.{attribute}", each


def _is_as_declared(name: str, value: Any, declared: Any, module: ModuleType) -> bool:
    if declared is Made.OTHERWISE:
        return callable(value)
    if declared is Made.BY_DEF:
        return (
            type(value) is FunctionType
            and value.__globals__ is vars(module)
            and (value.__qualname__ == name)
        )
    if type(value) is not type(declared):
        return False
    return value == declared if type(value) in ATOMS else _is_same_literal(value, declared)


def _is_same_literal(value: Any, declared: Any) -> bool:
    try:
        return value == declared and repr(value) == repr(declared)  # as 1 and True are equal
    except Exception:  # it has come to hold an array, say
        return False


_imports: dict[str, _Import] = {}


def module_values(bundle: Bundle) -> dict[str, dict[str, Value]]:
    found = {}
    for name, bundled in bundle.modules.items():
        module = sys.modules.get(name)
        if module is None or bundled.source is None or not isinstance(module, ModuleType):
            continue
        if name not in _imports or _imports[name].spec is not module.__spec__:
            _imports[name] = _Import(module, bundled.source)
        if values := _imports[name].values(module, bundled.source):
            found[name] = values
    return found
