"""The variables of the caller's own modules, as a graph that a worker lays over a fresh import."""

import collections
import enum
import io
import pickle
from types import ModuleType
from typing import Any

from msgspec import Struct

from ..transport.errors import LimitError, UnsupportedValueError
from ..transport.pickling import PROTOCOL, dump_value

MAX_PART_BYTES = 16 << 20
MAPPINGS = dict, collections.defaultdict, collections.OrderedDict, collections.Counter
_PLAIN_MODULES = frozenset({"builtins", "collections", "datetime", "decimal", "fractions"})


class Form(enum.IntEnum):
    DATA = enum.auto()  # plain values and containers of them, at any depth
    PICKLE = enum.auto()  # anything that is not looked into
    REFUSED = enum.auto()
    LOCK = enum.auto()
    MAPPING = enum.auto()  # children: its type, its default factory, then keys and values in turn
    COLLECTION = enum.auto()  # children: its type, then its items
    OBJECT = enum.auto()  # children: its class, then its attributes
    FUNCTION = enum.auto()  # children: its defaults, those by keyword, then what it closes over


class Part(Struct, array_like=True):
    """One object. Those that it holds are given by their places in the graph."""

    form: Form
    kind: str
    pickled: bytes = b""
    children: list[int] = []
    names: list[str] = []  # of an object's attributes; of a function's module, and its own
    is_whole: bool = True  # nothing in it is refused
    problem: str = ""
    length: int | None = None  # of a container that is refused


class ModuleState(Struct):
    parts: list[Part] = []
    # For each module that the caller has imported, by `name` or `Class.name`.
    variables: dict[str, dict[str, int]] = {}
    managed: frozenset[str] = frozenset()  # variables and attributes that the modules' code sets


def kind_of(value: Any) -> str:
    if issubclass(type(value), type):
        return f"class {value.__module__}.{value.__qualname__}"
    return "module" if issubclass(type(value), ModuleType) else type(value).__qualname__


def length_of(value: Any) -> int | None:
    return len(value) if issubclass(type(value), dict | list | set | tuple) else None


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


def _steady(value: Any) -> Any:
    """Another thread may be adding to it."""
    return value.copy() if type(value) in (*MAPPINGS, set) else value
