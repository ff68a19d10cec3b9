"""Runs a job on a Dask cluster, whose workers must have gridnode installed."""

import contextlib
import operator
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from ...transport.encoding.values import dump_value, load_value
from ...transport.errors import ConfigError, JobError, NoClusterError
from ..client.submission import new_job_id
from ..failures import TaskError
from ..formats.archives import unpack
from ..formats.output import mark_copy
from ..formats.sources import Digest, SharedFile, Source
from ..formats.split import Split
from ..formats.streams import OpenSplit
from ..messages.caller import MemoTaken, PutMemo
from ..messages.tasks import TaskDone
from ..spec import TO_ALL, FromCache, FromFiles, JobSpec, Plan, SideFile, Stage
from ..worker.feeding import Piece
from ..worker.isolation import process_state
from ..worker.job import ShippedJob
from ..workload import StartOver, TaskReport, Workload
from .base import Runner, partitions_of, plan_for, splits_of
from .standalone import by_partition, clean_up, run_task, standalone_environment

_POLL_S = 0.2
_MAX_RESTARTS = 3
_WAIT_FOR_WORKERS_S = 30
_READ_BYTES = 1 << 30  # no read returns much more at once

T = TypeVar("T")
_Part = tuple[bytes, list[bytes]]  # an attempt's id, and its chunks of one partition
_Given = tuple[list[int], Split | None, bytes]  # its number, and a split's bytes or pickled entries
_Output = tuple[Any, bytes]  # a task's future, and its attempt's id
Kit = tuple[Plan, list[bytes]]  # with the content of each of the job's files

# A job's context and modules are those of the whole process, so a worker's threads take turns.
_turn = threading.Lock()
_loaded: dict[str, tuple[ShippedJob, tempfile.TemporaryDirectory[str]]] = {}


class _Report(NamedTuple):
    node: str
    done: TaskDone
    attempt: bytes
    seen: list[bytes]  # the attempts whose output it read
    digests: list[Digest]
    memo: list[PutMemo]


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


def _task(
    kit: Kit, stage: int, partition: int, given: _Given, *parts: tuple[int, _Part]
) -> tuple[Any, ...]:
    """A `_Part` for each partition, after what the caller is to know of the task.

    Each of `parts` comes with the index of its input.
    """
    (units, split, data), plan, attempt = given, kit[0], os.urandom(8)
    shared = SharedFile(split.path if split else b"")
    inputs: list[list[bytes]] = [[] for _ in plan.job.stages[stage].inputs]
    for index, (_, chunks) in parts:
        inputs[index] += chunks

    def fetch(offset: int, length: int) -> bytes:
        assert split is not None
        if split.is_shared:
            return shared.read(offset, length)
        return data[offset - split.start : offset - split.start + length]

    def pieces() -> Iterator[Piece]:
        if split or data:
            yield OpenSplit(split, fetch) if split else load_value(data)

    def put_memo(piece: PutMemo) -> MemoTaken:
        memo.append(piece)
        return MemoTaken(wants_more=True)

    memo: list[PutMemo] = []
    with _turn, _entered(job := _load(kit)):
        done = run_task(job, stage, partition, units, inputs, pieces(), put_memo)
    outputs = [] if plan.job.is_final(stage) else by_partition(done, plan.partitions)
    seen = [each for _, (each, _) in parts]
    report = _Report(job.worker.node_name, done, attempt, seen, shared.pieces, memo)
    return report, *((attempt, chunks) for chunks in outputs)


def _part_of(output: tuple[Any, ...], partition: int, index: int) -> tuple[int, _Part]:
    return index, output[1:][partition]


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

    def call_everywhere(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        with contextlib.suppress(OSError):
            return list(self._client.run(function, *arguments, on_error="ignore").values())
        return []

    def run(self, workload: Workload, job: JobSpec) -> Iterator[TaskReport | StartOver]:
        # Dask cannot make scattered input again, so a job that has lost any starts over.
        lost = ""
        for restarts in range(_MAX_RESTARTS + 1):
            try:
                yield from self._attempt(workload, job, _WAIT_FOR_WORKERS_S if restarts else 0)
                return
            except (_LostError, CancelledError, OSError) as error:  # the last from a closed link
                lost = str(error) or type(error).__name__
            job = replace(job, id=new_job_id())
            yield StartOver()
        raise JobError(f"Dask lost the job's work {_MAX_RESTARTS + 1} times: {lost}")

    def _attempt(self, workload: Workload, job: JobSpec, wait_s: float) -> Iterator[TaskReport]:
        client, futures = self._client, []
        workers = self._count_workers(workload, wait_s)
        plan = plan_for(job, workers if job.settings.distribute else 1)
        try:
            kit = self._scatter((plan, [workload.content_of(file) for file in job.code.files]))
            outputs: list[list[_Output]] = []  # by stage
            for _ in job.stages:
                yield from self._run_stage(workload, plan, kit, outputs, futures, 2 * workers)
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

    def _run_stage(
        self,
        workload: Workload,
        plan: Plan,
        kit: Any,
        outputs: list[list[_Output]],
        futures: list[Any],
        ahead: int,
    ) -> Iterator[TaskReport]:
        """The next one, which it adds to `outputs`."""
        number, submit, under_way = len(outputs), self._client.submit, deque[tuple[Any, ...]]()
        stage = plan.job.stages[number]
        upstream = [
            (index, future, attempt)
            for index, exchange in enumerate(stage.inputs)
            for earlier in exchange.stages
            for future, attempt in outputs[earlier]
        ]
        outputs.append([])

        def next_report() -> TaskReport:
            source, future, its_report = under_way.popleft()
            report: _Report = self._result(workload, its_report)
            if report.seen != [attempt for *_, attempt in upstream]:
                raise _LostError("a task was run again")  # which need not emit the same
            if source is not None and report.digests:
                source.note_read(report.digests)
            for piece in report.memo:
                workload.put_memo(piece)
            outputs[number].append((future, report.attempt))
            return TaskReport(report.node, report.done, plan.job.is_final(number))

        for partition in partitions_of(stage, plan):
            wanted = [TO_ALL if each.is_broadcast else partition for each in stage.inputs]
            parts = [submit(_part_of, each, wanted[index], index) for index, each, _ in upstream]
            for source, given in _given(workload, stage):
                arguments = kit, number, partition, self._scatter(given) if stage.source else given
                futures.append(future := submit(_task, *arguments, *parts, pure=False))
                under_way.append((source, future, submit(operator.getitem, future, 0)))
                if len(under_way) > ahead:  # so that the input streams
                    yield next_report()
        while under_way:
            yield next_report()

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


def _given(workload: Workload, stage: Stage) -> Iterator[tuple[Source | None, _Given]]:
    """For each of its tasks."""
    if isinstance(stage.source, FromCache):
        for number, entries in enumerate(workload.entries(stage.source)):
            yield None, ([number], None, dump_value(entries))
    elif isinstance(stage.source, FromFiles):
        for number, (split, source) in enumerate(splits_of(workload, stage.source)):
            yield source, ([number], split, b"" if split.is_shared else _bytes_of(split, source))
    else:
        yield None, ([], None, b"")


def _bytes_of(split: Split, source: Source) -> bytes:
    offsets = range(split.start, split.stop, _READ_BYTES)
    return b"".join(source.read(at, min(_READ_BYTES, split.stop - at)) for at in offsets)
