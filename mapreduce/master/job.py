"""Runs one job from the node that its caller is connected to."""

import asyncio
import contextlib
import sys
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from ...membership.catalog import Create
from ...membership.pins import check_lineage, pinned_cache
from ...membership.view import CacheInfo, View
from ...transport.encoding.keys import segment_of
from ...transport.errors import LinkError, NoQuorumError
from ...transport.wire.frames import PARTIAL, Failure, Message
from ...transport.wire.link import Link
from ..grid import Grid
from ..messages.caller import Discard, JobDone, Pinned, Progress, ResultChunk
from ..messages.status import JobReport, JobStatus
from ..messages.tasks import (
    DropOutput,
    OutputLost,
    Release,
    RunTask,
    TaskDone,
    TaskRaised,
    WorkerDied,
)
from ..spec import TEMPORARY_CACHE, Call, FromCache, FromFiles, JobSpec, Pins, Plan, ToCache
from .crashes import Crashes
from .history import Timeline, skew
from .partitions import lay_out_partitions
from .scheduler import Attempt, Scheduler
from .stalls import Stalls
from .tally import Tally

_REPLAN_S = 0.1
_SPLIT_OVERHEAD_BYTES = 10_000.0  # what fetching a split costs, however small it is

Background = Callable[[Coroutine[Any, Any, Any]], None]


class UserCodeError(Exception):
    def __init__(self, raised: TaskRaised) -> None:
        self.raised = raised


