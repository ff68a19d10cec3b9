"""The cluster's jobs: this node's history, and the latest word of each master."""

from msgspec.structs import replace

from ...mapreduce.agent.chronicle import Chronicle
from ...mapreduce.messages.status import (
    UNDECIDED,
    AskReport,
    JobReport,
    JobSummaries,
    JobSummary,
    ListJobs,
    Report,
    Verdict,
)
from ...membership.standing import Standing
from ...transport.errors import JobError
from ...transport.wire.frames import Done
from .peer_requests import PeerRequests


class JobFinder:
    def __init__(self, standing: Standing, peers: PeerRequests, chronicle: Chronicle) -> None:
        self._standing, self._peers, self._chronicle = standing, peers, chronicle

    async def summaries(self) -> list[JobSummary]:
        """Those that run come first, and then the latest."""
        known = [record.summary for record in self._chronicle.history.records.values()]
        answers = (await self._peers.ask_members(ListJobs())).items()
        told = {node: each.jobs for node, each in answers if isinstance(each, JobSummaries)}
        fresh = [job for jobs in told.values() for job in jobs]
        latest = {job.id: job for job in sorted(known + fresh, key=lambda job: job.revision)}
        for job in latest.keys() - {job.id for job in fresh}:
            if latest[job].state in UNDECIDED:
                latest[job] = self._without_master(latest[job], latest[job].master_id in told)
        return sorted(latest.values(), key=lambda job: (job.state not in UNDECIDED, -job.started))

    def _without_master(self, job: JobSummary, has_answered: bool) -> JobSummary:
        """A master that answers, and knows nothing of it, has been restarted."""
        view, master = self._standing.view, f"its master, {job.master},"
        if not has_answered and view and job.master_id in view.by_id:
            return replace(job, state="unknown", error=f"{master} does not answer")
        if job.state == "delivering":
            reason = f"{master} was lost while its caller took the results"
            return replace(job, state="unknown", error=reason)
        reason = f"{master} was stopped or lost"
        return replace(job, state="failed", error=reason)

    async def report(self, beginning: str) -> JobReport:
        """Of the job whose id begins so."""
        fitting = [job for job in await self.summaries() if job.id.startswith(beginning)]
        if len(fitting) > 1:
            raise JobError(f"the ids of {len(fitting)} jobs begin with {beginning!r}")
        for job in fitting:
            nodes = [job.master_id, self._standing.me.id]
            answers = await self._peers.ask(
                filter(self._standing.peers.can_hear, nodes), AskReport(job.id)
            )
            for answer in map(answers.get, nodes):
                if isinstance(answer, Report) and (report := answer.report):
                    is_behind = report.summary.state in UNDECIDED and job.state not in UNDECIDED
                    summary = job if is_behind else report.summary
                    return replace(report, summary=summary, error=report.error or summary.error)
        raise JobError(f"no job {beginning!r} is known; `gridnode jobs --all` lists those that are")

    async def pass_on(self, verdict: Verdict) -> Done:
        if not isinstance(self._chronicle.answer(verdict), Done):
            answers = await self._peers.ask_members(verdict)
            if not any(isinstance(answer, Done) for answer in answers.values()):
                self._chronicle.adopt(verdict)
        return Done()
