"""One worker process, as its node sees it."""

import asyncio
import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from ...transport.host.folders import memory_file
from ...transport.wire.frames import Codec, Message
from ...transport.wire.link import Handler, Link
from ..messages.status import TaskSample
from ..messages.tasks import WorkerDied
from ..messages.worker import Spoiled, WorkerReady
from ..worker.marks import PAGE_BYTES, Marks
from .prober import Prober

_MAX_LINE_BYTES = 8192
_EXIT_POLL_S = 0.005


@dataclass
class WorkerSetup:
    command: list[str]
    codec: Codec
    node_name: str
    count: int
    budget_bytes: int  # at first
    spill_folder: Path
    scratch: Path
    cores: int = 1  # of the host


def _ignore(*_: object) -> None:
    pass


def _kill_on_hangup(pipe: int, group: int) -> None:
    """When this node's end of the pipe closes, the kernel kills the worker and all its children."""
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _spawn(setup: WorkerSetup, descriptors: list[int], alarm: int) -> subprocess.Popen[bytes]:
    """The arguments are those that `worker.main.serve` reads."""
    arguments = os.getpid(), *descriptors, setup.node_name, setup.spill_folder
    process = subprocess.Popen(
        [*setup.command, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[*descriptors, alarm],
        env=os.environ | {"PYTHONIOENCODING": "utf-8:backslashreplace"},
        start_new_session=True,  # out of reach of the terminal's Ctrl-C
    )
    _kill_on_hangup(alarm, process.pid)
    return process


class WorkerProcess:
    def __init__(self, setup: WorkerSetup) -> None:
        self.jobs: frozenset[str] = frozenset()  # those whose code it holds
        self._on_request: Handler = _ignore
        self._on_line: Callable[[str], None] = _ignore
        self.is_ready = self.is_spoiled = False
        self._only_for = ""  # once it is spoiled: the share of the job that did it
        self.link = Link(setup.codec, self._on_message)
        self._node_name = setup.node_name
        self._changed = asyncio.Event()
        self._partial_line = b""
        self._codec = setup.codec
        self._connecting: set[asyncio.Task[object]] = set()
        self._socket, theirs = socket.socketpair()
        self._door, their_door = socket.socketpair(type=socket.SOCK_DGRAM)
        alarm_fd, lifeline_fd = os.pipe()
        self._lifeline = open(lifeline_fd, "w")  # noqa: SIM115 (closed in `reap`)
        with theirs, their_door, open(alarm_fd), memory_file(bytes(PAGE_BYTES)) as (page, _):
            self._marks = Marks(page)
            self._process = self._spawn(
                setup, [theirs.fileno(), their_door.fileno(), page], alarm_fd
            )
        assert self._process.stdout is not None
        self._output = self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        asyncio.get_running_loop().add_reader(self._output, self.read_output)
        asyncio.get_running_loop().add_reader(self._door, self._admit_fork)
        self.link.when_closed(self._changed.set)

    def _spawn(
        self, setup: WorkerSetup, descriptors: list[int], alarm: int
    ) -> subprocess.Popen[bytes]:
        self._prober = Prober()
        try:
            with self._prober.their_end as probe:
                return _spawn(setup, [*descriptors, probe.fileno()], alarm)
        except OSError:
            self._prober.close()
            raise

    @property
    def pid(self) -> int:
        return self._process.pid

    async def sample(self) -> TaskSample:
        return await self._prober.sample(self.pid)

    def _admit_fork(self) -> None:
        """A process that users' code has forked sends one end of a link, to read caches by."""
        for descriptor in socket.recv_fds(self._door, 1, 1)[1]:
            os.set_inheritable(descriptor, False)
            connecting = asyncio.get_running_loop().create_unix_connection(
                lambda: Link(self._codec, self._on_message), sock=socket.socket(fileno=descriptor)
            )
            task = asyncio.create_task(connecting)
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)

    async def start(self) -> None:
        """Returns when it is ready, or dead."""
        await asyncio.get_running_loop().create_unix_connection(
            lambda: self.link, sock=self._socket
        )
        await self._changed.wait()

    def take_on_job(self, job: str) -> bool:
        """True if it has yet to be sent the job's code."""
        is_new, self.jobs = job not in self.jobs, self.jobs | {job}
        return is_new

    def forget_job(self, job: str) -> None:
        self.jobs -= {job}

    def may_serve(self, share: str) -> bool:
        return self._only_for in ("", share)

    def reserve_for(self, share: str) -> bool:
        """False if it is reserved already."""
        was_free, self._only_for = not self._only_for, self._only_for or share
        return was_free

    def attend(self, on_line: Callable[[str], None], on_request: Handler = _ignore) -> None:
        """From now on, these get what it prints and what it asks."""
        self._on_line, self._on_request = on_line, on_request

    def _on_message(self, link: Link, call: int, message: Message) -> None:
        if isinstance(message, WorkerReady):
            self.is_ready = True
            self._changed.set()
        elif isinstance(message, Spoiled):
            self.is_spoiled = True
        else:
            self._on_request(link, call, message)

    def read_output(self, to_the_end: bool = False) -> None:
        if self._output.closed:
            return
        try:
            data = os.read(self._output.fileno(), 1 << 20)
            if not data:
                asyncio.get_running_loop().remove_reader(self._output)
        except BlockingIOError:
            data = b""
        text = self._partial_line + data
        if to_the_end or len(text) - text.rfind(b"\n") > _MAX_LINE_BYTES:
            lines, self._partial_line = text.removesuffix(b"\n"), b""
        else:
            lines, _, self._partial_line = text.rpartition(b"\n")
        if lines:
            self._on_line(lines.decode(errors="replace"))

    def has_exited(self) -> bool:
        if self._process.returncode is not None:
            return True
        # Without reaping it, so that its process group's id stays ours to signal.
        return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE

    def kill(self) -> None:
        """With any processes that users' code started."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def reap(self) -> WorkerDied:
        for _ in range(100):  # its socket closes a moment before it exits
            if self.has_exited():
                break
            await asyncio.sleep(_EXIT_POLL_S)
        self.kill()
        self._prober.close()
        while self._process.poll() is None:  # noqa: ASYNC110 (no portable event says so)
            await asyncio.sleep(_EXIT_POLL_S)
        self.read_output(to_the_end=True)
        asyncio.get_running_loop().remove_reader(self._output)
        self._output.close()
        asyncio.get_running_loop().remove_reader(self._door)
        self._door.close()
        status = self._process.returncode
        if status < 0 and -status in set(signal.Signals):
            cause = f"was killed by {signal.Signals(-status).name}"
        else:
            cause = f"exited with status {status}"
        self._lifeline.close()
        with contextlib.closing(self._marks):
            return WorkerDied(self._node_name, cause, self._marks.read())
