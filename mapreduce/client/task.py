"""`MapReduceTask`: how a job is put together and started."""

import copy
import itertools
import os
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import IO, Any, Self, get_args

from msgspec import structs

from ...transport.encoding.entry import MAX_VALUE_BYTES
from ...transport.encoding.keys import encode_keys
from ...transport.errors import JobCancelledError, JobError, LimitError
from ...transport.host.folders import user_scratch
from ..api.aggregates import BUILTIN_FOLDS, Count, Sum
from ..api.functions import several_keys
from ..api.ordering import RangePartitioner
from ..api.shapes import JobCode, callable_of, map_function, reduce_function
from ..fills import FillSpec, OccupiedError, OnDuplicate
from ..formats.input import FileInput
from ..formats.output import OutputFolder
from ..formats.rendering import OUTPUT_FORMATS, TERMINAL
from ..grid import GridCache
from ..messages.caller import JobDone, Work
from ..messages.tasks import Skipped
from ..runners.base import LocalCache
from ..spec import (
    FromCache,
    FromFiles,
    JobSettings,
    Output,
    ToCache,
    ToCaller,
    ToText,
    map_and_reduce,
)
from .commit import refusal
from .futures import fail_in_forks
from .launch import Launch, LaunchOptions, Layout
from .side_files import LocalFile
from .stop import Stop

MAX_PARTITIONS = 10_000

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
        if self.done():  # as in a forked child, where the lock may be held for good
            return self.cancelled()
        with self._turn:
            if not self.done() and super().cancel():
                self._stop(JobCancelledError("the job was cancelled"))
                self.set_running_or_notify_cancel()
            return self.cancelled()


