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
from ..messages.tasks import OutputLost, Release, RunTask, StageOutput, TaskDone, TaskRaised
from ..messages.worker import NextInput, PutChunks
from ..spec import FromCache, Plan, ToCache
from .inputs import Feed, SourceLostError, map_feed, read_segments, reduce_feed
from .pool import Pool
from .process import WorkerProcess
from .shuffle import Blocks, BlockSpace
from .side_file_cache import FileCache

log = logging.getLogger("gridnode")

MAX_PRINTED_CHARACTERS = 256 << 10
_STAGED_AT_ONCE = 3


class Runner:
    def __init__(
        self,
        plan: Plan,
        grid: Grid,
        pool: Pool,
        space: BlockSpace,
        files: FileCache,
        tell_master: Callable[[Printed], None],
        serve_cache: Handler,
    ) -> None:
        self.plan, self.blocks = plan, Blocks(space)
        self._grid, self._pool, self._files = grid, pool, files
        self._tell_master, self._serve_cache = tell_master, serve_cache
        self._job = plan.job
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
        ask_master = functools.partial(self._grid.request, self.plan.master)
        for file in self._job.code.files:
            if file.name not in self._paths:
                path = await self._files.acquire(file, self._job.id, ask_master)
                self._paths[file.name] = str(path)
        if order.phase == "map" and isinstance(self._job.input, FromCache):
            await self._grid.wait_for_view(self.plan.view)
            source = map_feed(read_segments(self._grid, self._job, order.segments, self._selection))
        else:
            source = reduce_feed(self._grid, order)  # empty unless it is a reduce task
        self.blocks.begin(order.attempt)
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
                self.blocks.drop(order.attempt)

    def _keeps_output(self, order: RunTask) -> bool:
        return order.phase == "map" or isinstance(self._job.output, ToCache)

    async def _put(
        self, order: RunTask, chunks: list[tuple[int, bytes]], counters: Counter[str]
    ) -> None:
        if self._keeps_output(order):
            counters["gridnode.spilled_bytes"] += await self.blocks.add(order.attempt, chunks)
            return
        for _, data in chunks:
            chunk = ResultChunk(order.job, order.attempt, data)
            expect(await self._grid.request(self.plan.master, chunk), Done)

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
                    return expect(await self._grid.request(self.plan.master, request), SplitData)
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
            async with self._pool.worker(self._job.share, self._job.depth) as worker:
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
            job = self._job.for_worker()
            order.plan, order.paths = msgspec.structs.replace(self.plan, job=job), self._paths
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
            log.info("job %s: %s", self._job.id, line)
        self._tell_master(Printed(self._job.id, self._grid.me.name, text))

    async def stage(self, order: StageOutput) -> Message:
        async with self._staging_turns:
            return await self._stage(order)

    async def _stage(self, order: StageOutput) -> Message:
        start, is_last = 0, False
        while not is_last:
            if order.attempt not in self.blocks:
                return OutputLost(order.attempt)
            some = await self.blocks.read(order.attempt, 0, start)
            for chunk in some.chunks:
                by_segment = msgspec.msgpack.decode(chunk, type=dict[int, Batch])
                await self._grid.write(order.staging, by_segment)
            start, is_last = start + len(some.chunks), some.is_last
        return Done()

    async def release(self) -> Message:
        """Free everything, and run `cleanup` in each worker that has the job."""
        self._is_released = True
        self.blocks.drop_all()
        workers = [worker for worker in self._pool.workers if self._job.id in worker.jobs]
        counters: Counter[str] = Counter()
        try:
            outcomes = await asyncio.gather(*map(self._release_worker, workers))
        finally:
            self._files.release(self._job.id)
        for outcome in outcomes:
            if isinstance(outcome, TaskRaised):
                return outcome
            if isinstance(outcome, TaskDone):
                counters.update(outcome.counters)
        return TaskDone([], dict(counters), [], [])

    async def _release_worker(self, worker: WorkerProcess) -> Message:
        worker.jobs.discard(self._job.id)
        try:
            if not self._job.settings.runs_cleanup:
                return await worker.link.request(Release(self._job.id))
            async with self._pool.worker(self._job.share, self._job.depth, worker):
                worker.on_line = self._print
                outcome = await worker.link.request(Release(self._job.id))
                worker.read_output(to_the_end=True)
                return outcome
        except LinkError:
            return Done()  # a worker that is gone has nothing left to clean up
