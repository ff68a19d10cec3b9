"""Batches that a step must hold: in memory while they fit, and then in a file."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy

from ....transport.host.folders import write_at
from ...failures import cannot_spill
from ...tabular.keys import partitions_of
from ...tabular.packing import chunks_of, from_chunk
from ...tabular.row_batch import RowBatch, gathered
from ..task import Task

Batches = Iterator[RowBatch]

_LEAST_ROOM, _MOST_ROOM = 2 << 20, 256 << 20  # Arrow's offsets have 32 bits
_GATHERED_BYTES = 8 << 20
FAN_OUT = 16
MAX_DEPTH = 4  # of dealing out again


def room_of(task: Task) -> int:
    """The bytes that one step may hold. It needs as much again to work on them."""
    return max(_LEAST_ROOM, min(task.worker.watchdog.buffer_bytes // 4, _MOST_ROOM))


def in_bulk(task: Task, batches: Iterable[RowBatch]) -> Batches:
    """For work that has a cost for each batch."""
    return gathered(batches, min(_GATHERED_BYTES, room_of(task) // 4))


def in_bulk_or_empty(task: Task, batches: Batches) -> Batches:
    """If there are no rows, one empty batch still tells the types of the columns."""
    empty: list[RowBatch] = []

    def noting(batch: RowBatch) -> RowBatch:
        if not len(batch) and not batch.has_objects:
            empty[:] = [batch]
        return batch

    is_empty = True
    for batch in in_bulk(task, map(noting, batches)):
        is_empty = False
        yield batch
    yield from empty if is_empty else ()


class Spool:
    """It can be read any number of times. Its file has no name, and goes with it."""

    def __init__(self, task: Task, room_bytes: int, batches: Iterable[RowBatch] = ()) -> None:
        self.size = 0  # in memory, if it were all there
        self._task, self._room_bytes = task, room_bytes
        self._held: list[RowBatch] = []
        self._file: IO[bytes] | None = None
        self._ends = [0]  # of the chunks in the file
        for batch in batches:
            self.add(batch)

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def add(self, batch: RowBatch) -> None:
        if not len(batch):
            return
        self._held.append(batch)
        self.size += batch.size
        if self.size > self._room_bytes:
            held, self._held = self._held, []
            try:
                for each in held:
                    self._write(each)
            except OSError as error:
                worker = self._task.worker
                raise cannot_spill(worker.node_name, worker.spill_folder, error) from None

    def _write(self, batch: RowBatch) -> None:
        if self._file is None:
            folder = self._task.worker.spill_folder
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
            self._task.count("spills", 1)
        for chunk in chunks_of(batch):
            write_at(self._file.fileno(), chunk, self._ends[-1])
            self._ends.append(self._ends[-1] + len(chunk))
            self._task.count("spilled_bytes", len(chunk))

    def __iter__(self) -> Batches:
        for start, end in itertools.pairwise(self._ends):
            assert self._file is not None
            yield from_chunk(os.pread(self._file.fileno(), end - start, start))
        yield from self._held


def by_hash(
    batch: RowBatch, keys: list[str], count: int, seed: int = 0
) -> Iterator[tuple[int, RowBatch]]:
    partitions = partitions_of([batch.columns[key] for key in keys], count, seed)
    ordered = batch.take(numpy.argsort(partitions, kind="stable"))
    ends = numpy.bincount(partitions, minlength=count).cumsum().tolist()
    for partition, (start, stop) in enumerate(itertools.pairwise([0, *ends])):
        if start < stop:
            yield partition, ordered.slice(start, stop)


def dealt_out(task: Task, batches: Iterable[RowBatch], keys: list[str], depth: int) -> list[Spool]:
    """To files, with all of one key in one."""
    spools = [Spool(task, 0) for _ in range(FAN_OUT)]
    for batch in in_bulk(task, batches):
        for number, part in by_hash(batch, keys, FAN_OUT, seed=depth + 1):
            spools[number].add(part)
    return spools
