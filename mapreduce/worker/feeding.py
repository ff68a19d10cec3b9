"""Where a map task's records come from: its node's segments, or the caller's files."""

import os
from collections.abc import Iterator

from ...transport.frames import expect
from ..files.records import Batch, batches_of
from ..files.sources import read_at
from ..files.streams import FETCH_BYTES, open_split
from ..messages import Job, NextInput, Parcel, Piece, ReadSplit, SplitData
from .session import Task


def pieces(task: Task) -> Iterator[Piece]:
    parcel, task.order.first = task.order.first, None
    assert isinstance(parcel, Parcel)
    yield from parcel.pieces
    while not parcel.is_last:
        parcel = expect(task.worker.ask_node(NextInput()), Parcel)
        yield from parcel.pieces


def split_batches(task: Task, index: int) -> Iterator[Batch]:
    def ask(offset: int | None, length: int) -> SplitData:
        request = ReadSplit(task.order.job, index, offset, length)
        return expect(task.worker.ask_node(request), SplitData)

    first = ask(None, FETCH_BYTES)
    split = first.split

    def fetch(offset: int, length: int) -> bytes:
        if split.is_shared:
            return read_at(os.fsdecode(split.path), offset, length)
        return first.data if offset == split.start else ask(offset, length).data

    task.count("map_input_bytes", split.stop - split.start)
    yield from sampled(
        batches_of(split, open_split(split, fetch), task.job.code.reader), task.job.plan.job
    )


def sampled(batches: Iterator[Batch], job: Job) -> Iterator[Batch]:
    """For a job that only samples, a few records from the split's first batch."""
    for keys, values in batches:
        step = len(keys) // job.sample + 1 if job.sample else 0
        yield (keys[::step], values[::step]) if step else (keys, values)
        if step:
            return
