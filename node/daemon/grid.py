"""The node as MapReduce sees it: the core's callbacks made awaitable."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from ...mapreduce.fills import FillSpec, Staging
from ...membership.catalog import Action
from ...membership.pins import Pin, pinned_cache
from ...membership.view import CacheInfo, View
from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import without_versions
from ...transport.errors import GridError, LinkError
from ...transport.wire.frames import Message
from ..replication.messages import Count, Operation, Put, Request
from ..requests.availability import long_merge_error, no_quorum_error, segment_error
from ..requests.commands import OnDone
from .fills import Fills, NodeFill

if TYPE_CHECKING:
    from .node import Node


class NodeGrid:
    def __init__(self, node: Node) -> None:
        self.me = node.me
        self.patience_s = node.membership.timing.operation_timeout_s
        self.fills = Fills(self)
        self._node, self._core, self._membership = node, node.core, node.membership
        self._idle_sessions: list[tuple[int, int]] = []
        self._asked: dict[asyncio.Timeout, int] = {}  # the node that each request awaits

    def tick(self) -> None:
        self.fills.tick()
        # The link to a frozen node never closes by itself.
        for limit, node in list(self._asked.items()):
            if not self._membership.can_hear(node):
                del self._asked[limit]
                limit.reschedule(0)

    def latest_view(self) -> View | None:
        return self._membership.view

    def _is_cut_off(self) -> bool:
        return self._core.is_cut_off(self._node.now())

    def view(self) -> View | None:
        if self._is_cut_off():
            raise no_quorum_error(self._membership, self._node.now())
        return self._membership.joined

    async def wait_for_view(self, at_least: int = 0) -> View:
        """A view that is current: no later one has been acted on anywhere."""

        def is_current() -> bool:
            view = self._membership.joined
            if view is None or view.number < at_least or view.absorbing:
                return False
            return bool(at_least) or self._membership.has_lease(self._node.now())

        while not is_current():
            try:
                async with asyncio.timeout(self.patience_s):
                    await self._node.until(lambda: is_current() or self._is_cut_off())
            except TimeoutError:
                if (view := self._membership.joined) and view.absorbing:
                    raise long_merge_error(self._membership) from None
                raise no_quorum_error(self._membership, self._node.now()) from None
            self.view()
        assert self._membership.joined is not None
        return self._membership.joined

    async def wait_for_change(self, view: View) -> None:
        """Or for a second, so that the caller can look at its clock."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._node.until(lambda: self._membership.view is not view)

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
        view = self._membership.joined
        if view is None:
            return None
        slot = view.slots_of(cache)[segment]
        if self.me.id not in view.holders[slot]:
            return None
        bucket = self._core.store.replicas[slot].buckets.get(cache.generation)
        entries = bucket.entries if bucket else {}
        if keys is not None:
            entries = {key: entries[key] for key in keys if key in entries}
        entries = without_versions(entries, hidden)
        return Batch(list(entries), list(entries.values()))

    async def perform(
        self, cache: str, pin: Pin | None, operations: dict[int, Operation]
    ) -> dict[int, Any]:
        segments = pinned_cache(await self.wait_for_view(), cache, pin).layout.segments
        session, serial = (
            self._idle_sessions.pop() if self._idle_sessions else (secrets.randbits(63) | 1, 1)
        )
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        gathered: dict[int, Any] = {}

        def on_results(results: dict[int, Any] | GridError, is_last: bool) -> None:
            if done.done():
                return
            if isinstance(results, GridError):
                done.set_exception(results)
                return
            gathered.update(results)
            if is_last:
                done.set_result(None)

        ticket = self._core.submit(
            Request(session, serial, cache, segments, operations, pin), on_results
        )
        try:
            await done
        finally:
            self._core.router.cancel(ticket)
        self._idle_sessions.append((session, serial + 1))
        return gathered

    async def count(
        self, cache: str, segments: Collection[int], pin: Pin | None
    ) -> dict[int, tuple[int, int]]:
        return await self.perform(cache, pin, dict.fromkeys(segments, Count()))

    async def write(self, staging: Staging, by_segment: dict[int, Batch]) -> None:
        puts = {segment: Put(batch.keys, batch.records) for segment, batch in by_segment.items()}
        await self.perform(staging.cache, staging.pin, {**puts})

    def fill(self, spec: FillSpec) -> AbstractAsyncContextManager[NodeFill]:
        return self.fills.open(spec)

    def submit(self, action: Action, on_done: OnDone) -> None:
        self._core.command(action, on_done)

    async def command(self, action: Action) -> None:
        done: asyncio.Future[GridError | None] = asyncio.get_running_loop().create_future()
        self.submit(action, lambda error: None if done.done() else done.set_result(error))
        if error := await done:
            raise error

    async def request(self, node: int, message: Message) -> Message:
        limit = asyncio.timeout(None)
        try:
            async with limit:
                self._asked[limit] = node
                return await self._node.request(node, message)
        except TimeoutError:
            if not limit.expired():
                raise
            raise LinkError("that node has gone silent") from None
        finally:
            self._asked.pop(limit, None)
