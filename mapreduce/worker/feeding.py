"""Where a map task's records come from: its node's segments, or the caller's files."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

from ...transport.encoding.batch import Batch
from ...transport.encoding.bulk import decoded
from ...transport.encoding.entry import keys_of, value_of, values_of
from ...transport.errors import UnsupportedValueError
from ...transport.host.boot import boot_id
from ...transport.wire.frames import expect
from ..formats.parsing import InputRecords, Reader, batches_of
from ..formats.sources import Digest, digest_of, open_if_same, read_at, reading
from ..formats.streams import FETCH_BYTES, OpenSplit
from ..messages.caller import ReadSplit, SplitData
from ..messages.worker import Parcel, SegmentBatch
from ..spec import JobSettings
from .task import Task


def segment_batches(task: Task) -> Iterator[SegmentBatch]:
    is_last = False
    while not is_last:
        parcel = task.next_input(Parcel)
        is_last = parcel.is_last
        yield from parcel.batches


def records_in(task: Task, entries: Batch) -> Iterator[InputRecords]:
    for some in decoded(entries):
        if isinstance(some, Batch):
            keys = keys_of(some.keys, some.payloads)
            yield InputRecords(keys, _values(task, keys, some.payloads))
        else:
            yield InputRecords(list(some.keys), some.values)


def _values(task: Task, keys: list[Any], payloads: list[bytes]) -> list[Any]:
    try:
        return values_of(payloads)
    except UnsupportedValueError:
        for key, payload in zip(keys, payloads, strict=True):
            task.key = key
            value_of(payload)  # to name the key
        raise


Piece = InputRecords | OpenSplit  # of a source


@contextlib.contextmanager
def opened_split(task: Task, index: int) -> Iterator[OpenSplit]:
    with contextlib.closing(_SplitBytes(task, index)) as source:
        summary = source.split.summary
        task.count("map_input_bytes", summary.input_bytes if summary else source.split.size)
        yield OpenSplit(source.split, source.fetch, source.confirm)


class _SplitBytes:
    """Read here if the file is shared, or is provably the caller's. Otherwise pulled from there."""

    def __init__(self, task: Task, index: int) -> None:
        self._task, self._index = task, index
        self._unconfirmed: list[Digest] = []
        self._first = self._ask(None, FETCH_BYTES, boot=boot_id())
        assert self._first.split is not None
        self.split, where = self._first.split, self._first.whereabouts
        self._file, self._start = (open_if_same(where), where.start) if where else (None, 0)

    def fetch(self, offset: int, length: int) -> bytes:
        if self._file is not None:
            with reading(os.fsdecode(self.split.label)):
                data = os.pread(self._file.fileno(), length, self._start + offset)
        elif self.split.is_shared:
            data = read_at(os.fsdecode(self.split.path), offset, length)
        elif offset == self.split.start and self._first.data:
            return self._first.data[:length]
        else:
            return self._ask(offset, length).data
        if self.split.checksums is None:  # or else those vouch for it
            self._unconfirmed.append(digest_of(offset, data))
        return data

    def confirm(self) -> None:
        """The caller checks the file as it does after a read of its own."""
        if self._unconfirmed:
            self._ask(None, 0, self._unconfirmed)
            self._unconfirmed = []

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _ask(
        self, offset: int | None, length: int, found: list[Digest] | None = None, boot: str = ""
    ) -> SplitData:
        request = ReadSplit(self._task.order.job, self._index, offset, length, found, boot)
        return expect(self._task.worker.ask_node(request), SplitData)


def read_split(
    opened: OpenSplit, reader: Reader | None, settings: JobSettings
) -> Iterator[InputRecords]:
    """For a job that only samples, a few records from the split's first batch."""
    batches = batches_of(opened, reader, settings.may_skip)
    if not settings.sample:
        yield from batches
        return
    for keys, values in itertools.islice(batches, 1):
        step = len(keys) // settings.sample + 1
        yield InputRecords(keys[::step], values[::step])
