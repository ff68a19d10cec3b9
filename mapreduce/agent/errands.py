"""What a node does for its worker while a task runs: it fetches the input, and takes the output."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from ...transport.errors import GridError, JobError
from ...transport.wire.frames import Done, Failure, Message, expect
from ...transport.wire.link import Handler, Link
from ..messages.caller import MemoTaken, PutMemo, ReadSplit, SplitData
from ..messages.worker import (
    AskExtents,
    Extent,
    ExtentGone,
    Extents,
    ExtentUnwritten,
    NextInput,
    PutChunks,
)
from .feeds import Feed, OutputLostError

Errand = NextInput | ReadSplit | PutMemo | PutChunks | AskExtents | ExtentGone | ExtentUnwritten

_STOPPED = Failure("JobError", "the task was stopped")


class Errands:
    """For one task."""

    def __init__(
        self,
        feeds: Mapping[int | None, Feed],
        ask_master: Callable[[Message], Awaitable[Message]],
        put_chunks: Callable[[list[tuple[int, bytes]]], Awaitable[None]],
        allot: Callable[[list[tuple[int, int]]], list[Extent]],
        serve_cache: Handler,
    ) -> None:
        self._feeds = feeds
        self._ask_master = ask_master
        self._put_chunks, self._allot = put_chunks, allot
        self._serve_cache = serve_cache
        self._under_way: set[asyncio.Task[object]] = set()
        self._trouble: Exception | None = None
        self._is_stopped = False

    def on_request(self, link: Link, call: int, request: Message) -> None:
        if isinstance(request, Errand):
            link.serve(call, self._serve(request))
        else:
            self._serve_cache(link, call, request)

    async def stop(self) -> None:
        """A feed cannot be closed while an errand is in it."""
        self._is_stopped = True
        for task in self._under_way:
            task.cancel()
        if self._under_way:
            await asyncio.wait(self._under_way)

    def check(self) -> None:
        """Raise what an errand failed with. The worker's own account would blame the user."""
        if self._trouble is not None:
            raise self._trouble

    async def _serve(self, request: Errand) -> Message:
        if self._is_stopped or self._trouble is not None:  # its feeds may have ended
            return _STOPPED
        task = asyncio.current_task()
        assert task is not None
        self._under_way.add(task)
        try:
            match request:
                case NextInput(index):
                    return await anext(self._feeds[index])
                case ReadSplit():
                    return expect(await self._ask_master(request), SplitData)
                case PutMemo():
                    return expect(await self._ask_master(request), MemoTaken)
                case PutChunks(chunks):
                    await self._put_chunks(chunks)
                    return Done()
                case AskExtents(lengths):
                    return Extents(self._allot(lengths))
                case ExtentGone(attempt):
                    raise OutputLostError(attempt)
                case ExtentUnwritten(reason):
                    raise JobError(reason)
        except (GridError, OutputLostError) as trouble:
            if self._trouble is None:
                self._trouble = trouble
            return _STOPPED
        finally:
            self._under_way.discard(task)
