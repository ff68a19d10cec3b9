"""What a node feeds its workers: entries for a mapper, other nodes' chunks for a reducer."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Any

from msgspec.structs import replace

from ...membership.pins import hidden_versions, pinned_cache
from ...transport.encoding.batch import Batch
from ...transport.encoding.pages import page_of, pages_of
from ...transport.errors import LinkError
from ...transport.host.boot import boot_id
from ...transport.wire.frames import expect
from ..grid import Grid
from ..messages.tasks import FetchChunks, OutputLost, TaskInput
from ..messages.worker import Chunks, Extent, Parcel, SegmentBatch
from ..spec import JobSpec

_PARCEL_BYTES = 1 << 20
_PAGE_BYTES = 8 << 20  # to cut blocks is to copy them
_FETCHES_AHEAD = 8

Feed = AsyncGenerator[Parcel | Chunks]
Fetch = Callable[[int, FetchChunks], Coroutine[Any, Any, Chunks | None]]
Selection = dict[int, list[bytes]]  # the keys to map, by segment


class OutputLostError(Exception):
    def __init__(self, attempt: int) -> None:
        self.attempt = attempt


def read_segments(
    grid: Grid, job: JobSpec, name: str, segments: list[int], selection: Selection | None
) -> Iterator[tuple[int, Batch]]:
    """Each segment as it is when its turn comes."""
    pin = job.pins.of(name)
    for segment in segments:
        view = grid.view()
        if view is None:
            return
        cache = pinned_cache(view, name, pin)
        keys = None if selection is None else selection[segment]
        entries = grid.local_entries(cache, segment, hidden_versions(cache, pin), keys)
        # Missing is not empty: a segment that has moved or is lost must not count as mapped.
        if entries is None or segment in cache.lost:
            continue
        if job.settings.sample:  # the order of hashes is as good as random
            wanted_bytes = entries.size * job.settings.sample // max(len(entries), 1)
            entries, _ = page_of(entries, 0, max(wanted_bytes, 1))
        yield segment, entries


def _cut(segment: int, entries: Batch) -> Iterator[tuple[SegmentBatch, int]]:
    """Into parts that fit a parcel, each with its size."""
    if entries.blocks:
        for page, is_last in pages_of(entries, _PAGE_BYTES):
            yield SegmentBatch(segment, page, ends_segment=is_last), page.size
        return
    remaining = len(entries)
    for part in entries.split(_PARCEL_BYTES):
        remaining -= len(part)
        yield SegmentBatch(segment, part, ends_segment=not remaining), part.size


async def map_feed(segments: Iterator[tuple[int, Batch]]) -> Feed:
    batches: list[SegmentBatch] = []
    total = 0
    for segment, entries in segments:
        for batch, size in _cut(segment, entries):
            if batches and total + size > _PARCEL_BYTES:
                yield Parcel(batches, is_last=False)
                batches, total = [], 0
            batches.append(batch)
            total += size
    yield Parcel(batches, is_last=True)


async def fetch(grid: Grid, node: int, request: FetchChunks) -> Chunks | None:
    """None if the output is gone, or out of reach."""
    try:
        reply = await grid.request(node, request)
    except LinkError:
        return None
    if isinstance(reply, OutputLost):
        return None
    files = {chunk.file for chunk in expect(reply, Chunks).chunks if isinstance(chunk, Extent)}
    if all(file.is_within_reach() for file in files):
        return expect(reply, Chunks)
    return await fetch(grid, node, replace(request, boot_id=""))  # as from another container


async def shuffle_feed(fetch_from: Fetch, job: str, given: TaskInput) -> Feed:
    """One partition of every output. The next fetch runs while the worker is busy."""
    fetching: dict[int, asyncio.Task[Chunks | None]] = {}  # by attempt

    def begin_fetch(node: int, attempt: int, start: int) -> None:
        request = FetchChunks(job, attempt, given.partition, start, boot_id())
        fetching[attempt] = asyncio.create_task(fetch_from(node, request))

    # Each task begins at another output, so that they do not all queue at one node. That of the
    # first partition keeps their order, which a stream's `limit` counts on.
    turn = max(0, given.partition) % max(1, len(given.outputs))
    outputs = given.outputs[turn:] + given.outputs[:turn]
    chunks: list[bytes | Extent] = []
    try:
        for index, (node, attempt) in enumerate(outputs):
            for later_node, later_attempt in outputs[index : index + _FETCHES_AHEAD]:
                if later_attempt not in fetching:
                    begin_fetch(later_node, later_attempt, 0)
            received = 0
            while attempt in fetching:
                fetched = await fetching[attempt]
                del fetching[attempt]
                if fetched is None:
                    raise OutputLostError(attempt)
                received += len(fetched.chunks)
                chunks += fetched.chunks
                if not fetched.is_last:
                    begin_fetch(node, attempt, received)
                if sum(len(each) for each in chunks if type(each) is bytes) >= _PARCEL_BYTES:
                    yield Chunks(chunks, is_last=False)
                    chunks = []
        yield Chunks(chunks, is_last=True)
    finally:
        for task in fetching.values():
            task.cancel()
