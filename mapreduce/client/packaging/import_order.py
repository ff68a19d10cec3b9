"""Notes what the caller's own modules hold whenever another of them is imported.

A setting that is still the same when a job starts is one that the worker can give to that import.
"""

import contextlib
import itertools
import sys
from importlib.machinery import PathFinder
from typing import Any

from ....transport.encoding.values import ATOMS
from ...shipping.installed import file_of, is_own

# So that no import is held up for more than a few milliseconds.
_MAX_ITEMS_EACH = 1000
_MAX_ITEMS = 10_000

_found: dict[str, dict[str, dict[str, list[Any]]]] = {}  # by importer, module and variable


def _flattened(value: Any) -> list[Any] | None:
    """None unless it is small, plain data. With the types, as 1 and True are equal."""
    items, flat = [value], list[Any]()
    for item in items:
        kind = type(item)
        if kind in ATOMS:
            flat += kind, item
        elif kind in (dict, list, tuple, set, frozenset):
            if len(items) + len(item) > _MAX_ITEMS_EACH:
                return None
            flat += kind, len(item)
            items += itertools.chain(item, item.values()) if kind is dict else item
        else:
            return None
    return flat


def _holdings() -> dict[str, dict[str, list[Any]]]:
    found, room = dict[str, dict[str, list[Any]]](), _MAX_ITEMS
    for name, module in sys.modules.copy().items():
        if not is_own(name, file_of(module)):
            continue
        variables = object.__getattribute__(module, "__dict__")  # which wakes no lazy module
        if getattr(variables.get("__spec__"), "_initializing", False):
            continue
        found[name] = {}
        for variable, value in variables.copy().items() if room > 0 else ():
            if not variable.startswith("__") and room > 0:
                flat = _flattened(value)
                room -= len(flat) // 2 if flat else 1
                found[name] |= {variable: flat} if flat else {}
    return found


def _will_be_own(name: str, path: Any) -> bool:
    top = name.partition(".")[0]
    file = file_of(sys.modules.get(top))
    if top in sys.stdlib_module_names or (file and not is_own(top, file)):
        return False
    spec = PathFinder.find_spec(name, path)
    return spec is not None and is_own(name, spec.origin or "")


class _Watcher:
    """A finder that finds nothing."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        if fullname in sys.modules and target is None:  # a mere look-up
            return
        _found.pop(fullname, None)
        with contextlib.suppress(Exception):  # the import must go on, whatever is not known of it
            if _will_be_own(fullname, path):
                _found[fullname] = _holdings()


def watch_imports() -> None:
    sys.meta_path.insert(0, _Watcher())


def unchanged_since(importer: str, settings: dict[str, set[str]]) -> dict[str, list[str]]:
    """Those of the `settings` that are as its import found them, for each earlier module."""
    return {
        name: [
            variable
            for variable in sorted(settings[name] & held.keys())
            if _flattened(vars(sys.modules[name]).get(variable, object())) == held[variable]
        ]
        for name, held in _found.get(importer, {}).items()
        if name in settings and name != importer
    }
