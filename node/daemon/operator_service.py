"""Answers whoever looks after the cluster, with the help of all its members."""

import asyncio

from ...mapreduce.messages.status import Activity, CancelJob, Cancellation, ListActivity
from ...membership.catalog import DeclareDead, Shutdown
from ...membership.liveness.bootstrap import awaited_peers
from ...membership.planning.declare_dead import nodes_named
from ...transport.errors import JobError, RefusedError, UnavailableError
from ...transport.wire.frames import Done
from ..messages import Notice, Status, StopNow, Stopping
from ..replication.room import missing_folders
from .async_core import AsyncCore
from .driver import CoreDriver, now
from .peer_requests import PeerRequests
from .status import cluster_status


class OperatorService:
    def __init__(
        self, cluster: str, driver: CoreDriver, async_core: AsyncCore, peers: PeerRequests
    ) -> None:
        self._cluster, self._driver, self._async_core, self._peers = (
            cluster,
            driver,
            async_core,
            peers,
        )

    async def status(self) -> Status:
        return Status(await cluster_status(self._cluster, self._driver.core, self._peers))

    async def activity(self) -> Activity:
        whole, view = Activity([], []), self._driver.core.standing.joined
        answers = await self._peers.ask_members(ListActivity())
        for answer in answers.values():
            if isinstance(answer, Activity):
                whole.jobs += answer.jobs
                whole.shuffle += answer.shuffle
        whole.silent = view.names(set(view.ids) - answers.keys()) if view else ""
        return whole

    async def cancel(self, beginning: str) -> Done:
        activity = await self.activity()
        fitting = {job.id for job in activity.jobs if beginning and job.id.startswith(beginning)}
        if len(fitting) > 1:
            raise JobError(f"the ids of {len(fitting)} running jobs begin with {beginning!r}")
        if not fitting and activity.silent:
            raise UnavailableError(
                f"nothing is cancelled: the job {beginning} may be running on {activity.silent}, "
                "with no answer from there; try again"
            )
        job = fitting.pop() if fitting else beginning
        for answer in (await self._peers.ask_members(CancelJob(job))).values():
            if answer == Cancellation("cancelled"):
                return Done()
            if answer == Cancellation("too late"):
                raise JobError(f"it is too late: the job {job} is handing over its results")
        raise JobError(f"no job {job} is running")

    async def shutdown(self) -> Stopping:
        """By a view if it can, so that no member takes the others' going for a failure."""
        standing, ended = self._driver.core.standing, asyncio.Event()
        view, peers = standing.view, standing.peers
        if view and (gone := missing_folders(standing, view)):
            raise RefusedError(f"not every node would keep its data: {gone}")
        others = {node: joiner.join.member for node, joiner in peers.discovery.joiners.items()}
        nodes = {standing.me.id: standing.me} | (view.listed if view else {}) | others
        heard = [node for node in nodes if peers.can_hear(node)]
        unheard = [
            n for n in (view.ids if view else ()) if n not in heard and n not in peers.deaths
        ]
        if standing.is_quorate:
            self._async_core.begin_command(Shutdown(), ended.set)
            await self._driver.until(
                lambda: self._driver.core.departure.is_ordered or ended.is_set()
            )
        if self._driver.core.departure.is_ordered and view is not None:
            await self._peers.ask(set(heard) - view.by_id.keys(), StopNow())
        else:
            await self._peers.ask(set(heard) - {standing.me.id}, StopNow())
            self._driver.stop_now()
        addresses = [(nodes[node].host, nodes[node].port) for node in heard]
        unreached = view.names(unheard) if view and standing.me.id in view.by_id else ""
        return Stopping(addresses, unreached, self._driver.core.store.is_durable)

    async def declare_dead(self, names: list[str]) -> Notice:
        core, standing = self._driver.core, self._driver.core.standing
        nodes = nodes_named(standing, names)
        if standing.is_quorate:
            await self._async_core.command(DeclareDead(tuple(nodes)))
        else:
            obstacle = core.obstacle_to_declaring(nodes)
            self._driver.perform(core.declare_dead(nodes, now()))
            if obstacle:
                return Notice(f"noted, but the cluster cannot go on yet: {obstacle}")
            if standing.view is None and (awaited := awaited_peers(standing.me, standing.peers)):
                return Notice(f"noted; still awaited: {', '.join(peer.name for peer in awaited)}")
        return Notice(f"the cluster goes on without {', '.join(names)}")
