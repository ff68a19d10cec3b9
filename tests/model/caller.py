"""One operation in a process of its own, which can be stopped in every way."""

import asyncio
import contextlib
import io
import multiprocessing
import os
import signal
import sys
import threading
from typing import NamedTuple

from gridnode.node import CacheManager
from gridnode.node.cli.main import main
from gridnode.transport.wire.blocking import BlockingLink
from gridnode.transport.wire.shared import SharedLink

from .steps import step

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [f"gridnode.node.cli.{name}" for name in ("main", "load", "entries")]
    + ["gridnode.node.client.connections", "cryptography.x509", "psutil"]
)
_HANG_S = 60

# The command line gives only a text.
_KINDS = {
    "may or may not": "OutcomeUnknownError",
    "no node can tell": "OutcomeUnknownError",
    "being read": "CacheChangedError",
    "not empty": "CacheStateError",
    "comes again": "CacheStateError",
    "was restarted": "DataLostError",
    "is lost": "DataLostError",
    "answers": "NoClusterError",
    "cannot tell that it has the latest": "NoQuorumError",
}


class Failed(NamedTuple):
    kind: str
    text: str = ""


class _CommandError(Exception):
    pass


class Caller:
    """As the run sees it."""

    def __init__(self, environment, node, perform, given, is_awaited):
        self._pipe, theirs = _PROCESSES.Pipe()
        self._orders, their_orders = _PROCESSES.Pipe()
        arguments = theirs, their_orders, environment, node, perform, given, is_awaited
        self._process = _PROCESSES.Process(target=_live, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        their_orders.close()
        self.pid = self._process.pid
        assert self._pipe.recv() == "ready"

    def tell(self, order):
        """Returns once it has been carried out."""
        self._orders.send(order)
        self._orders.recv()

    def signal(self, number):
        os.kill(self.pid, number)  # it lives until `close`, unless it was killed

    def outcome(self):
        self._pipe.send("go")
        assert self._pipe.poll(_HANG_S), "the operation hangs"
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            return Failed("killed")

    def close(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()
        self._orders.close()


class Session:
    """As an operation sees it."""

    def __init__(self, node, is_awaited):
        self.manager = CacheManager.connect(node=node)
        self.source, self.target = self.manager.get_cache(), self.manager.get_cache("target")
        self.on_order = {}
        self._node, self._is_awaited = node, is_awaited

    def call(self, cache, method, *arguments):
        """Through `cache.aio`, if it is to be cancelled."""
        if not self._is_awaited:
            return getattr(cache, "__len__" if method == "size" else method)(*arguments)
        return self._await(getattr(cache.aio, method)(*arguments))

    def items(self, cache):
        async def gather():
            return [item async for item in cache.aio.items()]

        return self._await(gather()) if self._is_awaited else list(iter(cache.items()))

    def _await(self, work):
        async def cancellable():
            loop, task = asyncio.get_running_loop(), asyncio.current_task()
            self.on_order["cancel"] = lambda: loop.call_soon_threadsafe(task.cancel)
            return await work

        return asyncio.run(cancellable())

    def command(self, *arguments):
        sys.argv = ["gridnode", *map(str, arguments), "--node", self._node]
        with contextlib.redirect_stderr(io.StringIO()) as said:
            try:
                main()
            except SystemExit as ending:
                if ending.code == 128 + signal.SIGINT:
                    raise KeyboardInterrupt from None
                if ending.code:
                    raise _CommandError(said.getvalue()) from None


class _Interrupter:
    """Sends Ctrl-C only during I/O: one that comes just as a call returns would prove nothing."""

    def __init__(self):
        self._is_due = self._is_in_io = False
        signal.signal(signal.SIGUSR1, self._on_nudge)

    def interrupt(self):
        self._is_due = True
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    def _on_nudge(self, *_):
        if self._is_due and self._is_in_io:
            self._is_due = False
            signal.raise_signal(signal.SIGINT)

    @contextlib.contextmanager
    def during_io(self):
        try:
            self._is_in_io = True
            self._on_nudge()
            yield
        finally:
            self._is_in_io = False


def _trace(interrupter):
    read, write = BlockingLink.read, BlockingLink.write

    def traced_read(link):
        with interrupter.during_io():
            frame = read(link)
            step("caller gets", frame[2])
        return frame

    def traced_write(link, kind, call, message):
        with interrupter.during_io():
            step("caller sends", message)
            write(link, kind, call, message)

    def traced_request(link, message):
        step("caller sends", message)
        return request(link, message)

    BlockingLink.read, BlockingLink.write = traced_read, traced_write
    request, SharedLink.request = SharedLink.request, traced_request


def _live(pipe, orders, environment, node, perform, given, is_awaited):
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stderr = io.StringIO()
    session, interrupter = Session(node, is_awaited), _Interrupter()
    session.on_order["interrupt"] = interrupter.interrupt

    class TimerOnOrder(threading.Timer):
        def start(self):
            session.on_order["expire"] = lambda: self.function(*self.args)

    def take_orders():
        with contextlib.suppress(EOFError):
            while order := orders.recv():
                with contextlib.suppress(RuntimeError):  # the loop to cancel in has closed
                    session.on_order.get(order, lambda: None)()
                orders.send("done")

    threading.Timer = TimerOnOrder
    _trace(interrupter)
    pipe.send("ready")
    pipe.recv()
    obeying = threading.Thread(target=take_orders)
    obeying.start()
    try:
        outcome = perform(session, given)
    except _CommandError as error:
        kinds = [kind for words, kind in _KINDS.items() if words in str(error)]
        outcome = Failed(kinds[0] if kinds else "GridError", str(error))
    except BaseException as error:
        cause = error.__cause__ if type(error).__name__ == "JobError" else None
        outcome = Failed(type(cause or error).__name__, str(error))
    pipe.send(outcome)
    obeying.join()
