"""Notes what the caller's own modules hold whenever another of them is imported.

The worker gives each import the settings that it found here.
"""

import contextlib
import itertools
import sys
from importlib.machinery import PathFinder
from typing import Any

from ....transport.encoding.values import ATOMS
from ...shipping.installed import file_of, is_own
from ...shipping.module_state import pickled_data

# So that no import is held up for more than a millisecond or so.
_MAX_ITEMS_EACH = 1000
_MAX_MODULES, _MAX_ITEMS = 200, 10_000
_MAX_TEXT = 1 << 16

Holdings = dict[str, bytes]  # a module's small, plain values, each pickled


def _items_in(value: Any) -> int:
    """Zero unless it is small, plain data."""
    items = [value]
    for item in items:
        kind = type(item)
        if kind in (dict, list, tuple, set, frozenset):
            if len(items) + len(item) > _MAX_ITEMS_EACH:
                return 0
            items += itertools.chain(item, item.values()) if kind is dict else item
        elif kind not in ATOMS or (kind in (str, bytes) and len(item) > _MAX_TEXT):
            return 0
    return len(items)


class _Seen:
    """One module. As long as it does not change, all imports share one record of it."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._ids = list(map(id, variables.values()))
        sizes = {name: _items_in(v) for name, v in variables.items() if not name.startswith("__")}
        # These are kept, so that their ids stay taken.
        self._plain = {name: variables[name] for name, size in sizes.items() if size}
        self._containers = [name for name, v in self._plain.items() if type(v) not in ATOMS]
        self.holdings: Holdings = {n: pickled_data(v) or b"" for n, v in self._plain.items()}
        self.items = len(sizes) + sum(sizes[name] for name in self._containers)

    def is_current(self, variables: dict[str, Any]) -> bool:
        if list(map(id, variables.values())) != self._ids:
            return False
        return all(pickled_data(self._plain[n]) == self.holdings[n] for n in self._containers)


class _Watcher:
    """A finder that finds nothing."""

    def __init__(self) -> None:
        self.found: dict[str, dict[str, Holdings]] = {}  # by importer, and by earlier module
        self._judged: set[str] = set()
        self._seen: dict[str, _Seen | None] = {}  # the first of the caller's own modules
        self._latest: dict[str, Holdings] = {}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        if fullname in sys.modules and target is None:  # a mere look-up
            return
        self.found.pop(fullname, None)
        with contextlib.suppress(Exception):  # the import must go on, whatever is not known of it
            if _will_be_own(fullname, path):
                self._note_new_modules()
                if (holdings := self._holdings()) != self._latest:
                    self._latest = holdings
                self.found[fullname] = self._latest

    def _note_new_modules(self) -> None:
        modules = sys.modules.copy() if len(self._seen) < _MAX_MODULES else {}
        for name in list(itertools.filterfalse(self._judged.__contains__, modules)):
            self._judged.add(name)
            if len(self._seen) < _MAX_MODULES and is_own(name, file_of(modules[name])):
                self._seen[name] = None

    def _holdings(self) -> dict[str, Holdings]:
        found, room = dict[str, Holdings](), _MAX_ITEMS
        for name, seen in self._seen.copy().items():
            if (module := sys.modules.get(name)) is None:
                continue
            variables = object.__getattribute__(module, "__dict__").copy()  # wakes no lazy module
            if getattr(variables.get("__spec__"), "_initializing", False):
                continue
            if seen is None or not seen.is_current(variables):
                seen = self._seen[name] = _Seen(variables)
            found[name] = seen.holdings
            room -= seen.items
            if room <= 0:
                break
        return found


def _will_be_own(name: str, path: Any) -> bool:
    top = name.partition(".")[0]
    file = file_of(sys.modules.get(top))
    if top in sys.stdlib_module_names or (file and not is_own(top, file)):
        return False
    spec = PathFinder.find_spec(name, path)
    return spec is not None and is_own(name, spec.origin or "")


_watcher = _Watcher()


def watch_imports() -> None:
    sys.meta_path.insert(0, _watcher)


def found_by(importer: str) -> dict[str, Holdings]:
    """What each earlier module held when this one was imported."""
    return {
        name: held for name, held in _watcher.found.get(importer, {}).items() if name != importer
    }
