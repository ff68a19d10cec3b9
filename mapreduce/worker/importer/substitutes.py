"""Whether what an import has made here will do in place of the caller's, which cannot travel."""

import os
import pickle
import re
import threading
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from ...shipping.addresses import address_of, content_of, is_one_database, is_sqlite
from ...shipping.module_state import (
    DELETED,
    THREADING,
    Form,
    ModuleState,
    Part,
    kind_of,
    length_of,
)
from .missing import Missing, unfit
from .plain_data import ABSENT
from .settings import value_in

_RANDOM_NAME = re.compile(r"tmp[a-z0-9_]{8}")  # as `tempfile` makes them
_CLOCK_TICK = 0.02  # by which the times of files may lag


def made_from(settings: list[str]) -> str:
    return f"an import that made it has read {', '.join(settings)}, which changed in your process"


class _Slot(NamedTuple):
    """Where the caller has something that cannot travel."""

    holder: Any
    key: Any
    value: Any
    part: Part
    label: str


class Substitutes:
    def __init__(self, state: ModuleState, on_this_host: Callable[[str], str]) -> None:
        self._state, self._on_this_host = state, on_this_host
        self._began = time.time() - _CLOCK_TICK
        self._imported: dict[str, tuple[ModuleType, dict[int, Any]]] = {}  # with what it made

    def objection(self, here: Any, part: Part, settings: list[str]) -> str:
        """Empty if there is none. `settings` are the changed ones that it may be made from."""
        doubt = made_from(settings) if settings and not _holds_nothing(here) else ""
        address = None if part.address is None else address_of(here)
        if address is None:
            return doubt
        if address in (part.address, self._on_this_host(part.address or "")):
            return doubt if doubt and not _shows_the_same(here, address, part) else ""
        problem = "it leads to another address"
        if is_sqlite(here):
            problem = self._other_file(here, address, part, bool(settings))
        return f"{problem}, and {doubt}" if problem and doubt else problem

    def _other_file(self, here: Any, path: str, part: Part, may_be_chosen: bool) -> str:
        """A scratch file will do. A lasting one would get what the job writes to the caller's."""
        theirs = part.address or ""
        paths = f"yours is {theirs or 'in memory'}, the worker's is {path or 'in memory'}"
        if part.content is None:
            return f"{paths}, and only a single database of up to 16 MiB can be compared"
        if not _has_same_content(here, part):
            return f"{paths}, and their content differs"
        is_random = _RANDOM_NAME.sub("", path) == _RANDOM_NAME.sub("", theirs)
        is_new = os.path.exists(path) and os.stat(path).st_ctime >= self._began
        is_scratch = is_random or (is_new and not may_be_chosen)
        return "" if is_scratch else f"{paths}, which may be no scratch file"

    def note_made(self, module: ModuleType) -> None:
        """By the module's own import."""
        made = {id(slot.value): slot.value for slot in self._slots(module)}
        self._imported[module.__name__] = module, made

    def review(self, settings_around: Callable[[str], list[str]]) -> None:
        """The import of another module may have put one in place, or filled a database."""
        refused: dict[int, Missing] = {}
        for name, (module, made) in self._imported.items():
            slots = [
                s for s in self._slots(module) if id(s.value) not in made or is_sqlite(s.value)
            ]
            settings = settings_around(name) if slots else []
            for slot in slots if settings else ():
                if problem := self.objection(slot.value, slot.part, settings):
                    refused.setdefault(id(slot.value), unfit(slot.label, problem))
        modules = [module for module, _ in self._imported.values()] if refused else []
        for holder, key, value, _, _ in [slot for each in modules for slot in self._slots(each)]:
            if id(value) in refused:
                put = dict.__setitem__ if isinstance(holder, dict) else setattr
                put(holder, key, refused[id(value)])

    def _slots(self, module: ModuleType) -> Iterator[_Slot]:
        pending, seen = [], set[int]()
        for name, place in self._state.variables.get(module.__name__, {}).items():
            outer, _, key = name.rpartition(".")
            holder = value_in(module, outer) if outer else module
            pending.append(
                (holder, key, value_in(module, name), place, f"{module.__name__}.{name}")
            )
        while pending:
            holder, key, value, place, label = pending.pop()
            if place == DELETED or (part := self._state.parts[place]).is_whole:
                continue
            if kind_of(value) != part.kind or place in seen:
                continue
            if part.form is Form.REFUSED:
                yield _Slot(holder, key, value, part, label)
                continue
            seen.add(place)
            table = vars(value) if part.form is Form.OBJECT else value
            for key, at in self._members(part):
                inner = f"{label}[{key!r}]" if table is value else f"{label}.{key}"
                pending.append((table, key, table.get(key, ABSENT), at, inner))

    def _members(self, part: Part) -> list[tuple[Any, int]]:
        if part.form is Form.OBJECT:
            return list(zip(part.names, part.children[1:], strict=True))
        places = part.children[2:] if part.form is Form.MAPPING else []
        pairs = zip((self._state.parts[at] for at in places[::2]), places[1::2], strict=True)
        return [(pickle.loads(key.pickled), at) for key, at in pairs if key.form is Form.DATA]


def _shows_the_same(here: Any, address: str, part: Part) -> bool:
    return is_one_database(here) if os.path.isabs(address) else _has_same_content(here, part)


def _has_same_content(here: Any, part: Part) -> bool:
    return part.content is not None and content_of(here) == part.content


def _holds_nothing(value: Any) -> bool:
    if isinstance(value, threading.local):
        return not vars(value)
    length = length_of(value)
    return type(value).__module__ in THREADING if length is None else length == 0
