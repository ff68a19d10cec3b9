"""A node's life: start, serve, hand over, stop."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
import time
from collections.abc import Callable
from typing import Any

import uvloop
from msgspec.structs import replace

from ...membership.timing import TICK_S
from ...transport.errors import ConfigError, GridError, NoAddressError, NoQuorumError
from ...transport.network.sockets import Network
from ...transport.wire.frames import Failure, Message
from ...transport.wire.hello import show_address
from ..config.interfaces import resolve
from ..config.model import EVERYWHERE, Config
from ..messages import Started
from ..requests.availability import no_quorum_error
from .driver import now
from .logs import formatter
from .node import Node
from .persistence import mention_unused_folders

log = logging.getLogger("gridnode")

_EXPLAIN_WAIT_S = 3.0
_LINGER_S = 2.0
_ADDRESS_POLL_S = 0.25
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
    if not parent:
        handler.setFormatter(formatter(config.log_format, config.node_name or "gridnode"))
        _await_addresses(config)
    lifecycle = _Lifecycle(config, parent, report)
    try:
        return uvloop.run(lifecycle.run(handler))
    except GridError as error:
        if lifecycle.report is None:
            raise
        lifecycle.report(Failure.of(error))
        return 2 if isinstance(error, ConfigError) else 1


def _await_addresses(config: Config) -> None:
    """A daemon may be started before its host's network is."""
    console, explained = config.console, ""
    is_named = console.enabled and console.bind_addr != EVERYWHERE
    networks = [config.network, *[Network(bind_addr=console.bind_addr)] * is_named]
    while True:
        try:
            list(map(resolve, networks))
            return
        except NoAddressError as error:
            if str(error) != explained:
                log.warning("waiting: %s", explained := str(error))
        time.sleep(_ADDRESS_POLL_S)


class _Lifecycle:
    def __init__(self, config: Config, parent: int, report: Report | None) -> None:
        self.report = report  # None once the parent has been told
        self._config, self._parent = config, parent
        self._stop_requests = 0
        self._signalled = asyncio.Event()

    async def run(self, handler: logging.Handler) -> int:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, self._on_signal)
        loop.set_exception_handler(_on_bug)
        network, choice = resolve(self._config.network)
        config = self._config = replace(self._config, network=network)
        node = Node(config)
        driver, self._driver, self._data_folder = node.driver, node.driver, node.data_folder
        handler.setFormatter(formatter(config.log_format, node.me.name))
        _log_start(config, node, choice)
        gc.freeze()
        core, has_left, is_done_with = driver.core, False, False
        works = node.local.run(), node.mesh.run(), node.keep_time(), self._live(node.mesh.port)
        tasks = [asyncio.create_task(work) for work in works]
        try:
            await asyncio.wait([*tasks, driver.fault], return_when=asyncio.FIRST_COMPLETED)
            if driver.fault.done():
                has_left = core.standing.view is None and not core.store.is_durable
                raise driver.fault.result()
            handed_over = next(task for task in tasks if task.done()).result()
            has_left = core.departure.has_left(now()) and core.departure.is_view_known
            is_done_with = has_left and core.departure.has_handed_over
            if core.store.is_durable:  # its votes may yet have to stand in for a lost folder's
                has_left = is_done_with
            if core.standing.condition.is_folder_gone and not is_done_with:
                return 1
            # A parent makes an error of a failure, so it hears only of one that lost something.
            has_lost = bool(core.store.size) and not core.store.is_durable
            return 0 if handed_over or (self._parent and not has_lost) else 1
        finally:
            node.stop_serving(is_done_with)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await node.close(has_left)

    def _on_signal(self) -> None:
        self._stop_requests += 1
        self._signalled.set()
        self._driver.wake()

    def _should_stop(self) -> bool:
        if self._stop_requests or self._driver.stops_now or self._driver.core.departure.is_ordered:
            return True
        return self._parent != 0 and os.getppid() != self._parent

    async def _live(self, port: int) -> bool:
        """True if it has handed its data over."""
        try:
            await self._join()
        except NoQuorumError:
            await self._leave()
            raise
        if self.report:
            self.report(Started((self._config.network.bind_addr, port)))
            self.report = None
        # Not by the driver, which would look after each message for as long as the node runs.
        while not self._should_stop():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._signalled.wait(), TICK_S)
        return await self._leave()

    async def _join(self) -> None:
        standing, timeout_s = self._driver.core.standing, self._config.start_timeout_s
        began, explained = now(), ""

        def is_over() -> bool:
            view = standing.joined
            has_joined = view is not None and len(view.members) >= self._config.initial_size
            return has_joined or self._should_stop()

        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(_EXPLAIN_WAIT_S, timeout_s)):
                    return await self._driver.until(is_over)
            reason = standing.obstacle_to_founding(now()) or "it is joining"
            if self._driver.core.departure.is_awaiting_seat and standing.view:
                reason = str(no_quorum_error(standing, now()))
            if self.report and now() - began >= timeout_s:
                raise NoQuorumError(f"the node joined no cluster in {timeout_s:g} s: {reason}")
            if reason != explained:
                log.warning("waiting: %s", explained := reason)

    async def _leave(self) -> bool:
        driver, core = self._driver, self._driver.core
        keeps = f"its data stays in {self._data_folder}" if self._data_folder else ""
        if core.standing.condition.is_folder_gone:
            keeps = "its copies may be lost, as its data folder is gone"
        if driver.stops_now or (core.departure.is_awaiting_seat and core.standing.view):
            log.info("stopping; %s", keeps or "this node's copies are lost")
            return True
        if not core.departure.is_ordered:
            log.info("leaving: handing data over first (a second signal stops at once)")
        # In a cluster that is not private, the next node may only just have been launched.
        driver.perform(core.leave(_LINGER_S if self._config.private_key is None else 0, now()))
        handover = core.handover
        assert handover is not None
        began, timeout_s, explained = now(), self._config.handover_timeout_s, set[str]()

        def reason_to_give_up() -> str | None:
            if self._stop_requests > 1:
                return "a second signal came"
            if now() - began > timeout_s:
                cause = f", and {handover.obstacle}" if handover.obstacle else ""
                return f"it took more than {timeout_s:g} s (handoverTimeout){cause}"
            if handover.is_hopeless(now()):
                return handover.obstacle
            delay = "no node is staying yet" if handover.is_waiting else handover.obstacle
            if delay and delay not in explained and now() - began > _EXPLAIN_WAIT_S:
                explained.add(delay)
                log.warning("waiting to hand over, as %s; a second signal stops at once", delay)
            return None

        await driver.until(lambda: core.departure.has_left(now()) or reason_to_give_up())
        if not core.departure.has_left(now()):
            reason = reason_to_give_up()
        elif handover.was_let_down:
            reason = "the node that was to take the data has gone"
        else:
            has_kept = keeps and not core.departure.has_handed_over
            log.info("%s", f"stopped; {keeps}" if has_kept else "left the cluster")
            return True
        fate = keeps or "this node's copies are lost"
        log.warning("stopping without a handover, as %s; %s", reason, fate)
        return False


def _log_start(config: Config, node: Node, choice: str) -> None:
    network = config.network
    for note in config.notes:
        log.warning(note)
    if node.data_folder:
        log.info("data in %s", node.data_folder)
    else:
        mention_unused_folders(config)
    if choice:
        log.info(choice)
    if node.console_url:
        log.info("console at %s", node.console_url)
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
