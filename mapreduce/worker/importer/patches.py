"""What has been changed in a job's modules to make them like the caller's."""

import contextlib
import operator
from collections import deque
from collections.abc import Iterator
from typing import Any

_MAX_KEPT_ITEMS = 1000  # each is copied around every import


def _content(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _fill(container: Any, content: Any) -> None:
    if isinstance(container, list | bytearray):
        container[:] = content
        return
    container.clear()
    if isinstance(container, deque):
        container.extend(content)
    else:
        container.update(content)


def holds_the_same(old: Any, new: Any) -> bool:
    if len(old) != len(new) or not all(map(operator.is_, old, new)):
        return False
    return not isinstance(old, dict) or all(map(operator.is_, old.values(), new.values()))


class Patches:
    def __init__(self) -> None:
        self._containers: dict[int, tuple[Any, Any]] = {}  # each with what the imports put in it
        self._attributes: list[tuple[Any, str]] = []
        self._deleted: list[tuple[Any, str]] = []

    def refill(self, container: Any, content: Any) -> Any:
        if isinstance(container, tuple | frozenset):
            return content
        if not holds_the_same(old := _content(container), content):
            self._containers.setdefault(id(container), (container, old))
            _fill(container, content)
        return container

    def set(self, holder: Any, name: str, value: Any) -> None:
        self._attributes.append((holder, name))
        setattr(holder, name, value)

    def delete(self, holder: Any, name: str) -> None:
        self._deleted.append((holder, name))
        if name in vars(holder):
            delattr(holder, name)

    def keep(self, holder: Any, name: str) -> None:
        """It is right as it is, and a later import must leave it so."""
        self._attributes.append((holder, name))
        self.keep_content(vars(holder)[name])

    def keep_content(self, container: Any) -> None:
        values = [container]
        for value in values:
            if type(value) in (dict, list, set) and len(values) + len(value) <= _MAX_KEPT_ITEMS:
                self._containers.setdefault(id(value), (value, _content(value)))
                values += value.values() if type(value) is dict else value

    def undo(self) -> None:
        """What `refill` has done."""
        for container, old in self._containers.values():
            _fill(container, old)

    @contextlib.contextmanager
    def shielded(self) -> Iterator[None]:
        """Around an import that the caller has run too: what it registers is there already."""
        contents = [(each, old, _content(each)) for each, old in self._containers.values()]
        values = [(h, name, vars(h)[name]) for h, name in self._attributes if name in vars(h)]
        absent = [(holder, name) for holder, name in self._deleted if name not in vars(holder)]
        grown = [(each, old) for each, old, now in contents if len(old) < len(now)]
        for container, old in grown:  # or a registry might refuse a name as taken
            _fill(container, old)
        try:
            yield
        finally:
            self._containers |= {id(each): (each, _content(each)) for each, _ in grown}
            for container, _, now in contents:
                _fill(container, now)
            for holder, name, value in values:
                setattr(holder, name, value)
            for holder, name in absent:
                if name in vars(holder):
                    delattr(holder, name)
