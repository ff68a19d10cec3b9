"""Performs a master's effects on the grid and the caller's link, and tells it what came of them."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from ...membership.catalog import Create
from ...transport.errors import GridError, LinkError
from ...transport.wire.frames import PARTIAL, Done, Failure, Message, expect
from ...transport.wire.link import Link
from ..fills import Fill
from ..grid import Grid
from ..messages.caller import JobDone, MayStore, ResultChunk
from ..messages.status import JobStatus
from ..messages.tasks import Release
from ..spec import JobSpec
from . import effects, events
from .base import Master
from .effects import Effect
from .events import Event, TaskReply

Background = Callable[[Coroutine[Any, Any, Any]], None]


class MasterDriver:
    """Tasks and staging run side by side. Any other effect is done before the next event."""

    def __init__(
        self, master: Master, grid: Grid, caller: Link, call: int, background: Background
    ) -> None:
        """`call` is the number of the caller's request. `background` outlives the job."""
        self._master, self._grid = master, grid
        self._caller, self._call = caller, call
        self._background = background
        self._events: deque[Event] = deque([events.Began()])
        self._requests: dict[int, asyncio.Task[Event]] = {}  # by attempt
        self._stopping: set[asyncio.Task[Event]] = set()
        self._tick_at: float | None = None
        self._on_exit = contextlib.AsyncExitStack()
        self._open_fill: Fill | None = None

    @property
    def job(self) -> JobSpec:
        return self._master.job

    @property
    def is_committing(self) -> bool:
        return self._master.is_committing

    def status(self) -> JobStatus:
        return self._master.status(time.monotonic())

    def tell_caller(self, message: Message) -> None:
        self._caller.write(PARTIAL, self._call, message)

    async def ask_caller(self, message: Message) -> Message:
        return await self._caller.request(message)

    async def forward_result(self, chunk: ResultChunk) -> None:
        """Returns once the caller's link has room, which holds the reducer back."""
        if self._master.wants_results_of(chunk.attempt):
            self.tell_caller(chunk)
            await self._caller.drain()

    async def run(self) -> JobDone:
        async with self._on_exit:
            try:
                while True:
                    event = await self._next_event()
                    for effect in self._master.handle(event, time.monotonic()):
                        if isinstance(effect, effects.Succeed):
                            return effect.done
                        if isinstance(effect, effects.Fail):
                            raise effect.error
                        await self._perform(effect)
            finally:
                for attempt in list(self._requests):
                    self._stop(attempt)

    def close(self) -> None:
        """After `run`, however it ended."""
        self._background(self._release(self._master.close().nodes))

    async def _next_event(self) -> Event:
        if self._events:
            return self._events.popleft()
        timeout = None if self._tick_at is None else self._tick_at - time.monotonic()
        if timeout is not None and timeout <= 0:
            return self._tick()
        if self._requests:
            first = asyncio.FIRST_COMPLETED
            await asyncio.wait(self._requests.values(), timeout=timeout, return_when=first)
        else:
            assert timeout is not None, "the master waits for nothing"
            await asyncio.sleep(timeout)
        for attempt, request in list(self._requests.items()):
            if request.done():
                self._events.append(self._requests.pop(attempt).result())
        return self._events.popleft() if self._events else self._tick()

    def _tick(self) -> Event:
        self._tick_at = None
        try:
            return events.Tick(self._grid.view())
        except GridError as error:
            return events.CutOff(error)

    async def _perform(self, effect: Effect) -> None:
        match effect:
            case effects.SetTimer(seconds):
                self._tick_at = time.monotonic() + seconds
            case effects.TellCaller(message):
                self.tell_caller(message)
            case effects.TellNode(node, message):
                self._background(self._ask_if_reachable(node, message))
            case effects.StartTask(node, order):
                self._start(node, order, order.attempt, events.TaskEnded)
            case effects.StartStaging(node, order):
                self._start(node, order, order.attempt, events.OutputStaged)
            case effects.StopTask(attempt):
                self._stop(attempt)
            case effects.RequireSegments(view, cache, segments):
                self._grid.check_segments(view, cache, segments)
            case effects.CreateCache(name):
                await self._grid.command(Create(name))
            case _:
                self._events.append(await self._answer(effect))

    async def _answer(self, effect: Effect) -> Event:
        match effect:
            case effects.AwaitView():
                return events.CurrentView(await self._grid.wait_for_view())
            case effects.CountEntries(cache, segments, pin, is_exact):
                try:
                    return events.EntriesCounted(
                        await self._grid.count(cache, segments, pin, is_exact)
                    )
                except GridError as error:
                    return events.CountFailed(error)
            case effects.ReleaseNodes(nodes):
                return events.NodesReleased(await self._release(nodes))
            case effects.OpenFill(spec):
                self._open_fill = await self._on_exit.enter_async_context(self._grid.fill(spec))
                return events.FillReady(self._fill.staging)
            case effects.EmptyFill():
                await self._fill.start_over()
                return events.FillReady(self._fill.staging)
            case effects.AskToCommit(done):
                expect(await self.ask_caller(MayStore(self._fill.receipt(), done)), Done)
                return events.CommitAllowed()
            case effects.CommitResults():
                await self._fill.commit()
                return events.Committed()
            case _:
                raise AssertionError(f"no driver performs {effect}")

    @property
    def _fill(self) -> Fill:
        assert self._open_fill is not None
        return self._open_fill

    def _start(
        self, node: int, order: Message, attempt: int, as_event: Callable[[int, TaskReply], Event]
    ) -> None:
        async def request() -> Event:
            try:
                reply = await self._grid.request(node, order)
            except GridError as error:
                return as_event(attempt, error)
            return as_event(attempt, reply.error() if isinstance(reply, Failure) else reply)

        assert attempt not in self._requests
        self._requests[attempt] = asyncio.create_task(request())

    def _stop(self, attempt: int) -> None:
        if request := self._requests.pop(attempt, None):
            request.cancel()
            self._stopping.add(request)
            request.add_done_callback(self._stopping.discard)

    async def _ask_if_reachable(self, node: int, message: Message) -> Message | None:
        with contextlib.suppress(LinkError):
            return await self._grid.request(node, message)

    async def _release(self, nodes: list[int]) -> list[Message]:
        # A task's cancellation must reach its node before the release does.
        if self._stopping:
            await asyncio.wait(self._stopping)
        release = Release(self.job.id)
        replies = await asyncio.gather(*(self._ask_if_reachable(node, release) for node in nodes))
        return [reply for reply in replies if reply is not None]
