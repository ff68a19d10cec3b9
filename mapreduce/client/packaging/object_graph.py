"""Takes values apart, so that what they share, and what in them cannot travel, stays apart."""

import argparse
import functools
import itertools
import marshal
import pickle
import sys
import threading
from collections.abc import Container, Iterable
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from ....transport.encoding.values import ATOMS, PROTOCOL
from ....transport.errors import LimitError, UnsupportedValueError
from ...shipping.addresses import address_of, content_of
from ...shipping.large_values import digest_of_large
from ...shipping.module_state import (
    MAPPINGS,
    THREADING,
    Form,
    Part,
    Provenance,
    containers_of,
    kind_of,
    length_of,
    pickled_data,
    pickled_object,
)

# Past these, the rest of a variable is pickled in one piece, which is far quicker.
_MAX_PARTS = 5000
_MAX_DEPTH = 150

_COLLECTIONS = list, tuple, set, frozenset
_LOCKS = type(threading.Lock()), type(threading.RLock())
_BARE_MODULES = "abc", "typing", "__main__"
_PICKLING = "__getstate__", "__reduce__", "__reduce_ex__", "__slots__", "__del__"

_marshalled = functools.lru_cache(maxsize=4096)(marshal.dumps)


class Unsendable(NamedTuple):
    problem: str
    table: Any = None  # the worker's own will do, if it is of this type and length


class ObjectGraph:
    def __init__(self, own_modules: Container[str], libraries: Iterable[str] = ()) -> None:
        self._installed = {
            key: (library, name)
            for library in libraries
            for key, (name, _) in containers_of(library).items()
        }
        self.parts: list[Part] = []
        self.own_modules = own_modules
        self._places: dict[int, tuple[int, Any]] = {}  # with the object, so that its id stays taken
        self._full_at = 0

    def add(self, value: Any) -> int:
        self._full_at = len(self.parts) + _MAX_PARTS
        return self._add(value, 0)

    def mark(self, provenance: Provenance, assigned: list[Any], altered: list[Any]) -> None:
        """The last marks count. `altered` matters only for what is not looked into."""
        opaque = [at for at in self._broken(altered) if self.parts[at].form is Form.REFUSED]
        for place in (*self._broken(assigned), *opaque):
            self.parts[place].provenance = provenance

    def spread_marks(self, variables: Container[int]) -> None:
        """What has a variable of its own was not made for the object that holds it."""
        alike = {at for at, value in self._places.values() if type(value).__module__ in THREADING}
        broken = [part for part in self.parts if not part.is_whole]
        for part in broken:  # holders come before what they hold
            for at in part.children if part.provenance >= Provenance.OWNER else ():
                if at not in variables and at not in alike and not self.parts[at].is_whole:
                    self.parts[at].provenance = max(self.parts[at].provenance, Provenance.OWNER)
        for part in reversed(broken):
            if any(self.parts[at].provenance is Provenance.CALLER for at in part.children):
                part.provenance = Provenance.CALLER

    def _broken(self, values: list[Any]) -> list[int]:
        places = (self._places[id(value)][0] for value in values if id(value) in self._places)
        return [place for place in places if not self.parts[place].is_whole]

    def is_own_function(self, value: Any) -> bool:
        """Not one that a library has made, with a copy of the module's variables."""
        name = value.__globals__.get("__name__", "") if type(value) is FunctionType else ""
        module = sys.modules.get(name) if name in self.own_modules else None
        return module is not None and value.__globals__ is vars(module)

    def is_own_object(self, value: Any) -> bool:
        """All of it is in its `__dict__`, and its class has no say in how it is copied."""
        cls = type(value)
        if cls is SimpleNamespace or cls is argparse.Namespace:
            return True
        return cls.__module__ in self.own_modules and all(
            (base.__module__ in self.own_modules or base.__module__ in _BARE_MODULES)
            and not any(vars(base).get(name) for name in _PICKLING)
            for base in cls.__mro__[:-1]
        )

    def _add(self, value: Any, depth: int) -> int:
        if known := self._places.get(id(value)):
            return known[0]
        shown = value.table if type(value) is Unsendable and value.table is not None else value
        place, part = len(self.parts), Part(Form.DATA, kind_of(shown))
        self._places[id(value)] = place, value
        self.parts.append(part)
        try:
            self._describe(part, value, depth)
        except (LimitError, UnsupportedValueError) as error:
            part.form, part.is_whole, part.problem = Form.REFUSED, False, str(error)
            part.length, part.address = length_of(shown), address_of(shown)
            if isinstance(error, LimitError):
                part.content = digest_of_large(shown)
            elif part.address is not None:
                part.content = content_of(shown)
        return place

    def _describe(self, part: Part, value: Any, depth: int) -> None:
        cls = type(value)
        if cls is Unsendable:
            raise UnsupportedValueError(value.problem)
        if cls in ATOMS and cls is not str and cls is not bytes:
            part.pickled = pickle.dumps(value, PROTOCOL)
            return
        is_container = cls in MAPPINGS or cls in _COLLECTIONS
        if id(value) in self._installed:
            part.form, part.names = Form.INSTALLED, list(self._installed[id(value)])
        elif (is_container or cls in ATOMS) and (pickled := pickled_data(value)):
            part.pickled = pickled
        elif cls in _LOCKS:
            part.form = Form.LOCK
        elif self._has_room(value, depth) and (children := self._open(part, value)):
            part.children = [self._add(child, depth + 1) for child in children]
            part.is_whole = all(self.parts[child].is_whole for child in part.children)
        else:
            part.form, part.pickled = Form.PICKLE, pickled_object(value)

    def _has_room(self, value: Any, depth: int) -> bool:
        return depth < _MAX_DEPTH and len(self.parts) + (length_of(value) or 0) < self._full_at

    def _open(self, part: Part, value: Any) -> list[Any] | None:
        cls = type(value)
        if cls in MAPPINGS:
            part.form = Form.MAPPING
            pairs = itertools.chain.from_iterable(value.copy().items())
            return [cls, getattr(value, "default_factory", None), *pairs]
        if cls in _COLLECTIONS:
            part.form = Form.COLLECTION
            return [cls, *value]
        if self.is_own_object(value):
            attributes = object.__getattribute__(value, "__dict__").copy()
            part.form, part.names = Form.OBJECT, list(attributes)
            return [cls, *attributes.values()]
        return self._open_function(part, value) if self.is_own_function(value) else None

    def _open_function(self, part: Part, function: FunctionType) -> list[Any] | None:
        try:
            enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:  # one has no value yet
            return None
        part.form, part.pickled = Form.FUNCTION, _marshalled(function.__code__)
        part.names = [function.__globals__["__name__"], function.__qualname__]
        return [function.__defaults__, function.__kwdefaults__, vars(function), *enclosed]
