"""A node's share of one job, whoever its master is."""

import asyncio
import contextlib
import functools
import logging
from collections import Counter
from collections.abc import Callable

import msgspec

from ...transport.encoding.batch import Batch
from ...transport.encoding.keys import keys_by_segment
from ...transport.errors import GridError, LinkError
from ...transport.wire.frames import Done, Failure, Message, expect
from ...transport.wire.link import Handler, Link
from ..grid import Grid
from ..messages.caller import Printed, ReadSplit, ResultChunk, SplitData
from ..messages.status import ShuffleSize
from ..messages.tasks import (
    FetchChunks,
    OutputLost,
    Release,
    RunTask,
    StageOutput,
    TaskDone,
    TaskRaised,
)
from ..messages.worker import Chunks, NextInput, PutChunks
from ..spec import FromCache, Plan, ToCache
from .inputs import Feed, SourceLostError, map_feed, read_segments, reduce_feed
from .pool import Pool
from .process import WorkerProcess
from .shuffle import ShuffleSpace, ShuffleStore
from .side_file_cache import FileCache

log = logging.getLogger("gridnode")

MAX_PRINTED_CHARACTERS = 256 << 10
_STAGED_AT_ONCE = 3


class JobAgent:
    def __init__(
        self,
        plan: Plan,
        grid: Grid,
        pool: Pool,
        space: ShuffleSpace,
        files: FileCache,
        tell_master: Callable[[Printed], None],
        serve_cache: Handler,
    ) -> None:
        self.job = plan.job
        self._plan = plan
        self._outputs = ShuffleStore(space)
        self._grid, self._pool, self._files = grid, pool, files
        self._tell_master, self._serve_cache = tell_master, serve_cache
        self._paths: dict[str, str] = {}
        self._printed = 0
        self._staging_turns = asyncio.Semaphore(_STAGED_AT_ONCE)
        self._is_released = False
        view = grid.view()
        neighbours = [m for m in (view.members if view else [grid.me]) if m.host == grid.me.host]
        self._threads = pool.threads_each(sum(member.workers for member in neighbours))
        self._selection = None
        if isinstance(plan.job.input, FromCache) and plan.job.input.keys is not None:
            self._selection = keys_by_segment(plan.job.input.keys, plan.segments)

    async def run(self, order: RunTask) -> Message:
        counters: Counter[str] = Counter()
        ask_master = functools.partial(self._grid.request, self._plan.master)
        for file in self.job.code.files:
            if file.name not in self._paths:
                path = await self._files.acquire(file, self.job.id, ask_master)
                self._paths[file.name] = str(path)
        if order.phase == "map" and isinstance(self.job.input, FromCache):
            await self._grid.wait_for_view(self._plan.view)
            source = map_feed(read_segments(self._grid, self.job, order.segments, self._selection))
        else:
            source = reduce_feed(self._grid, order)  # empty unless it is a reduce task
        self._outputs.begin(order.attempt)
        outcome = None
        try:
            async with contextlib.aclosing(source):
                order.first = await anext(source)
                outcome = await self._run_in_worker(order, source, counters)
            if isinstance(outcome, TaskDone):
                if self._keeps_output(order):
                    await self._put(order, outcome.last_chunks, counters)
                    outcome.last_chunks = []
                for name, count in counters.items():
                    outcome.counters[name] = outcome.counters.get(name, 0) + count
            return outcome
        except SourceLostError as lost:
            return OutputLost(lost.attempt)
        finally:
            if not isinstance(outcome, TaskDone) or self._is_released:
                self._outputs.drop(order.attempt)

    def _keeps_output(self, order: RunTask) -> bool:
        return order.phase == "map" or isinstance(self.job.output, ToCache)

    async def _put(
        self, order: RunTask, chunks: list[tuple[int, bytes]], counters: Counter[str]
    ) -> None:
        if self._keeps_output(order):
            counters["gridnode.spilled_bytes"] += await self._outputs.add(order.attempt, chunks)
            return
        for _, data in chunks:
            chunk = ResultChunk(order.job, order.attempt, data)
            expect(await self._grid.request(self._plan.master, chunk), Done)

    async def _run_in_worker(self, order: RunTask, source: Feed, counters: Counter[str]) -> Message:
        troubles: list[Exception] = []
        helping: set[asyncio.Task[object]] = set()

        async def help_with(request: NextInput | ReadSplit | PutChunks) -> Message:
            task = asyncio.current_task()
            assert task is not None
            helping.add(task)
            try:
                if isinstance(request, NextInput):
                    return await anext(source)
                if isinstance(request, ReadSplit):
                    return expect(await self._grid.request(self._plan.master, request), SplitData)
                await self._put(order, request.chunks, counters)
                return Done()
            except (GridError, SourceLostError) as trouble:
                # The worker winds the task up, but its account of the error would blame the user.
                troubles.append(trouble)
                return Failure("JobError", "the task was stopped")
            finally:
                helping.discard(task)

        def on_request(link: Link, call: int, request: Message) -> None:
            if isinstance(request, NextInput | ReadSplit | PutChunks):
                link.serve(call, help_with(request))
            else:
                self._serve_cache(link, call, request)

        try:
            async with self._pool.worker(self.job.share, self.job.depth) as worker:
                worker.on_request, worker.on_line = on_request, self._print
                outcome = await self._ask(worker, order)
        finally:
            for task in helping:
                task.cancel()
            if helping:
                await asyncio.wait(helping)  # the source cannot be closed while one is in it
        if troubles:
            raise troubles[0]
        return outcome

    async def _ask(self, worker: WorkerProcess, order: RunTask) -> Message:
        life = self._pool.workers[worker]
        order.plan = None
        if order.job not in worker.jobs:
            worker.jobs.add(order.job)
            job = self.job.for_worker()
            order.plan, order.paths = msgspec.structs.replace(self._plan, job=job), self._paths
            order.threads = self._threads
        try:
            outcome = await worker.link.request(order)
        except LinkError:
            return await asyncio.shield(life)
        worker.read_output(to_the_end=True)
        return outcome

    def _print(self, text: str) -> None:
        room = MAX_PRINTED_CHARACTERS - self._printed
        if room < 0:
            return
        self._printed += len(text) + 1
        if self._printed > MAX_PRINTED_CHARACTERS:
            text = text[:room] + "\n(the rest of this job's output on this node is dropped)"
        for line in text.split("\n"):
            log.info("job %s: %s", self.job.id, line)
        self._tell_master(Printed(self.job.id, self._grid.me.name, text))

    async def fetch(self, request: FetchChunks) -> Chunks | OutputLost:
        # Missing is not empty: an attempt that is not here must not pass for one with no chunks.
        if request.attempt not in self._outputs:
            return OutputLost(request.attempt)
        return await self._outputs.read(request.attempt, request.partition, request.start)

    def drop_output(self, attempt: int) -> None:
        self._outputs.drop(attempt)

    def drop_outputs(self) -> None:
        self._outputs.drop_all()

    def shuffle_sizes(self) -> list[ShuffleSize]:
        return [
            ShuffleSize(self.job.temporary_cache, self.job.id, attempt, partition, size)
            for attempt, partition, size in self._outputs.sizes()
        ]

    async def stage(self, order: StageOutput) -> Message:
        async with self._staging_turns:
            return await self._stage(order)

    async def _stage(self, order: StageOutput) -> Message:
        start, is_last = 0, False
        while not is_last:
            if order.attempt not in self._outputs:
                return OutputLost(order.attempt)
            some = await self._outputs.read(order.attempt, 0, start)
            for chunk in some.chunks:
                by_segment = msgspec.msgpack.decode(chunk, type=dict[int, Batch])
                await self._grid.write(order.staging, by_segment)
            start, is_last = start + len(some.chunks), some.is_last
        return Done()

    async def release(self) -> Message:
        """Free everything, and run `cleanup` in each worker that has the job."""
        self._is_released = True
        self._outputs.drop_all()
        workers = [worker for worker in self._pool.workers if self.job.id in worker.jobs]
        counters: Counter[str] = Counter()
        try:
            outcomes = await asyncio.gather(*map(self._release_worker, workers))
        finally:
            self._files.release(self.job.id)
        for outcome in outcomes:
            if isinstance(outcome, TaskRaised):
                return outcome
            if isinstance(outcome, TaskDone):
                counters.update(outcome.counters)
        return TaskDone([], dict(counters), [], [])

    async def _release_worker(self, worker: WorkerProcess) -> Message:
        worker.jobs.discard(self.job.id)
        try:
            if not self.job.settings.runs_cleanup:
                return await worker.link.request(Release(self.job.id))
            async with self._pool.worker(self.job.share, self.job.depth, worker):
                worker.on_line = self._print
                outcome = await worker.link.request(Release(self.job.id))
                worker.read_output(to_the_end=True)
                return outcome
        except LinkError:
            return Done()  # a worker that is gone has nothing left to clean up
