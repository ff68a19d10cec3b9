"""One run of a job, from the caller's side of the link to its master."""

import contextlib
import gc
import getpass
import logging
import os
import socket
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Generic, TypeVar

from ...transport.errors import (
    CacheChangedError,
    GridError,
    JobError,
    LimitError,
    LinkError,
    NoQuorumError,
    OutcomeUnknownError,
    printable,
)
from ...transport.host.forks import between_forks
from ...transport.wire.blocking import BlockingLink
from ...transport.wire.frames import REPLY, REQUEST, Message, expect
from ..fills import Occupied, OccupiedError
from ..grid import Gateway
from ..messages import (
    DEPTH_VARIABLE,
    MAX_DEPTH,
    Discard,
    Job,
    JobDone,
    MayStore,
    Pinned,
    Printed,
    Progress,
    ReadFile,
    ReadSplit,
    ResultChunk,
    Submit,
    TaskRaised,
)
from .commit import Commit
from .packaging.package import Package
from .progress import Bar
from .stop import Stop

MAX_RESTARTS = 8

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


def new_job(
    package: Package | None, cache: str, title: str, share: str = "", **options: Any
) -> Job:
    depth = int(os.environ.get(DEPTH_VARIABLE, 0))
    if depth > MAX_DEPTH:
        raise LimitError(f"jobs may run within jobs at most {MAX_DEPTH} deep")
    return Job(
        depth=depth,
        id="",
        share=share or new_job_id(),
        title=printable(title),
        submitter=_submitter(),
        cache=cache,
        code=package.code if package else b"",
        files=package.files if package else [],
        inheritance=package.inheritance if package else None,
        log_level=logging.getLogger().getEffectiveLevel(),
        **options,
    )


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Decoding a result makes many objects and no garbage, so collecting is time lost."""
    with between_forks:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


class Run(Generic[T]):
    """Each reduce attempt's chunks go into a `T` of its own, until the master says which count."""

    def __init__(
        self,
        gateway: Gateway,
        package: Package,
        job: Job,
        stop: Stop,
        start: Callable[[], T],
        add: Callable[[T, bytes], None],
    ) -> None:
        self.is_quiet = False
        self.read_split: Callable[[ReadSplit], Message] | None = None
        self.check_input: Callable[[], None] = lambda: None  # before any outcome counts
        self._gateway, self._package, self._job, self._stop = gateway, package, job, stop
        self._start, self._add = start, add
        self._parts: dict[int, T] = {}
        self._commit = Commit(gateway, stop)
        self._stored: JobDone | None = None
        self._bar = Bar(job.shows_progress)

    def __call__(self, restarts: int = MAX_RESTARTS) -> tuple[list[T], JobDone | TaskRaised]:
        while True:
            try:
                return self._attempt()
            except GridError as error:
                if self._commit.took_effect(error):
                    assert self._stored is not None
                    return [], self._stored
                self._check_restart(error, restarts)
                restarts -= 1

    def _check_restart(self, error: GridError, restarts: int) -> None:
        """Raise, unless the job should start again under another master."""
        is_call = self._job.call is not None
        if isinstance(error, CacheChangedError):
            raise JobError(str(error)) from error
        if isinstance(error, NoQuorumError) and restarts and self._gateway.turn_to_majority():
            return
        # A job's only unknown outcome is that of its commit, which has turned out not to be.
        if not isinstance(error, LinkError if is_call else LinkError | OutcomeUnknownError):
            raise error
        if not restarts and is_call:
            lost = "the node that led the job was lost"
            raise OutcomeUnknownError(f"{lost}, and it may or may not have ended") from error
        if not restarts:
            raise JobError(f"the job lost its master {MAX_RESTARTS + 1} times") from error

    def _attempt(self) -> tuple[list[T], JobDone | TaskRaised]:
        self._job.id, self._parts = new_job_id(), {}
        with (
            self._gateway.connection() as link,
            self._stop.watching(link),
            contextlib.closing(self._bar),
        ):
            if not self._job.lineage:
                self._gateway.reopen(self._job.cache)
            lineage = self._gateway.lineage
            try:
                reply = self._converse(link)
            finally:  # even if the master was lost before it said what the job is pinned to
                self._job.lineage = self._job.lineage or lineage
        if self._job.store_in is None or isinstance(reply, TaskRaised):
            self.check_input()
        if isinstance(reply, TaskRaised):
            return [], reply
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
                case Printed(_, node, text) if not self.is_quiet:
                    self._bar.write("".join(f"[{node}] {line}\n" for line in text.split("\n")))
                case Progress(phase, done, total):
                    self._bar.show(phase, done, total)
                case ReadFile():
                    link.write(REPLY, call, self._package.read(message))
                case ReadSplit() if self.read_split:
                    link.write(REPLY, call, self.read_split(message))
                case Pinned(lineage, fillings):
                    self._job.lineage, self._job.fillings = lineage, fillings
                case MayStore(ticket, done):
                    self.check_input()
                    self._stored = done
                    self._commit.allow(link, call, ticket)