class Master:
    def __init__(
        self, job: JobSpec, grid: Grid, caller: Link, call: int, background: Background
    ) -> None:
        self.job, self.grid, self.caller = job, grid, caller
        self.plan = Plan(job, grid.me.id)
        self.scheduler = Scheduler({}, [])
        self.counters: Counter[str] = Counter()
        self._call, self._background = call, background
        self._began = time.monotonic()
        self._started, self._timeline = time.time(), Timeline(self._began)
        self._crashes = Crashes(job.settings.skip_limit)
        self._enlisted: set[int] = set()  # the nodes that have the plan
        self._involved: set[int] = set()
        self._tasks: dict[Attempt, asyncio.Task[Message | None]] = {}
        self._careful: set[Attempt] = set()
        self._reports: dict[Attempt, tuple[str, TaskDone]] = {}
        self._names: dict[int, str] = {}
        self._stalls = Stalls(grid.patience_s)
        self.is_committing = False

    def status(self) -> JobStatus:
        job, seconds = self.job, time.monotonic() - self._began
        about = job.id, job.title, job.submitter, self.grid.me.name, job.cache, job.temporary_cache
        phase, done, total = (
            ("call", 0, 1) if isinstance(job.input, Call) else self.scheduler.progress
        )
        return JobStatus(*about, phase, done, total, seconds)

    def report(self, state: str = "running", error: str = "") -> JobReport:
        summary = self.summary(is_checked=False)
        reduces = [self._reports[attempt][1] for attempt in self.scheduler.results.values()]
        loads = {
            "map": [mapped for mapped, _ in summary.work.values()],
            "reduce": [done.counters.get("gridnode.reduce_input_records", 0) for done in reduces],
        }
        skews = {phase: skew(amounts) for phase, amounts in loads.items() if any(amounts)}
        spans, phases = self._timeline.spans(state != "running"), self.scheduler.phases
        return JobReport(
            self.status(), state, self._started, phases, spans, summary.counters, skews, error
        )

    def tell_caller(self, message: Message) -> None:
        self.caller.write(PARTIAL, self._call, message)

    async def pin(self) -> View:
        """Fix which filling of each cache the job reads, unless an earlier master has."""
        job, view = self.job, await self.grid.wait_for_view()
        if isinstance(job.output, ToCache) or isinstance(job.input, FromCache):
            check_lineage(view, job.pins.lineage)
        if job.pins.fillings is None:
            # After a restart, a job may go on only if it looks into no cache.
            caches = view.caches if job.pins.lineage in (0, *view.lineages) else {}
            fillings = {name: c.fillings[-1] for name, c in caches.items() if not c.owner}
            self.job = self.plan.job = replace(job, pins=Pins(view.lineage, fillings))
            self.tell_caller(Pinned(self.job.pins))
        return view

    async def prepare(self) -> None:
        job, grid, plan = self.job, self.grid, self.plan
        view = await self.pin()
        if job.temporary_cache == TEMPORARY_CACHE and TEMPORARY_CACHE not in view.caches:
            await grid.command(Create(TEMPORARY_CACHE))
        if not isinstance(job.input, FromFiles):
            weights, size = await self._survey(view)
            view = await grid.wait_for_view()
            info, plan.view = self._input(view), view.number
        else:
            info, size = None, sum(job.input.split_sizes)
            weights = {
                index: bytes_ + _SPLIT_OVERHEAD_BYTES
                for index, bytes_ in enumerate(job.input.split_sizes)
            }
        plan.partition_table, homes = lay_out_partitions(job, view, info, grid.me, size)
        plan.partitions = len(homes)
        self.scheduler = Scheduler(
            weights, homes, not job.settings.distribute, job.settings.backups
        )

    async def _survey(self, view: View) -> tuple[dict[int, float], int]:
        """The weight of each segment that has entries, and the bytes in all."""
        job, plan = self.job, self.plan
        assert isinstance(job.input, FromCache)
        plan.segments = self._input(view).layout.segments
        chosen = Counter(segment_of(key, plan.segments) for key in job.input.keys or ())
        segments = range(plan.segments) if job.input.keys is None else chosen
        counts = await self.grid.count(job.cache, segments, job.pins.of(job.cache))
        entries, size = (sum(pair[side] for pair in counts.values()) for side in (0, 1))
        # Work may go by the number of entries or by their size, so both weigh alike.
        return {s: chosen[s] or n / entries + b / size for s, (n, b) in counts.items() if n}, size

    def _input(self, view: View) -> CacheInfo:
        return pinned_cache(view, self.job.cache, self.job.pins.of(self.job.cache))

    async def drive(self) -> None:
        """Until every partition has a result."""
        scheduler = self.scheduler
        while not scheduler.is_done:
            if (view := self.grid.view()) is not None:
                self._schedule(view)
            if self.job.settings.shows_progress:
                self.tell_caller(Progress(*scheduler.progress))
            if self._tasks:
                first = asyncio.FIRST_COMPLETED
                await asyncio.wait(self._tasks.values(), timeout=_REPLAN_S, return_when=first)
            else:
                self._stalls.note_trouble("no node can take its tasks", time.monotonic())
                await asyncio.sleep(_REPLAN_S)
            for attempt, task in list(self._tasks.items()):
                if task.done():
                    self._on_outcome(attempt, self._tasks.pop(attempt).result())
            self._forget_voided()

    def _schedule(self, view: View) -> None:
        scheduler, workers = self.scheduler, {m.id: m.workers for m in view.members}
        self._names.update((member.id, member.name) for member in view.members)
        standing = scheduler.standing
        scheduler.take_stock(workers)
        if lost := standing - scheduler.standing:
            self.note_setback("its work keeps being lost with the nodes that hold it", lost)
        self._stalls.note_progress(sum(done for done, _ in scheduler.phases.values()))
        self._forget_voided()
        holders = {}
        if isinstance(self.job.input, FromFiles):
            holders = dict.fromkeys(scheduler.unmapped, view.ids)
        elif scheduler.unmapped:
            slots = view.slots_of(self._input(view))
            self.grid.check_segments(view, self.job.cache, scheduler.unmapped)
            holders = {
                segment: view.placement.holders[slots[segment]] for segment in scheduler.unmapped
            }
        for attempt in scheduler.plan(workers, holders, time.monotonic()):
            self.counters["gridnode.backup_tasks"] += attempt.is_backup
            self._timeline.start(attempt, self._names[attempt.node])
            if self._crashes.careful:
                self._careful.add(attempt)
            order = RunTask(
                job=self.job.id,
                attempt=attempt.number,
                phase=attempt.phase,
                segments=attempt.segments,
                partition=attempt.partition,
                sources=[(output.node, output.number) for output in attempt.sources],
                careful=self._crashes.careful,
                skip=self._crashes.skip[attempt.phase],
            )
            self._tasks[attempt] = asyncio.create_task(self.run_on(attempt.node, order))

    async def run_on(self, node: int, order: RunTask) -> Message | None:
        """None if the node was out of reach, or has lost touch with the job."""
        if node not in self._enlisted:
            order.plan = self.plan
            self._enlisted.add(node)
            self._involved.add(node)
        try:
            outcome = await self.grid.request(node, order)
            if isinstance(outcome, Failure):
                raise outcome.error()
        except (LinkError, NoQuorumError):
            self._enlisted.discard(node)
            return None
        except asyncio.CancelledError:
            if order.plan is not None:
                self._enlisted.discard(node)  # it may never have looked at the order
            raise
        return outcome

    def _on_outcome(self, attempt: Attempt, outcome: Message | None) -> None:
        scheduler, now = self.scheduler, time.monotonic()
        if attempt not in scheduler.running:
            return
        self._timeline.end(attempt, "done" if isinstance(outcome, TaskDone) else "failed")
        if isinstance(outcome, TaskRaised):
            if attempt in self._careful or not outcome.summary.startswith("UnsupportedKeyError"):
                raise UserCodeError(outcome)
            # Keys are checked in bulk, so it takes a careful run to find the record and the line.
            self._crashes.careful = True
        name = self._names[attempt.node]
        if isinstance(outcome, TaskDone):
            if attempt.phase == "map" and not outcome.segments:
                self._stalls.note_trouble(f"node {name} does not hold its segments", now)
            for _, data in outcome.last_chunks:
                self.tell_caller(ResultChunk(self.job.id, attempt.number, data))
            outcome.last_chunks = []
            self._reports[attempt] = name, outcome
            scheduler.finished(attempt, outcome.segments, outcome.seconds, now)
            if outcome.skipped:
                self.summary()  # raises if there are too many
            return
        if isinstance(outcome, WorkerDied):
            self._crashes.note(attempt.phase, outcome, attempt in self._careful)
            self.counters["gridnode.retries"] += 1  # no stall: deaths have limits of their own
        elif isinstance(outcome, OutputLost):
            scheduler.output_lost(outcome.attempt)
            self.note_setback(f"node {name} cannot fetch the other nodes' map output")
        else:
            self.note_setback(f"node {name} cannot be reached from node {self.grid.me.name}")
        scheduler.failed(attempt, now)

    def note_setback(self, trouble: str, tasks: int = 1) -> None:
        self.counters["gridnode.retries"] += tasks
        self._stalls.note_trouble(trouble, time.monotonic())

    def _forget_voided(self) -> None:
        while self.scheduler.voided:
            attempt = self.scheduler.voided.pop()
            if task := self._tasks.pop(attempt, None):
                task.cancel()
                self._background(asyncio.wait([task]))
            self._reports.pop(attempt, None)
            self._timeline.end(attempt, "discarded")
            if attempt.phase == "reduce":
                self.tell_caller(Discard(attempt.number))
            self._background(self._ask(attempt.node, DropOutput(self.job.id, attempt.number)))

    def wants_results_of(self, number: int) -> bool:
        return any(attempt.number == number for attempt in self.scheduler.running)

    async def _ask(self, node: int, message: Message) -> Message | None:
        with contextlib.suppress(LinkError):
            return await self.grid.request(node, message)

    async def _release(self) -> list[Message | None]:
        tasks, self._tasks = list(self._tasks.values()), {}
        nodes, self._involved = self._involved, set()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        return await asyncio.gather(*(self._ask(node, Release(self.job.id)) for node in nodes))

    async def finish(self) -> None:
        """Wait for the nodes to let go only where the caller could tell the difference."""
        if self.job.settings.runs_cleanup or self.job.settings.distribute:
            for outcome in await self._release():
                if isinstance(outcome, TaskRaised):
                    raise UserCodeError(outcome)
                if isinstance(outcome, TaskDone):
                    self.counters.update(outcome.counters)

    def abandon(self) -> None:
        self._background(self._release())

    def summary(self, is_checked: bool = True) -> JobDone:
        tally, results = (
            Tally(self.job.settings.skip_limit if is_checked else sys.maxsize),
            self.scheduler.results,
        )
        tally.done.counters.update(self.counters)
        for attempt in [*self.scheduler.outputs, *results.values()]:
            tally.add(*self._reports[attempt])
        tally.done.attempts = [results[partition].number for partition in sorted(results)]
        return tally.done
