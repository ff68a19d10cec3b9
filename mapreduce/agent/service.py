"""MapReduce in one node: the jobs that it is master of, and those that it works for."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, NamedTuple

from ...transport.errors import (
    GridError,
    JobCancelledError,
    JobError,
    LimitError,
    LinkError,
    printable,
)
from ...transport.wire.frames import Done, Message
from ...transport.wire.hello import VERSION
from ...transport.wire.link import Handler, Link
from ..failures import TaskError, error_text
from ..fills import OccupiedError
from ..grid import Grid
from ..master.base import Master
from ..master.calls import CallBalancer, CallMaster
from ..master.driver import MasterDriver
from ..master.job import JobMaster
from ..messages.caller import JobDone, Printed, PutMemo, ReadFile, ReadSplit, ResultChunk
from ..messages.status import (
    Activity,
    CancelJob,
    Cancellation,
    JobState,
    ListActivity,
    SampleTasks,
    ShuffleSize,
)
from ..messages.tasks import DropOutput, FetchChunks, OutputLost, Release, RunTask, StageOutput
from ..spec import JobSpec
from .chronicle import Chronicle, Question
from .job import JobAgent
from .pool import Pool
from .process import WorkerSetup
from .shuffle import ShuffleSpace
from .side_file_cache import FileCache
from .story import Story

log = logging.getLogger("gridnode")

MAX_JOBS = 1000


class _Led(NamedTuple):
    """A job that this node is master of."""

    driver: MasterDriver
    work: asyncio.Task[JobDone]


class _Served(NamedTuple):
    """A job that this node runs tasks of."""

    agent: JobAgent
    link: Link | None  # from its master; None if that is this node


class Service:
    def __init__(
        self,
        grid: Grid,
        setup: WorkerSetup,
        side_file_bytes: int,
        serve_cache: Handler,
        history_folder: Path | None,
    ) -> None:
        self.pool, self.chronicle = Pool(setup), Chronicle(grid, history_folder, self._background)
        self._grid, self._serve_cache = grid, serve_cache
        self._space = ShuffleSpace(setup.budget_bytes, setup.spill_folder, setup.node_name)
        self._files = FileCache(setup.scratch / "files", side_file_bytes, setup.node_name)
        self._balancer = CallBalancer()
        self._led: dict[str, _Led] = {}
        self._served: dict[str, _Served] = {}
        self._chores: set[asyncio.Task[Any]] = set()

    @property
    def running(self) -> int:
        return len(self._led) + len(self.chronicle.delivering())

    def set_budget(self, budget_bytes: int) -> None:
        """For each worker from its next task on, and for the shuffle's next chunks."""
        self._space.set_limit(budget_bytes)
        self.pool.budget_bytes = budget_bytes

    def tick(self) -> None:
        self.pool.tick()
        self._files.drop_idle_values()
        self._drop_orphans()
        self.chronicle.tick()

    async def handle(self, message: Message, link: Link | None) -> Message:
        """A request from another node, or with no link from this one."""
        match message:
            case RunTask():
                return await self._agent_for(message, link).run(message)
            case FetchChunks() | StageOutput() if message.job not in self._served:
                return OutputLost(message.attempt)
            case FetchChunks(job):
                return await self._served[job].agent.fetch(message)
            case StageOutput(job):
                return await self._served[job].agent.stage(message)
            case DropOutput(job, attempt) if job in self._served:
                self._served[job].agent.drop_output(attempt)
            case Release(job) if job in self._served:
                return await self._release(self._served.pop(job).agent)
            case ResultChunk() | ReadSplit() | PutMemo() if message.job not in self._led:
                raise LinkError("the job is over")
            case ResultChunk(job):
                await self._led[job].driver.forward_result(message)
            case ReadSplit(job) | PutMemo(job):
                return await self._led[job].driver.ask_caller(message)
            case ReadFile():
                return await self._files.read(message)
            case ListActivity():
                return self._activity()
            case SampleTasks(job) if job in self._served:
                return await self._served[job].agent.sample()
            case _ if isinstance(message, Question):
                return self.chronicle.answer(message)
            case CancelJob(job):
                return self._cancel(job)
        return Done()

    async def close(self) -> None:
        for task in [*self._chores, *(led.work for led in self._led.values())]:
            task.cancel()
        await self.pool.close()

    # As a master

    async def lead(self, job: JobSpec, caller: Link, call: int) -> Message:
        """Cancelled when the caller's link closes."""
        if job.code.python != VERSION.python:
            raise JobError(
                f"this process runs Python {job.code.python}, and the cluster {VERSION.python}; "
                "jobs, streams and executors send code as bytecode, so they need the cluster's "
                "version. Caches work with either"
            )
        if len(self._led) >= MAX_JOBS:
            raise LimitError(f"node {self._grid.me.name} is running {MAX_JOBS} jobs already")
        master = self._master_for(job)
        if isinstance(master, JobMaster):
            self.chronicle.begin(Story(master, self._grid.me.id, caller))
        driver = MasterDriver(master, self._grid, caller, call, self._background)
        work = asyncio.create_task(self._fetch_and_run(driver))
        self._led[job.id] = _Led(driver, work)
        state: JobState = "failed"
        reason = ""
        try:
            done = await work
            state = "delivering"
            return done
        except TaskError as error:
            reason = error_text(error.raised, has_sources=False)
            return error.raised
        except OccupiedError as error:
            reason = "the destination cache is not empty, or has some of the keys"
            return error.occupied
        except GridError as error:
            reason = printable(str(error))
            raise
        except asyncio.CancelledError:
            state, reason = (
                "cancelled",
                "its caller went" if caller.closed else "by gridnode cancel",
            )
            if caller.closed:
                raise
            raise JobCancelledError(f"the job {job.id} was cancelled") from None
        finally:
            del self._led[job.id]
            driver.close()
            self._files.release(_as_master(job))
            self.chronicle.end(job.id, state, reason)

    def _master_for(self, job: JobSpec) -> Master:
        if job.call:
            return CallMaster(job, self._grid.me, self._balancer, time.monotonic())
        return JobMaster(job, self._grid.me, self._grid.patience_s, time.monotonic())

    async def _fetch_and_run(self, driver: MasterDriver) -> JobDone:
        for file in driver.job.code.files:  # the other nodes get them from here
            await self._files.acquire(file, _as_master(driver.job), driver.ask_caller)
        return await driver.run()

    def on_printed(self, printed: Printed) -> None:
        if printed.job in self._led:
            self._led[printed.job].driver.tell_caller(printed)

    def _cancel(self, job: str) -> Cancellation:
        if job not in self._led:
            return Cancellation("too late" if self.chronicle.is_delivering(job) else "not here")
        driver, work = self._led[job]
        # The commit may take effect whatever is done now, and the caller must hear the truth.
        if driver.is_committing:
            return Cancellation("too late")
        return Cancellation("cancelled" if work.cancel() else "not here")

    # As an agent

    def _agent_for(self, order: RunTask, link: Link | None) -> JobAgent:
        self._drop_orphans()
        if order.job not in self._served:
            if order.plan is None:
                raise LinkError("this node has lost touch with the job")
            agent = JobAgent(
                order.plan,
                self._grid,
                self.pool,
                self._space,
                self._files,
                tell_master=link.notify if link else self.on_printed,
                serve_cache=self._serve_cache,
            )
            self._served[order.job] = _Served(agent, link)
        return self._served[order.job].agent

    def _drop_orphans(self) -> None:
        # A job lives here only as long as the link from its master, which may have died.
        for job, (agent, link) in list(self._served.items()):
            if link is not None and link.closed:
                del self._served[job]
                self._background(agent.release())

    async def _release(self, agent: JobAgent) -> Message:
        """It goes on even if the master stops waiting."""
        release = asyncio.create_task(agent.release())
        self._background(asyncio.wait([release]))
        if agent.job.settings.runs_cleanup:
            return await asyncio.shield(release)
        agent.drop_outputs()  # before the reply, after which a caller may look for them
        return Done()

    def _activity(self) -> Activity:
        shuffle: list[ShuffleSize] = []
        for agent, _ in self._served.values():
            if agent.job.settings.distribute:
                shuffle += agent.shuffle_sizes()
        running = [led.driver.status() for led in self._led.values()]
        return Activity(running + self.chronicle.delivering(), shuffle)

    # Work that nobody waits for

    def _background(self, chore: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chore_done)

    def _chore_done(self, task: asyncio.Task[Any]) -> None:
        self._chores.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("tidying up after a job failed", exc_info=error)


def _as_master(job: JobSpec) -> str:
    """The side files' user, apart from the job's agent on this node, which lets go earlier."""
    return f"master of {job.id}"
