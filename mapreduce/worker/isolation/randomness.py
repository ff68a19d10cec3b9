"""Makes tasks draw different numbers, although each has a copy of the same generators."""

import contextlib
import gc
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType, FunctionType, ModuleType
from typing import Any

from ....transport.encoding.generators import (
    finder_of,
    generator_types,
    process_seeds,
    reseed,
    reseed_process,
    restorer,
)

_MAX_DEPTH = 8  # of the search, which could otherwise wander through a whole library


class Randomness:
    def __init__(self, is_users_module: Callable[[str], bool]) -> None:
        self._is_users_module = is_users_module
        self._generators: dict[int, tuple[Any, Callable[[], None]]] = {}
        self._is_in_task = False

    def add(self, generators: Iterable[Any]) -> None:
        for generator in generators:
            if id(generator) not in self._generators:
                self._generators[id(generator)] = generator, restorer(generator)
                if self._is_in_task:
                    reseed(generator)

    def add_those_in(self, variables: Mapping[str, Any]) -> None:
        kinds, seen = generator_types(), set[int]()
        level = [value for name, value in list(variables.items()) if not name.startswith("__")]
        for _ in range(_MAX_DEPTH):
            below = []
            for value in filter(gc.is_tracked, level):  # which leaves out numbers and text
                if id(value) not in seen:
                    seen.add(id(value))
                    if not issubclass(type(value), kinds):
                        below += self._held_by(value)
                    elif not finder_of(value):
                        self.add([value])
            level = below

    def _held_by(self, value: Any) -> list[Any]:
        cls = type(value)
        if cls is FunctionType:
            is_users = self._is_users_module(value.__globals__.get("__name__", ""))
            held = [value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value)]
            return held if is_users else []
        if issubclass(cls, type):
            return list(vars(value).values()) if self._is_users_module(value.__module__) else []
        is_machinery = str(cls.__module__).startswith(("gridnode.", "logging"))
        if is_machinery or issubclass(cls, ModuleType | FrameType):
            return []
        return gc.get_referents(value)

    @contextlib.contextmanager
    def undoing_seeds(self) -> Iterator[None]:
        """For an import within a task, which would give that task in each worker the same seed."""
        before = process_seeds() if self._is_in_task else None
        yield
        if before is not None and process_seeds() != before:
            reseed_process()

    def before_setup(self) -> None:
        """What `setup` draws from a seeded generator is the same in every worker."""
        self._is_in_task = False
        for _, restore in self._generators.values():
            restore()

    def before_task(self) -> None:
        self._is_in_task = True
        reseed_process()
        for generator, _ in self._generators.values():
            reseed(generator)
