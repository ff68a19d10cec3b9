"""What a job is written with."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from .context import TaskContext


class Collector(ABC):
    """Takes a mapper's output. Changing a value after emitting it has no effect on the job."""

    @abstractmethod
    def emit(self, key: Any, value: Any) -> None: ...

    def emit_all(self, keys: Iterable[Any], value: Any) -> None:
        """Emit one value for each of many keys."""
        for key in several_keys(keys, "emit_all"):
            self.emit(key, value)


def several_keys(keys: Iterable[Any], method: str) -> Iterable[Any]:
    if isinstance(keys, str | bytes):
        raise TypeError(f"{method} takes several keys, not one string; put it in a list")
    return keys


class _Component:
    def setup(self, context: TaskContext) -> None:
        """Runs once per worker, job and phase, before the first call."""

    def cleanup(self, context: TaskContext) -> None:
        """Runs at the end of the job, in each worker that ran `setup`."""


class Mapper(_Component):
    """Define `map`, or `map_batch`."""

    def map(self, key: Any, value: Any, collector: Collector) -> None:
        raise NotImplementedError

    def map_batch(self, keys: list[Any], values: list[Any], collector: Collector) -> None:
        """Take many entries in one call."""
        raise NotImplementedError


class Reducer(_Component, ABC):
    @abstractmethod
    def reduce(self, key: Any, values: Iterator[Any]) -> Any:
        """The values come in no set order, and can be read once."""


class Collator(ABC):
    @abstractmethod
    def collate(self, results: dict[Any, Any]) -> Any:
        """Runs in the caller. What it returns, `execute` returns."""
