"""Answers callers and workers about caches and their entries."""

import functools
import time

from ...mapreduce.fills import Filled, FillReceipt, FillSpec, MayCommit, OccupiedError, Settled
from ...membership.catalog import CacheAction
from ...transport.errors import NoQuorumError
from ...transport.wire.frames import PARTIAL, REPLY, Done, Message, expect
from ...transport.wire.link import Link
from ..console.monitored import Latency
from ..messages import Description
from ..operations import Request
from ..requests.effects import Reply
from .async_core import AsyncCore
from .driver import CoreDriver
from .fills import Fills


class CacheService:
    def __init__(self, driver: CoreDriver, async_core: AsyncCore, fills: Fills) -> None:
        self.latencies = {"read": Latency(), "write": Latency()}  # of callers' requests
        self._driver, self._async_core, self._fills = driver, async_core, fills

    def submit(self, link: Link, call: int, request: Request) -> int:
        """Returns its ticket."""
        latency, began = self.latencies["read" if request.is_read else "write"], time.perf_counter()

        def on_reply(reply: Reply) -> None:
            _pass_on(link, call, reply)
            if reply.is_last:
                latency.add(time.perf_counter() - began)

        return self._driver.submit(request, on_reply)

    def on_worker_message(self, link: Link, call: int, message: Message) -> None:
        if isinstance(message, Request):
            self._driver.submit(message, functools.partial(_pass_on, link, call))
        else:
            link.serve(call, self.describe())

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


def _pass_on(link: Link, call: int, reply: Reply) -> None:
    link.write(REPLY if reply.is_last else PARTIAL, call, reply.message)
