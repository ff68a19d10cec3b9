"""One task of a stream: from its source or its partition, through the steps, to its sink."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ...api import steps
from ...api.steps import Result, StageCode
from ...formats.parsing import InputRecords
from ...formats.streams import OpenSplit
from ...messages.tasks import SLICE_S
from ...spec import FromCache
from ...tabular.packing import chunks_of, from_chunk
from ..feeding import Piece, opened_split, records_in, segment_batches
from ..memos import Recording, memo_stage, replayed
from ..task import Task
from . import elements, grouping, joining, ordering
from .exchange import counted, input_batches, send_on
from .origin import Origin
from .reading import batches_in
from .results import deliver
from .spool import Batches, in_bulk_or_empty

T = TypeVar("T")

_PERFORMERS: dict[type, Callable[[Task, Any, Batches], Batches]] = {
    steps.Filter: elements.where,
    steps.MapBatches: elements.map_batches,
    steps.Compute: elements.compute,
    steps.Keep: elements.keep,
    steps.Head: elements.head,
    steps.Top: ordering.top,
    steps.Sort: ordering.sort,
    steps.MapGroups: ordering.map_groups,
    steps.Combine: grouping.combine,
    steps.Finish: grouping.finish,
    steps.Unique: grouping.unique,
    steps.Join: joining.join,
}


class StreamTask:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._code: StageCode = task.job.code.stages[task.order.stage]
        self._done: list[int] | None = None  # the segments or splits, once it has stopped reading
        self._origin = Origin(self._code.steps)
        task.find_record = self._origin.count_before

    def run(self) -> list[int]:
        """Returns the segments, or splits, that it has read."""
        self.run_over(self._pieces())
        # If a `limit` wanted no more, then none of the rest could change the result.
        return self._task.order.segments if self._done is None else self._done

    def run_over(self, pieces: Iterable[Piece]) -> None:
        task, code = self._task, self._code
        task.watch_memory(None)
        if task.stage.source is None:
            batches = self._through(code.steps, self._blaming("shuffle", input_batches(task, 0)))
        elif stage := memo_stage(task):
            batches = self._through_memos(stage.steps, pieces)
        else:
            batches = self._through(code.steps, self._blaming("reader", self._read(pieces)))
        task.component = code.sink_label
        if isinstance(code.sink, Result):
            deliver(task, code.sink.form, batches)
        else:
            is_combined = bool(code.steps) and isinstance(code.steps[-1], steps.Combine)
            send_on(task, code.sink, batches if is_combined else counted(task, batches))

    def _through(self, some_steps: list[steps.Step], batches: Batches) -> Batches:
        task = self._task
        for are_on_objects, run in itertools.groupby(some_steps, elements.is_on_objects):
            some = list(run)
            if are_on_objects:
                is_first = some[0] is self._code.steps[0]
                pieces = (self._origin.elements if is_first else elements.elements_in)(batches)
                batches = self._blaming(some[0].label, elements.on_objects(task, some, pieces))
            for step in () if are_on_objects else some:
                batches = self._blaming(step.label, _PERFORMERS[type(step)](task, step, batches))
        return batches

    def _through_memos(self, count: int, pieces: Iterable[Piece]) -> Batches:
        """So many steps see one split at a time. One that sums up its input then sums those up."""
        apart, rest = self._code.steps[:count], self._code.steps[count:]
        batches = self._blaming("reader", self._by_split(apart, pieces))
        match apart:
            case [*_, steps.Combine() as last]:
                batches = self._blaming(last.label, grouping.merging(self._task, last, batches))
            case [*_, steps.Head() | steps.Top() as last]:
                rest = [last, *rest]
        return self._through(rest, batches)

    def _by_split(self, some_steps: list[steps.Step], pieces: Iterable[Piece]) -> Batches:
        task = self._task
        for piece in pieces:
            assert isinstance(piece, OpenSplit)
            if piece.split.summary is not None:
                yield from map(from_chunk, replayed(task, piece))
                continue
            recording = Recording(task, piece)
            read = self._blaming("reader", self._read([recording.opened]))
            for batch in in_bulk_or_empty(task, self._through(some_steps, read)):
                for chunk in self._blaming(self._code.sink_label, chunks_of(batch)):
                    recording.add(chunk)
                with recording.paused():
                    yield batch
            recording.finish(sees_path=self._code.read.reader is not None)

    def _blaming(self, component: str, items: Iterator[T]) -> Iterator[T]:
        try:
            yield from items
        except (Exception, SystemExit):
            self._task.blame(component)
            raise

    def _read(self, pieces: Iterable[Piece]) -> Batches:
        for piece in pieces:
            self._task.split = piece.split if isinstance(piece, OpenSplit) else None
            for batch in self._origin.watching(batches_in(self._task, self._code.read, piece)):
                self._task.count("map_input_records", len(batch))
                yield batch

    def _pieces(self) -> Iterator[Piece]:
        task, done, began = self._task, list[int](), time.monotonic()
        reads_cache = isinstance(task.stage.source, FromCache)
        for each in self._of_segments() if reads_cache else self._of_splits():
            if not isinstance(each, int):
                yield each
                continue
            done.append(each)
            if time.monotonic() - began > SLICE_S:
                break
        self._done = done

    def _of_segments(self) -> Iterator[InputRecords | int]:
        """A segment's number comes after its last records."""
        for batch in segment_batches(self._task):
            self._task.count("map_input_bytes", batch.entries.size)
            yield from records_in(self._task, batch.entries)
            if batch.ends_segment:
                yield batch.segment

    def _of_splits(self) -> Iterator[Piece | int]:
        for index in self._task.order.segments:
            with opened_split(self._task, index) as opened:
                yield opened
            yield index