class MapReduceTask:
    """A job over a cache or files. After a run, see `counters`, `skipped` and `work`."""

    def __init__(
        self,
        cache: Any,
        distribute_reduce_phase: bool | None = None,
        use_intermediate_shared_cache: bool = True,
    ) -> None:
        if not isinstance(cache, GridCache):
            kind = type(cache).__name__
            raise TypeError(f"a task runs over manager.get_cache() or manager.read(), not a {kind}")
        self.counters: Counter[str] = Counter()
        self.skipped: list[Skipped] = []
        self.work: dict[str, Work] = {}  # by node
        self._cache, self._distribute = cache, distribute_reduce_phase
        self._code = JobCode()
        self._settings = JobSettings(shared_cache=bool(use_intermediate_shared_cache))
        self._keys: list[bytes] | None = None
        self._files: dict[str, LocalFile] = {}
        self._timeout_s: float | None = None
        self._title = ""

    def __repr__(self) -> str:
        source = self._cache.name or self._cache
        mapped = self.counters["gridnode.map_input_records"]
        ran = ""
        if self.work:
            ran = f"; last run mapped {mapped:,} records on {len(self.work)} nodes"
        return f"<MapReduceTask {self._title or 'without a mapper'} over {source!r}{ran}>"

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

    def show_progress(self, enabled: bool = True) -> Self:
        """Draw a bar on stderr while the job runs on the grid."""
        self._settings = structs.replace(self._settings, shows_progress=bool(enabled))
        return self

    def partitions(self, count: int) -> Self:
        if not isinstance(count, int) or not 1 <= count <= MAX_PARTITIONS:
            raise ValueError(f"partitions must be from 1 to {MAX_PARTITIONS:,}, not {count!r}")
        self._settings = structs.replace(self._settings, partitions=count)
        return self

    def ordered(self, enabled: bool = True) -> Self:
        """Reduce each partition's keys in order."""
        self._settings = structs.replace(self._settings, ordered=bool(enabled))
        return self

    def on_keys(self, keys: Iterable[Any]) -> Self:
        """Map these entries only. Absent keys are skipped."""
        if isinstance(self._cache, FileInput):
            raise JobError("on_keys selects from a cache; for files, filter in the mapper")
        encoded = list(dict.fromkeys(encode_keys(list(several_keys(keys, "on_keys")))))
        if sum(map(len, encoded)) > MAX_VALUE_BYTES // 2:
            raise LimitError("on_keys takes at most 32 MiB of keys; filter in the mapper instead")
        self._keys = encoded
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
        self._settings = structs.replace(self._settings, speculates=bool(enabled))
        return self

    def skip_bad_records(self, limit: int) -> Self:
        """Leave out, and report, up to `limit` records that raise or kill their worker."""
        if not isinstance(limit, int) or not 0 <= limit < 2**62:
            raise ValueError(f"the limit must be a whole number, zero or more, not {limit!r}")
        self._settings = structs.replace(self._settings, skip_limit=int(limit))
        return self

    def add_cache_file(self, path_or_url: Source, name: str | None = None) -> Self:
        return self._add_file(LocalFile(path_or_url, name, "file"))

    def add_cache_archive(self, path_or_url: Source, name: str | None = None) -> Self:
        return self._add_file(LocalFile(path_or_url, name, "archive"))

    def _add_file(self, file: LocalFile) -> Self:
        if self._files.setdefault(file.name, file).identity != file.identity:
            raise JobError(f"two side files are named {file.name!r}; give one another name")
        return self

    def execute(self, collator: Any = None) -> Any:
        """A dict of each key's reduced value, or what the collator makes of that."""
        collate = _collate_function(collator)
        return collate(self._as_dict(self._launch(ToCaller())))

    def execute_async(self, collator: Any = None) -> Future[Any]:
        collate, launch = _collate_function(collator), self._launch(ToCaller())
        future = fail_in_forks(JobFuture(launch.stop))

        def run() -> None:
            with suppress(InvalidStateError):  # cancelled meanwhile
                try:
                    result = launch.variables.copy().run(collate, self._as_dict(launch))
                except BaseException as error:
                    future.set_exception(error)
                else:
                    future.set_result(result)

        threading.Thread(target=run, name="gridnode job", daemon=True).start()
        return future

    def store_in(
        self,
        cache: Any,
        *,
        replace: bool = False,
        append: bool = False,
        on_duplicate: OnDuplicate = "error",
    ) -> None:
        """Leave all the results in a cache, or none. It must be empty unless told otherwise.

        When appending a key that it has, `on_duplicate` keeps the "first" value or the "last".
        """
        if not isinstance(cache, GridCache) or isinstance(cache, FileInput):
            raise TypeError(f"store_in takes manager.get_cache(name), not a {type(cache).__name__}")
        if replace and append:
            raise ValueError("pass replace or append, not both")
        if on_duplicate not in get_args(OnDuplicate):
            raise ValueError(f"on_duplicate is 'error', 'first' or 'last', not {on_duplicate!r}")
        if on_duplicate != "error" and not append:
            raise ValueError("on_duplicate applies only with append=True")
        if cache.gateway.identity != self._cache.gateway.identity:
            raise JobError(f"the cache {cache.name!r} is of another cluster than the job's input")
        mode = "replace" if replace else "append" if append else "new"
        spec = FillSpec(cache.name, mode, on_duplicate)
        is_local = isinstance(cache, LocalCache)
        launch = self._launch(ToCaller() if is_local else ToCache(spec))
        try:
            with launch.stop.all_or_nothing("store_in"):
                if is_local:
                    cache.check_fill(spec)
                results = self._as_dict(launch)
                if is_local:
                    launch.stop.hold()
                    cache.fill(spec, results)
        except OccupiedError as error:
            options = "replace=True or append=True", "on_duplicate='first' or 'last'"
            raise refusal(spec, error.occupied, *options) from None

    def write_to(self, folder: Source, format: str = "tsv", *, overwrite: bool = False) -> None:
        """Write a file for each partition, in key order. With no reducer, every emitted pair."""
        if format not in OUTPUT_FORMATS:
            raise ValueError(f"the format is one of {', '.join(OUTPUT_FORMATS)}, not {format!r}")
        output = OutputFolder(folder, format, overwrite)
        launch = self._launch(ToText(format))
        with launch.stop.all_or_nothing("write_to"), output:
            parts, done = launch.run(output.start, output.add)
            launch.stop.hold()
            output.publish(parts)
            self._note(done)

    def print_to(self, stream: IO[bytes]) -> None:
        """Write `key<TAB>value` lines. They wait on disk until the whole job has succeeded."""
        launch = self._launch(ToText(TERMINAL))
        with tempfile.TemporaryFile(dir=user_scratch()) as spool:

            def add(extents: list[tuple[int, int]], data: bytes) -> None:
                extents.append((spool.tell(), spool.write(data)))

            parts, done = launch.run(list[tuple[int, int]], add)
            self._note(done)
            for offset, length in itertools.chain(*parts):
                spool.seek(offset)
                stream.write(spool.read(length))

    def _as_dict(self, launch: Launch) -> dict[Any, Any]:
        results, done = launch.as_dict()
        self._note(done)
        return results

    def _launch(self, output: Output) -> Launch:
        """Fix the job as it is now, so that later changes to the task do not reach it."""
        if self._code.mapper is None:
            raise JobError("the task is incomplete: call mapped_with first")
        if self._code.reducer is None and not isinstance(output, ToText):
            raise JobError("the task is incomplete: call reduced_with first")
        code = self._final_code()
        options = LaunchOptions(
            title=self._title,
            side_files=list(self._files.values()),
            output=output,
            settings=self._final_settings(code, output),
            timeout_s=self._timeout_s,
        )
        return Launch(self._cache.gateway, self._layout(), code, options)

    def _layout(self) -> Layout:
        if not isinstance(self._cache, FileInput):
            name = self._cache.name
            return Layout(map_and_reduce(FromCache(name, self._keys)), [], {name: self._cache})
        splits = self._cache.plan()
        return Layout(map_and_reduce(FromFiles([split.size for split, _ in splits])), splits, {})

    def _final_settings(self, code: JobCode, output: Output) -> JobSettings:
        writes_files = isinstance(output, ToText) and output.format in OUTPUT_FORMATS
        if self._distribute is None:
            distribute = writes_files or isinstance(output, ToCache)
        else:
            distribute = bool(self._distribute)
        needs_order = (
            writes_files or code.reducer is None or isinstance(code.partitioner, RangePartitioner)
        )
        return structs.replace(
            self._settings,
            distribute=distribute,
            ordered=self._settings.ordered or needs_order,
            runs_cleanup=any(code.hooks(phase, "cleanup") for phase in ("map", "reduce")),
        )

    def _final_code(self) -> JobCode:
        code = copy.copy(self._code)
        code.params = dict(code.params)
        code.reader = self._cache.reader if isinstance(self._cache, FileInput) else None
        if code.reducer is None and code.combiner is not None:
            raise JobError("a combiner runs zero or more times, so the job needs a reducer too")
        if type(code.combiner) is Count or (type(code.reducer) is Count and code.combiner is None):
            # Counting twice would count the counts, so count once, at `emit`, and then add up.
            code.counts_values, code.combiner = True, Sum()
            code.reducer = Sum() if type(code.reducer) is Count else code.reducer
        elif type(code.reducer) is Count:
            raise JobError(
                "Count() cannot follow a combiner, which merges the values to be counted"
            )
        elif type(code.reducer) in BUILTIN_FOLDS and not self._settings.skip_limit:
            code.combiner = code.combiner or code.reducer
        return code

    def _note(self, done: JobDone) -> None:
        self.counters, self.skipped, self.work = Counter(done.counters), done.skipped, done.work
        for record in done.skipped:
            notice = f"[{record.node}] skipped the {record.phase} record {record.key}"
            print(f"{notice}: {record.reason}", file=sys.stderr)


def _collate_function(collator: Any) -> Callable[[dict[Any, Any]], Any]:
    if collator is None:
        return lambda results: results
    return callable_of(collator, "collate", "collator")
