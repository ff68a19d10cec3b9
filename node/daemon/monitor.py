"""A node as its console sees it."""

from collections.abc import Mapping

from ...mapreduce.agent.service import Service
from ...mapreduce.messages.status import JobReport, JobSummary
from ...membership.view import View
from ..console.monitored import Figures, Latency
from ..messages import AskReadings, Readings
from ..status import ClusterStatus, MembersChange, Reading
from .driver import CoreDriver
from .holdings import holdings
from .job_finder import JobFinder
from .peer_requests import PeerRequests
from .status import cluster_status
from .view_log import ViewLog


class Monitor:
    def __init__(
        self,
        cluster: str,
        driver: CoreDriver,
        peers: PeerRequests,
        jobs: Service,
        finder: JobFinder,
        view_log: ViewLog,
        latencies: Mapping[str, Latency],
    ) -> None:
        self._cluster, self._core, self._peers = cluster, driver.core, peers
        self._driver, self._finder = driver, finder
        self._jobs, self._view_log, self._latencies = jobs, view_log, latencies

    def is_ready(self) -> bool:
        standing, view = self._core.standing, self._core.standing.joined
        is_formed = view is not None and not view.merges.source
        return is_formed and standing.is_quorate and not standing.is_leaving

    def view(self) -> View | None:
        return self._core.standing.view

    def recent_changes(self) -> list[MembersChange]:
        return list(self._view_log.recent)

    async def figures(self) -> Figures:
        await self._driver.resolve_store()
        standing, store, view = self._core.standing, self._core.store, self._core.standing.joined
        return Figures(
            view=view,
            has_quorum=standing.is_quorate,
            view_changes=self._view_log.changes,
            memory_limit_bytes=store.memory_bytes,
            snapshots_received=store.snapshots_received,
            bytes_received=store.bytes_received,
            holdings=holdings(standing.me.id, view, store) if view else {},
            counters=self._core.counters,
            latencies=self._latencies,
            workers=len(self._jobs.pool.workers),
            jobs_running=self._jobs.running,
            job_outcomes=self._jobs.chronicle.outcomes,
        )

    async def status(self) -> ClusterStatus:
        return await cluster_status(self._cluster, self._core, self._peers)

    async def jobs(self) -> list[JobSummary]:
        return await self._finder.summaries()

    async def job(self, beginning: str) -> JobReport:
        return await self._finder.report(beginning)

    async def readings(self) -> dict[str, list[Reading]]:
        answers, standing = await self._peers.ask_members(AskReadings()), self._core.standing
        members = (standing.view.by_id if standing.view else {}) | {standing.me.id: standing.me}
        return {
            member.name: answer.readings
            for node, member in members.items()
            if isinstance(answer := answers.get(node), Readings)
        }
