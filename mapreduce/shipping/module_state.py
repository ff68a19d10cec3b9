"""The variables of the caller's own modules, as a graph that a worker lays over a fresh import."""

import collections
import enum
import functools
import io
import os
import pickle
import queue
import sys
from types import ModuleType
from typing import Any

import cloudpickle
from msgspec import Struct

from ...transport.encoding.values import PROTOCOL, dump_value
from ...transport.errors import LimitError, UnsupportedValueError

DELETED = -1  # in place of a variable's place
MAX_PART_BYTES = 16 << 20
_MAX_SORTED_BYTES = 1 << 20
MAPPINGS = dict, collections.defaultdict, collections.OrderedDict, collections.Counter
THREADING = "_queue", "_thread", "concurrent.futures.thread", "queue", "threading"
_PLAIN_MODULES = frozenset({"builtins", "collections", "datetime", "decimal", "fractions"})


class Form(enum.IntEnum):
    DATA = enum.auto()  # plain values and containers of them, at any depth
    PICKLE = enum.auto()  # anything that is not looked into
    REFUSED = enum.auto()
    LOCK = enum.auto()
    INSTALLED = enum.auto()  # a variable of an installed module, such as `os.environ`
    MAPPING = enum.auto()  # children: its type, its default factory, then keys and values in turn
    COLLECTION = enum.auto()  # children: its type, then its items
    OBJECT = enum.auto()  # children: its class, then its attributes
    FUNCTION = enum.auto()  # children: defaults, keyword defaults, attributes, then its closure


class Provenance(enum.IntEnum):
    """Who has put an object that cannot travel where it is."""

    MODULE = enum.auto()  # its own, for all that is known
    IMPORT = enum.auto()  # of another module, which the job imports too
    OWNER = enum.auto()  # it came within an object of the caller's, which may open it on demand
    CALLER = enum.auto()  # it, or something within it


class Part(Struct, array_like=True):
    """One object. Those that it holds are given by their places in the graph."""

    form: Form
    kind: str
    pickled: bytes = b""
    children: list[int] = []
    names: list[str] = []  # of an object's attributes; else of a module, and within that
    is_whole: bool = True  # nothing in it is refused
    problem: str = ""
    length: int | None = None  # of a container that is refused
    address: str | None = None  # of a connection
    content: str | None = None  # of a connection or a large array, as a digest
    provenance: Provenance = Provenance.MODULE


class ModuleState(Struct):
    parts: list[Part] = []
    # For each module that the caller has imported, by `name` or `Class.name`.
    variables: dict[str, dict[str, int]] = {}
    managed: frozenset[str] = frozenset()  # variables and attributes that the modules' code sets
    on_demand: frozenset[str] = frozenset()  # those of them that it sets where it finds none
    # For an import, each module that came before it, with its settings as that found them.
    presets: dict[str, dict[str, dict[str, bytes]]] = {}
    outlines: dict[str, dict[str, str]] = {}  # by module, as `outline_of` gives them


def kind_of(value: Any) -> str:
    if issubclass(type(value), type):
        return f"class {value.__module__}.{value.__qualname__}"
    return "module" if issubclass(type(value), ModuleType) else type(value).__qualname__


def length_of(value: Any) -> int | None:
    if issubclass(type(value), queue.Queue | queue.SimpleQueue):
        return value.qsize()
    return len(value) if issubclass(type(value), dict | list | set | frozenset | tuple) else None


def containers_of(name: str) -> dict[int, tuple[str, Any]]:
    """Those of an installed module, by their ids, with their names."""
    variables = getattr(sys.modules.get(name), "__dict__", {})
    return _containers_of(name, len(variables)) if variables else {}


@functools.lru_cache(maxsize=4096)
def _containers_of(name: str, _size: int) -> dict[int, tuple[str, Any]]:
    kinds = dict, list, set, type(os.environ)
    variables = list(vars(sys.modules[name]).items())
    return {id(v): (n, v) for n, v in variables if issubclass(type(v), kinds) and n[:2] != "__"}


class _LimitedFile(io.BytesIO):
    """So that pickling gives up early."""

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_PART_BYTES:
            raise LimitError("it is past 16 MiB; use a side file")
        return super().write(data)


class _DataPickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        cls = obj if type(obj) is type else type(obj)
        is_code = cls is not obj and cls.__module__ == "builtins" and cls is not complex
        if is_code or cls.__module__ not in _PLAIN_MODULES:
            raise pickle.PicklingError
        return NotImplemented


def pickled_data(value: Any) -> bytes | None:
    """None unless it is plain data throughout."""
    pickler = _DataPickler(file := _LimitedFile(), PROTOCOL)
    pickler.fast = True  # much quicker, and the bytes do not depend on which strings are shared
    try:
        pickler.dump(_steady(value))
    except LimitError:
        raise
    except Exception:
        return None
    return file.getvalue()


def pickled_object(value: Any) -> bytes:
    if issubclass(type(value), io.TextIOWrapper):  # cloudpickle would copy what is in it
        raise UnsupportedValueError("it is an open file")
    return dump_value(_steady(value), _LimitedFile())


class _SortingPickler(cloudpickle.Pickler):
    def persistent_id(self, obj: Any) -> Any:
        is_set = type(obj) is set or type(obj) is frozenset
        return [type(obj), *sorted(map(_sorted_pickle, obj))] if is_set else None


def _sorted_pickle(value: Any) -> bytes:
    pickler = _SortingPickler(file := _LimitedFile(), PROTOCOL)
    pickler.fast = True
    pickler.dump(value)
    return file.getvalue()


def is_same_but_for_order(one: Any, other: Any, size: int) -> bool:
    """Pickles differ by the order of sets, and by which equal strings are one object."""
    try:
        return size < _MAX_SORTED_BYTES and _sorted_pickle(one) == _sorted_pickle(other)
    except Exception:  # it holds itself, say
        return False


def _steady(value: Any) -> Any:
    """Another thread may be adding to it."""
    return value.copy() if type(value) in (*MAPPINGS, set) else value
