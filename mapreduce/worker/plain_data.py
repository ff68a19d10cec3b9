"""Makes containers of plain data like the caller's, in place, as other code may hold them."""

from collections.abc import Callable
from typing import Any

from ...transport.pickling import ATOMS

ABSENT: Any = object()
_CONTAINERS = dict, list, set, tuple


class DataPatcher:
    def __init__(self, on_this_host: Callable[[str], str]) -> None:
        self._on_this_host = on_this_host
        self._settled: dict[int, Any] = {}  # already right, so not to be made like anything else
        self._unlisted: list[Any] = []

    def settle(self, value: Any) -> Any:
        self._unlisted.append(value)  # most jobs patch nothing, and need not look inside
        return value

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
            return theirs
        if not self.claim(here):
            return here if repr(here) == repr(theirs) else theirs
        if isinstance(here, dict):
            theirs = {key: self._patch(here.get(key, ABSENT), v) for key, v in theirs.items()}
        elif isinstance(here, list | tuple):
            theirs = type(here)([*map(self._patch, here, theirs), *theirs[len(here) :]])
        return refill(here, theirs)


def refill(container: Any, content: Any) -> Any:
    if isinstance(container, list):
        container[:] = content
    elif isinstance(container, dict | set):
        container.clear()
        container.update(content)
    else:
        return content
    return container
