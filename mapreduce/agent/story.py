"""One job as its master tells it: its report, with what its tasks were seen to do."""

import asyncio
import contextlib
import time

import msgspec
from msgspec.structs import asdict, replace

from ...transport.errors import GridError, one_line
from ...transport.wire.link import Link
from ..grid import Grid
from ..master.job import JobMaster
from ..messages.status import (
    AskLines,
    JobRecord,
    JobReport,
    JobState,
    JobSummary,
    Lines,
    SampleTasks,
    TaskSample,
    TaskSamples,
)
from ..messages.tasks import Frame

_ANSWER_S = 1.5
_SLOW_S, _SLOWEST_KEPT = 0.9, 5
_RUNNING_SHOWN = 200
_ERROR_CHARACTERS, _HEADLINE_CHARACTERS = 20_000, 400


class Story:
    def __init__(self, master: JobMaster, master_id: int, caller: Link) -> None:
        self.job, self.caller = master.job, caller
        self.began, self._started = time.monotonic(), time.time()
        self.sample_at = self.record_at = self.began + 0.5
        self._master, self._master_id, self._revision = master, master_id, 0
        self._running: list[TaskSample] = []
        self._seen: dict[int, tuple[str, float]] = {}  # by attempt: a mark, and since when
        self._slow: dict[tuple[int, float], TaskSample] = {}
        self._lines: dict[Frame, Frame] = {}  # as the workers have them, and as the caller has
        self._asking: asyncio.Task[None] | None = None
        self._is_over = False

    def summary(self, state: JobState = "running") -> JobSummary:
        return JobSummary(
            **asdict(self._master.status(time.monotonic())),
            state=state,
            started=self._started,
            input=self.job.input,
            error="",
            master_id=self._master_id,
            revision=self._revision,
        )

    def report(self, state: JobState = "running") -> JobReport:
        self._revision, self._is_over = self._revision + 1, state != "running"
        report = self._master.report(self.summary(state), time.monotonic())
        report.running = list(map(self._with_lines, self._running))
        report.slowest = list(map(self._with_lines, self._slow.values()))
        return report

    def _with_lines(self, sample: TaskSample) -> TaskSample:
        stack = [self._lines.get(frame) or frame._replace(source="") for frame in sample.stack]
        return replace(sample, stack=stack, mark="")

    async def sample(self, grid: Grid) -> None:
        samples: list[TaskSample] = []

        async def ask(node: int) -> None:
            with contextlib.suppress(GridError, TimeoutError):
                async with asyncio.timeout(_ANSWER_S):
                    if isinstance(
                        reply := await grid.request(node, SampleTasks(self.job.id)), TaskSamples
                    ):
                        samples.extend(reply.samples)

        await asyncio.gather(*map(ask, self._master.busy_nodes))
        await self._ask_for_lines({frame for sample in samples for frame in sample.stack})
        self._note(samples, time.monotonic())

    def _note(self, samples: list[TaskSample], now: float) -> None:
        before, self._seen = self._seen, {}
        for sample in samples:
            mark, since = before.get(sample.attempt, ("", now))
            since = since if sample.mark and sample.mark == mark else now
            self._seen[sample.attempt], sample.seconds = (sample.mark, since), now - since
            if sample.seconds >= _SLOW_S:
                self._slow[sample.attempt, since] = sample
        # A backup task meets the same record.
        distinct = {
            (s.stage, s.record): (key, s) for key, s in sorted(self._slow.items(), key=_length)
        }
        self._slow = dict(sorted(distinct.values(), key=_length, reverse=True)[:_SLOWEST_KEPT])
        samples.sort(key=lambda sample: (-round(sample.seconds), sample.node, sample.attempt))
        self._running = samples[:_RUNNING_SHOWN]

    async def _ask_for_lines(self, frames: set[Frame]) -> None:
        """A caller that is busy answers later. The request is never taken back."""
        new = list(frames - self._lines.keys())

        async def ask() -> None:
            with contextlib.suppress(GridError):
                # Once the job is over, its caller uses the link for other things.
                if not self._is_over and isinstance(
                    reply := await self.caller.request(AskLines(new)), Lines
                ):
                    self._lines.update(zip(new, reply.frames, strict=True))

        if new and (self._asking is None or self._asking.done()):
            self._asking = asking = asyncio.create_task(ask())
            await asyncio.wait([asking], timeout=_ANSWER_S)


def _length(item: tuple[object, TaskSample]) -> float:
    return item[1].seconds


def concluded(report: JobReport, state: JobState, error: str) -> JobReport:
    headline = one_line(error.partition("\n")[0], _HEADLINE_CHARACTERS)
    revision = report.summary.revision
    summary = replace(report.summary, state=state, error=headline, revision=revision + 1)
    return replace(report, summary=summary, error=error[:_ERROR_CHARACTERS], running=[])


def record_of(report: JobReport) -> JobRecord:
    return JobRecord(report.summary, msgspec.msgpack.encode(replace(report, running=[])))


def report_in(record: JobRecord) -> JobReport:
    return msgspec.msgpack.decode(record.report, type=JobReport)
