"""The worker's own map and reduce code, without a node around it."""

import tempfile
from collections.abc import Callable, Iterator

from ...transport.wire.frames import Done, Message
from ..failures import TaskError, describe
from ..formats.parsing import InputRecords
from ..messages.tasks import RunTask, TaskDone
from ..messages.worker import Chunks, Extents, PutChunks
from ..worker.environment import OpenCache, WorkerEnvironment
from ..worker.job import LoadedJob, ending_forks
from ..worker.map_task import MapTask
from ..worker.marks import Marks
from ..worker.memory import NoBudget
from ..worker.reduce_task import ReduceTask
from ..worker.task import Task

Batches = Callable[[], Iterator[InputRecords]]


def standalone_environment(name: str, open_cache: OpenCache) -> WorkerEnvironment:
    return WorkerEnvironment(
        name, Marks(-1), NoBudget(), tempfile.gettempdir(), lambda _: Done(), open_cache
    )


def _run(
    job: LoadedJob, order: RunTask, chunks: Chunks | None, work: Callable[[Task], object]
) -> TaskDone:
    """All of the task's chunks are in the report."""
    task, sent = Task(job, order, chunks), []

    def keep(message: Message) -> Message:
        if not isinstance(message, PutChunks):
            return Extents([])
        sent.extend(message.chunks)
        return Done()

    def run() -> TaskDone:
        try:
            with ending_forks():
                task.prepare()
                work(task)
            return task.done([], 0)
        except (Exception, SystemExit) as error:
            raise TaskError(task.raised(error)) from error

    job.worker.ask_node = keep
    report = job.run(run)
    report.last_chunks = sent + report.last_chunks
    return report


def run_map(job: LoadedJob, batches: Batches) -> TaskDone:
    order = RunTask(job="", attempt=0, phase="map")
    return _run(job, order, None, lambda task: MapTask(task).run_over(batches()))


def run_reduce(job: LoadedJob, chunks: list[bytes]) -> TaskDone:
    order = RunTask(job="", attempt=0, phase="reduce")
    return _run(job, order, Chunks([*chunks], True), lambda task: ReduceTask(task).run())


def clean_up(job: LoadedJob) -> TaskDone:
    try:
        job.run(job.clean_up)
    except (Exception, SystemExit) as error:
        raise TaskError(describe(error, job.worker.node_name, "cleanup", None)) from error
    return TaskDone([], dict(job.context.counts), [], [])


def by_partition(report: TaskDone, partitions: int) -> list[list[bytes]]:
    """Takes the chunks out of the report."""
    chunks: list[list[bytes]] = [[] for _ in range(partitions)]
    for partition, chunk in report.last_chunks:
        chunks[partition].append(chunk)
    report.last_chunks = []
    return chunks
