"""Which settings an import has read that are otherwise in the caller.

Unless it was preset, the caller may have changed one before or after its own import.
"""

import contextlib
import functools
import pickle
from collections.abc import Container, Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from xxhash import xxh3_64

from ....transport.encoding.values import PROTOCOL
from ...shipping.module_state import DELETED, Form, ModuleState
from .plain_data import ABSENT
from .reads import Read, Reads


class _Fingerprinter(pickle.Pickler):
    """For a comparison within this process, so what cannot be pickled counts by its identity."""

    def __init__(self) -> None:
        self.digest = xxh3_64()
        super().__init__(self, PROTOCOL)

    def write(self, data: Any) -> None:
        self.digest.update(data)

    def reducer_override(self, obj: Any) -> Any:
        if obj is int:
            return NotImplemented
        if not issubclass(type(obj), type | FunctionType):
            with contextlib.suppress(Exception):
                return obj.__reduce_ex__(PROTOCOL)
        return int, (id(obj),)


def fingerprint(value: Any) -> int:
    pickler = _Fingerprinter()
    try:
        pickler.dump(value)
    except Exception:
        return id(value)
    return pickler.digest.intdigest()


class _Default(NamedTuple):
    value: Any  # so that its id stays taken
    fingerprint: int
    keys: list[Any] | range | None


def value_in(module: ModuleType, name: str) -> Any:
    """By `name` or `Class.name`."""
    return functools.reduce(
        lambda holder, part: getattr(holder, "__dict__", {}).get(part, ABSENT),
        name.split("."),
        module,
    )


class Settings:
    def __init__(
        self, state: ModuleState, reads: Reads, preset: Mapping[str, Container[tuple[str, str]]]
    ) -> None:
        """`preset` are those that each import has found as the caller's did."""
        self._state, self._reads, self._preset = state, reads, preset
        self._defaults: dict[str, dict[str, _Default]] = {}
        self._changed: dict[tuple[str, str], str] = {}  # each as an error names it
        self._only_grown: set[tuple[str, str]] = set()

    def note_defaults(self, module: ModuleType) -> None:
        if module.__name__ in self._defaults:
            return
        defaults = self._defaults[module.__name__] = {}
        for name in self._state.variables.get(module.__name__, ()):
            value = value_in(module, name)
            keys = range(len(value)) if type(value) is list else None
            keys = list(value) if type(value) is dict else keys
            defaults[name] = _Default(value, self._identify(module, name, value), keys)

    def note_changes(self, module: ModuleType) -> None:
        for name, default in self._defaults.pop(module.__name__, {}).items():
            value, key = value_in(module, name), (module.__name__, name.partition(".")[0])
            if self._identify(module, name, value) != default.fingerprint:
                self._changed[key] = f"{module.__name__}.{name}"
                if "." not in name and _has_only_grown(value, default):
                    self._only_grown.add(key)

    def _identify(self, module: ModuleType, name: str, value: Any) -> int:
        place = self._state.variables[module.__name__][name]
        is_refused = place != DELETED and self._state.parts[place].form is Form.REFUSED
        return id(value) if is_refused else fingerprint(value)

    def read_by(self, *importers: str) -> list[str]:
        found = {
            self._changed[key]
            for importer in importers
            for key, read in self._reads.by_import.get(importer, {}).items()
            if key in self._changed and key[0] != importer and self._counts(importer, key, read)
        }
        return sorted(found)

    def read_around(self, module: str) -> list[str]:
        return self.read_by(*self._reads.around(module))

    def within_reach_of(self, importer: str) -> list[str]:
        """For an import whose calls were not traced."""
        modules = {module for module, _ in self._reads.by_import.get(importer, ())}
        return sorted(label for (module, _), label in self._changed.items() if module in modules)

    def _counts(self, importer: str, key: tuple[str, str], read: Read) -> bool:
        if key in self._preset.get(importer, ()):
            return False
        if key in self._only_grown and read.is_filled:
            return False  # a registry or a memo
        # After `from settings import NAME`, the caller's copy shows what its own import found.
        place = self._state.variables.get(importer, {}).get(key[1], DELETED)
        if place == DELETED or not read.is_copied:
            return True
        part = self._state.parts[place]
        return part.form is not Form.DATA or repr(pickle.loads(part.pickled)) != repr(read.value)


def _has_only_grown(value: Any, default: _Default) -> bool:
    if default.keys is None or type(value) is not type(default.value):
        return False
    if type(value) is list:
        return fingerprint(value[: len(default.keys)]) == default.fingerprint
    return fingerprint({key: value.get(key, ABSENT) for key in default.keys}) == default.fingerprint
