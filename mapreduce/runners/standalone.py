"""The worker's own code for tasks, without a node around it."""

import tempfile
from collections.abc import Callable, Iterable

from ...transport.wire.frames import Done, Message
from ..failures import TaskError, describe
from ..messages.caller import MemoTaken, PutMemo
from ..messages.tasks import RunTask, TaskDone
from ..messages.worker import Chunks, Extents, NextInput, PutChunks
from ..worker.environment import OpenCache, WorkerEnvironment
from ..worker.feeding import Piece
from ..worker.incremental_map import map_task
from ..worker.job import LoadedJob, ending_forks
from ..worker.marks import Marks
from ..worker.memory import NoBudget
from ..worker.reduce_task import ReduceTask
from ..worker.streaming import stream_task
from ..worker.task import Task


def standalone_environment(name: str, open_cache: OpenCache) -> WorkerEnvironment:
    return WorkerEnvironment(
        name, Marks(-1), NoBudget(), tempfile.gettempdir(), lambda _: Done(), open_cache
    )


def run_task(
    job: LoadedJob,
    stage: int,
    partition: int,
    units: list[int],
    inputs: list[list[bytes]],
    pieces: Iterable[Piece],
    put_memo: Callable[[PutMemo], MemoTaken],
) -> TaskDone:
    """`pieces` are of its stage's source, and `units` tell them from other tasks'.

    All of the task's chunks are in the report."""
    order = RunTask(job="", attempt=0, stage=stage, partition=partition, segments=units)
    task, sent = Task(job, order, None), []

    def as_node(message: Message) -> Message:
        if isinstance(message, NextInput) and message.index is not None:
            return Chunks([*inputs[message.index]], is_last=True)
        if isinstance(message, PutMemo):
            return put_memo(message)
        if not isinstance(message, PutChunks):
            return Extents([])
        sent.extend(message.chunks)
        return Done()

    def run() -> TaskDone:
        try:
            with ending_forks(), task.watched():
                task.prepare()
                _work(task, pieces)
            return task.done([], 0)
        except (Exception, SystemExit) as error:
            raise TaskError(task.raised(error)) from error

    job.worker.ask_node = as_node
    report = job.run(run)
    report.last_chunks = sent + report.last_chunks
    return report


def _work(task: Task, pieces: Iterable[Piece]) -> None:
    if task.stage.phase == "map":
        map_task(task).run_over(pieces)
    elif task.stage.phase == "stream":
        stream_task(task).run_over(pieces)
    else:
        ReduceTask(task).run()


def clean_up(job: LoadedJob) -> TaskDone:
    try:
        job.run(job.clean_up)
    except (Exception, SystemExit) as error:
        raise TaskError(describe(error, job.worker.node_name, "cleanup", None)) from error
    return TaskDone([], dict(job.context.counts), [], [])


def by_partition(report: TaskDone, partitions: int) -> list[list[bytes]]:
    """Takes the chunks out of the report. Those for `TO_ALL` come last, where that index is."""
    chunks: list[list[bytes]] = [[] for _ in range(partitions + 1)]
    for partition, chunk in report.last_chunks:
        chunks[partition].append(chunk)
    report.last_chunks = []
    return chunks
