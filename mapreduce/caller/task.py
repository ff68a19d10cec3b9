"""`MapReduceTask`: how a job is put together and started."""

import copy
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Self

from ...transport.errors import JobCancelledError, JobError, JobTimeoutError, LimitError
from ...transport.keys import encode_keys
from ...transport.records import MAX_VALUE_BYTES
from ..api import several_keys
from ..folds import BUILTIN_FOLDS, Count, Sum
from ..grid import GridCache
from ..messages import JobDone, Skipped, TaskRaised
from ..ordering import RangePartitioner
from ..shapes import JobCode, callable_of, map_function, reduce_function
from ..worker.chunks import load_chunk
from .run import Package, Run, Stop, collector_paused, job_error
from .side_files import LocalFile

MAX_PARTITIONS = 10_000
_SAMPLED_PER_SEGMENT = 16

Source = str | os.PathLike[str]


class JobFuture(Future[Any]):
    """Already running, and yet it can be cancelled, which stops the work on every node."""

    def __init__(self, stop: Stop) -> None:
        super().__init__()
        self._stop = stop
        self._turn = threading.RLock()

    def running(self) -> bool:
        return not self.done()

    def cancel(self) -> bool:
        with self._turn:
            if not self.done() and super().cancel():
                self._stop(JobCancelledError("the job was cancelled"))
                self.set_running_or_notify_cancel()
            return self.cancelled()


