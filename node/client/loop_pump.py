"""A watch's pump whose polls are tasks of an event loop, so that it needs no threads."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from ...transport.errors import WatchError
from ..operations import Events, Poll, Regrouped
from .follower import Change, Follower
from .pump import READER, Pump
from .reading import Perform


def _ended_with_loop() -> WatchError:
    return WatchError("this watch has ended with the event loop in which it began")


class LoopPump(Pump):
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        ask: Callable[[Poll], Awaitable[Events | Regrouped]],
        follower: Follower,
        perform: Perform,
    ) -> None:
        super().__init__(follower, perform)
        self._loop, self._ask = loop, ask
        self._waiting: list[asyncio.Event] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def _start(self, group: int) -> None:
        if group == READER:  # only for what is too much to read at first
            super()._start(group)
        else:
            self._on_loop(self._begin_polling, group)

    def _on_loop(self, callback: Callable[..., object], *arguments: int) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _begin_polling(self, group: int) -> None:
        if not self.is_closed:
            self._tasks.add(task := self._loop.create_task(self._keep_polling(group)))
            task.add_done_callback(self._tasks.discard)

    def take(
        self, timeout_s: float | None, waker: Callable[[], object] | None = None
    ) -> Change | None:
        if self._loop.is_closed():
            self._fail(_ended_with_loop())
        return super().take(timeout_s, waker)

    def close(self) -> None:
        super().close()
        for task in self._tasks.copy() if self.is_closed else ():
            self._on_loop(task.cancel)

    def _tell_askers(self) -> None:
        super()._tell_askers()
        while self._waiting:
            self._on_loop(self._waiting.pop().set)

    async def _keep_polling(self, group: int) -> None:
        try:
            while poll := await self._await_poll(group):
                self._on_poll(group, await self._ask(poll))
        except asyncio.CancelledError:
            self._fail(_ended_with_loop())
            raise
        except Exception as error:
            self._fail(error)

    async def _await_poll(self, group: int) -> Poll | None:
        """None if the group has no more."""
        while True:
            with self._lock:
                if not self._goes_on(group):
                    return None
                if poll := self._next_poll(group):
                    return poll
                self._waiting.append(news := asyncio.Event())
            await news.wait()
