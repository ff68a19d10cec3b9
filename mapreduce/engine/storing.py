"""`store_in`: results go to a hidden staging cache, and to the real one when all are there."""

import asyncio
import contextlib
import secrets

from ...membership.catalog import BeginLoad, Clear, Create, EndLoad, Publish, Remove, check_filled
from ...membership.view import CacheInfo, View
from ...transport.errors import (
    CacheStateError,
    GridError,
    LinkError,
    NoQuorumError,
    OutcomeUnknownError,
)
from ...transport.frames import Done, Failure, expect
from ..messages import Commit, Publishing
from .master import Master
from .scheduler import Attempt


class Storing:
    def __init__(self, master: Master, target: str) -> None:
        self._master, self._grid, self._target = master, master.grid, target
        self._staging = f"__staging-{master.job.id}"

    async def prepare(self) -> None:
        await self._check_target()
        await self._grid.command(Create(self._staging, like=self._target, owner=self._grid.me.id))
        view = await self._grid.wait_for_view()
        self._master.plan.store_segments = self._info(view).layout.segments

    def _info(self, view: View) -> CacheInfo:
        if self._staging not in view.caches:
            raise NoQuorumError("the job's master was out of the cluster for a time")
        return view.caches[self._staging]

    async def _check_target(self) -> None:
        fill, name = self._master.job.fill, self._target
        info = (await self._grid.wait_for_view()).caches.get(name)
        if info is None or fill == "replace":
            return
        check_filled(name, info)
        counts = await self._grid.count(name, range(info.layout.segments))
        if fill == "new" and any(entries for entries, _ in counts.values()):
            raise CacheStateError(
                f"the cache {name!r} is not empty; pass replace=True or append=True"
            )

    async def stage(self) -> bool:
        """False if some results went with their node, and the job must go on."""
        scheduler = self._master.scheduler
        generation = self._info(await self._grid.wait_for_view()).generation
        attempts = list(scheduler.results.values())
        commits = [asyncio.create_task(self._commit(attempt, generation)) for attempt in attempts]
        try:
            staged = await asyncio.gather(*commits)
        finally:
            for commit in commits:
                commit.cancel()
        for attempt, is_staged in zip(attempts, staged, strict=True):
            if not is_staged:
                self._master.note_setback(self._grid.me.name)
                scheduler.result_lost(attempt)
        if not all(staged):
            await self._grid.command(Clear(self._staging))  # a second run may give other keys
        return all(staged)

    async def _commit(self, attempt: Attempt, generation: int) -> bool:
        order = Commit(self._master.job.id, attempt.number, self._staging, generation)
        try:
            reply = await self._grid.request(attempt.node, order)
            if isinstance(reply, Failure):
                raise reply.error()
        except (LinkError, NoQuorumError, OutcomeUnknownError):
            return False
        return isinstance(reply, Done)

    async def publish(self) -> None:
        grid, name = self._grid, self._target
        await self._check_target()
        await grid.count(self._staging, range(self._master.plan.store_segments))  # none is lost
        expect(await self._master.caller.request(Publishing()), Done)
        if self._master.job.fill == "replace":
            await grid.command(Publish(self._staging, name))
            return
        # Moved in rather than swapped, so that nothing written there meanwhile is lost.
        await grid.command(Create(name))
        token = secrets.randbits(62) + 1
        await grid.command(BeginLoad(name, (await grid.wait_for_view()).caches[name], token))
        await grid.absorb(self._staging, name)
        await grid.command(EndLoad(name, token))

    async def discard(self) -> None:
        with contextlib.suppress(GridError):  # then this node is out of the view, and so it goes
            await self._grid.command(Remove(self._staging))
