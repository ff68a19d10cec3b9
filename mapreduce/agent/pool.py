"""Shares a node's workers out among jobs."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass

from ...transport.errors import JobError, LinkError
from ..messages.tasks import WorkerDied
from .process import WorkerProcess, WorkerSetup

log = logging.getLogger("gridnode")

MAX_EXTRA_WORKERS = 32
_EXTRA_FOR_NESTED_JOBS = 4  # at each depth
_STARVED_S = 0.1
_EXTRA_IDLE_S = 5.0
_SPOILED_IDLE_S = 1.0  # an executor's next call may want it
_MAX_FAILED_STARTS = 3
_RESPAWN_S = 2.0


@dataclass
class _Waiter:
    share: str
    depth: int
    since: float
    future: asyncio.Future[WorkerProcess]
    wants: WorkerProcess | None


class Pool:
    """A free worker goes to the job that has fewest.

    A record may take any time, so a job that has none for a while gets an extra worker.
    Each depth of nesting has a quota of its own, as a task may be waiting for a deeper job.
    A worker that a job has spoiled serves only that job, and is replaced.
    """

    def __init__(self, setup: WorkerSetup) -> None:
        # Each with a task that ends when it has died.
        self.workers: dict[WorkerProcess, asyncio.Task[WorkerDied]] = {}
        self.budget_bytes = setup.budget_bytes
        self._setup = setup
        self._idle: dict[WorkerProcess, float] = {}  # since when
        self._waiters: list[_Waiter] = []
        self._in_use: Counter[str] = Counter()  # by share
        self._at_depth: Counter[int] = Counter()
        self._failed_starts = 0
        self._retry_at = 0.0
        self._last_complaint = ""
        self._is_closed = False

    def threads_each(self, workers_on_host: int) -> int:
        return max(1, self._setup.cores // max(1, workers_on_host))

    def tick(self) -> None:
        if self._is_closed:
            return
        now = time.monotonic()
        sound = sum(not worker.is_spoiled for worker in self.workers)
        if self._failed_starts >= _MAX_FAILED_STARTS:
            self._give_up()
        else:
            wanted = max(self._setup.count, sound + 1 if self._needs_extra(now) else sound)
            for _ in range(wanted - sound):
                self._spawn()
        self._retire_one(now, has_extra=sound > self._setup.count)
        if self._in_use:
            for worker in self.workers:
                # A process that users' code forked can keep a dead worker's socket open.
                if worker.is_ready and worker not in self._idle and worker.has_exited():
                    worker.kill()

    def _needs_extra(self, now: float) -> bool:
        is_any_starved = any(
            now - waiter.since > _STARVED_S
            and waiter.share not in self._in_use
            and self._has_room(waiter)
            for waiter in self._waiters
        )
        # One extra at a time, so that a burst of short jobs does not flood the host.
        return is_any_starved and all(worker.is_ready for worker in self.workers)

    def _retire_one(self, now: float, has_extra: bool) -> None:
        for worker, since in self._idle.items():
            is_spare = worker.is_spoiled or has_extra
            patience_s = _SPOILED_IDLE_S if worker.is_spoiled else _EXTRA_IDLE_S
            # One that holds a job may still have its `cleanup` to run.
            if is_spare and now - since > patience_s and not worker.jobs:
                del self._idle[worker]
                worker.kill()
                return

    def _give_up(self) -> None:
        """Fail the tasks that no busy worker can be counted on to serve, and then try again."""
        problem = f"node {self._setup.node_name} cannot start a worker: {self._last_complaint}"
        has_none = all(worker.is_spoiled for worker in self.workers)
        for waiter in self._waiters:
            # The workers of outer jobs may be waiting for this very task.
            is_shut_out = waiter.depth > 0 and not self._at_depth[waiter.depth]
            if (has_none or is_shut_out) and not waiter.future.done():
                waiter.future.set_exception(JobError(problem))
                self._failed_starts = 0
        if self._waiters and time.monotonic() > self._retry_at:
            self._failed_starts, self._retry_at = 0, time.monotonic() + _RESPAWN_S

    def _spawn(self) -> None:
        try:
            worker = WorkerProcess(self._setup)
        except OSError as error:
            self._failed_starts += 1
            self._last_complaint = str(error)
        else:
            self.workers[worker] = asyncio.create_task(self._live(worker))

    async def _live(self, worker: WorkerProcess) -> WorkerDied:
        def note(text: str) -> None:
            self._last_complaint = text.rpartition("\n")[2]
            log.warning("worker: %s", text)

        worker.attend(note)
        closed = asyncio.Event()
        worker.link.when_closed(closed.set)
        await worker.start()
        self._failed_starts = 0 if worker.is_ready else self._failed_starts + 1
        self._offer(worker)
        await closed.wait()
        self._idle.pop(worker, None)
        for waiter in self._waiters:
            if waiter.wants is worker and not waiter.future.done():
                waiter.future.set_exception(LinkError("the worker is gone"))
        died = await worker.reap()
        del self.workers[worker]
        self.tick()
        return died

    def _offer(self, worker: WorkerProcess) -> None:
        if not worker.link.closed:
            self._idle[worker] = time.monotonic()
        self._hand_out()

    def _hand_out(self) -> None:
        # The latest used probably has the job's code, and one that it has spoiled surely has.
        for worker in sorted(self._idle, key=lambda w: (w.is_spoiled, self._idle[w]), reverse=True):
            waiters = [
                waiter
                for waiter in self._waiters
                if not waiter.future.done() and self._may_have(waiter, worker)
            ]
            if waiters:
                waiter = min(waiters, key=self._rank)
                del self._idle[worker]
                self._in_use[waiter.share] += 1
                self._at_depth[waiter.depth] += 1
                waiter.future.set_result(worker)

    def _rank(self, waiter: _Waiter) -> tuple[bool, int, int]:
        """First one that needs this very worker, then the deepest, then the job that has fewest."""
        return waiter.wants is None, -waiter.depth, self._in_use[waiter.share]

    def _may_have(self, waiter: _Waiter, worker: WorkerProcess) -> bool:
        is_fit = worker.may_serve(waiter.share)
        return waiter.wants is worker or (is_fit and self._has_room(waiter))

    def _has_room(self, waiter: _Waiter) -> bool:
        """Whether it may have any worker that is free."""
        count = self._setup.count
        quota = count + (_EXTRA_FOR_NESTED_JOBS if waiter.depth else MAX_EXTRA_WORKERS)
        is_within = self._in_use[waiter.share] < count and self._at_depth[waiter.depth] < quota
        return is_within and waiter.wants is None

    def _take_back(self, waiter: _Waiter, worker: WorkerProcess) -> None:
        self._in_use[waiter.share] -= 1
        if not self._in_use[waiter.share]:
            del self._in_use[waiter.share]
        self._at_depth[waiter.depth] -= 1
        if worker.is_spoiled and worker.reserve_for(waiter.share):
            self.tick()
        self._offer(worker)

    @contextlib.asynccontextmanager
    async def worker(
        self, share: str, depth: int, wants: WorkerProcess | None = None
    ) -> AsyncIterator[WorkerProcess]:
        """After an exception, the worker may still be at work, and is killed."""
        if wants is not None and wants.link.closed:
            raise LinkError("the worker is gone")
        future = asyncio.get_running_loop().create_future()
        waiter = _Waiter(share, depth, time.monotonic(), future, wants)
        self._waiters.append(waiter)
        self._hand_out()
        try:
            worker = await waiter.future
        except asyncio.CancelledError:
            if not waiter.future.cancelled() and not waiter.future.exception():
                self._take_back(waiter, waiter.future.result())
            raise
        finally:
            self._waiters.remove(waiter)
        try:
            yield worker
        except BaseException:
            worker.kill()
            worker.link.abort()
            raise
        finally:
            self._take_back(waiter, worker)

    async def close(self) -> None:
        self._is_closed = True
        for worker in self.workers:
            worker.kill()
        await asyncio.gather(*self.workers.values(), return_exceptions=True)
