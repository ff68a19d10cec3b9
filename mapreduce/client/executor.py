"""`DistributedExecutor`: plain functions on the grid's workers."""

import functools
import inspect
import os
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

from ...transport.encoding.keys import encode_key
from ...transport.encoding.values import load_value
from ...transport.host.forks import between_forks
from ..failures import job_error, original_error, remote_traceback
from ..grid import GridCache
from ..messages.tasks import TaskRaised
from ..spec import Call, one_call
from .futures import fail_in_forks
from .packaging.package import Package
from .stop import Stop
from .submission import Submission, new_job, new_job_id

_MAX_CALLS_AT_ONCE = 256


class DistributedExecutor(Executor):
    """A call whose worker or node dies fails, unless `retries` allows it to run again."""

    def __init__(self, cache: GridCache, retries: int = 0) -> None:
        if not isinstance(retries, int) or retries < 0:
            raise ValueError(f"retries must be a whole number, zero or more, not {retries!r}")
        self._cache, self._retries = cache, retries
        self._share = new_job_id()
        workers = sum(cache.gateway.member_workers().values())
        self._calls_at_once = min(4 * workers, _MAX_CALLS_AT_ONCE)
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process: a fork has no threads

    @property
    def _threads(self) -> ThreadPoolExecutor:
        with between_forks:
            if os.getpid() not in self._pools:
                self._pools[os.getpid()] = ThreadPoolExecutor(self._calls_at_once, "gridnode call")
            return self._pools[os.getpid()]

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """On any node."""
        return self._submit(Call(self._cache.name, retries=self._retries), fn, args, kwargs)

    def submit_to(
        self, node: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        """On the node of this name."""
        call = Call(self._cache.name, node=node, retries=self._retries)
        return self._submit(call, fn, args, kwargs)

    def submit_to_owner(
        self, key: Any, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        """On the primary owner of this key of the cache."""
        call = Call(self._cache.name, key=encode_key(key), retries=self._retries)
        return self._submit(call, fn, args, kwargs)

    def submit_everywhere(
        self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> dict[str, Future[Any]]:
        """Once on each node. The futures come by node name."""
        nodes = self._cache.gateway.member_workers()
        return {node: self.submit_to(node, fn, *args, **kwargs) for node in nodes}

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._threads.shutdown(wait, cancel_futures=cancel_futures)

    def _submit(self, call: Call, fn: Callable[..., Any], args: Any, kwargs: Any) -> Future[Any]:
        package = Package(
            (fn, args, kwargs), _without_arguments(fn), self._cache.gateway.is_private
        )
        title = getattr(fn, "__name__", type(fn).__name__)
        job = new_job(title, one_call(call), package, self._share)
        submission = Submission(self._cache.gateway, package, job, Stop(), list[bytes], list.append)
        return fail_in_forks(self._threads.submit(self._result_of, submission))

    def _result_of(self, submission: Submission[list[bytes]]) -> Any:
        parts, outcome = submission.run(restarts=self._retries)
        if not isinstance(outcome, TaskRaised):
            return load_value(parts[0][0])
        error = original_error(outcome)
        if not isinstance(error, Exception) or isinstance(error, ModuleNotFoundError):
            raise job_error(outcome)
        error.add_note(remote_traceback(outcome) or f"on node {outcome.node}")
        raise error


def _without_arguments(fn: Any) -> Any:
    """A generator that is passed to a function, or is part of its object, is left as it is."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    if inspect.ismethod(fn):
        return fn.__func__
    return fn if inspect.isroutine(fn) or inspect.isclass(fn) else type(fn)
