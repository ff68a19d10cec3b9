"""Puts a node together from its parts, and passes the network's events on to them."""

import asyncio
import os
import random
import secrets
import sys
from collections.abc import Iterable
from pathlib import Path

from ...mapreduce.agent.process import WorkerSetup
from ...mapreduce.agent.service import Service
from ...mapreduce.messages.caller import Printed
from ...membership.effects import ViewChanged
from ...membership.timing import TICK_S
from ...membership.view import Member
from ...transport.errors import RefusedError
from ...transport.host.rare_warnings import warn_rarely
from ...transport.network.local import LocalListener
from ...transport.network.mesh import Mesh
from ...transport.wire.frames import Done, Message
from ...transport.wire.hello import Address, LocalSocket
from ...transport.wire.link import Link
from ..codec import CODEC
from ..config.model import Config
from ..config.resources import Resources, usable_resources
from ..console.server import Console
from ..core import Core
from ..disk.files import JOB_HISTORY
from ..host import CoreSettings
from ..messages import AskReadings, AskUsage, Readings, StopNow
from .admission import Admission
from .async_core import AsyncCore
from .cache_service import CacheService
from .clients import Clients
from .driver import CoreDriver, now
from .fills import Fills
from .gauges import Gauges
from .grid import NodeGrid
from .host_share import HostShare
from .job_finder import JobFinder
from .monitor import Monitor
from .operator_service import OperatorService
from .peer_requests import PeerRequests
from .persistence import Persistence
from .repairs import Repairs
from .state_dir import StateDir
from .status import usage
from .trimmer import Trimmer
from .view_log import ViewLog


