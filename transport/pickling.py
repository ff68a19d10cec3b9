"""Pickling of users' values and code.

A class that cannot be imported (one from `__main__`, say) travels by value. cloudpickle's own
tracking of such classes would let one job overwrite the methods of another's, and a stored value
those of the caller's. So it is switched off, and a class is found again through a `ClassScope`.
"""

import io
import marshal
import os
import pickle
import sys
import weakref
from types import CodeType
from typing import Any

import cloudpickle

from .errors import UnsupportedValueError

PROTOCOL = 5
ATOMS = frozenset({str, bytes, int, float, bool, complex, type(None)})

_tokens: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_definitions: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_own_classes: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()


class ClassScope:
    """The by-value classes that have arrived: in a worker for one job, else for the process."""

    def __init__(self) -> None:
        self._by_token: dict[bytes, type] = {}
        self._by_name: dict[tuple[str, str], type] = {}

    def add(self, token: bytes, cls: type) -> None:
        _tokens[cls] = token
        self._by_token.setdefault(token, cls)
        self._by_name.setdefault((cls.__module__, cls.__qualname__), cls)

    def find(self, token: bytes, module: str, name: str) -> type | None:
        known = self._by_token.get(token) or _own_classes.get(token)
        if known is not None or "<locals>" in name:
            return known
        # As with pickle, a class that another script stored means this script's of that name.
        named: Any = sys.modules.get(module)
        for part in name.split("."):
            named = getattr(named, part, None)
        return named if isinstance(named, type) else self._by_name.get((module, name))


_scope = ClassScope()


def enter_scope(scope: ClassScope | None) -> ClassScope:
    """Returns the scope to go back to."""
    global _scope
    outer, _scope = _scope, scope or _scope
    return outer


def _token_of(cls: type) -> bytes:
    if cls not in _tokens:
        _own_classes[_tokens.setdefault(cls, os.urandom(12))] = cls
    return _tokens[cls]


def _is_by_value(reduced: Any) -> bool:
    return reduced is not NotImplemented and len(reduced) > 2


class CodePickler(cloudpickle.Pickler):
    """Pickles a job's functions and classes, and notes what they refer to."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, PROTOCOL)
        self.classes: dict[bytes, type] = {}
        self.code_objects: list[CodeType] = []

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType:
            self.code_objects.append(obj)
            return marshal.loads, (marshal.dumps(obj),)  # cloudpickle would drop the file's name
        reduced: Any = super().reducer_override(obj)
        if isinstance(obj, type) and _is_by_value(reduced):
            self.classes[_token_of(obj)] = obj
            make, (*arguments, _tracking_id, extra), *rest = reduced
            if isinstance(arguments[0], type):  # an enum's arguments hold its full name already
                arguments[3] = {**arguments[3], "__qualname__": obj.__qualname__}
            return make, (*arguments, None, extra), *rest
        return reduced


def dump_code(code: Any) -> tuple[bytes, CodePickler]:
    file = io.BytesIO()
    pickler = CodePickler(file)
    pickler.dump(code)
    pickler.dump(dict(pickler.classes))
    return file.getvalue(), pickler


def load_code(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    code = unpickler.load()
    for token, cls in unpickler.load().items():
        _scope.add(token, cls)
    return code


def _find_class(token: bytes, module: str, name: str, definition: bytes) -> type:
    return _scope.find(token, module, name) or load_code(definition)


class _ValuePickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, type):
            return super().reducer_override(obj)
        if obj not in _definitions:
            reduced = super().reducer_override(obj)
            if not _is_by_value(reduced):
                return reduced
            _definitions[obj] = dump_code(obj)[0]
        return _find_class, (_token_of(obj), obj.__module__, obj.__qualname__, _definitions[obj])


def dump_value(value: Any) -> bytes:
    if type(value) in ATOMS:
        return pickle.dumps(value, PROTOCOL)
    file = io.BytesIO()
    try:
        _ValuePickler(file, PROTOCOL).dump(value)
    except Exception as error:
        raise UnsupportedValueError(
            f"a value of type {type(value).__qualname__} cannot be pickled: {error}"
        ) from error
    return file.getvalue()


def load_value(data: bytes | memoryview) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise UnsupportedValueError(
            f"a stored value cannot be unpickled here: {type(error).__name__}: {error}"
        ) from error


def snapshot(value: Any) -> Any:
    """The value as it is now, safe from later changes to the original."""
    kind = type(value)
    if kind is list or kind is tuple or kind is set:
        if ATOMS.issuperset(map(type, value)):
            return kind(value)
    elif kind is dict:
        if ATOMS.issuperset(map(type, value.values())) and ATOMS.issuperset(map(type, value)):
            return value.copy()
    elif kind in ATOMS:
        return value
    return load_value(dump_value(value))
