"""A worker's life: take tasks from the node, one at a time, until the node is gone."""

import contextlib
import functools
import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from ...transport.encoding.pieces import ResultFile
from ...transport.encoding.values import dump_value
from ...transport.errors import LinkError
from ...transport.wire.frames import NOTICE, REPLY, Codec, Done, Message
from ..failures import describe
from ..messages.caller import FILE_PIECE_BYTES
from ..messages.tasks import Release, TaskDone, WorkerTask
from ..messages.worker import Spoiled, WorkerReady
from ..spec import JobSpec
from .dependencies import note_misses
from .environment import WorkerEnvironment
from .incremental_map import map_task
from .isolation import process_state
from .job import ShippedJob, ending_forks
from .marks import Marks
from .memory import Watchdog
from .node_link import NodeLink
from .probe import Probe
from .reduce_task import ReduceTask
from .streaming import stream_task
from .task import Task


def _die_with(parent: int) -> None:
    """On Linux the node has the kernel see to that, which works even while C code holds the GIL."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(codec: Codec, open_cache: Callable[[NodeLink, JobSpec, str], Mapping[Any, Any]]) -> None:
    parent, link_fd, door_fd, marks_fd, probe_fd = map(int, sys.argv[1:6])
    node_name, spill_folder = sys.argv[6:8]
    del sys.argv[1:]
    if sys.platform != "linux":
        _die_with(parent)
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    node = NodeLink(link_fd, door_fd, codec)
    marks = Marks(marks_fd)
    watchdog = Watchdog()
    probe = Probe(probe_fd)
    worker = WorkerEnvironment(
        node_name, marks, watchdog, spill_folder, node.ask, functools.partial(open_cache, node)
    )
    note_misses()
    gc.freeze()
    jobs = _Jobs(worker, probe)
    with contextlib.suppress(LinkError):
        node.link.write(NOTICE, 0, WorkerReady())
        while True:
            call, order = node.next_order()
            garbage: list[object] = []
            if isinstance(order, WorkerTask):
                watchdog.set_budget(order.budget_bytes)
                reply = jobs.run(order, garbage)
            else:
                assert isinstance(order, Release)
                reply = jobs.release(order.job)
            if jobs.has_spoiled_process:
                node.link.write(NOTICE, 0, Spoiled())
            node.link.write(REPLY, call, reply)
            del garbage, order, reply  # freeing a large task takes time, so the reply goes first
            watchdog.disarm()


class _Jobs:
    """A job stays entered until another has its turn, as a rule to its end."""

    def __init__(self, worker: WorkerEnvironment, probe: Probe) -> None:
        self.has_spoiled_process, self._probe = False, probe
        self._worker, self._clean = worker, process_state.capture()
        self._jobs: dict[str, ShippedJob] = {}
        self._entered: ShippedJob | None = None

    def _turn_to(self, job: ShippedJob | None) -> None:
        if job is not self._entered:
            if self._entered is not None:
                self._entered.leave()
            if job is not None:
                job.enter(self._clean)
            self._entered = job

    def _within(self, job: ShippedJob, work: Callable[[], Message]) -> Message:
        self._turn_to(job)
        reply = job.run(work)
        self.has_spoiled_process = self.has_spoiled_process or job.has_spoiled_process()
        return reply

    def run(self, given: WorkerTask, garbage: list[object]) -> Message:
        order, setup = given.order, given.setup
        if setup is not None:
            self._jobs[order.job] = ShippedJob(setup.plan, setup.paths, self._worker, setup.threads)
        job = self._jobs[order.job]
        self._probe.follow(task := Task(job, order, given.take_first_input()))
        garbage.append(task)
        try:
            return self._within(job, functools.partial(_run, task, garbage))
        finally:
            self._probe.follow(None)

    def release(self, job_id: str) -> Message:
        job, reply = self._jobs.pop(job_id, None), Done()
        if job is not None and job.plan.job.settings.runs_cleanup:
            reply = self._within(job, functools.partial(_clean_up, job))
        if job is self._entered:
            self._turn_to(None)
        return reply


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # users' code may have closed or replaced it
            stream.flush()


def _run(task: Task, garbage: list[object]) -> Message:
    segments = []
    try:
        with ending_forks(), task.watched():
            task.prepare()
            began = time.monotonic()
            if task.stage.phase == "map":
                mapping = map_task(task)
                garbage.append(mapping)
                segments = mapping.run()
            elif task.stage.phase == "reduce":
                reducing = ReduceTask(task)
                garbage.append(reducing)
                reducing.run()
            elif task.stage.phase == "stream":
                segments = stream_task(task).run()
            else:
                _call(task)
        return task.done(segments, time.monotonic() - began)
    except BaseException as error:
        return task.raised(error)
    finally:
        _flush_output()


def _call(task: Task) -> None:
    task.component = "function"
    function, arguments, keywords = task.job.code
    result = dump_value(function(*arguments, **keywords), ResultFile())
    for start in range(0, len(result), FILE_PIECE_BYTES):
        task.send(0, result[start : start + FILE_PIECE_BYTES])


def _clean_up(job: ShippedJob) -> Message:
    try:
        job.clean_up()
        return TaskDone([], dict(job.context.counts), [], [])
    except BaseException as error:
        return describe(error, job.worker.node_name, "cleanup", None)
    finally:
        _flush_output()
