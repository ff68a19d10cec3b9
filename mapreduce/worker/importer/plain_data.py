"""Makes containers of plain data like the caller's, in place, as other code may hold them."""

from collections.abc import Callable, Iterable
from typing import Any

from ....transport.encoding.values import ATOMS
from .patches import Patches

ABSENT: Any = object()
_CONTAINERS = dict, list, set, frozenset, tuple


class DataPatcher:
    def __init__(self, patches: Patches, on_this_host: Callable[[str], str]) -> None:
        self._patches, self._on_this_host = patches, on_this_host
        self._settled: dict[int, Any] = {}  # already right, so not to be made like anything else
        self._unlisted: list[Any] = []

    def settle(self, value: Any) -> Any:
        self._unlisted.append(value)  # most jobs patch nothing, and need not look inside
        return value

    def keep(self, values: Iterable[Any]) -> None:
        """These belong to others."""
        self._settled |= {id(value): value for value in values}

    def claim(self, container: Any) -> bool:
        """False if it is in use as something else already."""
        while self._unlisted:
            value = self._unlisted.pop()
            if isinstance(value, _CONTAINERS) and id(value) not in self._settled:
                self._settled[id(value)] = value
                items = value.values() if isinstance(value, dict) else value
                self._unlisted += () if ATOMS.issuperset(map(type, items)) else items
        is_free = id(container) not in self._settled
        self._settled[id(container)] = container
        return is_free

    def patch(self, here: Any, theirs: Any) -> Any:
        return self.settle(self._patch(here, theirs))

    def _patch(self, here: Any, theirs: Any) -> Any:
        if type(here) is not type(theirs):
            return theirs
        if type(here) is str:  # a path that was made from `__file__` is right for this host
            return here if here == self._on_this_host(theirs) else theirs
        if not isinstance(here, _CONTAINERS):
            return here if type(here) is float and repr(here) == repr(theirs) else theirs
        if isinstance(here, set | frozenset) and set(map(repr, here)) == set(map(repr, theirs)):
            return here  # only their order differs, and NaN is found only as the very object
        if not self.claim(here):
            return here if repr(here) == repr(theirs) else theirs
        if isinstance(here, dict):
            nans = iter([key for key in here if key != key])
            keys = [key if key == key else next(nans, key) for key in theirs]
            pairs = zip(keys, theirs.values(), strict=True)
            theirs = {key: self._patch(here.get(key, ABSENT), value) for key, value in pairs}
        elif isinstance(here, list | tuple):
            theirs = type(here)([*map(self._patch, here, theirs), *theirs[len(here) :]])
        return self._patches.refill(here, theirs)
