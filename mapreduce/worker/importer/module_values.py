"""Gives a module that was just imported the values that it has in the caller.

Each of the caller's objects is paired with the one that the import made in its place, and only what
differs is changed. So objects keep their identity, and their locks, connections and functions.
"""

import contextlib
import enum
import functools
import importlib
import itertools
import marshal
import operator
import os
import pickle
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from ....transport.encoding.decorated import is_dispatcher
from ....transport.errors import LimitError, UnsupportedValueError
from ...shipping.large_values import digest_of_large
from ...shipping.module_state import (
    DELETED,
    Form,
    ModuleState,
    Part,
    Provenance,
    containers_of,
    is_same_but_for_order,
    kind_of,
    length_of,
    pickled_data,
    pickled_object,
)
from ...shipping.outlines import outline_of
from .missing import Missing, unfit
from .patches import Patches, holds_the_same
from .plain_data import ABSENT, DataPatcher
from .settings import value_in
from .substitutes import Substitutes, made_from

# Tools rather than values: a copy would be cut off from what the original works with.
_TOOLS = "ArgumentParser", "BytesIO", "StringIO", "WeakSet", "WeakValueDictionary", "memoryview"


class ModuleValues:
    def __init__(self, state: ModuleState, locate: Callable[[bytes], bytes]) -> None:
        self._state, self._locate = state, locate
        self._made: dict[int, Any] = {}  # by the place of the caller's object
        self._paired: set[int] = set()  # the ids of those
        self.patches = Patches()
        self._data = DataPatcher(self.patches, self.on_this_host)
        self.substitutes = Substitutes(state, self.on_this_host)
        self._settings: list[str] = []
        self.left_unset: list[str] = []  # in the hope that the job opens them

    @property
    def needs_substitutes(self) -> bool:
        return any(not part.is_whole or part.kind in _TOOLS for part in self._state.parts)

    def apply(self, module: ModuleType, libraries: list[str], settings: Sequence[str] = ()) -> None:
        """`libraries` are the installed modules that it imports, which other jobs use too.

        `settings` are those that its import has read, and that are otherwise in the caller.
        """
        outer, self._settings = self._settings, list(settings)  # a value may import its module
        try:
            self._apply(module, libraries)
        finally:
            self._settings = outer

    def _apply(self, module: ModuleType, libraries: list[str]) -> None:
        self._data.keep(each for name in libraries for _, each in containers_of(name).values())
        enums = [each for each in vars(module).values() if issubclass(type(each), enum.EnumType)]
        for cls in enums:
            # The caller's members are not sent, so nothing would put their values right again.
            self._data.settle(values := [member.value for member in cls])
            self._data.keep(each for each in values if length_of(each) is None)
        for name, place in self._state.variables.get(module.__name__, {}).items():
            *outer, attribute = name.split(".")
            holder = functools.reduce(lambda found, part: getattr(found, part, None), outer, module)
            if holder is None:  # the class is no longer in the file
                continue
            here, label = vars(holder).get(attribute, ABSENT), f"{module.__name__}.{name}"
            if place == DELETED:
                self.patches.delete(holder, attribute)
            elif is_dispatcher(holder):
                for cls, function in self._value(dict(here), place, label).items():
                    vars(holder)["register"](cls, function)
            elif (value := self._member(here, place, label)) is not here:
                self.patches.set(holder, attribute, value)
            elif self._state.parts[place].is_whole and here is not ABSENT:
                self.patches.keep(holder, attribute)
                if self._state.parts[place].form in (Form.OBJECT, Form.FUNCTION):
                    self.patches.keep_content(object.__getattribute__(here, "__dict__"))
        self._check_outline(module)

    def _check_outline(self, module: ModuleType) -> None:
        theirs = self._state.outlines.get(module.__name__, {})
        for name, ours in outline_of(module).items() if theirs else ():
            *outer, attribute = name.split(".")
            holder = value_in(module, ".".join(outer)) if outer else module
            if (
                theirs.get(name, ours) != ours
                and type(holder) is not Missing
                and holder is not ABSENT
            ):
                problem = "it depends on a setting or the environment; define it in one way"
                what = "comes out otherwise in the worker's import"
                self.patches.set(
                    holder, attribute, Missing(f"{module.__name__}.{name}", problem, what)
                )

    def on_this_host(self, path: str) -> str:
        return os.fsdecode(self._locate(os.fsencode(path))) if path.startswith("/") else path

    def _member(self, here: Any, place: int, label: str) -> Any:
        """What the module's own code opens on demand, it will open here too."""
        part = self._state.parts[place]
        is_unset = here is None or here is ABSENT
        is_unfilled = part.form is Form.REFUSED and length_of(here) == 0
        is_on_demand = not part.is_whole and label.rpartition(".")[2] in self._state.on_demand
        will_be_set = part.provenance is Provenance.IMPORT or (
            is_on_demand and part.provenance < Provenance.CALLER
        )
        if will_be_set and (is_unset or is_unfilled):
            self.left_unset += [label] if here is None and not part.is_whole else []
            return here
        return self._value(here, place, label)

    def _value(self, here: Any, place: int, label: str) -> Any:
        if place not in self._made:
            part = self._state.parts[place]
            is_free = id(here) not in self._paired or part.kind.startswith("class ")
            here = here if is_free and kind_of(here) == part.kind else ABSENT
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
                return self._unpickled(here, part, label)
            case Form.REFUSED:
                return self._substitute(here, part, label)
            case Form.LOCK:
                new = threading.RLock if part.kind == "RLock" else threading.Lock
                return new() if here is ABSENT else here
            case Form.INSTALLED:
                return getattr(importlib.import_module(part.names[0]), part.names[1])
            case Form.FUNCTION:
                return self._function(here, place, label)
        cls = self._value(type(here), part.children[0], label)
        if type(cls) is Missing or place in self._made:  # by the import of the class's module
            return self._made.get(place, cls)
        fill = {Form.MAPPING: self._mapping, Form.OBJECT: self._object}.get(part.form)
        is_alike = type(here) is cls and self._data.claim(here)
        return (fill or self._collection)(here if is_alike else ABSENT, cls, place, label)

    def _substitute(self, here: Any, part: Part, label: str) -> Any:
        """In place of the caller's, which cannot travel."""
        if here is ABSENT or length_of(here) != part.length or part.provenance >= Provenance.OWNER:
            return Missing(label, _explained(part))
        if part.address is None and part.content and part.content != digest_of_large(here):
            return Missing(label, _explained(part))
        problem = self.substitutes.objection(here, part, self._settings)
        return unfit(label, problem) if problem else here

    def _unpickled(self, here: Any, part: Part, label: str) -> Any:
        is_doubted = here is not ABSENT and part.kind in _TOOLS and self._settings
        if is_doubted and not _is_pickled_as(part, here, pickled_object):
            return unfit(label, made_from(self._settings))
        is_kept = part.kind.startswith("class ") or part.kind in _TOOLS
        if here is not ABSENT and (is_kept or _is_pickled_as(part, here, pickled_object)):
            return here
        try:
            theirs = pickle.loads(part.pickled)
        except Exception:
            if here is ABSENT:
                raise
            return here
        if isinstance(theirs, PurePath):
            return type(theirs)(self.on_this_host(str(theirs)))
        if here is not ABSENT and is_same_but_for_order(here, theirs, len(part.pickled)):
            return here
        if _can_take(here, theirs) and self._data.claim(here):  # so that its views go on showing it
            here[...] = theirs
            return here
        is_open = type(here) in (dict, list, set, deque, bytearray) and self._data.claim(here)
        return self.patches.refill(here, theirs) if is_open else theirs

    def _entries(self, places: list[int], label: str) -> list[bool]:
        """Which to take in. A pool of connections that the module fills starts empty."""
        is_managed = label.rpartition(".")[2] in self._state.managed
        parts = (self._state.parts[place] for place in places)
        return [
            not is_managed or part.is_whole or part.provenance is Provenance.CALLER
            for part in parts
        ]

    def _mapping(self, here: Any, cls: Any, place: int, label: str) -> Any:
        _, factory, *pairs = self._state.parts[place].children
        here = self._pair(place, cls() if here is ABSENT else here)
        if isinstance(here, defaultdict):
            here.default_factory = self._value(here.default_factory, factory, label)
        content, keys, values = {}, _then_absent(list(here)), pairs[1::2]
        for at, of, wanted in zip(pairs[::2], values, self._entries(values, label), strict=True):
            key = self._value(next(keys), at, label)
            wanted = wanted and (cls is not defaultdict or self._state.parts[of].is_whole)
            if not wanted and here.get(key, ABSENT) is None:
                content[key] = None
            elif wanted or key in here:
                content[key] = self._value(here.get(key, ABSENT), of, f"{label}[{key!r}]")
        return self.patches.refill(here, content)

    def _collection(self, here: Any, cls: Any, place: int, label: str) -> Any:
        places, old = self._state.parts[place].children[1:], [] if here is ABSENT else list(here)
        if cls in (list, set):
            here = self._pair(place, cls() if here is ABSENT else here)
        in_order = old if cls in (list, tuple) else []  # each process has its own order of a set
        rows = zip(_then_absent(in_order), places, self._entries(places, label), strict=False)
        items = [
            self._value(item, at, f"an item of {label}")
            for item, at, wanted in rows
            if wanted or item is not ABSENT or cls is tuple
        ]
        if cls in (list, set):
            return self.patches.refill(here, cls(items))
        return here if old and holds_the_same(old, items) else cls(items)

    def _object(self, here: Any, cls: Any, place: int, label: str) -> Any:
        part = self._state.parts[place]
        if is_new := here is ABSENT:
            here = cls() if cls.__module__ == "types" else object.__new__(cls)
        attributes, content = object.__getattribute__(self._pair(place, here), "__dict__"), {}
        for name, at in zip(part.names, part.children[1:], strict=True):
            is_cached = type(getattr(cls, name, None)) is functools.cached_property
            if is_cached and not self._state.parts[at].is_whole:
                continue
            make = self._value if is_new else self._member
            if (value := make(attributes.get(name, ABSENT), at, f"{label}.{name}")) is not ABSENT:
                content[name] = value
        self.patches.refill(attributes, content)
        return here

    def _function(self, here: Any, place: int, label: str) -> Any:
        part = self._state.parts[place]
        code, module = marshal.loads(part.pickled), importlib.import_module(part.names[0])
        if place in self._made:  # by that import
            return self._made[place]
        if not _is_function(here, code, module):
            here = vars(module).get(part.names[1])
        if id(here) in self._paired or not _is_function(here, code, module):
            if (
                id(here) not in self._paired
                and _is_named_as(here, code)
                and not _defines(module, code)
            ):
                return here  # from a file that was edited since
            cells = tuple(CellType(ABSENT) for _ in code.co_freevars)
            here = FunctionType(code, vars(module), closure=cells)
            here.__qualname__, here.__name__ = part.names[1], part.names[1].rpartition(".")[2]
        self._pair(place, here)
        defaults, by_keyword, attributes, *enclosed = part.children
        here.__dict__ = self._value(vars(here), attributes, label)
        here.__defaults__ = self._value(here.__defaults__, defaults, f"a default of {label}")
        here.__kwdefaults__ = self._value(here.__kwdefaults__, by_keyword, f"a default of {label}")
        for name, cell, at in zip(code.co_freevars, here.__closure__ or (), enclosed, strict=True):
            if self._state.parts[at].is_whole or cell.cell_contents is not None:
                cell.cell_contents = self._value(cell.cell_contents, at, f"{label}.{name}")
        return here


def _explained(part: Part) -> str:
    remedy = "; keep its address in a variable and open it on demand, or open it in `setup`"
    return part.problem + remedy if "cannot be pickled" in part.problem else part.problem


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


def _is_named_as(value: Any, code: CodeType) -> bool:
    return type(value) is FunctionType and value.__code__.co_qualname == code.co_qualname


def _defines(module: ModuleType, function: CodeType) -> bool:
    """Whether its source has that function, if only in a branch that has not run here."""
    loader: Any = module.__spec__ and module.__spec__.loader
    codes = [loader.get_code(module.__name__)] if hasattr(loader, "get_code") else []
    for code in codes:
        codes += [each for each in code.co_consts if type(each) is CodeType]
    return function in codes


def _is_function(value: Any, code: CodeType, module: ModuleType) -> bool:
    if type(value) is not FunctionType or value.__globals__ is not vars(module):
        return False
    if code.co_name == "<lambda>":
        return value.__code__ == code
    fields = operator.attrgetter("co_qualname", "co_firstlineno", "co_freevars")
    return fields(value.__code__) == fields(code)
