"""What a node feeds its workers: entries for a mapper, other nodes' chunks for a reducer."""

import asyncio
from collections.abc import AsyncGenerator, Iterator

from ...membership.pins import hidden_versions, pinned_cache
from ...transport.encoding.entry import without_versions
from ...transport.errors import LinkError
from ...transport.wire.frames import expect
from ..grid import Grid
from ..messages.tasks import FetchChunks, OutputLost, RunTask
from ..messages.worker import Chunks, Parcel, Piece
from ..spec import Plan

_PARCEL_BYTES = 1 << 20
_FETCHES_AHEAD = 8


class SourceLostError(Exception):
    def __init__(self, attempt: int) -> None:
        self.attempt = attempt


def pieces_of(
    grid: Grid, plan: Plan, segments: list[int], selection: dict[int, list[bytes]] | None
) -> Iterator[tuple[Piece, int]]:
    """Each segment as it is when its turn comes. One that has moved away is left out."""
    pin = plan.job.pins.of(plan.job.cache)
    for segment in segments:
        if (view := grid.view()) is None:
            return
        info = pinned_cache(view, plan.job.cache, pin)
        entries = grid.local_entries(view.slots_of(info)[segment], info.generation)
        if entries is None or segment in info.lost:
            continue
        if selection is not None:
            entries = {key: entries[key] for key in selection[segment] if key in entries}
        entries = without_versions(entries, hidden_versions(info, pin))
        keys, records = list(entries), list(entries.values())
        if plan.job.settings.sample:
            step = len(keys) // plan.job.settings.sample + 1
            keys, records = keys[::step], records[::step]
        yield from _cut(segment, keys, records, True)


def _cut(
    segment: int, keys: list[bytes], records: list[bytes], is_end: bool
) -> Iterator[tuple[Piece, int]]:
    size = sum(map(len, records)) + sum(map(len, keys))
    if size <= _PARCEL_BYTES or len(keys) == 1:
        yield Piece(segment, keys, records, is_end), size
    else:
        half = len(keys) // 2
        yield from _cut(segment, keys[:half], records[:half], False)
        yield from _cut(segment, keys[half:], records[half:], is_end)


async def parcels(
    grid: Grid, plan: Plan, segments: list[int], selection: dict[int, list[bytes]] | None
) -> AsyncGenerator[Parcel | Chunks]:
    pieces, total = [], 0
    for piece, size in pieces_of(grid, plan, segments, selection):
        if pieces and total + size > _PARCEL_BYTES:
            yield Parcel(pieces, False)
            pieces, total = [], 0
        pieces.append(piece)
        total += size
    yield Parcel(pieces, True)


async def shuffled(grid: Grid, order: RunTask) -> AsyncGenerator[Parcel | Chunks]:
    """One partition of every map output. The next fetch runs while the worker is busy."""

    async def fetch(node: int, attempt: int, start: int) -> Chunks | None:
        try:
            reply = await grid.request(
                node, FetchChunks(order.job, attempt, order.partition, start)
            )
        except LinkError:
            return None
        return None if isinstance(reply, OutputLost) else expect(reply, Chunks)

    # Each reducer begins at another output, so that they do not all queue at one node.
    turn = order.partition % max(1, len(order.sources))
    sources = order.sources[turn:] + order.sources[:turn]
    fetching: dict[int, asyncio.Task[Chunks | None]] = {}
    chunks: list[bytes] = []
    try:
        for index, (node, attempt) in enumerate(sources):
            for ahead in sources[index : index + _FETCHES_AHEAD]:
                if ahead[1] not in fetching:
                    fetching[ahead[1]] = asyncio.create_task(fetch(*ahead, 0))
            start = 0
            while attempt in fetching:
                some = await fetching[attempt]
                del fetching[attempt]
                if some is None:
                    raise SourceLostError(attempt)
                start += len(some.chunks)
                chunks += some.chunks
                if not some.is_last:
                    fetching[attempt] = asyncio.create_task(fetch(node, attempt, start))
                if sum(map(len, chunks)) >= _PARCEL_BYTES:
                    yield Chunks(chunks, False)
                    chunks = []
        yield Chunks(chunks, True)
    finally:
        for task in fetching.values():
            task.cancel()
