"""`JoblibBackend`: scikit-learn's searches, and any other `joblib.Parallel`, on the grid."""

# joblib has no annotations, so the types that are inferred for its methods are too narrow.
# pyright: reportIncompatibleMethodOverride=false

import contextvars
import functools
import queue
import weakref
from concurrent.futures import Future
from typing import Any

from joblib._parallel_backends import AutoBatchingMixin, ParallelBackendBase, SequentialBackend

from ...transport.errors import JobCancelledError
from ...transport.host.forks import between_forks
from ..grid import GridCache
from ..spec import Call
from .calls import CallThreads, check_retries, prepare_call
from .stop import Stop
from .submission import new_job_id


class _Run:
    """One call of one `Parallel`. Several may share a backend, from any threads."""

    def __init__(self, parallel: Any) -> None:
        self.id = parallel._call_id
        # Later batches are sent from other threads, and need the caller's decimal context too.
        self.variables = contextvars.copy_context()
        count = parallel._cached_effective_n_jobs
        self.at_once = 2 * count if parallel.n_jobs in (None, -1) else count  # so that none idles
        self.open: dict[Future[Any], Stop] = {}


class JoblibBackend(AutoBatchingMixin, ParallelBackendBase):
    """For `joblib.parallel_config(backend=...)`. By default it uses every worker."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, cache: GridCache, retries: int = 0) -> None:
        super().__init__()
        if not isinstance(cache, GridCache):
            raise TypeError(f"it takes manager.get_cache(), not a {type(cache).__name__}")
        self._cache, self._retries, self._share = cache, check_retries(retries), new_job_id()
        self._threads = functools.cache(CallThreads)  # by how many calls run at once
        self._runs = weakref.WeakKeyDictionary[Any, _Run]()  # by their `Parallel`

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs must not be 0")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        workers = sum(self._cache.gateway.member_workers().values())
        return max(2, workers + 1 + (n_jobs or -1))  # with one, joblib would run them itself

    def configure(self, n_jobs: int = 1, parallel: Any = None, *_: Any, **__: Any) -> int:
        self.parallel = parallel
        return self.effective_n_jobs(n_jobs)

    def get_nested_backend(self) -> tuple[Any, None]:
        """Each core has a worker already."""
        return SequentialBackend(nesting_level=(self.nesting_level or 0) + 1), None

    def submit(self, func: Any, callback: Any = None) -> Future[Any]:
        """Under the lock of its `Parallel`. The first batch comes from the caller's thread."""
        parallel = callback.parallel
        with between_forks:
            if (run := self._runs.get(parallel)) is None or run.id != parallel._call_id:
                run = self._runs[parallel] = _Run(parallel)
        call, stop = Call(self._cache.name, retries=self._retries), Stop()
        parts = self._cache.gateway, call, self._share, (func, (), {}), stop, func.items
        try:
            submission = run.variables.copy().run(prepare_call, *parts)
            future = self._threads(run.at_once).start(submission, self._retries)
        except Exception as error:  # raised in a callback, it would reach nobody
            future = Future[Any]()
            future.set_exception(error)

        def report(done: Future[Any]) -> None:
            # joblib would take a late word of a call that has failed for one of its next call.
            with parallel._lock:
                if run.open.pop(done, None):
                    callback(done)

        run.open[future] = stop
        future.add_done_callback(report)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        with between_forks:
            aborting = [(each, run) for each, run in self._runs.items() if each._aborting]
        for parallel, run in aborting:
            with parallel._lock:
                given_up, run.open = run.open, {}
                parallel._ready_batches = queue.Queue()  # or its next call would begin with those
            for future, stop in given_up.items():
                if not future.cancel():
                    stop(JobCancelledError("joblib has given up the calls of this Parallel"))

    def terminate(self) -> None:
        self.reset_batch_stats()