class Node:
    """The `Events` of its `Mesh`. No part knows of it."""

    def __init__(self, config: Config) -> None:
        node_id, timeout_s = secrets.randbits(63) | 1, config.timing.failure_timeout_s
        secret = config.secret()
        self.mesh = Mesh(
            node_id,
            config.node_name,
            config.cluster,
            config.network,
            secret,
            CODEC,
            self,
            timeout_s,
        )
        resources = usable_resources()
        self._persistence = self._open_folder(config)
        self._start_core(config, node_id, resources)
        self._start_services(config, resources)
        self._take_in_neighbours(config)

    def _start_services(self, config: Config, resources: Resources) -> None:
        awaitable, admission, folder = AsyncCore(self.driver), Admission(), self.data_folder
        self._fills = Fills(awaitable)
        self._peers = PeerRequests(self._standing, self.mesh, self._answer)
        caches = CacheService(self.driver, awaitable, self._fills, admission)
        grid = NodeGrid(self._core, awaitable, self._fills, self._peers)
        setup = _worker_setup(
            self.me, self._state_dir, self._share.limits.worker_bytes, resources.cores
        )
        history = folder and folder / JOB_HISTORY
        self._jobs = Service(grid, setup, config.side_file_bytes, caches.on_worker_message, history)
        self._repairs = Repairs(self._core)
        self._gauges = Gauges(
            self._core, self._jobs.pool, self._persistence and self._persistence.folder
        )
        self._shares_room = config.settings.is_persistent or config.memory_limit_bytes is None
        operator = OperatorService(config.cluster, self.driver, awaitable, self._peers)
        finder = JobFinder(self._standing, self._peers, self._jobs.chronicle)
        self._clients = Clients(admission, caches, self._jobs, operator, finder)
        self.local = LocalListener(
            self._state_dir.scratch, CODEC, self._clients.add, self.mesh.accept
        )
        monitor = Monitor(
            config.cluster,
            self.driver,
            self._peers,
            self._jobs,
            finder,
            self._view_log,
            caches.latencies,
        )
        self._console = (
            Console(config.console, monitor, self.me) if config.console.enabled else None
        )

    def _open_folder(self, config: Config) -> Persistence | None:
        if not config.settings.is_persistent:
            return None
        persistence = Persistence(config, self.mesh.name)
        self.mesh.name = persistence.folder.name
        return persistence

    def _start_core(self, config: Config, node_id: int, resources: Resources) -> None:
        persistence, workers = self._persistence, config.workers or resources.workers
        merging = persistence and persistence.folder.past.merging
        where, merges_as = (*self.mesh.address, os.getpid()), merging.node if merging else 0
        self.me = Member(node_id, self.mesh.name, *where, workers, config.capacity, merges_as)
        self._state_dir = StateDir(config, self.me, persistence and persistence.note(node_id))
        self._share = HostShare(config, resources, self.me, self._state_dir)
        entries_bytes = self._share.limits.entries_bytes
        settings = CoreSettings(config.settings, config.timing, entries_bytes, config.initial_size)
        folder = persistence and persistence.opened(now())
        self._core = Core(self.me, settings, random.Random(), now(), folder)
        self._standing = self._core.standing
        self._view_log = ViewLog(self._core, config.private_key is not None)
        parts = self.mesh, self._state_dir, self._share, persistence
        self.driver = CoreDriver(self._core, *parts, self._on_view)

    @property
    def data_folder(self) -> Path | None:
        return self._persistence and self._persistence.folder.path

    def _take_in_neighbours(self, config: Config) -> None:
        self.driver.perform(self._core.renew_lease(now()))  # which saves this start in its folder
        if self._persistence and (reason := self._persistence.folder.why_not_found):
            self._core.forbid_founding(reason)
        for node, votes in () if self._standing.view else self._state_dir.dead_at_start.items():
            self.driver.perform(self._core.witness_death(node, votes, now()))
        if self._state_dir.has_neighbours():  # on a busy host they may be slow to answer
            self._core.expect_peers(
                config.timing.discovery_s + config.timing.failure_timeout_s / 2, now()
            )

    @property
    def console_url(self) -> str | None:
        return self._console.url if self._console else None

    async def keep_time(self) -> None:
        trimmer = Trimmer(self._core.store)
        parts = self.driver, self._fills, self._peers, self._jobs, self._clients
        while True:
            self._share.follow(self._standing.joined, now())
            self._jobs.set_budget(self._share.limits.worker_bytes)
            for part in (*parts, self._gauges, self._repairs, trimmer):
                part.tick()
            await asyncio.sleep(TICK_S)

    def stop_serving(self, has_handed_over: bool) -> None:
        """Its data folder is free before its port is."""
        self._clients.turn_away()
        self._jobs.chronicle.history.close()
        self.driver.close(has_handed_over)
        if self._console:
            self._console.close()

    async def close(self, has_left: bool) -> None:
        await self._jobs.close()
        self._state_dir.close(has_left)

    async def _answer(self, message: Message, link: Link | None = None) -> Message:
        if isinstance(message, AskUsage):
            await self.driver.resolve_store()
            return usage(
                self._core, self._gauges, self._repairs, self.console_url, self._shares_room
            )
        if isinstance(message, AskReadings):
            return Readings(self._gauges.readings())
        if isinstance(message, StopNow):
            self.driver.stop_now()
            return Done()
        return await self._jobs.handle(message, link)

    def _on_view(self, change: ViewChanged) -> None:
        old, new, is_leaving = change.old, change.new, self._standing.is_leaving
        if new is None:
            return
        self._view_log.note(old, new)
        if change.is_member:
            self._state_dir.tidy(new)
        elif is_leaving and (new.ended or self.me.id not in new.listed):
            self._clients.turn_away()
        if old is not None and not is_leaving:
            # One that has left in good order still waits to hear that this view is known.
            for node in set(old.ids) - set(new.ids) - old.leaving - {self.me.id}:
                self.mesh.drop(node)

    # Events

    def is_member(self) -> bool:
        return self._standing.joined is not None

    def has_quorum(self) -> bool:
        return self._standing.is_quorate

    def lineage(self) -> int:
        return self._standing.view.lineage if self._standing.view else 0

    def local_socket(self, to_peer: bool) -> LocalSocket | None:
        return self.local.offer(to_peer)

    def known_addresses(self) -> Iterable[Address]:
        view, final_votes = self._standing.view, self._standing.peers.deaths.witnessed.values()
        views = [view] if view else [votes.view for votes in final_votes if votes.view]
        return [(member.host, member.port) for each in views for member in each.listed.values()]

    def peer_sighted(self) -> None:
        self._core.expect_peers(2 * self._standing.timing.heartbeat_s, now())

    def peer_linked(self, peer: int) -> None:
        self.driver.perform(self._core.peer_linked(peer, now()))

    def peer_unlinked(self, peer: int) -> None:
        self.driver.perform(self._core.peer_unlinked(peer, False, now()))

    def peer_refuses_connections(self, peer: int) -> None:
        self.driver.perform(self._core.peer_unlinked(peer, True, now()))

    def peer_incompatible(self, error: RefusedError) -> None:
        if self._standing.view is None and self._standing.merging_from is None:
            self.driver.halt(error)
        else:
            warn_rarely("version", f"refused: {error}")

    def peer_notice(self, peer: int, message: Message) -> None:
        self.driver.receive(peer, message)

    def peer_request(self, link: Link, call: int, message: Message) -> None:
        if call:
            link.serve(call, self._answer(message, link))
        elif isinstance(message, Printed):
            self._jobs.on_printed(message)

    def client_connected(self, link: Link) -> None:
        self._clients.add(link)


def _worker_setup(me: Member, state_dir: StateDir, budget: int, cores: int) -> WorkerSetup:
    command = [sys.executable, "-P", "-u", "-m", "gridnode.node.worker"]
    folders = state_dir.spill_folder, state_dir.scratch
    return WorkerSetup(command, CODEC, me.name, me.workers, budget, *folders, cores)