class MapReduceTask:
    """A job over a cache. After a run, see `counters`, `skipped` and `work`."""

    def __init__(
        self,
        cache: GridCache,
        distribute_reduce_phase: bool | None = None,
        use_intermediate_shared_cache: bool = True,
    ) -> None:
        if not isinstance(cache, GridCache):
            raise TypeError(f"a task runs over manager.get_cache(), not a {type(cache).__name__}")
        self.counters: Counter[str] = Counter()
        self.skipped: list[Skipped] = []
        self.work: dict[str, tuple[int, int]] = {}  # by node: entries mapped, keys reduced
        self._cache, self._distribute = cache, distribute_reduce_phase
        self._code = JobCode()
        self._options: dict[str, Any] = {"shared_cache": bool(use_intermediate_shared_cache)}
        self._files: dict[str, LocalFile] = {}
        self._timeout_s: float | None = None
        self._title = ""

    def __repr__(self) -> str:
        return f"<MapReduceTask {self._title or 'without a mapper'} over {self._cache.name!r}>"

    def mapped_with(self, mapper: Any) -> Self:
        map_function(mapper)
        self._code.mapper = mapper
        self._title = self._title or getattr(mapper, "__name__", type(mapper).__name__)
        return self

    def combined_with(self, combiner: Any) -> Self:
        """A combiner runs zero or more times, on some of a key's values."""
        reduce_function(combiner, "combiner")
        self._code.combiner = combiner
        return self

    def reduced_with(self, reducer: Any) -> Self:
        reduce_function(reducer, "reducer")
        self._code.reducer = reducer
        return self

    def partitioned_with(self, partitioner: Callable[[Any, int], int]) -> Self:
        """A function of a key and the number of partitions, or a `RangePartitioner`."""
        if partitioner is RangePartitioner or not callable(partitioner):
            raise JobError(
                "a partitioner is a function of (key, partitions), or RangePartitioner()"
            )
        self._code.partitioner = partitioner
        return self

    def with_hooks(
        self,
        setup: Callable[[Any], None] | None = None,
        cleanup: Callable[[Any], None] | None = None,
    ) -> Self:
        """`setup(context)` and `cleanup(context)` for a job of plain functions."""
        self._code.setup, self._code.cleanup = setup, cleanup
        return self

    def named(self, title: str) -> Self:
        """What `gridnode jobs` shows."""
        self._title = title
        return self

    def partitions(self, count: int) -> Self:
        if not isinstance(count, int) or not 1 <= count <= MAX_PARTITIONS:
            raise ValueError(f"partitions must be from 1 to {MAX_PARTITIONS:,}, not {count!r}")
        self._options["partitions"] = count
        return self

    def ordered(self, enabled: bool = True) -> Self:
        """Reduce each partition's keys in order."""
        self._options["ordered"] = bool(enabled)
        return self

    def on_keys(self, keys: Iterable[Any]) -> Self:
        """Map these entries only. Absent keys are skipped."""
        encoded = list(dict.fromkeys(encode_keys(list(several_keys(keys, "on_keys")))))
        if sum(map(len, encoded)) > MAX_VALUE_BYTES // 2:
            raise LimitError("on_keys takes at most 32 MiB of keys; filter in the mapper instead")
        self._options["keys"] = encoded
        return self

    def with_params(self, /, **params: Any) -> Self:
        self._code.params.update(params)
        return self

    def timeout(self, seconds: float | None) -> Self:
        if seconds is not None and not 0 < seconds < threading.TIMEOUT_MAX:
            raise ValueError(f"a timeout must be a positive number of seconds, not {seconds!r}")
        self._timeout_s = seconds
        return self

    def backup_tasks(self, enabled: bool = True) -> Self:
        self._options["backups"] = bool(enabled)
        return self

    def skip_bad_records(self, limit: int) -> Self:
        """Leave out, and report, up to `limit` records that raise or kill their worker."""
        if not isinstance(limit, int) or not 0 <= limit < 2**62:
            raise ValueError(f"the limit must be a whole number, zero or more, not {limit!r}")
        self._options["skip_limit"] = int(limit)
        return self

    def add_cache_file(self, path_or_url: Source, name: str | None = None) -> Self:
        return self._add_file(LocalFile(path_or_url, name, "file"))

    def add_cache_archive(self, path_or_url: Source, name: str | None = None) -> Self:
        return self._add_file(LocalFile(path_or_url, name, "archive"))

    def _add_file(self, file: LocalFile) -> Self:
        if self._files.setdefault(file.name, file).path != file.path:
            raise JobError(f"two side files are named {file.name!r}; give one another name")
        return self

    def execute(self, collator: Any = None) -> Any:
        """A dict of each key's reduced value, or what the collator makes of that."""
        return self._collating(collator)(Stop())

    def execute_async(self, collator: Any = None) -> Future[Any]:
        work, stop = self._collating(collator), Stop()
        future = JobFuture(stop)

        def run() -> None:
            with suppress(InvalidStateError):  # cancelled meanwhile
                try:
                    result = work(stop)
                except BaseException as error:
                    future.set_exception(error)
                else:
                    future.set_result(result)

        threading.Thread(target=run, name="gridnode job", daemon=True).start()
        return future

    def store_in(self, cache: GridCache, *, replace: bool = False, append: bool = False) -> None:
        """Leave the results in a cache, which must be empty unless told otherwise."""
        if not isinstance(cache, GridCache):
            raise TypeError(f"store_in takes manager.get_cache(name), not a {type(cache).__name__}")
        if replace and append:
            raise ValueError("pass replace or append, not both")
        fill = "replace" if replace else "append" if append else "new"
        self._prepare(store_in=cache.name, fill=fill)(Stop())

    def _collating(self, collator: Any) -> Callable[[Stop], Any]:
        collate = None if collator is None else callable_of(collator, "collate", "collator")
        work = self._prepare()
        return work if collate is None else lambda stop: collate(work(stop))

    def _prepare(self, **options: Any) -> Callable[[Stop], dict[Any, Any]]:
        """Fix the job as it is now, so that later changes to the task do not reach it."""
        code, timeout_s, files = self._final_code(), self._timeout_s, list(self._files.values())
        distribute = "store_in" in options if self._distribute is None else bool(self._distribute)
        options = self._options | options | {"distribute": distribute}
        options["has_cleanup"] = any(code.hooks(phase, "cleanup") for phase in ("map", "reduce"))
        is_ranged = isinstance(code.partitioner, RangePartitioner)
        options["ordered"] = is_ranged or options.get("ordered", False)
        package = Package(code, files)

        def work(stop: Stop) -> dict[Any, Any]:
            expired = JobTimeoutError(f"the job ran past its timeout of {timeout_s} s")
            timer = threading.Timer(timeout_s or 0, stop, [expired])
            if timeout_s is not None:
                timer.daemon = True
                timer.start()
            try:
                final = package
                if (
                    isinstance(code.partitioner, RangePartitioner)
                    and code.partitioner.sample is None
                ):
                    final = Package(self._with_sample(code, files, options, stop), files)
                results, done = self._run(final, options, stop)
            finally:
                timer.cancel()
            self._note(done)
            return results

        return work

    def _final_code(self) -> JobCode:
        code = copy.copy(self._code)
        if code.mapper is None or code.reducer is None:
            missing = "mapped_with" if code.mapper is None else "reduced_with"
            raise JobError(f"the task is incomplete: call {missing} first")
        if type(code.combiner) is Count or (type(code.reducer) is Count and code.combiner is None):
            # Counting twice would count the counts, so count once, at `emit`, and then add up.
            code.counts_values, code.combiner = True, Sum()
            code.reducer = Sum() if type(code.reducer) is Count else code.reducer
        elif type(code.reducer) is Count:
            raise JobError(
                "Count() cannot follow a combiner, which merges the values to be counted"
            )
        elif type(code.reducer) in BUILTIN_FOLDS and not self._options.get("skip_limit"):
            code.combiner = code.combiner or code.reducer
        return code

    def _with_sample(
        self, code: JobCode, files: list[LocalFile], options: dict[str, Any], stop: Stop
    ) -> JobCode:
        probe = copy.copy(code)
        probe.partitioner, probe.counts_values = None, True
        probe.combiner = probe.reducer = Sum()
        sampling = {name: options[name] for name in ("keys", "skip_limit") if name in options}
        sampling["sample"] = _SAMPLED_PER_SEGMENT
        counts, _ = self._run(Package(probe, files), sampling, stop)
        code = copy.copy(code)
        code.partitioner = RangePartitioner.from_counts(counts)
        return code

    def _run(
        self, package: Package, options: dict[str, Any], stop: Stop
    ) -> tuple[dict[Any, Any], JobDone]:
        job = package.job(self._title, self._cache.name, **options)
        run = Run(self._cache.gateway, package, job, stop, dict[Any, Any], _add_results)
        run.is_quiet = job.sample > 0
        parts, outcome = run()
        if isinstance(outcome, TaskRaised):
            raise job_error(outcome)
        results = parts[0] if parts else {}
        expected = sum(map(len, parts))
        for part in parts[1:]:
            results.update(part)
        if len(results) != expected:
            raise JobError("the partitioner sent one key to two partitions; does it use hash()?")
        return results, outcome

    def _note(self, done: JobDone) -> None:
        self.counters, self.skipped, self.work = Counter(done.counters), done.skipped, done.work
        for record in done.skipped:
            notice = f"[{record.node}] skipped the {record.phase} record {record.key}"
            print(f"{notice}: {record.reason}", file=sys.stderr)


def _add_results(results: dict[Any, Any], chunk: bytes) -> None:
    with collector_paused():
        keys, _, values = load_chunk(chunk)
        results.update(zip(keys, values, strict=True))
