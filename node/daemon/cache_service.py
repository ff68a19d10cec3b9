"""Answers callers and workers about caches and their entries."""

import functools

from ...mapreduce.fills import Filled, FillReceipt, FillSpec, MayCommit, OccupiedError, Settled
from ...mapreduce.spec import KEPT_CACHE
from ...membership.catalog import CacheAction, Remove
from ...membership.pins import pinned_cache
from ...transport.errors import NoQuorumError
from ...transport.wire.frames import PARTIAL, REPLY, Done, Message, expect
from ...transport.wire.link import MAX_OPEN_CALLS, Link, too_many_calls
from ..console.monitored import Latency
from ..messages import Description
from ..operations import Misrouted, Request, Routes
from ..requests.effects import Reply
from .admission import Admission
from .async_core import AsyncCore
from .driver import CoreDriver, now
from .fills import Fills


class CacheService:
    def __init__(
        self, driver: CoreDriver, async_core: AsyncCore, fills: Fills, admission: Admission
    ) -> None:
        self.latencies = {"read": Latency(), "write": Latency()}  # of callers' requests
        self._driver, self._async_core, self._fills = driver, async_core, fills
        self._admission = admission
        self._tickets: dict[Link, dict[int, int]] = {}  # of each one's open requests, by call
        self._held: dict[Link, list[str]] = {}  # the caches that go with each

    def submit(self, link: Link, call: int, request: Request, is_callers: bool = True) -> None:
        core, began = self._driver.core, now()
        if request.topology is not None:
            view = core.standing.joined
            if view is None or request.topology != (view.cluster, view.topology_id):
                self._reply(link, call, Misrouted())
                return
        if (results := core.read_at_once(request, began)) is not None:
            self._reply(link, call, results)
            if is_callers:
                self.latencies["read"].add(now() - began)
        elif size := request.reply_bytes:
            start = functools.partial(self._start, link, call, request, is_callers, began)
            self._admission.ask(link, size, start)
        else:
            self._start(link, call, request, is_callers, began)

    def _start(
        self, link: Link, call: int, request: Request, is_callers: bool, began: float
    ) -> None:
        if link.closed:  # while it waited its turn
            return
        if len(self._tickets.get(link, ())) >= MAX_OPEN_CALLS:
            self._reply(link, call, too_many_calls())
            return
        latency = self.latencies["read" if request.is_read else "write"]

        def on_reply(reply: Reply) -> None:
            if not reply.is_last:
                link.write(PARTIAL, call, reply.message)
                return
            self._forget(link, call)
            self._reply(link, call, reply.message)
            if is_callers and not request.is_poll:
                latency.add(now() - began)

        self._admission.note_stage(link, is_with_cluster=True)
        ticket = self._driver.submit(request, on_reply)
        if self._driver.is_open(ticket):
            self._tickets.setdefault(link, {})[call] = ticket

    def _forget(self, link: Link, call: int) -> None:
        if (tickets := self._tickets.get(link)) and tickets.pop(call, 0) and not tickets:
            del self._tickets[link]

    def _reply(self, link: Link, call: int, message: Message) -> None:
        link.write(REPLY, call, message)
        if self._admission.is_admitted(link):
            self._admission.note_stage(link, is_with_cluster=False)
            link.outbox.when_down_to(0, functools.partial(self._admission.release, link))

    def is_serving(self, link: Link) -> bool:
        return link in self._tickets or self._admission.is_waiting(link)

    def cancel(self, link: Link) -> None:
        """A caller that hung up has tried elsewhere, so its operation must not be sent on late."""
        for ticket in self._tickets.pop(link, {}).values():
            self._driver.cancel(ticket)
        self._admission.release(link)
        for name in self._held.pop(link, ()):
            self._async_core.begin_command(Remove(name), lambda: None)

    def hold(self, link: Link, names: list[str]) -> Done:
        self._held[link] = [name for name in names if name.startswith(KEPT_CACHE)]
        return Done()

    def forget_holders(self) -> None:
        """Before this node hangs up on callers, who live on."""
        self._held.clear()

    def on_worker_message(self, link: Link, call: int, message: Message) -> None:
        if isinstance(message, Request):
            self.submit(link, call, message, is_callers=False)
        else:
            link.serve(call, self.describe())

    async def routes(self, cache: str) -> Routes:
        view = await self._async_core.wait_for_view()
        members = (
            view.by_id.get(view.primaries[s])
            for s in view.slots_of(pinned_cache(view, cache, None))
        )
        primaries = [member and (member.host, member.port) for member in members]
        return Routes((view.cluster, view.topology_id), primaries)

    async def describe(self) -> Description:
        try:
            view = await self._async_core.wait_for_view()
        except NoQuorumError:
            # What it last knew will do to name members and open caches; using them will fail.
            view = self._async_core.latest_view()
            if view is None:
                raise
        return Description(view.members, view.caches, view.settings.default_cache, view.lineages)

    async def load(self, spec: FillSpec, caller: Link) -> Message:
        """The caller stages the entries itself. The fill lives as long as this call."""
        try:
            async with self._fills.open(spec) as fill:
                expect(await caller.request(fill.staging), Done)
                expect(await caller.request(MayCommit(fill.receipt())), Done)
                return Filled(await fill.commit())
        except OccupiedError as error:
            return error.occupied

    async def settle(self, receipt: FillReceipt) -> Settled:
        return Settled(await self._fills.settle(receipt))

    async def command(self, action: CacheAction) -> Done:
        await self._async_core.command(action)
        return Done()
