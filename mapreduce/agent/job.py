"""A node's share of one job, whoever its master is."""

import asyncio
import contextlib
import functools
import itertools
import logging
from collections import Counter
from collections.abc import Callable

import msgspec

from ...transport.encoding.batch import Batch
from ...transport.encoding.keys import keys_by_segment
from ...transport.errors import LinkError
from ...transport.host.boot import boot_id
from ...transport.wire.frames import Done, Message, expect
from ...transport.wire.link import Handler
from ..grid import Grid
from ..messages.caller import Printed, ResultChunk
from ..messages.status import ShuffleSize, TaskSample, TaskSamples
from ..messages.tasks import (
    FetchChunks,
    JobSetup,
    OutputLost,
    Release,
    RunTask,
    StageOutput,
    TaskDone,
    TaskRaised,
    WorkerTask,
)
from ..messages.worker import Chunks, Extent, Parcel
from ..spec import TO_ALL, FromCache, Plan, ToCache
from .broadcasts import Broadcasts
from .errands import Errands
from .feeds import Feed, OutputLostError, fetch, map_feed, read_segments, shuffle_feed
from .pool import Pool
from .process import WorkerProcess
from .shuffle import ShuffleSpace, ShuffleStore
from .side_file_cache import FileCache

log = logging.getLogger("gridnode")

MAX_PRINTED_CHARACTERS = 256 << 10
_STAGED_AT_ONCE = 3


