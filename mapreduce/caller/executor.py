"""`DistributedExecutor`: plain functions on the grid's workers."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

from ...transport.keys import encode_key
from ...transport.pickling import load_value
from ..grid import GridCache
from ..messages import Call, TaskRaised
from .run import (
    Package,
    Run,
    job_error,
    new_job,
    new_job_id,
    original_error,
    remote_traceback,
)
from .stop import Stop

_MAX_CALLS_AT_ONCE = 256


class DistributedExecutor(Executor):
    """A call whose worker or node dies fails, unless `retries` allows it to run again."""

    def __init__(self, cache: GridCache, retries: int = 0) -> None:
        if not isinstance(retries, int) or retries < 0:
            raise ValueError(f"retries must be a whole number, zero or more, not {retries!r}")
        self._cache, self._retries = cache, retries
        self._share = new_job_id()
        workers = sum(cache.gateway.member_workers().values())
        self._threads = ThreadPoolExecutor(min(4 * workers, _MAX_CALLS_AT_ONCE), "gridnode call")

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """On any node."""
        return self._submit(Call(retries=self._retries), Package((fn, args, kwargs)), fn)

    def submit_to(
        self, node: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        """On the node of this name."""
        return self._submit(Call(node, retries=self._retries), Package((fn, args, kwargs)), fn)

    def submit_to_owner(
        self, key: Any, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Future[Any]:
        """On the primary owner of this key of the cache."""
        call = Call(key=encode_key(key), retries=self._retries)
        return self._submit(call, Package((fn, args, kwargs)), fn)

    def submit_everywhere(
        self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> dict[str, Future[Any]]:
        """Once on each node. The futures come by node name."""
        nodes = self._cache.gateway.member_workers()
        return {node: self.submit_to(node, fn, *args, **kwargs) for node in nodes}

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._threads.shutdown(wait, cancel_futures=cancel_futures)

    def _submit(self, call: Call, package: Package, fn: Callable[..., Any]) -> Future[Any]:
        title = getattr(fn, "__name__", type(fn).__name__)
        job = new_job(package, self._cache.name, title, self._share, call=call)
        run = Run(self._cache.gateway, package, job, Stop(), list[bytes], list.append)
        return self._threads.submit(self._result_of, run)

    def _result_of(self, run: Run[list[bytes]]) -> Any:
        parts, outcome = run(restarts=self._retries)
        if not isinstance(outcome, TaskRaised):
            return load_value(parts[0][0])
        error = original_error(outcome)
        if not isinstance(error, Exception) or isinstance(error, ModuleNotFoundError):
            raise job_error(outcome)
        error.add_note(remote_traceback(outcome) or f"on node {outcome.node}")
        raise error
