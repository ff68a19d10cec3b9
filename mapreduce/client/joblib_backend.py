"""`JoblibBackend`: scikit-learn's searches, and any other `joblib.Parallel`, on the grid."""

# joblib has no annotations, so the types that are inferred for its methods are too narrow.
# pyright: reportIncompatibleMethodOverride=false

import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib._parallel_backends import AutoBatchingMixin, ParallelBackendBase, SequentialBackend

from ...transport.errors import JobCancelledError
from ..grid import GridCache
from ..spec import Call
from .calls import CallThreads, check_retries, prepare_call
from .stop import Stop
from .submission import new_job_id


class JoblibBackend(AutoBatchingMixin, ParallelBackendBase):
    """For `joblib.parallel_config(backend=...)`. By default it uses every worker."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, cache: GridCache, retries: int = 0) -> None:
        super().__init__()
        self._cache, self._retries, self._share = cache, check_retries(retries), new_job_id()
        self._threads = functools.cache(CallThreads)  # by how many calls run at once
        self._at_once, self._variables = 1, contextvars.copy_context()
        self._open: dict[Future[Any], Stop] = {}

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs must not be 0")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        workers = sum(self._cache.gateway.member_workers().values())
        return max(2, workers + 1 + (n_jobs or -1))  # with one, joblib would run them itself

    def configure(self, n_jobs: int = 1, parallel: Any = None, *_: Any, **__: Any) -> int:
        count, self.parallel = self.effective_n_jobs(n_jobs), parallel
        self._at_once = 2 * count if n_jobs in (None, -1) else count  # so that none waits for work
        return count

    def start_call(self) -> None:
        # Later batches are sent from other threads, and need the caller's decimal context too.
        self._variables = contextvars.copy_context()

    def get_nested_backend(self) -> tuple[Any, None]:
        """Each core has a worker already."""
        return SequentialBackend(nesting_level=(self.nesting_level or 0) + 1), None

    def submit(self, func: Any, callback: Callable[[Any], object] | None = None) -> Future[Any]:
        call, stop = Call(self._cache.name, retries=self._retries), Stop()
        parts = self._cache.gateway, call, self._share, (func, (), {}), stop, func.items
        try:
            submission = self._variables.copy().run(prepare_call, *parts)
            future = self._threads(self._at_once).start(submission, self._retries)
        except Exception as error:  # raised in a callback, it would reach nobody
            future = Future[Any]()
            future.set_exception(error)
        self._open[future] = stop
        future.add_done_callback(self._open.pop)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future, stop in self._open.copy().items():
            if not future.cancel():
                stop(JobCancelledError("joblib has given up the calls of this Parallel"))

    def terminate(self) -> None:
        self.reset_batch_stats()
