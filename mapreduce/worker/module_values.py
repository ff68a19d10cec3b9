"""Gives a module that was just imported the values that it has in the caller.

Each of the caller's objects is paired with the one that the import made in its place, and only what
differs is changed. So objects keep their identity, and their locks, connections and functions.
"""

import contextlib
import functools
import importlib
import itertools
import marshal
import operator
import os
import pickle
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

from ...transport.errors import JobError, LimitError, UnsupportedValueError
from ..module_state import Form, ModuleState, Part, kind_of, length_of, pickled_data, pickled_object
from .plain_data import ABSENT, DataPatcher, refill


class Missing:
    """Stands for a value that could not travel. Only a job that uses it fails."""

    def __init__(self, name: str, problem: str) -> None:
        self.__dict__["_text"] = f"{name} was set in the caller, and cannot travel: {problem}"

    def _fail(self, *_: Any, **__: Any) -> NoReturn:
        raise JobError(self.__dict__["_text"])

    def __repr__(self) -> str:
        return f"<{self.__dict__['_text']}>"


_USES = (
    "getattr setattr call bool str format len iter next contains getitem setitem enter exit eq ne "
    "lt le gt ge hash int float index add radd sub rsub mul rmul truediv rtruediv reduce_ex"
)
for _special in _USES.split():
    setattr(Missing, f"__{_special}__", Missing._fail)


