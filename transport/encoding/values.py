"""Pickling of users' values and code.

A class that cannot be imported (one from `__main__`, say) travels by value. cloudpickle's own
tracking of such classes would let one job overwrite the methods of another's, and a stored value
those of the caller's. So it is switched off, and a class is found again through a `ClassScope`.
"""

import importlib
import io
import marshal
import operator
import os
import pickle
import re
import sys
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ..errors import LimitError, UnsupportedValueError
from .decorated import reduce_decorated
from .generators import finder_of, generator_types

PROTOCOL = 5
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_LABEL = re.compile(rb"_load_code_object.{1,16}?(3\.\d\d)", re.DOTALL)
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

    def succeed(self, earlier: bytes, token: bytes) -> None:
        if cls := self._by_token.get(token) or _own_classes.get(token):
            self._by_token[earlier] = cls

    def find(self, token: bytes, module: str, name: str) -> type | None:
        known = self._by_token.get(token) or _own_classes.get(token)
        if "<locals>" in name:
            return known
        # As with pickle, a class that was stored means what its name means now.
        named: Any = sys.modules.get(module)
        for part in name.split("."):
            named = getattr(named, part, None)
        if not isinstance(named, type) or (named.__module__, named.__qualname__) != (module, name):
            return known or self._by_name.get((module, name))
        return known if known not in (None, named) and _is_another(known, named) else named


def _is_another(known: Any, named: type) -> bool:
    """Whether two classes of one name are in use side by side, and neither succeeds the other."""
    is_bound = any(each is known for each in list(vars(sys.modules[named.__module__]).values()))
    return is_bound or getattr(known, "_fields", None) != getattr(named, "_fields", None)


_scope = ClassScope()


def enter_scope(scope: ClassScope) -> ClassScope:
    """Returns the scope to go back to."""
    global _scope
    outer, _scope = _scope, scope
    return outer


def succeed_class(earlier: bytes, token: bytes) -> None:
    """What names a class by its token of an earlier run is to find the one that has this token."""
    _scope.succeed(earlier, token)


def token_of(cls: type) -> bytes:
    if cls not in _tokens:
        _own_classes[_tokens.setdefault(cls, os.urandom(12))] = cls
    return _tokens[cls]


def _load_code_object(python: str, make: Callable[..., CodeType], *arguments: Any) -> CodeType:
    """Another version's bytecode would crash this process."""
    if python != _PYTHON:
        raise pickle.UnpicklingError(_of_other_python(python))
    return make(*arguments)


def _of_other_python(python: str) -> str:
    return f"it holds code of Python {python}, but this is {_PYTHON}"


def has_unlabelled_code(pickled: bytes) -> bool:
    """Such pickles come from dumps of earlier releases, which state the version themselves."""
    return b"_make_function" in pickled and _load_code_object.__name__.encode() not in pickled


def _is_by_value(reduced: Any) -> bool:
    return reduced is not NotImplemented and len(reduced) > 2


def _is_of_script(obj: Any) -> bool:
    named = getattr(sys.modules["__main__"], obj.__qualname__, None)
    return named is obj and obj.__module__ == "__main__"


def _writes_to_file(obj: Any) -> bool:
    """A memory map of numpy's that is open for writing, or a view of one."""
    while type(obj).__name__ == "ndarray":
        obj = getattr(obj, "base", None)
    return type(obj).__name__ == "memmap" and getattr(obj, "mode", None) in ("r+", "w+")


def _read_only(array: Any) -> Any:
    """What a task wrote to its copy of a memory map would be lost without a word."""
    array.flags.writeable = False
    return array


