"""`MapReduceTask`: how a job is put together and started."""

import itertools
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import IO, Any, Self

from ...transport.encoding.entry import MAX_VALUE_BYTES
from ...transport.encoding.keys import encode_keys
from ...transport.errors import JobCancelledError, JobError, LimitError
from ...transport.host.folders import user_scratch
from ..api.aggregates import BUILTIN_FOLDS, Count, Sum
from ..api.functions import several_keys
from ..api.ordering import RangePartitioner
from ..api.shapes import JobCode, callable_of, map_function, reduce_function
from ..fills import OnDuplicate
from ..formats.input import FileInput
from ..formats.output import OutputFolder
from ..formats.rendering import OUTPUT_FORMATS, TERMINAL
from ..grid import GridCache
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
from .futures import fail_in_forks
from .launch import Launch, Layout
from .options import Configurable, Location, Options
from .stop import Stop
from .storing import fill_for, store
from .stream.stream import Stream, as_tasks_input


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


class MapReduceTask(Configurable):
    """A job over a cache or files. After a run, see `counters`, `skipped` and `work`."""

    def __init__(
        self,
        cache: Any,
        distribute_reduce_phase: bool | None = None,
        use_intermediate_shared_cache: bool = True,
    ) -> None:
        if isinstance(cache, Stream):
            self._gateway, self._source, options = as_tasks_input(cache)
        elif isinstance(cache, GridCache):
            self._gateway, self._source, options = cache.gateway, cache, Options()
        else:
            kind = type(cache).__name__
            raise TypeError(f"a task runs over manager.get_cache() or manager.read(), not a {kind}")
        super().__init__(options)
        self._distribute = distribute_reduce_phase
        self._shares_cache, self._is_ordered = bool(use_intermediate_shared_cache), False
        self._code, self._mappers_name = JobCode(), ""  # its title, unless it is `named`
        self._keys: list[bytes] | None = None

    def __repr__(self) -> str:
        source = str(self._source) if isinstance(self._source, FileInput) else self._source.name
        mapped = self.counters["gridnode.map_input_records"]
        ran = ""
        if self.work:
            ran = f"; last run mapped {mapped:,} records on {len(self.work)} nodes"
        return f"<MapReduceTask {self._options.title or 'without a mapper'} over {source!r}{ran}>"

    def _with_options(self, options: Options) -> Self:
        self._options = options
        return self

    def mapped_with(self, mapper: Any) -> Self:
        map_function(mapper)
        self._code.mapper = mapper
        title = self._options.title
        if not title or title == self._mappers_name:
            title = self._mappers_name = getattr(mapper, "__name__", type(mapper).__name__)
        return self.named(title)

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

    def ordered(self, enabled: bool = True) -> Self:
        """Reduce each partition's keys in order."""
        self._is_ordered = bool(enabled)
        return self

    def on_keys(self, keys: Iterable[Any]) -> Self:
        """Map these entries only. Absent keys are skipped."""
        if isinstance(self._source, FileInput):
            raise JobError("on_keys selects from a cache; for files, filter in the mapper")
        encoded = list(dict.fromkeys(encode_keys(list(several_keys(keys, "on_keys")))))
        if sum(map(len, encoded)) > MAX_VALUE_BYTES // 2:
            raise LimitError("on_keys takes at most 32 MiB of keys; filter in the mapper instead")
        self._keys = encoded
        return self

    def execute(self, collator: Any = None) -> Any:
        """A dict of each key's reduced value, or what the collator makes of that."""
        collate, launch = _collate_function(collator), self._launch(ToCaller())
        with launch.concluding():
            return collate(self._as_dict(launch))

    def execute_async(self, collator: Any = None) -> Future[Any]:
        collate, launch = _collate_function(collator), self._launch(ToCaller())
        future = fail_in_forks(JobFuture(launch.stop))

        def run() -> None:
            with suppress(InvalidStateError):  # cancelled meanwhile
                try:
                    with launch.concluding():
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
        spec = fill_for(cache, self._gateway, replace, append, on_duplicate)
        self._note(store(self._gateway, cache, spec, self._launch))

    def write_to(self, folder: Location, format: str = "tsv", *, overwrite: bool = False) -> None:
        """Write a file for each partition, in key order. With no reducer, every emitted pair."""
        if format not in OUTPUT_FORMATS:
            raise ValueError(f"the format is one of {', '.join(OUTPUT_FORMATS)}, not {format!r}")
        output = OutputFolder(folder, format, overwrite)
        launch = self._launch(ToText(format))
        with launch.stop.all_or_nothing("write_to"), launch.concluding(), output:
            parts, done = launch.run(output.start, output.add)
            launch.stop.hold()
            output.publish(parts)
            self._note(done)

    def print_to(self, stream: IO[bytes]) -> None:
        """Write `key<TAB>value` lines. They wait on disk until the whole job has succeeded."""
        launch = self._launch(ToText(TERMINAL))
        with launch.concluding(), tempfile.TemporaryFile(dir=user_scratch()) as spool:

            def add(extents: list[tuple[int, int]], data: bytes) -> None:
                extents.append((spool.tell(), spool.write(data)))

            parts, done = launch.run(list[tuple[int, int]], add)
            self._note(done)
            for offset, length in itertools.chain(*parts):
                spool.seek(offset)
                stream.write(spool.read(length))
            stream.flush()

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
        return Launch(
            self._layout(), code, self._options, output, self._final_settings(code, output)
        )

    def _layout(self) -> Layout:
        source = self._source
        if isinstance(source, FileInput):
            splits = source.plan(is_steady=self._options.incremental is not None)
            stages = map_and_reduce(FromFiles([split.size for split, _ in splits]))
            return Layout(self._gateway, stages, splits, {}, str(source))
        stages = map_and_reduce(FromCache(source.name, self._keys))
        return Layout(
            self._gateway, stages, [], {source.name: source}, f"the cache {source.name!r}"
        )

    def _final_settings(self, code: JobCode, output: Output) -> JobSettings:
        writes_files = isinstance(output, ToText) and output.format in OUTPUT_FORMATS
        if self._distribute is None:
            distribute = writes_files or isinstance(output, ToCache)
        else:
            distribute = bool(self._distribute)
        needs_order = (
            writes_files or code.reducer is None or isinstance(code.partitioner, RangePartitioner)
        )
        ordered = self._is_ordered or needs_order
        return self._options.settings(
            code, distribute=distribute, ordered=ordered, shared_cache=self._shares_cache
        )

    def _final_code(self) -> JobCode:
        code = self._options.completing(self._code)
        code.reader = self._source.reader if isinstance(self._source, FileInput) else None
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
        elif type(code.reducer) in BUILTIN_FOLDS and not self._options.skip_limit:
            code.combiner = code.combiner or code.reducer
        return code


def _collate_function(collator: Any) -> Callable[[dict[Any, Any]], Any]:
    if collator is None:
        return lambda results: results
    return callable_of(collator, "collate", "collator")
