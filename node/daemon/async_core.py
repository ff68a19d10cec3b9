"""The core's views, requests and commands, made awaitable for the node's own use."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Collection, Mapping

from ...membership.catalog import Action
from ...membership.pins import Pin, pinned_cache
from ...membership.view import View
from ...transport.wire.frames import Done, Message, expect
from ..operations import Counted, CountSegment, Operation, R, Request, gather
from ..requests.availability import long_merge_error, no_quorum_error
from ..requests.effects import Reply
from .driver import CoreDriver, now


class AsyncCore:
    def __init__(self, driver: CoreDriver) -> None:
        self._driver, self._core, self._standing = driver, driver.core, driver.core.standing
        self.me = self._standing.me
        self.patience_s = self._standing.timing.operation_timeout_s
        self._idle_sessions: list[tuple[int, int]] = []  # each with its next serial

    def latest_view(self) -> View | None:
        return self._standing.view

    def joined_view(self) -> View | None:
        """None while this node rejoins. Raises if it is cut off."""
        if self._core.is_cut_off(now()):
            raise no_quorum_error(self._standing, now())
        return self._standing.joined

    async def wait_for_view(self, at_least: int = 0) -> View:
        """Without a number, one that is current: no later one has been acted on anywhere."""
        standing, needs_lease = self._standing, not at_least

        def fitting() -> View | None:
            view = standing.joined
            if view is None or view.number < at_least or view.merges.source:
                return None
            return None if needs_lease and not standing.has_lease(now()) else view

        def has_answer() -> bool:
            return fitting() is not None or self._core.is_cut_off(now())

        if needs_lease:
            self._driver.renew_lease()
        while (view := fitting()) is None:
            try:
                async with asyncio.timeout(self.patience_s):
                    await self._driver.until(has_answer, needs_lease)
            except TimeoutError:
                if standing.joined and standing.joined.merges.source:
                    raise long_merge_error(standing) from None
                raise no_quorum_error(standing, now()) from None
            self.joined_view()  # to raise if it is cut off
        return view

    async def wait_for_change(self, view: View) -> None:
        """Or for a second, so that the caller can look at its clock."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._driver.until(lambda: self._standing.view is not view)

    async def perform(
        self, cache: str, operations: Mapping[int, Operation[R]], pin: Pin | None
    ) -> dict[int, R]:
        segment_count = pinned_cache(await self.wait_for_view(), cache, pin).layout.segment_count
        request = Request.of(cache, segment_count, operations, pin)
        idle = self._idle_sessions
        request.session, request.serial = idle.pop() if idle else (secrets.randbits(63) | 1, 1)
        results = gather(await self._replies(request), operations, pin)
        idle.append((request.session, request.serial + 1))  # not while a write may be under way
        return results

    async def count(
        self, cache: str, segments: Collection[int], pin: Pin | None, is_exact: bool = True
    ) -> dict[int, Counted]:
        return await self.perform(cache, dict.fromkeys(segments, CountSegment(is_exact)), pin)

    async def command(self, action: Action) -> None:
        (reply,) = await self._replies(action)
        expect(reply, Done)

    def begin_command(self, action: Action, on_end: Callable[[], None]) -> None:
        """`on_end` is called whether it has succeeded or failed."""
        self._driver.submit(action, lambda _: on_end())

    async def _replies(self, order: Request | Action) -> list[Message]:
        replies: list[Message] = []
        has_ended = asyncio.Event()

        def on_reply(reply: Reply) -> None:
            replies.append(reply.message)
            if reply.is_last:
                has_ended.set()

        ticket = self._driver.submit(order, on_reply)
        try:
            await has_ended.wait()
        finally:
            self._driver.cancel(ticket)
        return replies
