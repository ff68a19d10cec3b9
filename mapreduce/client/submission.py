"""The caller's end of the link to a job's master, and to the next if that one is lost."""

import contextlib
import getpass
import os
import socket
from collections.abc import Callable
from functools import cache
from typing import Generic, TypeVar

from msgspec.structs import replace

from ...transport.errors import (
    GridError,
    LimitError,
    one_line,
    printable,
)
from ...transport.wire.blocking import BlockingLink
from ...transport.wire.frames import REPLY, REQUEST, Message, expect
from ..fills import Occupied, OccupiedError
from ..grid import Gateway
from ..messages.caller import (
    Discard,
    JobDone,
    MayStore,
    Pinned,
    Printed,
    Progress,
    PutMemo,
    ReadFile,
    ReadSplit,
    ResultChunk,
    Submit,
)
from ..messages.status import AskLines, Lines
from ..messages.tasks import TaskRaised
from ..spec import DEPTH_VARIABLE, MAX_DEPTH, JobSpec, Pins, ShippedCode, Stage, ToCache
from .commit import Commit
from .packaging.package import Package
from .progress import Bar
from .restarts import MAX_RESTARTS, check_restart
from .stop import Stop
from .verdicts import Submitted, abandon

T = TypeVar("T")


def new_job_id() -> str:
    return os.urandom(6).hex()


@cache
def _submitter() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return printable(f"{user}@{socket.gethostname()}")


def new_job(title: str, stages: list[Stage], package: Package | None, share: str = "") -> JobSpec:
    """With the default output and settings."""
    depth = int(os.environ.get(DEPTH_VARIABLE, 0))
    if depth > MAX_DEPTH:
        raise LimitError(f"jobs may run within jobs at most {MAX_DEPTH} deep")
    return JobSpec(
        title=one_line(title, 80),
        submitter=_submitter(),
        share=share or new_job_id(),
        depth=depth,
        stages=stages,
        code=ShippedCode() if package is None else package.shipped(),
    )


class Submission(Generic[T]):
    """Each final attempt's chunks go into a `T` of its own, until the master says which count."""

    def __init__(
        self,
        gateway: Gateway,
        package: Package,
        job: JobSpec,
        stop: Stop,
        start: Callable[[], T],
        add: Callable[[T, bytes], None],
        serve_splits: Callable[[ReadSplit | PutMemo], Message] | None = None,
        check_input: Callable[[], None] = lambda: None,
    ) -> None:
        """`check_input` is called before any outcome counts, and may raise."""
        self._gateway, self._package, self._job, self._stop = gateway, package, job, stop
        self._start, self._add = start, add
        self._serve_splits, self._check_input = serve_splits, check_input
        self._parts: dict[int, T] = {}  # by attempt
        self._commit = Commit(gateway, stop)
        self._stored: JobDone | None = None
        self._is_answered = False
        self._bar = Bar(job.settings.shows_progress)

    @property
    def pins(self) -> Pins:
        return self._job.pins

    @property
    def submitted(self) -> Submitted:
        return Submitted(self._gateway, self._job.id, self._is_answered)

    def run(self, restarts: int = MAX_RESTARTS) -> tuple[list[T], JobDone | TaskRaised]:
        while True:
            try:
                return self._submit()
            except GridError as error:
                # The master may be lost after its commit, and to run again would store twice.
                if self._commit.took_effect(error):
                    assert self._stored is not None
                    return [], self._stored
                check_restart(self._job, error, restarts, self._gateway)
                restarts -= 1
                if self._job.call is None:
                    abandon(self.submitted)

    def _submit(self) -> tuple[list[T], JobDone | TaskRaised]:
        self._job = replace(self._job, id=new_job_id())
        self._parts, self._is_answered = {}, False
        with (
            self._gateway.connection() as link,
            self._stop.watching(link),
            contextlib.closing(self._bar),
        ):
            for name in () if self.pins.lineage else {self._job.cache, *self._job.caches}:
                self._gateway.reopen(name)
            lineage = self._gateway.lineage
            try:
                reply = self._converse(link)
            finally:
                # Even if the master never said, the next must not read a restarted, empty cluster.
                if not self.pins.lineage:
                    self._job = replace(self._job, pins=Pins(lineage))
        self._is_answered = True
        if isinstance(reply, TaskRaised):
            self._check_input()  # a file that has changed would explain it
            return [], self._package.sources.in_error(reply)
        if not isinstance(self._job.output, ToCache):  # a fill was checked before its commit
            self._check_input()
        if isinstance(reply, Occupied):
            raise OccupiedError(reply)
        done = expect(reply, JobDone)
        return [self._parts.get(number) or self._start() for number in done.attempts], done

    def _converse(self, link: BlockingLink) -> Message:
        link.write(REQUEST, 1, Submit(self._job))
        while True:
            kind, call, message = link.read()
            if kind == REPLY:
                return message
            match message:
                case ResultChunk(_, attempt, data):
                    if attempt not in self._parts:
                        self._parts[attempt] = self._start()
                    self._add(self._parts[attempt], data)
                case Discard(attempt):
                    self._parts.pop(attempt, None)
                case Printed(_, node, text) if not self._job.settings.sample:
                    self._bar.write("".join(f"[{node}] {line}\n" for line in text.split("\n")))
                case Progress(phase, done, total):
                    self._bar.show(phase, done, total)
                case ReadFile():
                    link.write(REPLY, call, self._package.read(message))
                case ReadSplit() | PutMemo() if self._serve_splits:
                    link.write(REPLY, call, self._serve_splits(message))
                case AskLines(frames):
                    link.write(REPLY, call, Lines(self._package.sources.in_frames(frames)))
                case Pinned(pins):
                    self._job = replace(self._job, pins=pins)
                case MayStore(receipt, done):
                    self._check_input()
                    self._stored = done
                    self._commit.allow(link, call, receipt)
