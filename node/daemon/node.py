"""Joins the protocols to real sockets, clocks and files."""

import asyncio
import logging
import os
import random
import secrets
import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import psutil

from ...mapreduce.agent.process import WorkerSetup
from ...mapreduce.agent.service import Service
from ...mapreduce.messages.caller import Printed
from ...membership.messages import VoteRecord
from ...membership.ports import TICK_S
from ...membership.view import Member, View
from ...transport.errors import GridError, LinkError, RefusedError, printable
from ...transport.host.rare_warnings import warn_rarely
from ...transport.network.mesh import Mesh
from ...transport.wire.frames import Message
from ...transport.wire.hello import Address
from ...transport.wire.link import Link
from ..codec import CODEC
from ..config.model import Config, usable_cores
from ..console.server import Console
from ..core import Core
from ..messages import AskUsage
from .clients import Clients
from .grid import NodeGrid
from .state_dir import StateDir
from .status import usage
from .view_log import log_view, view_change

log = logging.getLogger("gridnode")

_WAKE_S = 0.002
_VIEWS_SHOWN = 20
# Linux's monotonic clock stops during suspend, and a lease would outlive it. That of macOS runs on.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Node:
    """The `Host` of its `Core`, and the `Events` of its `Mesh`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.random = random.Random()
        self.fault: asyncio.Future[GridError] = asyncio.get_running_loop().create_future()
        self._wake_due = False
        self._waiting: list[tuple[Callable[[], object], asyncio.Future[None]]] = []
        node_id, timing = secrets.randbits(63) | 1, config.timing
        self.mesh = Mesh(
            node_id,
            config.cluster,
            config.network,
            config.secret(),
            CODEC,
            self,
            timing.failure_timeout_s,
        )
        host, port = self.mesh.address
        name = self.mesh.name = config.node_name or printable(f"{socket.gethostname()}-{port}")
        workers = config.workers or usable_cores()
        self.me = Member(node_id, name, host, port, os.getpid(), workers, config.capacity)
        self.console = Console(self) if config.console.enabled else None
        self.recent_views: deque[dict[str, Any]] = deque(maxlen=_VIEWS_SHOWN)
        self.view_changes = 0
        self.home = StateDir(config, node_id, host)
        host_memory = psutil.virtual_memory().total
        memory_limit = config.memory_limit_bytes or host_memory // 2
        self.core = Core(self.me, config.settings, timing, self, memory_limit, config.initial_size)
        self.membership = self.core.membership
        for node, record in self.home.dead_at_start.items():
            self.membership.witness_death(node, record)
        if self.home.has_neighbours():  # on a busy host they may be slow to answer
            self.membership.found_after += config.timing.failure_timeout_s / 2
        self.clients = Clients(self)
        self.grid = NodeGrid(self)
        budget = config.worker_memory_bytes or min(host_memory // (4 * usable_cores()), 2 << 30)
        command = [sys.executable, "-P", "-u", "-m", "gridnode.node.worker"]
        setup = WorkerSetup(
            command,
            CODEC,
            name,
            workers,
            budget,
            self.home.spill_folder,
            self.home.scratch,
            usable_cores(),
        )
        self.jobs = Service(
            self.grid, setup, config.side_file_bytes, self.clients.on_worker_message
        )

    async def keep_time(self) -> None:
        while True:
            self._tick()
            self.grid.tick()
            self.jobs.tick()
            self.clients.tick()
            await asyncio.sleep(TICK_S)

    def _tick(self) -> None:
        self._wake_due = False
        if view := self.membership.view:
            unlinked = [n for n in view.awaited if n not in self.mesh.links and n != self.me.id]
            self.home.look_for_deaths(self.membership, unlinked)
        self.membership.disk_full = not self.home.has_room(self.now())
        if self.membership.leaving:
            self.core.handover.starting = self.home.starting_neighbours()
        self.core.tick()
        self._check_waiting()

    async def until(self, condition: Callable[[], object]) -> None:
        """For conditions on membership: it is checked after each message and each tick."""
        if not condition():
            future = asyncio.get_running_loop().create_future()
            self._waiting.append((condition, future))
            await future

    def _check_waiting(self) -> None:
        for condition, future in self._waiting:
            if not future.done() and condition():
                future.set_result(None)
        self._waiting = [waiter for waiter in self._waiting if not waiter[1].done()]

    async def request(self, node: int, message: Message) -> Message:
        if node == self.me.id:
            return await self._answer(message, None)
        if node not in self.mesh.links:
            raise LinkError("there is no link to that node")
        return await self.mesh.links[node].request(message)

    async def _answer(self, message: Message, link: Link | None) -> Message:
        if isinstance(message, AskUsage):
            return usage(self)
        return await self.jobs.handle(message, link)

    # Host

    def now(self) -> float:
        return time.clock_gettime(_CLOCK)

    def send(self, node: int, message: Message) -> None:
        self.mesh.send(node, message)

    def broadcast(self, message: Message) -> None:
        self.mesh.broadcast(message)

    def save(self, record: VoteRecord) -> bool:
        return self.home.save(record)

    def wake(self) -> None:
        if not self._wake_due:
            self._wake_due = True
            asyncio.get_running_loop().call_later(_WAKE_S, self._tick)

    def view_changed(self, old: View | None, new: View | None) -> None:
        if new is None:
            return
        log_view(self, old, new)
        if old is None or old.shape != new.shape:
            self.view_changes += 1
            self.recent_views.append(view_change(old, new))
        if self.membership.joined:
            self.home.tidy(new)
        elif self.membership.leaving and (new.ended or self.me.id not in new.listed):
            self.clients.turn_away()
        for node in set(old.ids if old else ()) - set(new.ids):
            if (
                node != self.me.id
                and old
                and node not in old.leaving
                and not self.membership.leaving
            ):
                self.mesh.drop(node)

    def halt(self, error: GridError) -> None:
        if not self.fault.done():
            self.fault.set_result(error)

    # Events

    def is_member(self) -> bool:
        return self.membership.joined is not None

    def has_quorum(self) -> bool:
        return self.membership.quorate

    def lineage(self) -> int:
        return self.membership.view.lineage if self.membership.view else 0

    def known_addresses(self) -> Iterable[Address]:
        view = self.membership.view
        records = self.membership.deaths.witnessed.values()
        views = [view] if view else [record.view for record in records if record.view]
        return [(member.host, member.port) for each in views for member in each.listed.values()]

    def peer_sighted(self) -> None:
        self.membership.peer_sighted()

    def peer_linked(self, peer: int) -> None:
        self.core.peer_linked(peer)

    def peer_unlinked(self, peer: int) -> None:
        self.membership.lobby.forget(peer)
        self.wake()

    def peer_refuses_connections(self, peer: int) -> None:
        self.membership.peer_refuses_connections(peer)
        self.wake()

    def peer_incompatible(self, error: RefusedError) -> None:
        if self.membership.view is None and self.membership.brings is None:
            self.halt(error)
        else:
            warn_rarely("version", f"refused: {error}")

    def peer_notice(self, peer: int, message: Message) -> None:
        self.core.receive(peer, message)
        if self._waiting:
            self._check_waiting()

    def peer_request(self, link: Link, call: int, message: Message) -> None:
        if call:
            link.serve(call, self._answer(message, link))
        elif isinstance(message, Printed):
            self.jobs.on_printed(message)

    def client_connected(self, link: Link) -> None:
        self.clients.add(link)
