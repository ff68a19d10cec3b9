"""A map task: as many whole segments as fit a slice of time."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...transport.encoding.entry import keys_of, value_of
from ...transport.encoding.keys import encode_keys
from ..api.shapes import JobCode, check_map_result, map_function, maps_batches
from ..formats.parsing import InputRecords, value_or_error
from ..formats.streams import OpenSplit
from ..messages.tasks import SLICE_S
from ..spec import FromCache
from .collector import RecordBuffer
from .fast_path import columns_in
from .feeding import Piece, opened_split, read_split, records_in, segment_batches
from .map_output import MapOutput
from .memos import chunks_in
from .outlets import Outlet
from .task import NO_KEY, Task

_GATHER_EVERY = 8192  # pairs; few enough to be still in the processor's cache


class MapTask:
    def __init__(self, task: Task, outlet: Outlet) -> None:
        self._task, self._plan = task, task.job.plan
        self._code: JobCode = task.job.code
        self._map = map_function(self._code.mapper)
        self._in_batches = maps_batches(self._code.mapper)
        self._output = MapOutput(task, outlet)
        self._buffer = self._output.buffer
        self._until_check = 1

    def run(self) -> list[int]:
        """Returns the segments, or splits, that it mapped."""
        done, began = [], time.monotonic()
        self._task.watch_memory(self._mark_full)
        reads_cache = isinstance(self._task.stage.source, FromCache)
        mapped = self._map_segments() if reads_cache else self._map_splits()
        for number in mapped:
            done.append(number)
            if time.monotonic() - began > SLICE_S:
                break
        self._finish()
        return done

    def run_over(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            self._map_piece(piece)
        self._finish()

    def _mark_full(self) -> None:
        self._buffer.mark_full()

    def _finish(self) -> None:
        self._task.component, self._task.key = "mapper", NO_KEY
        self._buffer.close()

    def _map_segments(self) -> Iterator[int]:
        task = self._task
        for batch in segment_batches(task):
            task.component, task.key = "mapper", NO_KEY
            task.count("map_input_bytes", batch.entries.size)
            if task.is_guarded:
                loose = batch.entries.unpacked()
                keys = keys_of(loose.keys, loose.payloads)
                self._map_guarded(keys, loose.keys, loose.payloads, value_of)
            else:
                for keys, values in records_in(task, batch.entries):
                    self._map_all(keys, values)
            if batch.ends_segment:
                yield batch.segment

    def _map_splits(self) -> Iterator[int]:
        for index in self._task.order.segments:
            self._task.component, self._task.key = "reader", NO_KEY
            with opened_split(self._task, index) as opened:
                self._map_piece(opened)
            yield index

    def _map_piece(self, piece: Piece) -> None:
        task, settings = self._task, self._plan.job.settings
        task.component, task.key = "reader", NO_KEY
        is_read = isinstance(piece, InputRecords)
        if not is_read and piece.split.summary is not None:
            return self._sample_memo(piece)
        task.split = None if is_read else piece.split
        batches = [piece] if is_read else read_split(piece, self._code.reader, settings)
        for keys, values in batches:
            task.component = "mapper"
            if task.is_guarded:
                self._map_guarded(keys, encode_keys(keys), values, value_or_error)
            else:
                self._map_all(keys, values)
            task.component = "reader"

    def _sample_memo(self, memo: OpenSplit) -> None:
        """For the job that only samples an incremental one's keys."""
        for chunk in itertools.islice(chunks_in(memo), 1):
            keys = columns_in(self._task, chunk)[0]
            self._buffer.emit_all(keys[:: len(keys) // self._plan.job.settings.sample + 1], 1)

    def _map_all(self, keys: list[Any], values: list[Any]) -> None:
        self._task.count("map_input_records", len(keys))
        if not self._in_batches:
            self._map_each(keys, values)
        elif keys:
            check_map_result(self._map(keys, values, self._buffer))
        self._between_batches()

    def _map_each(self, keys: list[Any], values: list[Any]) -> None:
        # The hottest loop, so all that it needs is in local variables.
        task, buffer, map_one = self._task, self._buffer, self._map
        uncounted, loose, until_check = buffer.uncounted, buffer.loose_keys, self._until_check
        gather_at = len(loose) + _GATHER_EVERY
        for key, value in zip(keys, values, strict=True):
            task.key = key
            result = map_one(key, value, buffer)
            if result is not None:
                check_map_result(result)
            if len(uncounted) + len(loose) > gather_at:
                self._between_batches()
                gather_at = len(loose) + _GATHER_EVERY
            until_check -= 1
            if not until_check:
                until_check = task.worker.watchdog.check()
        self._until_check = until_check

    def _between_batches(self) -> None:
        self._task.key = NO_KEY
        self._output.gather()

    def _map_guarded(
        self, keys: list[Any], encoded: list[bytes], items: list[Any], load: Callable[[Any], Any]
    ) -> None:
        task, may_skip = self._task, self._plan.job.settings.may_skip
        task.count("map_input_records", len(keys))

        def work(key: Any, item: Any, held: RecordBuffer) -> None:
            arguments = ([key], [load(item)]) if self._in_batches else (key, load(item))
            check_map_result(self._map(*arguments, held))

        for key, encoded_key, item in zip(keys, encoded, items, strict=True):
            task.key, held = key, RecordBuffer(None if may_skip else self._buffer)
            if task.guard(key, encoded_key, functools.partial(work, key, item, held)):
                for pair in held.close():
                    self._buffer.emit(*pair)
        self._between_batches()
