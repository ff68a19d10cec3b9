"""Runs a job on a Dask cluster, whose workers must have gridnode installed."""

import contextlib
import operator
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...transport.encoding.values import dump_value, load_value
from ...transport.errors import ConfigError, JobError, NoClusterError
from ..failures import TaskError
from ..formats.archives import unpack
from ..formats.output import mark_copy
from ..formats.sources import SharedFile, Source
from ..formats.split import Split
from ..messages.tasks import TaskDone
from ..spec import JobSpec, Plan, SideFile
from ..worker.feeding import read_split
from ..worker.isolation import process_state
from ..worker.job import ShippedJob
from .base import Runner, StartOver, TaskReport, Workload, plan_for
from .standalone import by_partition, clean_up, run_map, run_reduce, standalone_environment

_POLL_S = 0.2
_MAX_RESTARTS = 3
_WAIT_FOR_WORKERS_S = 30
_READ_BYTES = 1 << 30  # no read returns much more at once

_Part = tuple[bytes, list[bytes]]  # a map attempt's id, and its chunks of one partition
Kit = tuple[Plan, list[bytes]]  # with the content of each of the job's files

# A job's context and modules are those of the whole process, so a worker's threads take turns.
_turn = threading.Lock()
_loaded: dict[str, tuple[ShippedJob, tempfile.TemporaryDirectory[str]]] = {}


class _LostError(Exception):
    """Some work went with a worker."""


def _no_caches(job: JobSpec, name: str) -> Any:
    raise JobError("a task cannot read caches on Dask")


def _load(kit: Kit) -> ShippedJob:
    from distributed import get_worker

    plan, contents = kit
    if plan.job.id not in _loaded:
        folder = tempfile.TemporaryDirectory()
        paths = {}
        for number, (file, content) in enumerate(zip(plan.job.code.files, contents, strict=True)):
            paths[file.name] = str(_write_side_file(file, content, Path(folder.name, str(number))))
        worker = standalone_environment(str(get_worker().name), _no_caches)
        _loaded[plan.job.id] = ShippedJob(plan, paths, worker, threads=0), folder
    job, _ = _loaded[plan.job.id]
    return job


def _write_side_file(file: SideFile, content: bytes, folder: Path) -> Path:
    """Returns the path for tasks to use."""
    folder.mkdir()
    path = folder / file.base_name
    path.write_bytes(content)
    mark_copy(path, file.origin)
    if file.kind != "archive":
        return path
    unpacked = folder.with_suffix(".unpacked")
    with path.open("rb") as packed:
        unpack(packed, unpacked, file.name)
    return unpacked


@contextlib.contextmanager
def _entered(job: ShippedJob) -> Iterator[None]:
    job.enter(process_state.capture())
    try:
        yield
    finally:
        job.leave()


def _map(kit: Kit, split: Split | None, data: bytes) -> tuple[Any, ...]:
    """A `_Part` for each partition, and last what the caller is to know of the task."""
    shared = SharedFile(split.path if split else b"")

    def fetch(offset: int, length: int) -> bytes:
        assert split is not None
        if split.is_shared:
            return shared.read(offset, length)
        return data[offset - split.start : offset - split.start + length]

    def batches() -> Any:
        if split is None:
            return iter([load_value(data)])
        return read_split(split, fetch, job.code.reader, job.plan.job.settings)

    with _turn, _entered(job := _load(kit)):
        report, attempt = run_map(job, batches), os.urandom(8)
        parts = [(attempt, chunks) for chunks in by_partition(report, job.plan.partitions)]
        return *parts, (job.worker.node_name, report, attempt, shared.pieces)


def _reduce(kit: Kit, *parts: _Part) -> tuple[str, TaskDone, list[bytes]]:
    with _turn, _entered(job := _load(kit)):
        report = run_reduce(job, [chunk for _, chunks in parts for chunk in chunks])
        return job.worker.node_name, report, [attempt for attempt, _ in parts]


def _release(job_id: str) -> tuple[str, TaskDone] | TaskError | None:
    with _turn:
        if job_id not in _loaded:
            return None
        job, folder = _loaded.pop(job_id)
        try:
            with folder, _entered(job):
                return job.worker.node_name, clean_up(job)
        except TaskError as error:
            return error


async def _release_in_thread(job_id: str) -> tuple[str, TaskDone] | TaskError | None:
    import asyncio

    return await asyncio.to_thread(_release, job_id)


