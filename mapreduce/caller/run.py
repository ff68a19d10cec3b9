"""One run of a job, from the caller's side of the link to its master."""

import contextlib
import gc
import getpass
import hashlib
import linecache
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

from ...transport.blocking import BlockingLink
from ...transport.errors import (
    CacheChangedError,
    GridError,
    InputError,
    JobError,
    LimitError,
    LinkError,
    NoQuorumError,
    OutcomeUnknownError,
    UnsupportedValueError,
    printable,
)
from ...transport.frames import REPLY, REQUEST, Failure, Message, expect
from ...transport.pickling import dump_code, load_value
from ...transport.records import MAX_VALUE_BYTES
from ..fills import Occupied, OccupiedError
from ..grid import Gateway
from ..messages import (
    DEPTH_VARIABLE,
    FILE_PIECE_BYTES,
    MAX_DEPTH,
    MODULES,
    Data,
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
    SideFile,
    Submit,
    TaskRaised,
)
from ..progress import Bar
from .commit import Commit
from .modules import bundle_modules
from .side_files import LocalFile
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


class Package:
    """A job's code and files, as they are at this moment."""

    def __init__(self, code: Any, files: Sequence[LocalFile] = ()) -> None:
        try:
            self.code, pickler = dump_code(code)
        except Exception as error:
            raise JobError(f"the job's code cannot be sent to the workers: {error}") from error
        if len(self.code) > MAX_VALUE_BYTES:
            raise LimitError(
                "the job's code and what it refers to are past 64 MiB; use a side file"
            )
        self._sources = {file.name: file.source.pinned() for file in files}
        self.files = [file.describe(self._sources[file.name]) for file in files]
        self._modules = bundle_modules(pickler.code_objects) or b""
        if self._modules:
            digest = hashlib.sha256(self._modules).hexdigest()
            self.files.append(SideFile(MODULES, "modules", digest, len(self._modules), "modules"))

    def content(self, file: SideFile) -> bytes:
        pieces = (ReadFile(file, offset) for offset in range(0, file.size, FILE_PIECE_BYTES))
        return b"".join(expect(self.read(piece), Data).data for piece in pieces)

    def read(self, request: ReadFile) -> Message:
        if request.file.kind == "modules":
            return Data(self._modules[request.offset : request.offset + FILE_PIECE_BYTES])
        try:
            return Data(self._sources[request.file.name].read(request.offset, FILE_PIECE_BYTES))
        except InputError as error:
            return Failure.of(JobError(f"the side file {request.file.name!r}: {error}"))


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
        log_level=logging.getLogger().getEffectiveLevel(),
        **options,
    )


_gc_turn = threading.Lock()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Decoding a result makes many objects and no garbage, so collecting is time lost."""
    with _gc_turn:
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


def original_error(raised: TaskRaised) -> BaseException | None:
    with contextlib.suppress(UnsupportedValueError):
        if raised.pickled and isinstance(error := load_value(raised.pickled), BaseException):
            return error
    return None


def remote_traceback(raised: TaskRaised) -> str:
    """The source lines are looked up here, as the other host may not have the files."""
    lines = [f"Traceback on node {raised.node} (most recent call last):"] if raised.frames else []
    for file, number, function, theirs in raised.frames:
        lines.append(f'  File "{file}", line {number}, in {function}')
        linecache.checkcache(file)
        if source := linecache.getline(file, number).strip() or theirs:
            lines.append(f"    {source}")
    return "\n".join(lines)


def job_error(raised: TaskRaised) -> GridError:
    if raised.stage == "reader" and isinstance(bad_input := original_error(raised), InputError):
        return bad_input
    key = "" if raised.key is None else f" on the key {raised.key}"
    text = f"the {raised.stage} failed{key} on node {raised.node}: {raised.summary}"
    if raised.summary.startswith("ModuleNotFoundError"):
        text += f"\nInstall that package for the Python that runs node {raised.node}."
    error = JobError(f"{text}\n{remote_traceback(raised)}".strip())
    error.__cause__ = original_error(raised)
    return error
