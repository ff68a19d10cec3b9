"""A node's account of jobs: those that it leads, how they end, and the history that all share."""

import asyncio
import contextlib
import logging
import random
import time
from collections import Counter, deque
from pathlib import Path

from msgspec.structs import replace

from ...transport.errors import GridError
from ...transport.wire.frames import Done, Message
from ...transport.wire.link import Link
from ..grid import Grid
from ..master.driver import Background
from ..messages.status import (
    UNDECIDED,
    AskRecords,
    AskReport,
    JobRecord,
    JobRecords,
    JobReport,
    JobState,
    JobStatus,
    JobSummaries,
    ListJobs,
    NotItsMaster,
    Report,
    Verdict,
)
from .history import MAX_JOBS, History
from .story import Story, concluded, record_of, report_in

log = logging.getLogger("gridnode")

_SAMPLE_S, _RECORD_S = 1.0, 10.0
_VERDICT_S = 2.0  # after a caller's link has closed, in which it may speak on another
_STALL_S = 2.0
_NEWS_GAP_S = 0.05
_PEERS_ASKED = 3
_LATEST = 32
_ADOPTED_REVISION = 1 << 40  # past any of its master's, which may return and knows less

Question = ListJobs | AskReport | AskRecords | JobRecords | Verdict


class _Undecided:
    """A job that its master is done with, and of which its caller has yet to speak."""

    def __init__(self, report: JobReport, caller: Link) -> None:
        self.caller, self._report = caller, report
        self.ended_at = self.heard_at = time.monotonic()  # when its link was last known to stand
        self.is_delivering = report.summary.state == "delivering"
        self.is_recorded = False

    def report(self) -> JobReport:
        summary = self._report.summary
        delivery_s = time.monotonic() - self.ended_at if self.is_delivering else 0
        return replace(self._report, summary=replace(summary, seconds=summary.seconds + delivery_s))