class DaskRunner(Runner):
    ships_code = True

    def __init__(self, scheduler: str) -> None:
        super().__init__()
        try:
            import distributed
        except ImportError:
            raise ConfigError("the Dask runner needs: pip install 'gridnode[dask]'") from None
        try:
            self._client: Any = distributed.Client(scheduler, timeout="10s", set_as_default=False)
        except (OSError, ValueError) as error:
            raise NoClusterError(f"no Dask scheduler answers at {scheduler}: {error}") from None

    def stop(self) -> None:
        super().stop()
        self._client.close()

    def run(self, workload: Workload, job: JobSpec) -> Iterator[TaskReport | StartOver]:
        # Dask cannot make scattered input again, so a job that has lost any starts over.
        lost = ""
        for restarts in range(_MAX_RESTARTS + 1):
            try:
                yield from self._attempt(workload, job, _WAIT_FOR_WORKERS_S if restarts else 0)
                return
            except (_LostError, CancelledError, OSError) as error:  # the last from a closed link
                lost = str(error) or type(error).__name__
            job = replace(job, id=os.urandom(6).hex())
            yield StartOver()
        raise JobError(f"Dask lost the job's work {_MAX_RESTARTS + 1} times: {lost}")

    def _attempt(self, workload: Workload, job: JobSpec, wait_s: float) -> Iterator[TaskReport]:
        client, futures = self._client, []
        workers = self._count_workers(workload, wait_s)
        plan = plan_for(job, workers if job.settings.distribute else 1)
        try:
            kit = self._scatter((plan, [workload.content_of(file) for file in job.code.files]))
            attempts = yield from self._map_all(workload, job, kit, futures, 2 * workers)
            maps = list(futures)
            for partition in range(plan.partitions):
                parts = [client.submit(operator.getitem, each, partition) for each in maps]
                futures.append(client.submit(_reduce, kit, *parts, pure=False))
            for future in futures[len(maps) :]:
                node, report, seen = self._result(workload, future)
                if seen != attempts:  # a second run of a mapper need not emit the same
                    raise _LostError("a map task was run again")
                yield TaskReport(node, report, is_result=True)
        except BaseException:
            with contextlib.suppress(OSError):
                client.cancel(futures)
                client.run(_release_in_thread, job.id, wait=False, on_error="ignore")
            raise
        for outcome in client.run(_release_in_thread, job.id, on_error="ignore").values():
            if isinstance(outcome, TaskError):
                raise outcome
            if outcome is not None:
                yield TaskReport(*outcome)

    def _map_all(
        self, workload: Workload, job: JobSpec, kit: Any, futures: list[Any], ahead: int
    ) -> Generator[TaskReport, None, list[bytes]]:
        """Returns the id of each task's attempt."""
        attempts, reports = [], deque[tuple[Source | None, Any]]()

        def next_report() -> TaskReport:
            source, future = reports.popleft()
            node, report, attempt, pieces = self._result(workload, future)
            if source is not None and pieces:
                source.note_read(pieces)
            attempts.append(attempt)
            return TaskReport(node, report)

        for split, source, data in _inputs(workload, job):
            futures.append(self._client.submit(_map, kit, split, self._scatter(data), pure=False))
            reports.append((source, self._client.submit(operator.getitem, futures[-1], -1)))
            if len(reports) > ahead:  # so that the input streams
                yield next_report()
        while reports:
            yield next_report()
        return attempts

    def _count_workers(self, workload: Workload, wait_s: float) -> int:
        deadline = time.monotonic() + wait_s
        while not (workers := len(self._client.nthreads())):
            workload.check_stop()
            if time.monotonic() >= deadline:
                raise NoClusterError("the Dask cluster has no workers")
            time.sleep(_POLL_S)
        return workers

    def _scatter(self, data: Any) -> Any:
        return self._client.scatter([data], hash=False)[0]

    def _result(self, workload: Workload, future: Any) -> Any:
        while True:
            workload.check_stop()
            try:
                return future.result(_POLL_S)
            except TimeoutError:
                self._count_workers(workload, _WAIT_FOR_WORKERS_S)
            except TaskError as error:
                raise TaskError(error.raised) from None
            except Exception as error:
                raise _LostError(f"{type(error).__name__}: {error}") from error


def _inputs(
    workload: Workload, job: JobSpec
) -> Iterator[tuple[Split | None, Source | None, bytes]]:
    if workload.splits is None:
        for batch in workload.batches(job):
            yield None, None, dump_value(batch)
        return
    for split, source in workload.splits:
        yield split, source, b"" if split.is_shared else _bytes_of(split, source)


def _bytes_of(split: Split, source: Source) -> bytes:
    offsets = range(split.start, split.stop, _READ_BYTES)
    return b"".join(source.read(at, min(_READ_BYTES, split.stop - at)) for at in offsets)
