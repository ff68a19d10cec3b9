"""MapReduce in one node: the jobs that it is master of, and those that it works for."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from ...transport.errors import GridError, JobCancelledError, LimitError, LinkError, printable
from ...transport.wire.frames import Done, Message
from ...transport.wire.link import Handler, Link
from ..failures import error_text
from ..fills import OccupiedError
from ..grid import Grid
from ..master.calls import Calls
from ..master.history import JobLog
from ..master.job import Master, UserCodeError
from ..master.storing import store
from ..messages.caller import Printed, ReadFile, ReadSplit, ResultChunk
from ..messages.status import (
    Activity,
    CancelJob,
    Cancellation,
    JobReports,
    ListActivity,
    ListReports,
)
from ..messages.tasks import DropOutput, FetchChunks, OutputLost, Release, RunTask, StageOutput
from ..spec import Call, JobSpec, ToCache
from .job import Runner
from .pool import Pool
from .process import WorkerSetup
from .shuffle import BlockSpace
from .side_file_cache import FileCache

log = logging.getLogger("gridnode")

MAX_JOBS = 1000
_REPORTS = 30


class Service:
    def __init__(
        self, grid: Grid, setup: WorkerSetup, side_file_bytes: int, serve_cache: Handler
    ) -> None:
        self.pool, self.log = Pool(setup), JobLog()
        self._grid, self._serve_cache = grid, serve_cache
        self._space = BlockSpace(setup.budget_bytes, setup.spill_folder, setup.node_name)
        self._files = FileCache(setup.scratch / "files", side_file_bytes, setup.node_name)
        self._calls = Calls()
        self._masters: dict[str, tuple[Master, asyncio.Task[Message]]] = {}
        self._runners: dict[str, tuple[Runner, Link | None]] = {}
        self._chores: set[asyncio.Task[Any]] = set()

    @property
    def running(self) -> int:
        return len(self._masters)

    def _background(self, chore: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chore_done)

    def _chore_done(self, task: asyncio.Task[Any]) -> None:
        self._chores.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("tidying up after a job failed", exc_info=error)

    def tick(self) -> None:
        self.pool.tick()
        self._drop_orphans()

    def _drop_orphans(self) -> None:
        # A job lives here only as long as the link from its master, which may have died.
        for job, (runner, link) in list(self._runners.items()):
            if link is not None and link.closed:
                del self._runners[job]
                self._background(runner.release())

    async def lead(self, job: JobSpec, caller: Link, call: int) -> Message:
        """Cancelled when the caller's link closes."""
        if len(self._masters) >= MAX_JOBS:
            raise LimitError(f"node {self._grid.me.name} is running {MAX_JOBS} jobs already")
        master = Master(job, self._grid, caller, call, self._background)
        work = asyncio.create_task(self._run(master))
        self._masters[job.id] = master, work
        state, story = "failed", ""
        try:
            outcome, state = await work, "succeeded"
            return outcome
        except UserCodeError as error:
            story = error_text(error.raised, has_sources=False)
            return error.raised
        except OccupiedError as error:
            story = "the target cache is not empty, or has some of the keys"
            return error.occupied
        except GridError as error:
            story = printable(str(error))
            raise
        except asyncio.CancelledError:
            state = "cancelled"
            if caller.closed:
                raise
            raise JobCancelledError(f"the job {job.id} was cancelled") from None
        finally:
            if not isinstance(job.input, Call) and not job.settings.sample:
                self.log.outcomes[state] += 1
                self.log.recent.append(master.report(state, story))
            del self._masters[job.id]
            master.abandon()
            self._files.release(f"master of {job.id}")

    async def _run(self, master: Master) -> Message:
        job = master.job
        for file in job.code.files:
            await self._files.acquire(file, f"master of {job.id}", master.caller.request)
        if isinstance(job.input, Call):
            return await self._calls.run(master, job.input)
        await master.prepare()
        if isinstance(job.output, ToCache):
            return await store(master, job.output.fill)
        await master.drive()
        await master.finish()
        return master.summary()

    def on_printed(self, printed: Printed) -> None:
        if printed.job in self._masters:
            self._masters[printed.job][0].tell_caller(printed)

    async def handle(self, message: Message, link: Link | None) -> Message:
        """A request from another node, or with no link from this one."""
        match message:
            case RunTask():
                return await self._runner_for(message, link).run(message)
            case FetchChunks(job, attempt, partition, start):
                if job not in self._runners or attempt not in self._runners[job][0].blocks:
                    return OutputLost(attempt)
                return await self._runners[job][0].blocks.read(attempt, partition, start)
            case ResultChunk(job, attempt) if job in self._masters:
                master = self._masters[job][0]
                if master.wants_results_of(attempt):
                    master.tell_caller(message)
                    await master.caller.drain()
            case ReadSplit(job) if job in self._masters:
                return await self._masters[job][0].caller.request(message)
            case ResultChunk() | ReadSplit():
                raise LinkError("the job is over")
            case StageOutput(job, attempt):
                if job not in self._runners:
                    return OutputLost(attempt)
                return await self._runners[job][0].stage(message)
            case DropOutput(job, attempt) if job in self._runners:
                self._runners[job][0].blocks.drop(attempt)
            case Release(job) if job in self._runners:
                runner, _ = self._runners.pop(job)
                release = asyncio.ensure_future(runner.release())
                self._background(asyncio.wait([release]))
                if runner.plan.job.settings.runs_cleanup:
                    return await asyncio.shield(release)
                runner.blocks.drop_all()
            case ReadFile():
                return await self._files.read(message)
            case ListActivity():
                return self._activity()
            case ListReports():
                running = [
                    master.report()
                    for master, _ in self._masters.values()
                    if not isinstance(master.job.input, Call)
                ]
                return JobReports([*running[:_REPORTS], *self.log.recent])
            case CancelJob(job):
                return self._cancel(job)
        return Done()

    def _cancel(self, job: str) -> Cancellation:
        if job not in self._masters:
            return Cancellation("not here")
        master, work = self._masters[job]
        if master.is_committing:
            return Cancellation("too late")
        return Cancellation("cancelled" if work.cancel() else "not here")

    def _runner_for(self, order: RunTask, link: Link | None) -> Runner:
        self._drop_orphans()
        if order.job not in self._runners:
            if order.plan is None:
                raise LinkError("this node has lost touch with the job")
            tell = link.notify if link else self.on_printed
            parts = self._grid, self.pool, self._space, self._files, tell, self._serve_cache
            self._runners[order.job] = Runner(order.plan, *parts), link
        return self._runners[order.job][0]

    def _activity(self) -> Activity:
        blocks = [
            (runner.plan.job.temporary_cache, job, *block)
            for job, (runner, _) in self._runners.items()
            if runner.plan.job.settings.distribute
            for block in runner.blocks.sizes()
        ]
        return Activity([master.status() for master, _ in self._masters.values()], blocks)

    async def close(self) -> None:
        for task in [*self._chores, *(work for _, work in self._masters.values())]:
            task.cancel()
        await self.pool.close()
