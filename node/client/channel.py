"""One event loop's way to a cluster. Short operations share a link, and the rest a few threads."""

import asyncio
import functools
import itertools
import os
import weakref
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ...transport.errors import GridError, LinkError, NoSuchCacheError, OutcomeUnknownError
from ...transport.wire.frames import Failure, Message
from ...transport.wire.hello import Address
from ...transport.wire.shared import SharedLink
from ..codec import CODEC
from ..operations import Get, Increment, Operation, Poll, Put, R, Request, Swap, gather
from .connections import MAX_FAILOVERS, Connections, in_doubt, kept_breaking, new_session_id

T = TypeVar("T")

_MAX_OPEN = 256
_THREADS = 4
_SHORT_BYTES = 64 << 10


def _size_of(operation: Operation[Any]) -> int:
    if isinstance(operation, Swap | Increment):
        return len(operation.key) + len(operation.payload or b"")
    if isinstance(operation, Get):
        return sum(map(len, operation.keys))
    if isinstance(operation, Poll):
        return 0
    assert isinstance(operation, Put)
    return operation.batch.size


class Channel:
    def __init__(self, gateway: Connections) -> None:
        self._gateway, self._loop = gateway, asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(_THREADS, "gridnode aio")
        self._turns = asyncio.Semaphore(_MAX_OPEN)
        self._link: SharedLink | None = None
        self._address: Address | None = None  # of the link
        self._connecting: asyncio.Task[SharedLink] | None = None
        self._turning: tuple[SharedLink, asyncio.Future[bool]] | None = None
        # A session may have one write open in each segment, so a few serve them all.
        self._sessions: defaultdict[int, int] = defaultdict(new_session_id)  # by lane
        self._lanes_taken: set[tuple[int, int]] = set()  # each with a segment
        self._serials = itertools.count(1)
        self._locks = weakref.WeakValueDictionary[tuple[str, bytes], asyncio.Lock]()

    @property
    def is_full(self) -> bool:
        return self._turns.locked()

    def lock_for(self, cache: str, key: bytes) -> asyncio.Lock:
        return self._locks.setdefault((cache, key), asyncio.Lock())

    def in_thread(self, work: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        self._gateway.check_open()
        return self._loop.run_in_executor(self._threads, work, *arguments)

    async def perform(
        self, cache: str, segment_count: int, segment: int, operation: Operation[R]
    ) -> R:
        operations = {segment: operation}
        request = Request.of(cache, segment_count, operations, None)
        if not request.reply_bytes and _size_of(operation) <= _SHORT_BYTES:
            try:
                async with self._turns:
                    reply = await self._in_a_lane(request, segment)
                return gather([reply], operations, None)[segment]
            except NoSuchCacheError:
                pass  # it may have gone with a restart, and is then made again
        perform = functools.partial(self._gateway.perform, cache, segment_count)
        return (await self.in_thread(perform, operations, None))[segment]

    async def _in_a_lane(self, request: Request, segment: int) -> Message:
        lane = next(n for n in itertools.count() if (n, segment) not in self._lanes_taken)
        request.session, request.serial = self._sessions[lane], next(self._serials)
        self._lanes_taken.add((lane, segment))
        try:
            return await self._exchange(request)
        except GridError as error:
            raise in_doubt(request, error) from None
        finally:
            self._lanes_taken.remove((lane, segment))

    async def _exchange(self, request: Request) -> Message:
        if self._link is not None:
            self._link.notice_end()  # a loss from before it began is none of its concern
        for tries_left in reversed(range(MAX_FAILOVERS)):
            link = await self._connected()
            try:
                reply = await link.request(request)
            except LinkError:
                request.resent = True
                continue
            if type(reply) is not Failure or not reply.is_cut_off:
                return reply
            if not (tries_left and await self._turn_from(link)):
                return reply
            request.resent |= isinstance(reply.error(), OutcomeUnknownError)
        raise kept_breaking()

    async def _connected(self) -> SharedLink:
        self._gateway.check_open()
        if self._link is not None and not self._link.closed:
            return self._link
        if self._connecting is None or self._connecting.done():
            self._connecting = self._loop.create_task(self._connect())
            self._connecting.add_done_callback(_retrieve)
        return await asyncio.shield(self._connecting)

    async def _connect(self) -> SharedLink:
        link, self._address = await asyncio.to_thread(self._gateway.own_link, self._address)
        self._link = SharedLink(link, CODEC)
        return self._link

    async def _turn_from(self, link: SharedLink) -> bool:
        """From a node that is cut off. All who ask at once get one answer."""
        if link.closed:
            return True
        if self._turning is None or self._turning[0] is not link or self._turning[1].done():
            self._turning = link, self._loop.run_in_executor(None, self._gateway.turn_to_majority)
        if has_turned := await asyncio.shield(self._turning[1]):
            link.close()
        return has_turned

    @property
    def has_ended(self) -> bool:
        return self._loop.is_closed()

    def close(self) -> None:
        """From any thread."""
        self._threads.shutdown(wait=False)
        if self._link is not None and self.has_ended:
            self._link.close()
        elif self._link is not None:
            self._link.interrupt()


def channel_for_polls(gateway: Connections) -> Channel:
    """A poll stays open until there is news, so none may wait for another, or hold up a write."""
    channels = (channel_of(gateway, number) for number in itertools.count(1))
    return next(channel for channel in channels if not channel.is_full)


def channel_of(gateway: Connections, number: int = 0) -> Channel:
    """For the running loop."""
    key, channels = (os.getpid(), asyncio.get_running_loop(), number), gateway.dependants
    if (channel := channels.get(key)) is None:
        for other, each in list(channels.items()):
            if isinstance(each, Channel) and each.has_ended and channels.pop(other, None):
                each.close()
        channel = channels[key] = Channel(gateway)
    assert isinstance(channel, Channel)
    return channel


def _retrieve(task: "asyncio.Task[Any]") -> None:
    """Or asyncio would log the error of a task whose waiters were all cancelled."""
    if not task.cancelled():
        task.exception()
