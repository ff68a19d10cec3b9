"""Serves callers, and workers that read caches."""

from __future__ import annotations

import bisect
import functools
import time
from typing import TYPE_CHECKING, Any

from ...mapreduce.fills import (
    Filled,
    FillSpec,
    MayCommit,
    OccupiedError,
    Settled,
    SettleFill,
    StartFill,
)
from ...mapreduce.messages.caller import Submit
from ...mapreduce.messages.status import Activity, CancelJob, Cancellation, ListActivity
from ...membership.catalog import DeclareDead
from ...membership.liveness.bootstrap import awaited_peers, nodes_named
from ...transport.errors import GridError, JobError, LinkError, NoQuorumError
from ...transport.wire.frames import KEEPALIVE, PARTIAL, REPLY, Done, Failure, Message, expect
from ...transport.wire.link import Link
from ..messages import AskDeclareDead, AskStatus, Describe, Description, Notice, Perform
from ..replication.messages import Request, Results
from .status import ask_members, status

if TYPE_CHECKING:
    from .node import Node

_KEEPALIVE_S = 0.5
_CLIENT_BUFFER_BYTES = 8 << 20


LATENCY_BOUNDS_S = 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0


class Latency:
    def __init__(self) -> None:
        self.counts = [0] * (len(LATENCY_BOUNDS_S) + 1)
        self.total_s = 0.0


class Clients:
    def __init__(self, node: Node) -> None:
        self._node, self._core = node, node.core
        self._tickets: dict[Link, int] = {}  # zero while no operation is open
        self._kept_alive_at = 0.0
        self._is_open = True
        self.latencies = {"read": Latency(), "write": Latency()}

    def turn_away(self) -> None:
        """Hang up without a word, so that callers take their jobs and operations elsewhere."""
        self._is_open = False
        for link in list(self._tickets):
            link.abort()

    def add(self, link: Link) -> None:
        if not self._is_open:
            link.abort()
            return
        self._tickets[link] = 0
        link.handler = self._on_message
        link.transport.set_write_buffer_limits(_CLIENT_BUFFER_BYTES)
        # A caller that hung up has tried elsewhere, so its operation must not be sent on late.
        link.on_close.append(lambda: self._core.router.cancel(self._tickets.pop(link)))

    def tick(self) -> None:
        if self._node.now() - self._kept_alive_at >= _KEEPALIVE_S:
            self._kept_alive_at = self._node.now()
            for link, ticket in self._tickets.items():
                if link.is_serving or ticket in self._core.router:
                    link.write(KEEPALIVE, 0, None)

    def _on_message(self, link: Link, call: int, message: Message) -> None:
        if type(message) is Request:
            latency, began = (
                self.latencies["read" if message.is_read else "write"],
                time.perf_counter(),
            )
            on_results = functools.partial(_pass_on, link, call, message, latency, began)
            self._tickets[link] = self._core.submit(message, on_results)
        else:
            link.serve(call, self._answer(link, call, message))

    def on_worker_message(self, link: Link, call: int, message: Message) -> None:
        if isinstance(message, Request):
            self._core.submit(message, functools.partial(_pass_on, link, call, message, None, 0))
        else:
            link.serve(call, self._describe())

    async def _answer(self, link: Link, call: int, message: Message) -> Message:
        node = self._node
        match message:
            case Submit(job):
                return await node.jobs.lead(job, link, call)
            case Describe():
                return await self._describe()
            case Perform(action):
                await node.grid.command(action)
                return Done()
            case StartFill(spec):
                return await self._load(spec, link)
            case SettleFill(ticket):
                return Settled(await node.grid.fills.settle(ticket))
            case AskStatus():
                return await status(node)
            case AskDeclareDead(names):
                return await self._declare_dead(names)
            case ListActivity():
                parts = [
                    a
                    for a in (await ask_members(node, message)).values()
                    if isinstance(a, Activity)
                ]
                return Activity(
                    [j for a in parts for j in a.jobs], [b for a in parts for b in a.blocks]
                )
            case CancelJob(job):
                for answer in (await ask_members(node, message)).values():
                    if answer == Cancellation("cancelled"):
                        return Done()
                    if answer == Cancellation("too late"):
                        raise JobError(f"it is too late: the job {job} is storing its results")
                raise JobError(f"no job {job} is running")
        raise LinkError(f"a client may not send {type(message).__name__}")

    async def _load(self, spec: FillSpec, caller: Link) -> Message:
        """The caller stages the entries itself. The fill lives as long as this call."""
        try:
            async with self._node.grid.fill(spec) as fill:
                expect(await caller.request(fill.staging), Done)
                expect(await caller.request(MayCommit(fill.ticket())), Done)
                return Filled(await fill.commit())
        except OccupiedError as error:
            return error.occupied

    async def _describe(self) -> Description:
        try:
            view = await self._node.grid.wait_for_view()
        except NoQuorumError:
            # What it last knew will do to name members and open caches; using them will fail.
            view = self._node.membership.view
            if view is None:
                raise
        return Description(view.members, view.caches, view.settings.default_cache, view.lineages)

    async def _declare_dead(self, names: list[str]) -> Notice:
        membership = self._node.membership
        nodes = nodes_named(membership, names)
        if membership.quorate:
            await self._node.grid.command(DeclareDead(tuple(nodes)))
        elif obstacle := membership.declare_dead(nodes):
            return Notice(f"noted, but the cluster cannot go on yet: {obstacle}")
        elif membership.view is None and (awaited := awaited_peers(membership)):
            return Notice(f"noted; still awaited: {', '.join(peer.name for peer in awaited)}")
        return Notice(f"the cluster goes on without {', '.join(names)}")


def _pass_on(
    link: Link,
    call: int,
    request: Request,
    latency: Latency | None,
    began: float,
    results: dict[int, Any] | GridError,
    is_last: bool,
) -> None:
    if type(results) is dict:
        link.write(REPLY if is_last else PARTIAL, call, Results(results, request.pin))
    elif isinstance(results, GridError):
        link.reply(call, Failure.of(results))
    if is_last and latency is not None:
        seconds = time.perf_counter() - began
        latency.counts[bisect.bisect_left(LATENCY_BOUNDS_S, seconds)] += 1
        latency.total_s += seconds
