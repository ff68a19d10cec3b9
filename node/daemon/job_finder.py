"""The cluster's jobs: this node's history, and the latest word of each master."""

from msgspec.structs import replace

from ...mapreduce.agent.chronicle import Chronicle
from ...mapreduce.messages.status import (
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

_UNDECIDED = "running", "delivering"


class JobFinder:
    def __init__(self, standing: Standing, peers: PeerRequests, chronicle: Chronicle) -> None:
        self._standing, self._peers, self._chronicle = standing, peers, chronicle

    async def summaries(self) -> list[JobSummary]:
        """Those that run come first, and then the latest."""
        answers = (await self._peers.ask_members(ListJobs())).values()
        known = [record.summary for record in self._chronicle.history.records.values()]
        known += [job for each in answers if isinstance(each, JobSummaries) for job in each.jobs]
        latest = {job.id: job for job in sorted(known, key=lambda job: job.revision)}
        jobs = map(self._as_it_stands, latest.values())
        return sorted(jobs, key=lambda job: (job.state not in _UNDECIDED, -job.started))

    def _as_it_stands(self, job: JobSummary) -> JobSummary:
        view = self._standing.view
        is_led = job.master_id == self._standing.me.id or (view and job.master_id in view.by_id)
        if job.state not in _UNDECIDED or is_led:
            return job
        reason = f"its master, {job.master}, was lost; a caller then starts its job anew"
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
                    summary = self._as_it_stands(report.summary)
                    return replace(report, summary=summary, error=report.error or summary.error)
        raise JobError(f"no job {beginning!r} is known; `gridnode jobs --all` lists those that are")

    async def pass_on(self, verdict: Verdict) -> Done:
        if not isinstance(self._chronicle.answer(verdict), Done):
            await self._peers.ask_members(verdict)
        return Done()
