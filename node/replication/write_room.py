"""Whether all owners have room for a write. If not, it waits or is refused."""

from collections.abc import Collection

from ...membership.standing import Standing
from ...membership.view import View
from ...transport.errors import DiskFullError, MemoryFullError
from ..storage.durable import DurableStore
from ..storage.store import Store
from .room import missing_folders
from .segments import Segments
from .turn import NotYetError, Turn


class WriteRoom:
    def __init__(self, standing: Standing, store: Store, segments: Segments) -> None:
        self._standing, self._store, self._segments = standing, store, segments

    def check(
        self, view: View, backups: Collection[int], size: int, turn: Turn, now: float
    ) -> None:
        store, me = self._store, self._standing.me.id
        heartbeats = self._standing.peers.detector.heartbeats
        full = [node for node in backups if node in heartbeats and heartbeats[node].full]
        if isinstance(store, DurableStore):
            self._check_disks(store, view, backups, size, now)
            full = [me] if store.is_full else full
        elif store.used_bytes + size > store.limit_bytes:
            if store.hasten_resolving():
                turn.spend(turn.units_left)  # upkeep goes on at the next tick
                raise NotYetError
            full = [me]
        if full:
            self._await_freeing(now)
            what = " with the index of what it has on disk" if store.is_durable else ""
            raise MemoryFullError(
                f"node {view.by_id[full[0]].name} is at its memory limit{what}; "
                "remove entries, add a node on another host, or raise memory.maxSize"
            )

    def _check_disks(
        self, store: DurableStore, view: View, backups: Collection[int], size: int, now: float
    ) -> None:
        heartbeats = self._standing.peers.detector.heartbeats
        full = [node for node in backups if node in heartbeats and heartbeats[node].disk_full]
        if store.lacks_disk_room(size):
            full.append(self._standing.me.id)
        if full:
            self._await_freeing(now)
            raise DiskFullError(
                missing_folders(self._standing, view)
                or f"there is no room on the disk of {view.names(full)}; "
                "remove entries, free some disk space, or add a node on another host"
            )
        if store.must_catch_up:
            raise NotYetError

    def _await_freeing(self, now: float) -> None:
        if now - self._segments.freed_at < self._standing.timing.heartbeat_s:
            raise NotYetError  # a cache has just gone, and each primary frees its own part of it
