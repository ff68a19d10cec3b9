"""Where a map task's records come from: its node's segments, or the caller's files."""

import itertools
from collections.abc import Iterator

from ...transport.errors import InputError
from ...transport.wire.frames import expect
from ..formats.parsing import InputRecords, Reader, batches_of
from ..formats.sources import SharedFile
from ..formats.split import Split
from ..formats.streams import FETCH_BYTES, Fetch, open_split
from ..messages.caller import ReadSplit, SplitData
from ..messages.worker import NextInput, Parcel, SegmentBatch
from ..spec import JobSettings
from .task import Task


def segment_batches(task: Task) -> Iterator[SegmentBatch]:
    parcel, task.order.first = task.order.first, None
    assert isinstance(parcel, Parcel)
    yield from parcel.batches
    while not parcel.is_last:
        parcel = expect(task.worker.ask_node(NextInput()), Parcel)
        yield from parcel.batches


def split_batches(task: Task, index: int) -> Iterator[InputRecords]:
    def ask(offset: int | None, length: int) -> SplitData:
        request = ReadSplit(task.order.job, index, offset, length)
        return expect(task.worker.ask_node(request), SplitData)

    first = ask(None, FETCH_BYTES)
    split, shared = first.split, SharedFile(first.split.path)

    def fetch(offset: int, length: int) -> bytes:
        if split.is_shared:
            return shared.read(offset, length)
        return first.data if offset == split.start else ask(offset, length).data

    def report_shared() -> None:
        if split.is_shared:
            request = ReadSplit(task.order.job, index, None, 0, shared.pieces)
            expect(task.worker.ask_node(request), SplitData)

    task.count("map_input_bytes", split.stop - split.start)
    try:
        yield from read_split(split, fetch, task.job.code.reader, task.job.plan.job.settings)
    except InputError:  # a change of the file would explain it
        report_shared()
        raise
    report_shared()


def read_split(
    split: Split, fetch: Fetch, reader: Reader | None, settings: JobSettings
) -> Iterator[InputRecords]:
    """For a job that only samples, a few records from the split's first batch."""
    batches = batches_of(split, open_split(split, fetch), reader, settings.skip_limit > 0)
    if not settings.sample:
        yield from batches
        return
    for keys, values in itertools.islice(batches, 1):
        step = len(keys) // settings.sample + 1
        yield InputRecords(keys[::step], values[::step])
