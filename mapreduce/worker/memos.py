"""In an incremental job: makes a memo of what a stage gives for a split, and replays one.

A memo's output is a row of chunks, each after its length.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator

from ...transport.encoding.values import succeed_class
from ...transport.wire.frames import expect
from ..formats.checksums import BLOCK_BYTES, matches
from ..formats.sources import changed
from ..formats.split import MemoSummary, Place
from ..formats.streams import FETCH_BYTES, OpenSplit
from ..messages.caller import FILE_PIECE_BYTES, MemoTaken, PutMemo
from ..spec import MemoStage
from .task import Task

_LENGTH_BYTES = 4
# The other counters of gridnode's own tell how a run went, and not what its input held.
_OF_THE_INPUT = "gridnode.map_input_records", "gridnode.map_output_records"


def memo_stage(task: Task) -> MemoStage | None:
    memoizing = task.job.plan.job.memoizing
    return memoizing and memoizing.stages.get(task.order.stage)


class _Checked:
    """Gives only the bytes that the split's checksums vouch for."""

    def __init__(self, opened: OpenSplit) -> None:
        self.opened = opened._replace(fetch=self._fetch)
        self.error: Exception | None = None  # a reader of the user's might catch it
        self._unchecked = opened.fetch

    def _fetch(self, offset: int, length: int) -> bytes:
        split = self.opened.split
        assert split.checksums is not None
        block, lead = divmod(offset - split.start, BLOCK_BYTES)
        start = offset - lead
        stop = min(start + -(-(lead + length) // BLOCK_BYTES) * BLOCK_BYTES, split.stop)
        try:
            offsets = range(start, stop, FETCH_BYTES)
            data = b"".join([self._unchecked(at, min(FETCH_BYTES, stop - at)) for at in offsets])
            if len(data) < stop - start or not matches(split.checksums, block, data):
                raise changed(os.fsdecode(split.label))
        except Exception as error:
            self.error = error
            raise
        return data[lead : lead + length]


def chunks_in(memo: OpenSplit) -> Iterator[bytes]:
    stream = _Checked(memo).opened.stream()
    while length := stream.read(_LENGTH_BYTES):
        yield stream.read(int.from_bytes(length))


def replayed(task: Task, memo: OpenSplit) -> Iterator[bytes]:
    """Its chunks. The task gets the counts and the skipped records of the run that made it."""
    summary, stage = memo.split.summary, memo_stage(task)
    assert summary is not None and stage is not None
    task.count("splits_reused", 1)
    for name, count in summary.counters.items():
        task.job.context.counter(name).increment(count)
    for key, reason, place in summary.skipped:
        task.note_skipped(key, reason, place)
    for earlier, token in zip(summary.classes, stage.classes, strict=True):
        succeed_class(earlier, token)
    return chunks_in(memo)


class Recording:
    """A memo in the making, which goes to the caller piece by piece. Read from its `opened`."""

    def __init__(self, task: Task, opened: OpenSplit) -> None:
        task.count("splits_mapped", 1)
        self._task, self._checked = task, _Checked(opened)
        self.opened = self._checked.opened
        self.is_wanted = True
        self._draft, self._unsent = int.from_bytes(os.urandom(7)), bytearray()
        self._counters: Counter[str] = Counter()
        self._skipped: list[tuple[str, str, Place | None]] = []
        self._resume()

    def _resume(self) -> None:
        self._counts_before = self._task.job.context.counts.copy()
        self._skipped_before = len(self._task.skipped)

    def _pause(self) -> None:
        for name, count in self._task.job.context.counts.items():
            is_wanted = name in _OF_THE_INPUT or not name.startswith("gridnode.")
            if is_wanted and count != self._counts_before.get(name):
                self._counters[name] += count - self._counts_before.get(name, 0)
        skipped = self._task.skipped[self._skipped_before :]
        self._skipped += [(each.key, each.reason, each.place) for each in skipped]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For the work on its output, which is done again with each replay, and counts then."""
        self._pause()
        yield
        self._resume()

    def add(self, chunk: bytes) -> None:
        if self.is_wanted:
            self._unsent += len(chunk).to_bytes(_LENGTH_BYTES)
            self._unsent += chunk
        while self.is_wanted and len(self._unsent) > FILE_PIECE_BYTES:
            self._put(None)

    def finish(self, sees_path: bool) -> None:
        task, stage = self._task, memo_stage(self._task)
        assert stage is not None
        if self._checked.error is not None:
            raise self._checked.error
        task.check_refusal()
        self._pause()
        # A record that has killed a worker, for want of memory say, may do better another day.
        may_be_luck = bool(self._skipped and task.order.skip)
        packages = task.job.dependencies and task.job.dependencies.digests()
        if self.is_wanted and not may_be_luck and packages is not None:
            summary = MemoSummary(
                input_bytes=self.opened.split.size,
                counters=dict(self._counters),
                skipped=self._skipped,
                packages=packages,
                classes=stage.classes,
                sees_path=sees_path or bool(self._skipped),  # as their reports name it
            )
            self._put(summary)

    def _put(self, summary: MemoSummary | None) -> None:
        piece = bytes(self._unsent[:FILE_PIECE_BYTES])
        del self._unsent[:FILE_PIECE_BYTES]
        put = PutMemo(self._task.order.job, self.opened.split.number, self._draft, piece, summary)
        self.is_wanted = expect(self._task.worker.ask_node(put), MemoTaken).wants_more