class ModuleValues:
    def __init__(self, state: ModuleState, locate: Callable[[bytes], bytes]) -> None:
        self._state, self._locate = state, locate
        self._made: dict[int, Any] = {}  # by the place of the caller's object
        self._paired: set[int] = set()  # the ids of those
        self._data = DataPatcher(self._on_this_host)

    def apply(self, module: ModuleType) -> None:
        for name, place in self._state.variables.get(module.__name__, {}).items():
            *outer, attribute = name.split(".")
            holder = functools.reduce(lambda found, part: getattr(found, part, None), outer, module)
            if holder is None:  # the class is no longer in the file
                continue
            here, label = vars(holder).get(attribute, ABSENT), f"{module.__name__}.{name}"
            if (value := self._member(here, place, label)) is not here:
                setattr(holder, attribute, value)

    def _on_this_host(self, path: str) -> str:
        return os.fsdecode(self._locate(os.fsencode(path))) if path.startswith("/") else path

    def _member(self, here: Any, place: int, label: str) -> Any:
        """What the module's own code opens on demand, it will open here too."""
        part = self._state.parts[place]
        is_managed = not part.is_whole and label.rpartition(".")[2] in self._state.managed
        if is_managed and (here is None or here is ABSENT):
            return here
        return self._value(here, place, label)

    def _value(self, here: Any, place: int, label: str) -> Any:
        if place not in self._made:
            part = self._state.parts[place]
            is_free = id(here) not in self._paired or part.kind.startswith("class ")
            here = here if is_free and kind_of(here) == part.kind and here is not ABSENT else ABSENT
            try:
                value = self._make(here, place, label)
            except Exception as error:
                value = Missing(label, f"{type(error).__name__}: {error}")
            self._pair(place, value)
        return self._made[place]

    def _pair(self, place: int, value: Any) -> Any:
        if type(value) is not str and self._state.parts[place].form is not Form.REFUSED:
            self._paired.add(id(value))
        self._made[place] = value
        return value

    def _make(self, here: Any, place: int, label: str) -> Any:
        part = self._state.parts[place]
        match part.form:
            case Form.DATA:
                if length_of(here) is not None and _is_pickled_as(part, here, pickled_data):
                    return self._data.settle(here)
                return self._data.patch(here, pickle.loads(part.pickled))
            case Form.PICKLE:
                return self._unpickled(here, part)
            case Form.REFUSED:
                is_alike = here is not ABSENT and length_of(here) == part.length
                return here if is_alike else Missing(label, part.problem)
            case Form.LOCK:
                new = threading.RLock if part.kind == "RLock" else threading.Lock
                return new() if here is ABSENT else here
            case Form.FUNCTION:
                return self._function(here, place, label)
        cls = self._value(type(here), part.children[0], label)
        if type(cls) is Missing or place in self._made:  # by the import of the class's module
            return self._made.get(place, cls)
        fill = {Form.MAPPING: self._mapping, Form.OBJECT: self._object}.get(part.form)
        is_alike = type(here) is cls and self._data.claim(here)
        return (fill or self._collection)(here if is_alike else ABSENT, cls, place, label)

    def _unpickled(self, here: Any, part: Part) -> Any:
        is_class = part.kind.startswith("class ")
        if here is not ABSENT and (is_class or _is_pickled_as(part, here, pickled_object)):
            return here
        try:
            theirs = pickle.loads(part.pickled)
        except Exception:
            if here is ABSENT:
                raise
            return here
        if isinstance(theirs, PurePath):
            return type(theirs)(self._on_this_host(str(theirs)))
        if _can_take(here, theirs):  # so that its views go on showing it
            here[...] = theirs
            return here
        is_open = type(here) in (dict, list, set) and self._data.claim(here)
        return refill(here, theirs) if is_open else theirs

    def _entries(self, places: list[int], label: str) -> list[bool]:
        """Which to take in. A pool of connections that the module fills starts empty."""
        is_managed = label.rpartition(".")[2] in self._state.managed
        return [not is_managed or self._state.parts[place].is_whole for place in places]

    def _mapping(self, here: Any, cls: Any, place: int, label: str) -> Any:
        _, factory, *pairs = self._state.parts[place].children
        here = self._pair(place, cls() if here is ABSENT else here)
        if isinstance(here, defaultdict):
            here.default_factory = self._value(here.default_factory, factory, label)
        content, keys, values = {}, _then_absent(list(here)), pairs[1::2]
        for at, of, wanted in zip(pairs[::2], values, self._entries(values, label), strict=True):
            key = self._value(next(keys), at, label)
            if wanted or key in here:
                content[key] = self._value(here.get(key, ABSENT), of, f"{label}[{key!r}]")
        return refill(here, content)

    def _collection(self, here: Any, cls: Any, place: int, label: str) -> Any:
        places, old = self._state.parts[place].children[1:], [] if here is ABSENT else list(here)
        if cls in (list, set):
            here = self._pair(place, cls() if here is ABSENT else here)
        rows = zip(_then_absent(old), places, self._entries(places, label), strict=False)
        items = [
            self._value(item, at, f"an item of {label}")
            for item, at, wanted in rows
            if wanted or item is not ABSENT or cls is tuple
        ]
        is_same = len(items) == len(old) and all(map(operator.is_, items, old))
        return here if is_same and cls is tuple and old else refill(here, cls(items))

    def _object(self, here: Any, cls: Any, place: int, label: str) -> Any:
        part = self._state.parts[place]
        if here is ABSENT:
            here = cls() if cls.__module__ == "types" else object.__new__(cls)
        attributes, content = object.__getattribute__(self._pair(place, here), "__dict__"), {}
        for name, at in zip(part.names, part.children[1:], strict=True):
            value = self._member(attributes.get(name, ABSENT), at, f"{label}.{name}")
            content[name] = self._value(value, at, f"{label}.{name}") if value is ABSENT else value
        refill(attributes, content)
        return here

    def _function(self, here: Any, place: int, label: str) -> Any:
        part = self._state.parts[place]
        code, module = marshal.loads(part.pickled), importlib.import_module(part.names[0])
        if place in self._made:  # by that import
            return self._made[place]
        if not _is_function(here, code, module):
            here = vars(module).get(part.names[1])
            if type(here) is FunctionType and here.__code__.co_qualname == code.co_qualname:
                return here  # its own variable sees to the rest
            cells = tuple(CellType(ABSENT) for _ in code.co_freevars)
            here = FunctionType(code, vars(module), closure=cells)
            here.__qualname__ = part.names[1]
        self._pair(place, here)
        defaults, by_keyword, *enclosed = part.children
        here.__defaults__ = self._value(here.__defaults__, defaults, f"a default of {label}")
        here.__kwdefaults__ = self._value(here.__kwdefaults__, by_keyword, f"a default of {label}")
        for name, cell, at in zip(code.co_freevars, here.__closure__ or (), enclosed, strict=True):
            if self._state.parts[at].is_whole or cell.cell_contents is not None:
                cell.cell_contents = self._value(cell.cell_contents, at, f"{label}.{name}")
        return here


def _can_take(array: Any, other: Any) -> bool:
    if type(array) is not getattr(sys.modules.get("numpy"), "ndarray", None):
        return False
    is_alike = (array.shape, array.dtype) == (other.shape, other.dtype)
    return is_alike and array.flags.owndata and array.flags.writeable


def _then_absent(items: list[Any]) -> Any:
    return itertools.chain(items, itertools.repeat(ABSENT))


def _is_pickled_as(part: Part, value: Any, pickled: Callable[[Any], bytes | None]) -> bool:
    with contextlib.suppress(LimitError, UnsupportedValueError):
        return pickled(value) == part.pickled
    return False


def _is_function(value: Any, code: CodeType, module: ModuleType) -> bool:
    if type(value) is not FunctionType or value.__globals__ is not vars(module):
        return False
    if code.co_name == "<lambda>":
        return value.__code__ == code
    fields = operator.attrgetter("co_qualname", "co_firstlineno", "co_freevars")
    return fields(value.__code__) == fields(code)