def _workers_on_host(grid: Grid) -> int:
    view = grid.view()
    if view is None:
        return grid.me.workers
    return sum(member.workers for member in view.members if member.host == grid.me.host)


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
        self._paths: dict[str, str] = {}  # of the side files, by name
        self._printed = 0  # characters
        self._tasks: dict[int, tuple[RunTask, WorkerProcess | None]] = {}  # by attempt
        self._staging_turns = asyncio.Semaphore(_STAGED_AT_ONCE)
        self._is_released = False
        self._threads = pool.threads_each(_workers_on_host(grid))
        self._fetch = functools.partial(fetch, grid)
        self._broadcasts = Broadcasts(space, self._fetch)
        self._selections = {
            number: keys_by_segment(source.keys, plan.segment_counts[source.cache])
            for number, source in enumerate(stage.source for stage in plan.job.stages)
            if isinstance(source, FromCache) and source.keys is not None
        }

    async def run(self, order: RunTask) -> Message:
        self._tasks[order.attempt] = order, None
        try:
            return await self._run(order)
        finally:
            del self._tasks[order.attempt]

    async def sample(self) -> TaskSamples:
        async def sample(order: RunTask, worker: WorkerProcess | None) -> TaskSample:
            waiting = TaskSample(component="waiting for a worker, or for its input")
            found = await worker.sample() if worker else waiting
            found.node, found.attempt = self._grid.me.name, order.attempt
            found.stage = self.job.stages[order.stage].name
            return found

        return TaskSamples(await asyncio.gather(*itertools.starmap(sample, self._tasks.values())))

    async def _run(self, order: RunTask) -> Message:
        await self._fetch_side_files()
        feeds = await self._feeds_for(order)
        self._outputs.begin(order.attempt)
        is_kept = False
        try:
            async with contextlib.AsyncExitStack() as stack:
                for feed in feeds.values():
                    stack.push_async_callback(feed.aclose)
                outcome = await self._run_in_worker(order, feeds)
            if isinstance(outcome, TaskDone):
                await self._complete(order, outcome)
                is_kept = not self._is_released  # after a release, nobody would ever drop it
            return outcome
        except OutputLostError as lost:
            return OutputLost(lost.attempt)
        finally:
            if not is_kept:
                self._outputs.drop(order.attempt)

    async def _ask_master(self, message: Message) -> Message:
        return await self._grid.request(self._plan.master, message)

    async def _fetch_side_files(self) -> None:
        for file in self.job.code.files:
            if file.name not in self._paths:
                path = await self._files.acquire(file, self.job.id, self._ask_master)
                self._paths[file.name] = str(path)

    async def _feeds_for(self, order: RunTask) -> dict[int | None, Feed]:
        """By the index of each input, and under None a cache's entries."""
        feeds: dict[int | None, Feed] = {}
        if isinstance(source := self.job.stages[order.stage].source, FromCache):
            # In an earlier view, this node's copy may lack writes from before the job.
            await self._grid.wait_for_view(self._plan.view)
            selection = self._selections.get(order.stage)
            read = read_segments(self._grid, self.job, source.cache, order.segments, selection)
            feeds[None] = map_feed(read)
        for index, given in enumerate(order.inputs):
            fetch_from = self._broadcasts.fetch if given.partition == TO_ALL else self._fetch
            feeds[index] = shuffle_feed(fetch_from, order.job, given)
        return feeds

    def _keeps_output(self, order: RunTask) -> bool:
        """If not, it goes to the master, and on to the caller."""
        return not self.job.is_final(order.stage) or isinstance(self.job.output, ToCache)

    async def _complete(self, order: RunTask, done: TaskDone) -> None:
        if self._keeps_output(order):
            await self._put(order, done.last_chunks)
            done.last_chunks, name = [], "gridnode.spilled_bytes"
            spilled = self._outputs.spilled_bytes(order.attempt)
            done.counters[name] = done.counters.get(name, 0) + spilled

    async def _put(self, order: RunTask, chunks: list[tuple[int, bytes]]) -> None:
        if self._keeps_output(order):
            await self._outputs.add(order.attempt, chunks)
            return
        for _, data in chunks:
            expect(await self._ask_master(ResultChunk(order.job, order.attempt, data)), Done)

    def _allot(self, order: RunTask, lengths: list[tuple[int, int]]) -> list[Extent]:
        return self._outputs.allot(order.attempt, lengths) if self._keeps_output(order) else []

    async def _run_in_worker(self, order: RunTask, feeds: dict[int | None, Feed]) -> Message:
        put, allot = functools.partial(self._put, order), functools.partial(self._allot, order)
        stage = self.job.stages[order.stage]
        first = feeds.get(None if stage.source else 0)
        first_input = None if first is None else await anext(first)
        errands = Errands(feeds, self._ask_master, put, allot, self._serve_cache)
        try:
            async with self._pool.worker(self.job.share, self.job.depth) as worker:
                worker.attend(self._print, errands.on_request)
                outcome = await self._hand_to(worker, order, first_input)
        finally:
            await errands.stop()
        errands.check()
        return outcome

    async def _hand_to(
        self, worker: WorkerProcess, order: RunTask, first_input: Parcel | Chunks | None
    ) -> Message:
        death, self._tasks[order.attempt] = self._pool.workers[worker], (order, worker)
        setup = None
        if worker.take_on_job(order.job):
            plan = msgspec.structs.replace(self._plan, job=self.job.for_worker())
            setup = JobSetup(plan, self._paths, self._threads)
        order = msgspec.structs.replace(order, plan=None)
        task = WorkerTask(order, setup, self._pool.budget_bytes, first_input)
        try:
            outcome = await worker.link.request(task)
        except LinkError:
            return await asyncio.shield(death)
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
        as_extents = request.boot_id == boot_id() != ""
        read = await self._outputs.read(
            request.attempt, request.partition, request.start, as_extents
        )
        # Missing is not empty: an attempt that is not here must not pass for one with no chunks.
        return read or OutputLost(request.attempt)

    def drop_output(self, attempt: int) -> None:
        self._outputs.drop(attempt)

    def drop_outputs(self) -> None:
        self._broadcasts.drop_all()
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
        start = 0
        while read := await self._outputs.read(order.attempt, 0, start):
            for chunk in read.chunks:
                assert isinstance(chunk, bytes)
                by_segment = msgspec.msgpack.decode(chunk, type=dict[int, Batch])
                await self._grid.write(order.staging, by_segment)
            if read.is_last:
                self._outputs.drop(order.attempt)  # so that the results are not held three times
                return Done()
            start += len(read.chunks)
        return OutputLost(order.attempt)

    async def release(self) -> Message:
        """Free everything, and run `cleanup` in each worker that has the job."""
        self._is_released = True
        self.drop_outputs()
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
        worker.forget_job(self.job.id)
        try:
            if not self.job.settings.runs_cleanup:
                return await worker.link.request(Release(self.job.id))
            async with self._pool.worker(self.job.share, self.job.depth, worker):
                worker.attend(self._print)
                outcome = await worker.link.request(Release(self.job.id))
                worker.read_output(to_the_end=True)
                return outcome
        except LinkError:
            return Done()  # a worker that is gone has nothing left to clean up
