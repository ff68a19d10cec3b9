"""A worker's life: take tasks from the node, one at a time, until the node is gone."""

import contextlib
import functools
import gc
import logging
import os
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from ...transport.blocking import BlockingLink
from ...transport.errors import LinkError
from ...transport.frames import NOTICE, REPLY, REQUEST, Codec, Done, Message
from ...transport.pickling import dump_value
from ...transport.records import check_size
from ..messages import DEPTH_VARIABLE, Job, Release, RunTask, TaskDone, WorkerReady
from .mapping import MapTask
from .marks import Marks
from .memory import Watchdog
from .reducing import ReduceTask
from .session import NO_KEY, LoadedJob, Surroundings, Task, describe


class NodeLink:
    """Users' threads may read caches, so requests take turns."""

    def __init__(self, link: BlockingLink) -> None:
        self.link = link
        self._turn = threading.Lock()
        self._put_off: deque[tuple[int, Message]] = deque()

    def next_order(self) -> tuple[int, Message]:
        with self._turn:
            while not self._put_off:
                self._read()
            return self._put_off.popleft()

    def ask(self, message: Message, on_partial: Callable[[Message], None] | None = None) -> Message:
        with self._turn:
            self.link.write(REQUEST, 1, message)
            while True:
                kind, answer = self._read()
                if kind == REPLY:
                    return answer
                if kind != REQUEST and on_partial:
                    on_partial(answer)

    def _read(self) -> tuple[int, Message]:
        kind, call, message = self.link.read()
        if kind == REQUEST:
            self._put_off.append((call, message))
        return kind, message


def _die_with(parent: int) -> None:
    """On Linux the node has the kernel see to that, which works even while C code holds the GIL."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(codec: Codec, open_cache: Callable[[NodeLink, Job, str], Mapping[Any, Any]]) -> None:
    parent, link_fd, marks_fd, budget_bytes = map(int, sys.argv[1:5])
    node_name, spill_folder = sys.argv[5:7]
    del sys.argv[1:]
    if sys.platform != "linux":
        _die_with(parent)
    os.set_inheritable(link_fd, False)
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    node = NodeLink(BlockingLink(socket.socket(fileno=link_fd), codec))
    marks, watchdog = Marks(marks_fd), Watchdog(budget_bytes)
    worker = Surroundings(
        node_name, marks, watchdog, spill_folder, node.ask, functools.partial(open_cache, node)
    )
    gc.freeze()
    jobs: dict[str, LoadedJob] = {}
    with contextlib.suppress(LinkError):
        node.link.write(NOTICE, 0, WorkerReady())
        while True:
            call, order = node.next_order()
            leftovers: list[object] = []
            if isinstance(order, RunTask):
                if order.plan is not None:
                    jobs[order.job] = LoadedJob(order.plan, order.paths, worker)
                reply = _run(Task(jobs[order.job], order), leftovers)
            else:
                assert isinstance(order, Release)
                reply = _release(jobs.pop(order.job, None))
            _flush_output()
            node.link.write(REPLY, call, reply)
            del leftovers, order, reply  # freeing a large task takes time, so the reply goes first
            watchdog.disarm()


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # users' code may have closed or replaced it
            stream.flush()


def _note_depth(job: LoadedJob) -> None:
    # In the environment, so that it reaches a job that a subprocess starts as well.
    os.environ[DEPTH_VARIABLE] = str(job.plan.job.depth + 1)


def _run(task: Task, leftovers: list[object]) -> Message:
    job, segments, pid = task.job, [], os.getpid()
    _note_depth(job)
    with job.entered():
        try:
            job.prepare(task)
            began = time.monotonic()
            if task.order.phase == "map":
                leftovers.append(mapping := MapTask(task))
                segments = mapping.run()
            elif task.order.phase == "reduce":
                leftovers.append(reducing := ReduceTask(task))
                reducing.run()
            else:
                task.stage = "function"
                function, arguments, keywords = job.code
                result = dump_value(function(*arguments, **keywords))
                check_size(result)
                task.send(0, result)
            return task.done(segments, time.monotonic() - began)
        except BaseException as error:
            return describe(error, task.worker.node_name, task.stage, task.key)
        finally:
            if os.getpid() != pid:  # users' code forked, and the child must not answer too
                os._exit(0)


def _release(job: LoadedJob | None) -> Message:
    if job is None:
        return Done()
    _note_depth(job)
    with job.entered():
        try:
            job.clean_up()
        except BaseException as error:
            return describe(error, job.worker.node_name, "cleanup", NO_KEY)
        return TaskDone([], dict(job.context.counts), [], [])
