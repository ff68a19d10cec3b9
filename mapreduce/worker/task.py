"""One task of a job."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from xxhash import xxh3_128_digest

from ...transport.errors import (
    CacheChangedError,
    DataLostError,
    JobError,
    NoClusterError,
    NoQuorumError,
    UnavailableError,
)
from ...transport.host.folders import write_at
from ...transport.wire.frames import Done, M, expect
from ..api.steps import Step
from ..failures import cannot_spill, describe, summary_of
from ..formats.split import Place, Split
from ..messages.tasks import Mark, RunTask, Skipped, TaskDone, TaskRaised
from ..messages.worker import (
    AskExtents,
    Chunks,
    Extent,
    ExtentGone,
    Extents,
    ExtentUnwritten,
    NextInput,
    Parcel,
    PutChunks,
)
from ..spec import TO_ALL
from .job import LoadedJob
from .marks import show_key

T = TypeVar("T")
NO_KEY: Any = object()
_SEND_BYTES = 1 << 20
_BYTES_WORTH_A_FILE = 4 << 20
# A record whose lookup meets one of these is not bad, and skipping it would shrink the answer.
_OUTAGES = CacheChangedError, DataLostError, NoClusterError, NoQuorumError, UnavailableError


class Task:
    def __init__(self, job: LoadedJob, order: RunTask, first_input: Parcel | Chunks | None) -> None:
        self.job, self.order, self.worker = job, order, job.worker
        self.stage = job.plan.job.stages[order.stage]
        self.component = "worker"  # with `key`: where to say that an exception came from
        self.key: Any = NO_KEY
        self._key_is, self._is_blamed = "key", False
        self._failed_step: Step | None = None
        self._failed_place: Place | None = None
        self.split: Split | None = None  # the one that it is reading, or has read last
        # In a stream: how many of that split's records come before the element that a step is on.
        self.find_record: Callable[[Step, Any], int | None] = lambda step, element: None
        self.is_guarded = order.traced or job.plan.job.settings.may_skip
        self._first_input = first_input
        self.skipped: list[Skipped] = []
        self._unsent: list[tuple[int, bytes]] = []
        self._unsent_bytes = self._sent_bytes = 0
        self._may_write = True  # into its node's files

    def prepare(self) -> None:
        if (made_for := self.job.broadcasts[0]) and made_for[0] != self.order.stage:
            self.job.broadcasts = None, {}
        self.job.context.may_read_caches = not self._feeds_memos
        self.job.prepare(self.stage.phase, self._note_component)

    @property
    def _feeds_memos(self) -> bool:
        memoizing = self.job.plan.job.memoizing
        return memoizing is not None and self.order.stage in memoizing.feeding

    def watched(self) -> AbstractContextManager[None]:
        """Around all of it, for the sake of the memos that may rest on it."""
        if self.job.dependencies and self._feeds_memos:
            return self.job.dependencies.watching()
        return contextlib.nullcontext()

    def check_refusal(self) -> None:
        if self.job.context.refusal is not None:
            raise self.job.context.refusal

    def _note_component(self, component: str) -> None:
        self.component = component

    def blame(
        self, component: str, key: Any = NO_KEY, key_is: str = "element", step: Step | None = None
    ) -> None:
        """For an exception on its way out through a stream's steps. The first of them counts."""
        if not self._is_blamed:
            self.component, self._is_blamed = component, True
            if key is not NO_KEY:
                self.key, self._key_is, self._failed_step = key, key_is, step

    def once_for_the_stage(self, index: int, make: Callable[[], T]) -> T:
        """What is made of a broadcast input serves this worker's next tasks too."""
        stage, inputs = self.order.stage, self.order.inputs
        made_for = stage, [each.outputs for each in inputs if each.partition == TO_ALL]
        if self.job.broadcasts[0] != made_for:
            self.job.broadcasts = made_for, {}
        if index not in (made := self.job.broadcasts[1]):
            made[index] = make()
        return made[index]

    def next_input(self, kind: type[M], index: int | None = None) -> M:
        if self._first_input is not None and index == (None if self.stage.source else 0):
            first, self._first_input = self._first_input, None
            return expect(first, kind)
        return expect(self.worker.ask_node(NextInput(index)), kind)

    def input_chunks(self, index: int = 0) -> Iterator[bytes]:
        is_last = False
        while not is_last:
            some = self.next_input(Chunks, index)
            is_last = some.is_last
            for chunk in some.chunks:
                yield self._read(chunk) if isinstance(chunk, Extent) else chunk

    def _read(self, extent: Extent) -> bytes:
        data = b""
        with contextlib.suppress(OSError), extent.file.open() as file:
            data = os.pread(file.fileno(), extent.length, extent.offset)
        if len(data) != extent.length:
            expect(self.worker.ask_node(ExtentGone(extent.attempt)), Done)  # which raises
        return data

    def count(self, name: str, amount: int) -> None:
        self.job.context.counter(f"gridnode.{name}").increment(amount)

    def watch_memory(self, on_full: Callable[[], None] | None) -> None:
        self.worker.watchdog.arm(self.worker.resting_bytes + self.job.own_bytes, on_full)

    def send(self, partition: int, chunk: bytes) -> None:
        if self._unsent_bytes + len(chunk) > _SEND_BYTES and self._unsent:
            self._send_now()
        self._unsent.append((partition, chunk))
        self._unsent_bytes += len(chunk)

    def shuffle(self, partition: int, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self.count("shuffle_bytes", len(chunk))
            self.send(partition, chunk)

    def _send_now(self) -> None:
        self._sent_bytes += self._unsent_bytes
        chunks, self._unsent, self._unsent_bytes = self._unsent, [], 0
        if self._may_write and self._sent_bytes > _BYTES_WORTH_A_FILE:
            lengths = [(partition, len(data)) for partition, data in chunks]
            if extents := expect(self.worker.ask_node(AskExtents(lengths)), Extents).extents:
                return self._write(extents, [data for _, data in chunks])
            self._may_write = False
        expect(self.worker.ask_node(PutChunks(chunks)), Done)

    def _write(self, extents: list[Extent], chunks: list[bytes]) -> None:
        try:
            with extents[0].file.open() as file:
                for extent, data in zip(extents, chunks, strict=True):
                    write_at(file.fileno(), data, extent.offset)
        except OSError as error:
            reason = cannot_spill(self.worker.node_name, self.worker.spill_folder, error)
            expect(self.worker.ask_node(ExtentUnwritten(str(reason))), Done)  # which raises

    def guard(
        self, key: Any, encoded_key: bytes, work: Callable[[], None], step: Step | None = None
    ) -> bool:
        """Run one record so that it can be blamed, or skipped. False if it was skipped."""
        limit, counts = self.job.plan.job.settings.skip_limit, self.job.context.counts
        before = counts.copy()
        component, key_is = (step.label, "element") if step else (self.component, "key")
        digest, place = xxh3_128_digest(encoded_key), self._place(key, step)
        self.worker.marks.set(mark := Mark(digest, component, show_key(key), key_is, place))
        reason = self.order.skip.get(digest)
        try:
            if reason is None:
                work()
                return True
        except _OUTAGES:
            raise
        except (Exception, SystemExit) as error:
            if len(self.skipped) >= limit:
                if limit:
                    error.add_note(f"more than {limit} records are bad")
                self._failed_place = place
                raise
            reason = summary_of(error)
        finally:
            self.worker.marks.clear()
        counts.clear()
        counts.update(before)
        self.note_skipped(mark.key, reason, place)
        return False

    def note_skipped(self, key: str, reason: str, place: Place | None) -> None:
        self.skipped.append(Skipped(self.stage.name, key, reason, self.worker.node_name, place))

    def done(self, segments: list[int], seconds: float) -> TaskDone:
        self.check_refusal()
        counts = dict(self.job.context.counts)
        if too_large := [name for name, count in counts.items() if abs(count) >= 2**62]:
            raise JobError(f"the counter {too_large[0]!r} has passed 2**62")
        return TaskDone(segments, counts, self.skipped, self._unsent, seconds)

    def raised(self, error: BaseException) -> TaskRaised:
        key = None if self.key is NO_KEY else show_key(self.key)
        self.job.explain(error)
        raised = describe(error, self.worker.node_name, self.component, key)
        raised.key_is = self._key_is
        raised.place = self._failed_place or self._place(self.key, self._failed_step)
        return raised

    def _place(self, key: Any, step: Step | None) -> Place | None:
        if (split := self.split) is None or split.summary or split.format == "reader":
            return None
        if step is not None:
            if (count := self.find_record(step, key)) is None:
                return None
            may_skip = self.job.plan.job.settings.may_skip
            return Place(split.label, split.start, None, count, counts_malformed=not may_skip)
        match key:
            case (str(), int(number)) if self.component == "mapper" or self.stage.phase == "stream":
                return Place(split.label, split.start, number)
        return None
