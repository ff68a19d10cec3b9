"""This node's share of its host's memory, as the host's other nodes come and go."""

import contextlib
import logging

from ...membership.view import Member, View
from ..config.model import Config
from ..config.resources import Limits, Resources
from .state_dir import StateDir

log = logging.getLogger("gridnode")

_LOOK_S = 1.0


class HostShare:
    def __init__(
        self, config: Config, resources: Resources, me: Member, state_dir: StateDir
    ) -> None:
        self._config, self._resources, self._me, self._state_dir = config, resources, me, state_dir
        self._view: View | None = None
        self._neighbours: dict[int, int] = {}  # the workers of each node that the folder shows
        self._look_at = 0.0
        self._is_logged = False
        self.nodes = 1  # on this host
        self.limits = self._limits([me.workers])

    def follow(self, view: View | None, now: float) -> None:
        if view is self._view and now < self._look_at:
            return
        self._view, self._look_at = view, now + _LOOK_S
        with contextlib.suppress(OSError):  # the next look will do as well
            self._neighbours = self._state_dir.workers_of_live_nodes()
        # The view also has those of other users, or with another temporary folder.
        members = [self._me, *(view.members if view else ())]
        nodes = self._neighbours | {m.id: m.workers for m in members if m.host == self._me.host}
        # The others get a leaving node's share now, as they need it to take that node's entries.
        leaving = view.leaving - {self._me.id} if view else ()
        nodes = {node: workers for node, workers in nodes.items() if node not in leaving}
        limits, self.nodes = self._limits(list(nodes.values())), len(nodes)
        if limits != self.limits or not self._is_logged:
            self.limits, self._is_logged = limits, True
            text = "memory: %.0f MiB for entries, %.0f MiB for each worker; nodes on this host: %d"
            log.info(text, limits.entries_bytes / 2**20, limits.worker_bytes / 2**20, len(nodes))

    def _limits(self, workers_by_node: list[int]) -> Limits:
        default = self._resources.limits(workers_by_node)
        return Limits(
            self._config.memory_limit_bytes or default.entries_bytes,
            self._config.worker_memory_bytes or default.worker_bytes,
        )