class Chronicle:
    def __init__(self, grid: Grid, folder: Path | None, background: Background) -> None:
        self.outcomes = Counter(succeeded=0, failed=0, cancelled=0)
        self.history = History(folder)
        self._grid, self._background = grid, background
        self._stories: dict[str, Story] = {}  # of the jobs that run
        self._undecided: dict[str, _Undecided] = {}
        self._latest = deque[str](maxlen=_LATEST)  # the other nodes may not have heard of them
        self._news: dict[str, JobRecord] = {}
        self._is_telling = False
        self._met: set[int] = set()  # the members whose records it has
        self._ticked_at, self._stalled_at = time.monotonic(), float("-inf")

    # Its own jobs

    def begin(self, story: Story) -> None:
        self._stories[story.job.id] = story

    def end(self, job: str, state: JobState, error: str) -> None:
        """Only the caller knows why it has hung up, and whether it has the results."""
        if (story := self._stories.pop(job, None)) is None:
            return
        self._notice_stall(time.monotonic())
        if state == "cancelled" and story.caller.closed and self._stalled_at > story.began:
            state = "failed"
            error = f"its caller went, after its master, {self._grid.me.name}, had been stalled"
        report = concluded(story.report(state), state, error)
        if state == "delivering" and story.job.settings.sample:
            if job in self.history.records:  # it has taken long enough to be seen
                self._record(concluded(report, "succeeded", ""))
        elif state == "delivering" or story.caller.closed:
            self._undecided[job] = _Undecided(report, story.caller)
            if len(self._undecided) > MAX_JOBS:
                self._decide_unheard(next(iter(self._undecided)))
        else:
            self._decide(report)

    def _on_verdict(self, verdict: Verdict) -> bool:
        """False if the job is another master's."""
        if undecided := self._undecided.pop(verdict.job, None):
            self._decide(concluded(undecided.report(), verdict.state, verdict.error))
        elif verdict.job in self._stories:  # it has passed the news of its link's end
            self._background(self._hear_later(verdict))
        elif (
            record := self.history.records.get(verdict.job)
        ) is None or record.summary.master_id != self._grid.me.id:
            return False
        elif verdict.state != "cancelled":  # it has the lines of the traceback, say
            self._record(concluded(report_in(record), verdict.state, verdict.error))
        return True

    def adopt(self, verdict: Verdict) -> None:
        """For a job whose master is gone."""
        if (record := self.history.records.get(verdict.job)) and record.summary.state in UNDECIDED:
            seconds = time.time() - record.summary.started
            summary = replace(record.summary, seconds=seconds, revision=_ADOPTED_REVISION)
            report = replace(report_in(record), summary=summary)
            self._decide(concluded(report, verdict.state, verdict.error))

    def is_delivering(self, job: str) -> bool:
        return job in self._undecided and self._undecided[job].is_delivering

    def delivering(self) -> list[JobStatus]:
        summaries = [e.report().summary for e in self._undecided.values() if e.is_delivering]
        return [replace(each, phase="delivering", temporary_cache="") for each in summaries]

    async def _hear_later(self, verdict: Verdict) -> None:
        await asyncio.sleep(_VERDICT_S / 4)
        if verdict.job not in self._stories:
            self._on_verdict(verdict)

    def _decide_unheard(self, job: str) -> None:
        undecided = self._undecided.pop(job)
        report = undecided.report()
        if undecided.is_delivering:
            report = concluded(report, "failed", "its caller went before it had taken the results")
        self._decide(report)

    def _decide(self, report: JobReport) -> None:
        summary = report.summary
        known = self.history.records.get(summary.id)
        if known and known.summary.revision > _ADOPTED_REVISION:
            return  # another node has had the verdict
        self.outcomes[summary.state] += 1
        reason = f": {summary.error}" if summary.error else ""
        ending = f"{summary.state} after {summary.seconds:.1f} s{reason}"
        log.info("job %s (%s, of %s) %s", summary.id, summary.title, summary.submitter, ending)
        self._record(report)

    def _notice_stall(self, now: float) -> None:
        if now - self._ticked_at > _STALL_S:
            self._stalled_at = now
        self._ticked_at = now

    def tick(self) -> None:
        self._notice_stall(now := time.monotonic())
        for story in self._stories.values():
            if now >= story.sample_at:
                story.sample_at = float("inf")
                self._background(self._sample(story))
            if now >= story.record_at:  # in case this node is lost
                story.record_at = now + min(now - story.began, _RECORD_S)
                self._record(story.report())
        for job, undecided in list(self._undecided.items()):
            if undecided.is_delivering and not undecided.is_recorded:
                undecided.is_recorded = True
                self._record(undecided.report())
            if not undecided.caller.closed:
                undecided.heard_at = now
            elif now - undecided.heard_at > _VERDICT_S:
                self._decide_unheard(job)
        self._meet_members()

    async def _sample(self, story: Story) -> None:
        await story.sample(self._grid)
        story.sample_at = time.monotonic() + _SAMPLE_S

    # The history

    def _members(self) -> set[int]:
        with contextlib.suppress(GridError):
            if view := self._grid.view():
                return set(view.ids) - {self._grid.me.id}
        return set()

    def _record(self, report: JobReport) -> None:
        self._news[report.summary.id] = record = record_of(report)
        self._latest.append(report.summary.id)
        self.history.add(record)
        if not self._is_telling:
            self._is_telling = True
            self._background(self._tell_news())

    async def _tell_news(self) -> None:
        while self._news:
            news, self._news = JobRecords(list(self._news.values())), {}
            for node in self._members():
                self._background(self._ask(node, news))
            await asyncio.sleep(_NEWS_GAP_S)
        self._is_telling = False

    async def _ask(self, node: int, message: Message) -> Message | None:
        with contextlib.suppress(GridError):
            return await self._grid.request(node, message)

    def _meet_members(self) -> None:
        members = self._members()
        new, self._met = list(members - self._met), members
        for node in random.sample(new, min(len(new), _PEERS_ASKED)):
            self._background(self._catch_up(node))

    async def _catch_up(self, node: int) -> None:
        if isinstance(
            reply := await self._ask(node, AskRecords(self.history.revisions)), JobRecords
        ):
            self.history.catch_up(reply.records)
        else:
            self._met.discard(node)

    def answer(self, question: Question) -> Message:
        records = self.history.records
        match question:
            case ListJobs():
                latest = [records[job].summary for job in self._latest if job in records]
                undecided = [each.report().summary for each in self._undecided.values()]
                running = [story.summary() for story in self._stories.values()]
                return JobSummaries([*latest, *undecided, *running])
            case AskReport(job):
                return Report(self._report_of(job))
            case AskRecords(known):
                later = [r for j, r in records.items() if r.summary.revision > known.get(j, -1)]
                return JobRecords(later)
            case JobRecords(news):
                for record in news:
                    self.history.add(record)
            case Verdict():
                return Done() if self._on_verdict(question) else NotItsMaster()
        return Done()

    def _report_of(self, job: str) -> JobReport | None:
        if job in self._stories:
            return self._stories[job].report()
        if job in self._undecided:
            return self._undecided[job].report()
        return report_in(record) if (record := self.history.records.get(job)) else None
