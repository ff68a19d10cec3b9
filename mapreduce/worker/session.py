"""A job as one worker holds it, and one task of it."""

import contextlib
import functools
import logging
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...transport.errors import (
    CacheChangedError,
    DataLostError,
    JobError,
    NoClusterError,
    NoQuorumError,
    UnavailableError,
    UnsupportedValueError,
    printable,
)
from ...transport.frames import Done, Message, expect
from ...transport.pickling import ClassScope, dump_value, enter_scope, load_code
from ..context import Params, TaskContext, running
from ..messages import MODULES, Job, Plan, PutChunks, RunTask, Skipped, TaskDone, TaskRaised
from .marks import Marks, show_key
from .memory import NoBudget, Watchdog
from .modules import JobModules

NO_KEY: Any = object()
_SEND_BYTES = 1 << 20
# A record whose lookup meets one of these is not bad, and skipping it would shrink the answer.
_OUTAGES = CacheChangedError, DataLostError, NoClusterError, NoQuorumError, UnavailableError
_OWN_CODE = str(Path(__file__).parents[1]), str(Path(__file__).parents[2] / "transport")


class Surroundings:
    """What all jobs in a worker share."""

    def __init__(
        self,
        node_name: str,
        marks: Marks,
        watchdog: Watchdog | NoBudget,
        spill_folder: str,
        ask_node: Callable[[Message], Message],
        open_cache: Callable[[Job, str], Mapping[Any, Any]],
    ) -> None:
        self.node_name, self.marks, self.watchdog = node_name, marks, watchdog
        self.spill_folder, self.ask_node, self.open_cache = spill_folder, ask_node, open_cache
        self.resting_bytes = watchdog.resident_bytes()


class LoadedJob:
    def __init__(self, plan: Plan, paths: dict[str, str], worker: Surroundings) -> None:
        self.plan, self.worker = plan, worker
        files = {name: Path(path) for name, path in paths.items() if name != MODULES}
        open_cache = functools.partial(worker.open_cache, plan.job)
        self.context = TaskContext(worker.node_name, files, plan.job.cache, open_cache)
        self.code: Any = None
        self.own_bytes = 0  # what its code and setup hold, which is no part of the budget
        self._phases: list[str] = []
        self.scope: ClassScope | None = ClassScope()  # None in the caller's own process
        self._modules = JobModules(paths.get(MODULES))

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        outer_scope = self.scope and enter_scope(self.scope)
        logging.getLogger().setLevel(self.plan.job.log_level)
        self.context.counts.clear()
        self._modules.enter()
        try:
            with running(self.context):
                yield
        finally:
            self._modules.leave()
            enter_scope(outer_scope)

    def prepare(self, task: "Task") -> None:
        phase = task.order.phase
        if phase in self._phases:
            return
        before = self.worker.watchdog.resident_bytes()
        if self.code is None:
            task.stage = "loading of the job's code"
            self.code = load_code(self.plan.job.code)
        if phase != "call":
            task.stage, self.context.params = "setup", Params(self.code.params)
            for setup in self.code.hooks(phase, "setup"):
                setup(self.context)
        self._phases.append(phase)
        self.own_bytes += max(0, self.worker.watchdog.resident_bytes() - before)

    def clean_up(self) -> None:
        for phase in self._phases:
            for cleanup in self.code.hooks(phase, "cleanup") if phase != "call" else ():
                cleanup(self.context)


class Task:
    def __init__(self, job: LoadedJob, order: RunTask) -> None:
        self.job, self.order, self.worker = job, order, job.worker
        self.stage = "worker"  # with `key`: where to say that an exception came from
        self.key: Any = NO_KEY
        self.is_guarded = order.careful or job.plan.job.skip_limit > 0
        self._skipped: list[Skipped] = []
        self._unsent: list[tuple[int, bytes]] = []
        self._unsent_bytes = 0

    def count(self, name: str, amount: int) -> None:
        self.job.context.counter(f"gridnode.{name}").increment(amount)

    def watch_memory(self, on_full: Callable[[], None] | None) -> None:
        self.worker.watchdog.arm(self.worker.resting_bytes + self.job.own_bytes, on_full)

    def send(self, partition: int, chunk: bytes) -> None:
        if self._unsent_bytes + len(chunk) > _SEND_BYTES and self._unsent:
            self.send_now()
        self._unsent.append((partition, chunk))
        self._unsent_bytes += len(chunk)

    def send_now(self) -> None:
        chunks, self._unsent, self._unsent_bytes = self._unsent, [], 0
        expect(self.worker.ask_node(PutChunks(chunks)), Done)

    def guard(self, key: Any, encoded_key: bytes, work: Callable[[], None]) -> bool:
        """Run one record so that it can be blamed, or skipped. False if it was skipped."""
        limit, counts = self.job.plan.job.skip_limit, self.job.context.counts
        before = counts.copy()
        reason = self.order.skip.get(self.worker.marks.set(key, encoded_key))
        try:
            if reason is None:
                work()
                return True
        except _OUTAGES:
            raise
        except (Exception, SystemExit) as error:
            if len(self._skipped) >= limit:
                if limit:
                    error.add_note(f"more than {limit} records are bad")
                raise
            reason = _summary(error)
        finally:
            self.worker.marks.clear()
        counts.clear()
        counts.update(before)
        self._skipped.append(
            Skipped(self.order.phase, show_key(key), reason, self.worker.node_name)
        )
        return False

    def done(self, segments: list[int], seconds: float) -> TaskDone:
        counts = dict(self.job.context.counts)
        if too_large := [name for name, count in counts.items() if abs(count) >= 2**62]:
            raise JobError(f"the counter {too_large[0]!r} has passed 2**62")
        return TaskDone(segments, counts, self._skipped, self._unsent, seconds)


def _summary(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()[:10_000]
    return printable(text.removeprefix(f"{JobError.__module__}.").removeprefix("JobError: "))


def describe(error: BaseException, node: str, stage: str, key: Any) -> TaskRaised:
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
        error = error.__cause__  # Python wraps one that passes through a generator
    frames = [
        (
            printable(frame.filename),
            frame.lineno or 0,
            frame.name,
            printable((frame.line or "")[:300]),
        )
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_OWN_CODE) or "examples" in frame.filename
    ]
    try:
        pickled = dump_value(error)
    except UnsupportedValueError:
        pickled = None
    shown = None if key is NO_KEY else show_key(key)
    small = pickled if pickled and len(pickled) < _SEND_BYTES else None
    return TaskRaised(node, stage, shown, _summary(error), frames[-50:], small)
