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

from ...transport.errors import LinkError
from ...transport.frames import NOTICE, REPLY, Codec, Done, Message
from ...transport.pickling import dump_value
from ...transport.records import check_size
from ..failures import describe
from ..messages import Job, Release, RunTask, Spoiled, TaskDone, WorkerReady
from .job import ShippedJob, Surroundings, ending_forks
from .mapping import MapTask
from .marks import Marks
from .memory import Watchdog
from .node_link import NodeLink
from .reducing import ReduceTask
from .task import Task


def _die_with(parent: int) -> None:
    """On Linux the node has the kernel see to that, which works even while C code holds the GIL."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(codec: Codec, open_cache: Callable[[NodeLink, Job, str], Mapping[Any, Any]]) -> None:
    parent, link_fd, door_fd, marks_fd, budget_bytes = map(int, sys.argv[1:6])
    node_name, spill_folder = sys.argv[6:8]
    del sys.argv[1:]
    if sys.platform != "linux":
        _die_with(parent)
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    node, marks, watchdog = (
        NodeLink(link_fd, door_fd, codec),
        Marks(marks_fd),
        Watchdog(budget_bytes),
    )
    worker = Surroundings(
        node_name, marks, watchdog, spill_folder, node.ask, functools.partial(open_cache, node)
    )
    gc.freeze()
    jobs: dict[str, ShippedJob] = {}
    with contextlib.suppress(LinkError):
        node.link.write(NOTICE, 0, WorkerReady())
        while True:
            call, order = node.next_order()
            garbage: list[object] = []
            if isinstance(order, RunTask):
                if order.plan is not None:
                    jobs[order.job] = ShippedJob(order.plan, order.paths, worker, order.threads)
                job = jobs[order.job]
                reply = job.run(functools.partial(_run, Task(job, order), garbage))
            else:
                assert isinstance(order, Release)
                job = jobs.pop(order.job, None)
                job = job if job and job.plan.job.has_cleanup else None
                reply = job.run(functools.partial(_clean_up, job)) if job else Done()
            if job and job.has_spoiled_process:
                node.link.write(NOTICE, 0, Spoiled())
            node.link.write(REPLY, call, reply)
            del (
                garbage,
                order,
                reply,
                job,
            )  # freeing a large task takes time, so the reply goes first
            watchdog.disarm()


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # users' code may have closed or replaced it
            stream.flush()


def _run(task: Task, garbage: list[object]) -> Message:
    segments = []
    try:
        with ending_forks():
            task.prepare()
            began = time.monotonic()
            if task.order.phase == "map":
                garbage.append(mapping := MapTask(task))
                segments = mapping.run()
            elif task.order.phase == "reduce":
                garbage.append(reducing := ReduceTask(task))
                reducing.run()
            else:
                task.stage = "function"
                function, arguments, keywords = task.job.code
                result = dump_value(function(*arguments, **keywords))
                check_size(result)
                task.send(0, result)
        return task.done(segments, time.monotonic() - began)
    except BaseException as error:
        return task.raised(error)
    finally:
        _flush_output()


def _clean_up(job: ShippedJob) -> Message:
    try:
        job.clean_up()
        return TaskDone([], dict(job.context.counts), [], [])
    except BaseException as error:
        return describe(error, job.worker.node_name, "cleanup", None)
    finally:
        _flush_output()
