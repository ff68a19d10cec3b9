"""The node as MapReduce sees it: the core's callbacks made awaitable."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from ...mapreduce.grid import Entries
from ...membership.catalog import Action, no_such_cache
from ...membership.view import CacheInfo, View
from ...transport.errors import GridError
from ...transport.frames import Message
from ..data.availability import no_quorum_error, segment_error
from ..data.messages import Absorb, Count, Operation, Put, Request

if TYPE_CHECKING:
    from .node import Node

_SEGMENTS_PER_ABSORB = 16  # few enough that no node's loop stalls


class NodeGrid:
    def __init__(self, node: Node) -> None:
        self.me = node.me
        self._node, self._core, self._membership = node, node.core, node.membership
        self._idle_sessions: list[tuple[int, int]] = []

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
                async with asyncio.timeout(self._membership.timing.operation_timeout_s):
                    await self._node.until(lambda: is_current() or self._is_cut_off())
            except TimeoutError:
                raise no_quorum_error(self._membership, self._node.now()) from None
            self.view()
        assert self._membership.joined is not None
        return self._membership.joined

    def check_segments(self, view: View, cache: str, segments: Collection[int]) -> None:
        if error := segment_error(view, cache, segments):
            raise error

    def local_entries(self, slot: int, generation: int) -> dict[bytes, bytes] | None:
        view = self._membership.joined
        if view is None or self.me.id not in view.holders[slot]:
            return None
        bucket = self._core.store.replicas[slot].buckets.get(generation)
        return bucket.entries if bucket else {}

    async def _info(self, cache: str) -> CacheInfo:
        caches = (await self.wait_for_view()).caches
        if cache not in caches:
            raise no_such_cache(cache, caches)
        return caches[cache]

    async def _perform(
        self, cache: str, generation: int, operations: dict[int, Operation]
    ) -> dict[int, Any]:
        segments = (await self._info(cache)).layout.segments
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
            Request(session, serial, cache, segments, operations, generation), on_results
        )
        try:
            await done
        finally:
            self._core.router.cancel(ticket)
        self._idle_sessions.append((session, serial + 1))
        return gathered

    async def count(self, cache: str, segments: Collection[int]) -> dict[int, tuple[int, int]]:
        return await self._perform(cache, 0, dict.fromkeys(segments, Count()))

    async def write(self, cache: str, generation: int, entries: Entries) -> None:
        await self._perform(cache, generation, {s: Put(*columns) for s, columns in entries.items()})

    async def absorb(self, staging: str, cache: str) -> None:
        source, target = await self._info(staging), await self._info(cache)
        segments = range(source.layout.segments)
        for start in segments[::_SEGMENTS_PER_ABSORB]:
            some = segments[start : start + _SEGMENTS_PER_ABSORB]
            await self._perform(
                cache, target.generation, dict.fromkeys(some, Absorb(source.generation))
            )
        await self._info(staging)  # had it gone meanwhile, the segments would have moved nothing

    async def command(self, action: Action) -> None:
        done: asyncio.Future[GridError | None] = asyncio.get_running_loop().create_future()
        self._core.command(action, lambda error: None if done.done() else done.set_result(error))
        if error := await done:
            raise error

    async def request(self, node: int, message: Message) -> Message:
        return await self._node.request(node, message)
