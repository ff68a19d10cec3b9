"""A node's life: start, serve, hand over, stop."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
from collections.abc import Callable
from typing import Any

import uvloop

from ...membership.liveness.bootstrap import obstacle_to_founding
from ...transport.errors import ConfigError, GridError, NoQuorumError
from ...transport.wire.frames import Failure, Message
from ...transport.wire.hello import show_address
from ..config.interfaces import resolve
from ..config.model import Config
from ..messages import Started
from .logs import formatter
from .node import Node

log = logging.getLogger("gridnode")

_EXPLAIN_WAIT_S = 3.0
_LINGER_S = 2.0
_OPEN_FILES = 16384

Report = Callable[[Message], None]


def run_node(config: Config, log_level: int, parent: int = 0, report: Report | None = None) -> int:
    """Returns the exit status. A child node tells `report` how its start went."""
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(log_level)
    with contextlib.suppress(ValueError, OSError):  # two links for each peer, and the clients'
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    life = _Life(parent, report)
    try:
        return uvloop.run(life.run(config, handler))
    except GridError as error:
        if life.report is None:
            raise
        life.report(Failure.of(error))
        return 2 if isinstance(error, ConfigError) else 1


class _Life:
    def __init__(self, parent: int, report: Report | None) -> None:
        self.report = report
        self._parent = parent
        self._stop_requests = 0

    async def run(self, config: Config, handler: logging.Handler) -> int:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, self._on_signal)
        loop.set_exception_handler(_on_bug)
        config.network, choice = resolve(config.network)
        node = self._node = Node(config)
        handler.setFormatter(formatter(config.log_format, node.me.name))
        _log_start(node, choice)
        gc.freeze()
        has_left = False
        tasks = [
            asyncio.create_task(work) for work in (node.mesh.run(), node.keep_time(), self._live())
        ]
        try:
            await asyncio.wait([*tasks, node.fault], return_when=asyncio.FIRST_COMPLETED)
            if node.fault.done():
                has_left = node.membership.view is None
                raise node.fault.result()
            handed_over = next(task for task in tasks if task.done()).result()
            has_left = node.core.has_left(node.now()) and node.core.is_view_known()
            # A parent makes an error of a failure, so it hears only of one that lost something.
            return 0 if handed_over or (self._parent and not node.core.store.size) else 1
        finally:
            node.clients.turn_away()
            if node.console:
                node.console.close()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await node.jobs.close()
            node.home.close(has_left)

    def _on_signal(self) -> None:
        self._stop_requests += 1
        self._node.wake()

    def _should_stop(self) -> bool:
        return self._stop_requests > 0 or (self._parent != 0 and os.getppid() != self._parent)

    async def _live(self) -> bool:
        try:
            await self._start()
        except NoQuorumError:
            await self._leave()
            raise
        await self._node.until(self._should_stop)
        return await self._leave()

    async def _start(self) -> None:
        node, began, explained = self._node, self._node.now(), ""

        def has_started() -> bool:
            view = node.membership.joined
            return view is not None and len(view.members) >= node.config.initial_size

        while not (has_started() or self._should_stop()):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(_EXPLAIN_WAIT_S, node.config.start_timeout_s)):
                    await node.until(lambda: has_started() or self._should_stop())
                break
            reason = obstacle_to_founding(node.membership, node.now()) or "it is joining"
            if self.report and node.now() - began >= node.config.start_timeout_s:
                raise NoQuorumError(
                    f"the node joined no cluster in {node.config.start_timeout_s:g} s: {reason}"
                )
            if reason != explained:
                log.warning("waiting: %s", explained := reason)
        if self.report:
            self.report(Started((node.config.network.bind_addr, node.mesh.port)))
            self.report = None

    async def _leave(self) -> bool:
        node, handover = self._node, self._node.core.handover
        log.info("leaving: handing data over first (a second signal stops at once)")
        if node.config.private_key is None:  # the next node may only just have been launched
            handover.linger_s = _LINGER_S
        handover.starting = node.home.starting_neighbours()
        node.membership.leave()
        began, timeout_s, explained = node.now(), node.config.handover_timeout_s, set[str]()

        def reason_to_give_up() -> str | None:
            now = node.now()
            if self._stop_requests > 1:
                return "a second signal came"
            if now - began > timeout_s:
                return f"it took more than {timeout_s:g} s (handoverTimeout)"
            obstacle = handover.obstacle(node.core.is_cut_off(now), now)
            if handover.is_hopeless(now):
                return obstacle
            delay = "no node is staying yet" if handover.is_waiting else obstacle
            if delay and delay not in explained and now - began > _EXPLAIN_WAIT_S:
                explained.add(delay)
                log.warning("waiting to hand over, as %s; a second signal stops at once", delay)
            return None

        await node.until(lambda: node.core.has_left(node.now()) or reason_to_give_up())
        if not node.core.has_left(node.now()):
            reason = reason_to_give_up()
        elif handover.was_let_down:
            reason = "the node that was to take the data has gone"
        else:
            log.info("left the cluster")
            return True
        log.warning("stopping without a handover, as %s; this node's copies are lost", reason)
        return False


def _log_start(node: Node, choice: str) -> None:
    config, network = node.config, node.config.network
    for note in config.notes:
        log.warning(note)
    if choice:
        log.info(choice)
    if node.console:
        log.info("console at %s", node.console.url)
    if config.print_address:
        found_by = (
            f"multicast {show_address(network.group)}" if network.multicast else "no multicast"
        )
        where = show_address(node.mesh.address)
        log.info(
            "address %s, cluster %s, %s, %d workers",
            where,
            config.cluster,
            found_by,
            node.me.workers,
        )


def _on_bug(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Broken connections are routine. Anything else may have left the protocols half way."""
    error = context.get("exception")
    if error is None or isinstance(error, OSError | GridError):
        log.debug("%s: %r", context["message"], error)
        return
    log.critical("stopping after an internal error: %s", context["message"], exc_info=error)
    os._exit(70)
