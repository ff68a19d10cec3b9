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
    GridError,
    InputError,
    JobError,
    LimitError,
    LinkError,
    OutcomeUnknownError,
    UnsupportedValueError,
    printable,
)
from ...transport.frames import REPLY, REQUEST, Done, Failure, Message, expect
from ...transport.pickling import dump_code, load_value
from ...transport.records import MAX_VALUE_BYTES
from ..grid import Gateway
from ..messages import (
    FILE_PIECE_BYTES,
    MODULES,
    Data,
    Discard,
    Job,
    JobDone,
    Printed,
    Progress,
    Publishing,
    ReadFile,
    ReadSplit,
    ResultChunk,
    SideFile,
    Submit,
    TaskRaised,
)
from ..progress import Bar
from .modules import bundle_modules
from .side_files import LocalFile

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
        self._paths = {file.name: file.path for file in files}
        self.files = [file.describe() for file in files]
        self._modules = bundle_modules(pickler.code_objects) or b""
        if self._modules:
            digest = hashlib.sha256(self._modules).hexdigest()
            self.files.append(SideFile(MODULES, "modules", digest, len(self._modules), "modules"))

    def content(self, file: SideFile) -> bytes:
        return self._modules if file.kind == "modules" else self._paths[file.name].read_bytes()

    def read(self, request: ReadFile) -> Message:
        if request.file.kind == "modules":
            return Data(self._modules[request.offset : request.offset + FILE_PIECE_BYTES])
        try:
            with self._paths[request.file.name].open("rb") as file:
                file.seek(request.offset)
                return Data(file.read(FILE_PIECE_BYTES))
        except OSError as error:
            return Failure.of(JobError(f"cannot read the side file {request.file.name}: {error}"))


def new_job(
    package: Package | None, cache: str, title: str, share: str = "", **options: Any
) -> Job:
    return Job(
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


class Stop:
    """Ends a run from another thread, by closing its link: the master then stops every node."""

    def __init__(self) -> None:
        self.reason: GridError | None = None
        self._link: BlockingLink | None = None
        self._turn = threading.Lock()

    def __call__(self, reason: GridError) -> None:
        with self._turn:
            self.reason = self.reason or reason
            if self._link is not None:
                self._link.interrupt()

    def check(self) -> None:
        if self.reason is not None:
            raise self.reason from None

    @contextlib.contextmanager
    def watching(self, link: BlockingLink) -> Iterator[None]:
        with self._turn:
            self.check()
            self._link = link
        try:
            yield
        except LinkError:
            if self.reason is None:
                raise
        finally:
            with self._turn:
                self._link = None
        self.check()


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
        self._gateway, self._package, self._job, self._stop = gateway, package, job, stop
        self._start, self._add = start, add
        self._parts: dict[int, T] = {}
        self._is_publishing = False
        self._bar = Bar(job.shows_progress)

    def __call__(self, restarts: int = MAX_RESTARTS) -> tuple[list[T], JobDone | TaskRaised]:
        while True:
            self._job.id, self._parts = new_job_id(), {}
            try:
                with (
                    self._gateway.connection() as link,
                    self._stop.watching(link),
                    contextlib.closing(self._bar),
                ):
                    reply = self._converse(link)
            except LinkError as error:
                if self._is_publishing or (self._job.call and not restarts):
                    lost = "the node that led the job was lost"
                    raise OutcomeUnknownError(
                        f"{lost}, and it may or may not have ended"
                    ) from error
                if not restarts:
                    raise JobError(f"the job lost its master {MAX_RESTARTS + 1} times") from error
                restarts -= 1
                continue
            if isinstance(reply, TaskRaised):
                return [], reply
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
                case Publishing():
                    self._is_publishing = True
                    link.write(REPLY, call, Done())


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
