"""`DistributedExecutor`: plain functions on the grid's workers."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from ...transport.encoding.keys import encode_key
from ..grid import GridCache
from ..spec import Call
from .calls import CallThreads, check_retries, prepare_call
from .stop import Stop
from .submission import new_job_id


class DistributedExecutor(Executor):
    """A call whose worker or node dies fails, unless `retries` allows it to run again."""

    def __init__(self, cache: GridCache, retries: int = 0) -> None:
        self._cache, self._retries = cache, check_retries(retries)
        self._share = new_job_id()
        self._threads = CallThreads(4 * sum(cache.gateway.member_workers().values()))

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
        self._threads.pool.shutdown(wait, cancel_futures=cancel_futures)

    def _submit(self, call: Call, fn: Callable[..., Any], args: Any, kwargs: Any) -> Future[Any]:
        gateway, invocation = self._cache.gateway, (fn, args, kwargs)
        submission = prepare_call(gateway, call, self._share, invocation, Stop())
        return self._threads.start(submission, self._retries)
