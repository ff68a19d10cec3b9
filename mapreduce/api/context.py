"""What running code can know of its job."""

import contextlib
import operator
import os
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ...transport.errors import JobError, printable


class TaskCounter:
    def __init__(self, context: "TaskContext", name: str) -> None:
        self._context, self._counts, self._name = context, context.counts, name

    def increment(self, n: int = 1) -> None:
        if self._context.is_in_fork:
            raise JobError("what a forked process counts would be lost; return it to the task")
        self._counts[self._name] = self._counts.get(self._name, 0) + operator.index(n)


class Params(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise KeyError(
            f"this job has no parameter {name!r}; pass --param {name}=VALUE, or use with_params"
        )


_READ_ONLY = "caches are read-only in a task; emit the entries, and store them with store_in"
_WRITES = (  # as their names begin
    *("put", "replace", "remove", "pop", "setdefault"),
    *("update", "clear", "increment", "compute"),
)


class ReadOnlyCache(Mapping[Any, Any]):
    def __init__(self, cache: Mapping[Any, Any]) -> None:
        self._cache = cache

    def __repr__(self) -> str:
        return repr(self._cache)

    def __reduce__(self) -> Any:
        raise TypeError("a cache cannot travel; in a job, use current_task().get_cache(name)")

    def __getitem__(self, key: Any) -> Any:
        return self._cache[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._cache)

    def __len__(self) -> int:
        return len(self._cache)

    def __contains__(self, key: object) -> bool:
        return key in self._cache

    def items(self) -> ItemsView[Any, Any]:
        return self._cache.items()

    def values(self) -> ValuesView[Any]:
        return self._cache.values()

    def __getattr__(self, name: str) -> Any:
        if name.startswith(_WRITES):
            raise AttributeError(f"there is no {name}: {_READ_ONLY}")
        return getattr(self._cache, name)

    def __setitem__(self, *_: Any) -> None:
        raise TypeError(_READ_ONLY)

    __delitem__ = __setitem__


class TaskContext:
    def __init__(
        self,
        node_name: str,
        files: dict[str, Path],
        cache_name: str,
        open_cache: Callable[[str], Mapping[Any, Any]],
    ) -> None:
        self.node_name = node_name
        self.files = files
        self.params: dict[str, Any] = {}
        self.counts: dict[str, int] = {}  # of the running task alone
        self.is_in_fork = False
        self.may_read_caches = True
        self.refusal: JobError | None = None  # it stands, even if the code has caught it
        self._cache_name, self._open_cache = cache_name, open_cache
        self._caches: dict[str, Mapping[Any, Any]] = {}

    @property
    def cache(self) -> Mapping[Any, Any]:
        """The job's input, read-only."""
        if not self._cache_name:
            raise JobError("this job reads files, so it has no input cache")
        return self.get_cache(self._cache_name)

    def get_cache(self, name: str) -> Mapping[Any, Any]:
        """Any cache, read-only."""
        self.check_may_read_cache()
        if name not in self._caches:
            self._caches[name] = ReadOnlyCache(self._open_cache(name))
        return self._caches[name]

    def check_may_read_cache(self) -> None:
        if not self.may_read_caches:
            self.refusal = JobError(
                "an incremental job cannot read a cache in its first stage, as a change to that "
                "would go unnoticed; pass the data as a side file or a parameter"
            )
            raise self.refusal

    def file(self, name: str) -> Path:
        """A side file, or the folder that an archive was unpacked into."""
        if name not in self.files:
            known = ", ".join(self.files) or "none"
            raise JobError(f"this job has no side file {name!r}; it has: {known}")
        return self.files[name]

    def counter(self, name: str) -> TaskCounter:
        return TaskCounter(self, printable(str(name)))


_current: ContextVar[TaskContext] = ContextVar("gridnode task")
_running: list[TaskContext] = []  # in this process


@contextlib.contextmanager
def running(context: TaskContext) -> Iterator[None]:
    token = _current.set(context)
    _running.append(context)
    try:
        yield
    finally:
        _running.remove(context)
        _current.reset(token)


def _on_fork() -> None:
    for context in _running:
        context.is_in_fork = True


os.register_at_fork(after_in_child=_on_fork)


def check_may_read_cache() -> None:
    """For a manager that a task has made itself."""
    if (context := _current.get(None)) is not None:
        context.check_may_read_cache()


def current_task() -> TaskContext:
    tasks, own = _running.copy(), _current.get(None)
    if own is not None and own in tasks:
        return own
    if len(tasks) == 1:  # a thread that the task has started inherits no context
        return tasks[0]
    if tasks:
        raise JobError(
            "several jobs run in this process, and this thread is none of theirs; "
            "call current_task() before you start it, and hand it the result"
        )
    raise JobError("current_task() works only in code that a job is running")
