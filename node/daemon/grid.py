"""The node as MapReduce sees it. `mapreduce.grid.Grid` says what each method must do."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager

from ...mapreduce.fills import FillSpec, Staging
from ...mapreduce.grid import SegmentSize
from ...membership.catalog import Action
from ...membership.pins import Pin
from ...membership.view import CacheInfo, View
from ...transport.encoding.batch import Batch
from ...transport.wire.frames import Message
from ..core import Core
from ..operations import Put
from ..requests.availability import segment_error
from ..storage.disk_blocks import UnreadableError
from .async_core import AsyncCore
from .fills import Fills, NodeFill
from .peer_requests import PeerRequests


class NodeGrid:
    def __init__(self, core: Core, awaitable: AsyncCore, fills: Fills, peers: PeerRequests) -> None:
        self.me, self.patience_s = awaitable.me, awaitable.patience_s
        self._core, self._awaitable, self._fills, self._peers = core, awaitable, fills, peers

    def view(self) -> View | None:
        return self._awaitable.joined_view()

    async def wait_for_view(self, at_least: int = 0) -> View:
        return await self._awaitable.wait_for_view(at_least)

    def check_segments(self, view: View, cache: str, segments: Collection[int]) -> None:
        if error := segment_error(view, cache, segments):
            raise error

    def local_entries(
        self,
        cache: CacheInfo,
        segment: int,
        hidden: Collection[int],
        keys: list[bytes] | None = None,
    ) -> Batch | None:
        held = self._core.held_segment(cache, segment)
        try:
            return None if held is None else held.read(hidden, keys)
        except UnreadableError:
            return None

    async def count(
        self, cache: str, segments: Collection[int], pin: Pin | None, is_exact: bool
    ) -> dict[int, SegmentSize]:
        counts = await self._awaitable.count(cache, segments, pin, is_exact)
        return {segment: SegmentSize(each.entries, each.size) for segment, each in counts.items()}

    async def write(self, staging: Staging, by_segment: dict[int, Batch]) -> None:
        puts = {segment: Put(batch) for segment, batch in by_segment.items()}
        await self._awaitable.perform(staging.cache, puts, staging.pin)

    def fill(self, spec: FillSpec) -> AbstractAsyncContextManager[NodeFill]:
        return self._fills.open(spec)

    async def command(self, action: Action) -> None:
        await self._awaitable.command(action)

    async def request(self, node: int, message: Message) -> Message:
        return await self._peers.request(node, message)
