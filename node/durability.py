"""A node's part in making its data durable: commits, the answers that await them, and kept logs."""

from collections import deque

from ..membership.effects import Effect, Send
from ..membership.view import View
from .host import Folder, HostReport
from .storage.disk import Commit
from .storage.durable import DurableStore, Opening

_LOGS_KEPT_S = 3600.0


class WriteCommit(Effect):
    """Then call `synced`. If a sync fails, the node must stop, as it cannot be tried again."""

    commit: Commit


class Durability:
    def __init__(self, folder: Folder, memory_bytes: int, now: float) -> None:
        past, view = folder.past, folder.past.view
        opening = Opening(
            folder.disk,
            past.tenure,
            merging_tenure=past.merging.tenure if past.merging else 0,
            epochs=view.placement.epochs if view else (),
            to_unix_s=folder.to_unix_s,
            is_in_doubt=past.may_lack_writes,
        )
        self.store = DurableStore(memory_bytes, opening, now)
        self._held: deque[tuple[int, Send]] = deque()  # each with the commit that it awaits
        self._members = len(view.listed) if view else 0  # when nobody was away
        self._keeps_until = now + _LOGS_KEPT_S
        self._may_free = False

    def tick(self, host: HostReport) -> None:
        if host.disk_room is not None:
            self.store.set_disk_room(host.disk_room)
        if host.to_unix_s is not None:
            self.store.journal.to_unix_s = host.to_unix_s

    def when_synced(self, send: Send) -> list[Effect]:
        journal = self.store.journal
        if journal.needed <= journal.synced:
            return [send]
        self._held.append((journal.needed, send))
        return []

    def on_synced(self) -> tuple[list[int], list[Effect]]:
        """The slots that have got further, and what may now be sent."""
        slots, sends = self.store.on_synced(), list[Effect]()
        while self._held and self._held[0][0] <= self.store.journal.synced:
            sends.append(self._held.popleft()[1])
        return slots, sends

    def on_view(self, old: View | None, new: View, now: float) -> None:
        if old is not None and old.cluster == new.cluster:
            self._members -= len(old.leaving - new.listed.keys())
            if len(new.members) < len(old.members) and not old.leaving:
                self._keeps_until = now + _LOGS_KEPT_S
        self._members = max(self._members, len(new.members))
        self.sweep(new, now)

    def sweep(self, view: View | None, now: float) -> None:
        """A node that returns within the hour is sent only the changes that it has missed."""
        self._may_free = True
        is_short = view is None or len(view.members) < self._members
        is_needed = now < self._keeps_until and (is_short or bool(view and view.moving))
        self.store.keeps_logs = is_needed and not self.store.is_disk_full

    def take_effects(self) -> list[Effect]:
        if (commit := self.store.take_commit(self._may_free)) is None:
            return []
        self._may_free = False
        return [WriteCommit(commit)]
