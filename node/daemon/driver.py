"""Gives the core its events, and performs its effects on real sockets, clocks and files."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ...membership.catalog import Action
from ...membership.effects import Broadcast, Effect, Halt, SaveVotes, Send, ViewChanged, Wake
from ...membership.witness import to_look_for
from ...transport.errors import GridError
from ...transport.network.mesh import Mesh
from ...transport.wire.frames import Message
from ..core import Core
from ..durability import WriteCommit
from ..host import HostReport
from ..operations import Request
from ..replication.messages import InTopology, NotHeld, Outcome, Replicate
from ..requests.effects import Reply
from .coalescer import Coalescer
from .host_share import HostShare
from .persistence import Persistence
from .state_dir import StateDir

_WAKE_S = 0.002
_RESOLVE_S = 1.0
_ABOUT_DATA = InTopology, Outcome, NotHeld  # these keep their order, and votes and leases pass them
# Linux's monotonic clock stops during suspend, and a lease would outlive it. That of macOS runs on.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    return time.clock_gettime(_CLOCK)


class _Waiter(NamedTuple):
    condition: Callable[[], object]
    needs_lease: bool
    future: asyncio.Future[None]


class CoreDriver:
    def __init__(
        self,
        core: Core,
        mesh: Mesh,
        state_dir: StateDir,
        share: HostShare,
        persistence: Persistence | None,
        on_view: Callable[[ViewChanged], None],
    ) -> None:
        self.core, self._me = core, core.standing.me.id
        self.fault: asyncio.Future[GridError] = asyncio.get_running_loop().create_future()
        self._mesh, self._state_dir, self._share, self._on_view = mesh, state_dir, share, on_view
        self._on_reply: dict[int, Callable[[Reply], None]] = {}  # by ticket
        self._waiters: list[_Waiter] = []
        self._wakes_due: set[bool] = set()  # by whether they are at once
        self._persistence, self._coalescer = persistence, Coalescer(mesh)
        self.stops_now = False  # with no handover
        if persistence:
            persistence.start(self._on_synced, self._fail)
        self._is_closed = False

    def perform(self, effects: list[Effect]) -> None:
        agenda = deque(effects)
        while agenda and not self._is_closed:
            effect = agenda.popleft()
            if type(effect) is Send and effect.node == self._me:
                agenda += self.core.receive(self._me, effect.message, now())
            elif type(effect) is Send and type(effect.message) is Replicate:
                self._coalescer.send(effect.node, effect.message)
            elif type(effect) is Send:
                is_about_data = isinstance(effect.message, _ABOUT_DATA)
                self._mesh.send(effect.node, effect.message, is_urgent=not is_about_data)
            elif type(effect) is Reply:
                self._reply(effect)
            elif type(effect) is Broadcast:
                self._mesh.broadcast(effect.message)
            elif type(effect) is SaveVotes:
                agenda += self.core.saved(effect.votes, self._save(effect), now())
            elif type(effect) is WriteCommit and self._persistence:
                self._persistence.write(effect.commit)
            elif type(effect) is Wake:
                self.wake(effect.at_once)
            elif type(effect) is ViewChanged:
                self._on_view(effect)
            else:
                assert type(effect) is Halt
                self.halt(effect.error)

    def _save(self, save: SaveVotes) -> bool:
        if self._persistence and save.past:
            try:
                self._persistence.save(save.past)
            except GridError as error:  # what follows counts on it
                self._fail(error)
        return self._state_dir.save(save.votes)

    def _on_synced(self) -> None:
        if not self._is_closed:
            self.perform(self.core.synced(now()))

    def _fail(self, error: GridError) -> None:
        self._is_closed = True
        self.halt(error)

    def stop_now(self) -> None:
        self.stops_now = True

    def close(self, has_handed_over: bool) -> None:
        """It performs nothing more."""
        self._is_closed = True
        if self._persistence:
            self._persistence.close(has_handed_over)

    def halt(self, error: GridError) -> None:
        if not self.fault.done():
            self.fault.set_result(error)

    def wake(self, at_once: bool = False) -> None:
        if at_once not in self._wakes_due:
            self._wakes_due.add(at_once)
            asyncio.get_running_loop().call_later(0 if at_once else _WAKE_S, self._on_wake, at_once)

    def _on_wake(self, at_once: bool) -> None:
        self._wakes_due.remove(at_once)
        self.tick()

    def tick(self) -> None:
        standing, state_dir = self.core.standing, self._state_dir
        if self._is_closed:
            return
        self._look_for_deaths()
        starting = state_dir.starting_neighbours() if standing.is_leaving else frozenset[int]()
        host = HostReport(not state_dir.has_room(now()), starting, self._share.limits.entries_bytes)
        if self._persistence:
            host = host._replace(
                disk_room=self._persistence.room(self._share.nodes),
                is_folder_gone=self._persistence.is_folder_gone,
                to_unix_s=time.time() - now(),
            )
        self.perform(self.core.tick(host, now()))
        self._check_waiters()

    def _look_for_deaths(self) -> None:
        standing, state_dir, linked = self.core.standing, self._state_dir, self._mesh.links.keys()
        if self._persistence:
            for node in set(to_look_for(standing)) - linked:
                # The last one's votes may have brought another view.
                if node in to_look_for(standing) and (votes := state_dir.testimony(node, standing)):
                    self.perform(self.core.witness_death(node, votes, now()))
        elif standing.view:
            known = {*standing.peers.deaths.witnessed, standing.me.id}
            for node in standing.view.watched - linked - known:
                if votes := state_dir.final_votes(node):
                    self.perform(self.core.witness_death(node, votes, now()))

    def receive(self, sender: int, message: Message) -> None:
        self.perform(self.core.receive(sender, message, now()))
        if self._waiters:
            self._check_waiters()

    # Requests and commands

    def submit(self, order: Request | Action, on_reply: Callable[[Reply], None]) -> int:
        """Returns its ticket. The replies may come before that."""
        ticket = self.core.new_ticket()
        self._on_reply[ticket] = on_reply
        self.perform(self.core.submit(ticket, order, now()))
        return ticket

    def is_open(self, ticket: int) -> bool:
        return ticket in self._on_reply

    def cancel(self, ticket: int) -> None:
        self._on_reply.pop(ticket, None)
        self.core.cancel(ticket)

    def _reply(self, reply: Reply) -> None:
        if on_reply := self._on_reply.get(reply.ticket):
            if reply.is_last:
                del self._on_reply[reply.ticket]
            on_reply(reply)

    # Waiting

    def renew_lease(self) -> None:
        self.perform(self.core.renew_lease(now()))

    async def until(self, condition: Callable[[], object], needs_lease: bool = False) -> None:
        """For conditions on the core: they are checked after each message and each tick."""
        if not condition():
            future = asyncio.get_running_loop().create_future()
            self._waiters.append(_Waiter(condition, needs_lease, future))
            await future

    async def resolve_store(self) -> None:
        """So that its entries can then be counted in a short turn. Under a load it may fail to."""
        if self.core.store.hasten_resolving():
            self.wake()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RESOLVE_S):
                    await self.until(lambda: not self.core.store.hasten_resolving())

    def _check_waiters(self) -> None:
        if any(waiter.needs_lease for waiter in self._waiters):
            self.renew_lease()
        for condition, _, future in self._waiters:
            if not future.done() and condition():
                future.set_result(None)
        self._waiters = [waiter for waiter in self._waiters if not waiter.future.done()]