class CodePickler(cloudpickle.Pickler):
    """Pickles a job's functions and classes, and notes what they refer to."""

    def __init__(self, file: Any, take_buffer: Callable[[Any], bool] | None = None) -> None:
        super().__init__(file, PROTOCOL, take_buffer)
        self.classes: dict[bytes, type] = {}
        self.code_objects: list[CodeType] = []
        self.module_names: set[str] = set()
        self.homes: set[str] = set()  # the modules of its functions and classes
        self.generators: list[Any] = []
        self.of_script: dict[str, Any] = {}  # the functions and classes of `__main__`, by name
        self._generator_types = generator_types()

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType:
            self.code_objects.append(obj)
            # cloudpickle would drop the file's name.
            return _load_code_object, (_PYTHON, marshal.loads, marshal.dumps(obj))
        if decorated := reduce_decorated(obj):
            if hasattr(obj, "__qualname__") and _is_of_script(obj):
                self.of_script[obj.__qualname__] = obj
            return decorated
        if _writes_to_file(obj):
            return _read_only, (sys.modules["numpy"].array(obj),)
        if isinstance(obj, self._generator_types):
            if finder := finder_of(obj):  # as for `from random import random`
                return finder, ()
            self.generators.append(obj)
        elif isinstance(obj, ModuleType):
            self.module_names.add(obj.__name__)
        elif isinstance(obj, FunctionType | type):
            self.homes.add(obj.__module__)
            if _is_of_script(obj):
                self.of_script[obj.__qualname__] = obj
        reduced: Any = super().reducer_override(obj)
        if isinstance(obj, type) and _is_by_value(reduced):
            self.classes[token_of(obj)] = obj
            make, (*arguments, _tracking_id, extra), *rest = reduced
            if isinstance(arguments[0], type):  # an enum's arguments hold its full name already
                arguments[3] = {**arguments[3], "__qualname__": obj.__qualname__}
            return make, (*arguments, None, extra), *rest
        return reduced


def _dump_class(cls: type) -> bytes:
    file = io.BytesIO()
    pickler = CodePickler(file)
    pickler.dump(cls)
    pickler.dump(dict(pickler.classes))
    return file.getvalue()


class _MigratingUnpickler(pickle.Unpickler):
    """A stored pickle names the module that gridnode's classes and functions were in then."""

    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            if module == "pathlib._local":  # where Python 3.13 alone has its paths
                return super().find_class("pathlib", name)
            if not module.startswith("gridnode."):
                raise
            if name == _find_class.__name__:
                return _find_class
            public = importlib.import_module(".".join(module.split(".")[:2]))
            return operator.attrgetter(name)(public)


def _load_class(data: bytes) -> type:
    unpickler = _MigratingUnpickler(io.BytesIO(data))
    cls = unpickler.load()
    add_classes(unpickler.load())
    return cls


def add_classes(classes: dict[bytes, type]) -> None:
    """Those that have come by value, by their tokens."""
    for token, cls in classes.items():
        _scope.add(token, cls)


def _find_class(token: bytes, module: str, name: str, definition: bytes) -> type:
    return _scope.find(token, module, name) or _load_class(definition)


class _ValuePickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, type):
            if type(obj) is CodeType:
                make, arguments = self.dispatch_table[CodeType](obj)[:2]
                return _load_code_object, (_PYTHON, make, *arguments)
            if type(obj).__name__ in ("Random", "RandomState") and (finder := finder_of(obj)):
                return finder, ()
            if type(obj) is FunctionType and obj.__globals__.get("__name__") == "__main__":
                # Even if it wraps a module's function, and has taken that one's name and place.
                return self._dynamic_function_reduce(obj)
            if decorated := reduce_decorated(obj):
                return decorated
            return super().reducer_override(obj)
        if obj not in _definitions:
            reduced = super().reducer_override(obj)
            if not _is_by_value(reduced):
                return reduced
            _definitions[obj] = _dump_class(obj)
        return _find_class, (token_of(obj), obj.__module__, obj.__qualname__, _definitions[obj])


def dump_value(value: Any, file: io.BytesIO | None = None) -> bytes:
    if type(value) in ATOMS and file is None:
        return pickle.dumps(value, PROTOCOL)
    file = file or io.BytesIO()
    try:
        _ValuePickler(file, PROTOCOL).dump(value)
    except LimitError:
        raise
    except Exception as error:
        raise UnsupportedValueError(
            f"a value of type {type(value).__qualname__} cannot be pickled: {error}"
        ) from error
    return file.getvalue()


def load_value(data: bytes | memoryview) -> Any:
    try:
        try:
            return pickle.loads(data)  # which is quicker
        except (ImportError, AttributeError):
            return _MigratingUnpickler(io.BytesIO(data)).load()
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        if (label := _LABEL.search(data)) and label[1].decode() != _PYTHON:
            problem = _of_other_python(label[1].decode())  # its class may have failed before that
        raise UnsupportedValueError(
            f"a stored value cannot be unpickled here: {problem}"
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
