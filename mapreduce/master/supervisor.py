"""Turns the scheduler's attempts into orders, and their outcomes into retries or errors."""

import sys
from collections import Counter
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from ...membership.view import View
from ...transport.errors import GridError
from ..failures import TaskError
from ..messages.caller import Discard, JobDone, ResultChunk
from ..messages.status import PhaseProgress, StageReport, TaskSpan
from ..messages.tasks import (
    DropOutput,
    OutputLost,
    RunTask,
    TaskDone,
    TaskInput,
    TaskRaised,
    WorkerDied,
)
from ..spec import TO_ALL, JobSpec, Plan
from .crashes import Crashes
from .effects import Effect, StopTask, TellCaller, TellNode
from .events import TaskReply
from .roster import Roster, is_out_of_touch
from .scheduler import Scheduler
from .stage_reports import stage_reports
from .stages import Attempt, Holders
from .stalls import Stalls
from .tally import Tally
from .timeline import Timeline


class Supervisor:
    """Of all of a job's stages. Any method may raise the error that ends the job."""

    def __init__(
        self,
        job: JobSpec,
        master_name: str,
        scheduler: Scheduler,
        roster: Roster,
        patience_s: float,
        began: float,
    ) -> None:
        self._job, self._job_id = job, job.id
        self._skip_limit = job.settings.skip_limit
        self._master_name = master_name
        self._scheduler = scheduler
        self._roster = roster
        self._crashes = Crashes(self._skip_limit)
        self._stalls = Stalls(patience_s)
        self._timeline = Timeline(began)
        self._counters: Counter[str] = Counter()  # those that belong to no attempt
        self._names: dict[int, str] = {}  # of every node that was a member during the job
        self._traced: set[Attempt] = set()
        self._reports: dict[Attempt, TaskDone] = {}  # of the attempts that count

    # Questions

    @property
    def is_done(self) -> bool:
        return self._scheduler.is_done

    @property
    def unread(self) -> dict[int, list[int]]:
        """By stage, the segments or splits that are left of each source that has any."""
        works = enumerate(self._scheduler.stages)
        return {n: list(w.undone) for n, w in works if w.undone and self._job.stages[n].source}

    @property
    def phases(self) -> dict[str, PhaseProgress]:
        stages = zip(self._job.stages, self._scheduler.stages, strict=True)
        return {stage.name: work.progress for stage, work in stages}

    @property
    def progress(self) -> tuple[str, int, int]:
        """Of the first stage that has work left, or else the last."""
        phases = [(name, done, total) for name, (done, total) in self.phases.items()]
        return next((phase for phase in phases if phase[1] < phase[2]), phases[-1])

    def is_running(self, number: int) -> bool:
        return self._scheduler.running_attempt(number) is not None

    def result_nodes(self) -> dict[int, int]:
        """By the number of each attempt whose output is a part of the result."""
        return {attempt.number: attempt.node for attempt in self._scheduler.results}

    def spans(self, now: float, is_over: bool) -> list[TaskSpan]:
        return self._timeline.spans(now, is_over)

    def summary(self, is_checked: bool = True) -> JobDone:
        """If it `is_checked`, raises when too many records were skipped."""
        tally = Tally(self._skip_limit if is_checked else sys.maxsize, self._counters)
        results, counting = self._scheduler.results, self._scheduler.outputs
        assert len(counting) == len(self._reports)
        for attempt in counting:
            tally.add(self._names[attempt.node], self._reports[attempt])
        return tally.summary([attempt.number for attempt in results])

    def stage_reports(self) -> list[StageReport]:
        works = self._scheduler.stages
        finished = [[(each.node, self._reports[each]) for each in work.outputs] for work in works]
        return stage_reports(self._job, [work.progress for work in works], finished)

    @property
    def busy_nodes(self) -> set[int]:
        return {attempt.node for attempt in self._scheduler.running}

    # Starting tasks

    def reconcile(self, view: View, now: float) -> list[Effect]:
        """Give up the work that went with the nodes which are not in this view."""
        self._names.update((member.id, member.name) for member in view.members)
        voided = self._scheduler.reconcile(view.by_id)
        effects = self._discard(voided, now)
        if voided:
            trouble = "its work keeps being lost with the nodes that hold it"
            self._note_setback(trouble, now, tasks=len(voided))
        self._stalls.note_progress(sum(phase.done for phase in self.phases.values()))
        return effects

    def start_tasks(
        self, view: View, holders: Mapping[int, Holders], plan: Plan, now: float
    ) -> list[Effect]:
        workers = {member.id: member.workers for member in view.members}
        effects: list[Effect] = []
        for attempt in self._scheduler.plan(workers, holders, now):
            self._counters["gridnode.backup_tasks"] += int(attempt.is_speculative)
            self._timeline.start(
                attempt, self._job.stages[attempt.stage], self._names[attempt.node]
            )
            if self._crashes.needs_tracing:
                self._traced.add(attempt)
            effects.append(self._roster.start(attempt.node, self._order_for(attempt), plan))
        return effects

    def _order_for(self, attempt: Attempt) -> RunTask:
        stage = self._job.stages[attempt.stage]
        partition = 0 if stage.source else attempt.units[0]
        inputs = [
            TaskInput(
                TO_ALL if exchange.is_broadcast else partition,
                [(output.node, output.number) for output in outputs],
            )
            for exchange, outputs in zip(stage.inputs, attempt.inputs, strict=True)
        ]
        return RunTask(
            job=self._job_id,
            attempt=attempt.number,
            stage=attempt.stage,
            segments=attempt.units if stage.source else [],
            partition=partition,
            inputs=inputs,
            traced=attempt in self._traced,
            skip=self._crashes.records_to_skip(stage.name),
        )

    def check_for_stall(self, now: float) -> None:
        """Once all that can be started has been."""
        if not self._scheduler.running:
            self._stalls.note_trouble("no node can take its tasks", now)

    # Outcomes

    def on_reply(self, number: int, reply: TaskReply, now: float) -> list[Effect]:
        attempt = self._scheduler.running_attempt(number)
        # It was given up meanwhile, and a rival's output may count in its place.
        if attempt is None:
            return []
        self._roster.note_reply(attempt.node, number, reply)
        if isinstance(reply, GridError) and not is_out_of_touch(reply):
            raise reply
        if isinstance(reply, TaskDone):
            self._timeline.end(attempt, "done", now)
            return self._on_done(attempt, reply, now)
        self._timeline.end(attempt, "failed", now)
        self._note_failure(attempt, reply, now)
        return self._discard(self._scheduler.failed(attempt, now), now)

    def _on_done(self, attempt: Attempt, report: TaskDone, now: float) -> list[Effect]:
        units = report.segments if self._job.stages[attempt.stage].source else attempt.units
        if not units:
            name = self._names[attempt.node]
            self._stalls.note_trouble(f"node {name} does not hold its segments", now)
            return self._discard(self._scheduler.failed(attempt, now), now)
        effects: list[Effect] = [
            TellCaller(ResultChunk(self._job_id, attempt.number, data))
            for _, data in report.last_chunks
        ]
        self._reports[attempt] = replace(report, last_chunks=[])
        rivals = self._scheduler.finished(attempt, units, report.seconds, now)
        effects += self._discard(rivals, now)
        if report.skipped:
            self.summary()  # fail now if there are too many, and not only at the end
        return effects

    def _note_failure(self, attempt: Attempt, reply: TaskReply, now: float) -> None:
        """Raises unless the task is worth another try."""
        name, was_traced = self._names[attempt.node], attempt in self._traced
        match reply:
            case TaskRaised(kind="unsupported key") if not was_traced:
                # Keys are checked in bulk, so only a traced run can find the record and the line.
                self._crashes.begin_tracing()
                self._note_setback(f"node {name} met a key that is not supported", now)
            case TaskRaised():
                raise TaskError(reply)
            case WorkerDied():
                self._crashes.note(self._job.stages[attempt.stage].name, reply, was_traced)
                self._counters["gridnode.retries"] += 1  # no stall: deaths have their own limits
            case OutputLost(source):
                self._scheduler.output_lost(source)
                self._note_setback(f"node {name} cannot fetch the other nodes' map output", now)
            case _:
                trouble = f"node {name} cannot be reached from node {self._master_name}"
                self._note_setback(trouble, now)

    def lose_results(self, numbers: Collection[int], now: float) -> list[Effect]:
        """These attempts counted, but their output could not be stored."""
        effects = self._discard(self._scheduler.results_lost(numbers), now)
        trouble = "its results keep being lost before they are stored"
        self._note_setback(trouble, now, tasks=len(numbers))
        return effects

    def add_counters(self, counters: Mapping[str, int]) -> None:
        self._counters.update(counters)

    def _note_setback(self, trouble: str, now: float, tasks: int = 1) -> None:
        self._counters["gridnode.retries"] += tasks
        self._stalls.note_trouble(trouble, now)

    def _discard(self, voided: list[Attempt], now: float) -> list[Effect]:
        """Whether they are still running or were done, nothing of theirs may count."""
        effects: list[Effect] = []
        for attempt in voided:
            self._reports.pop(attempt, None)
            self._roster.note_stopped(attempt.node, attempt.number)
            self._timeline.end(attempt, "discarded", now)
            effects.append(StopTask(attempt.number))
            if self._job.is_final(attempt.stage):
                effects.append(TellCaller(Discard(attempt.number)))
            effects.append(TellNode(attempt.node, DropOutput(self._job_id, attempt.number)))
        return effects
