"""A primary's state for one slot: how far each backup has its log, and so how much is stable."""

from collections import deque
from collections.abc import Collection, Iterable

from ..storage.disk import NEVER
from ..storage.log import UNKNOWN, Change

RETRY_S = 0.3


class _BackupProgress:
    __slots__ = (
        *("is_awaited", "needs_snapshot", "position", "quiet_since"),
        *("repaired_at", "repaired_from"),
    )

    def __init__(self, is_awaited: bool, now: float) -> None:
        self.position = UNKNOWN  # how far it is known to have this topology's log
        self.is_awaited = is_awaited  # whether answers wait for it
        self.needs_snapshot = False
        self.quiet_since = now
        self.repaired_at, self.repaired_from = float("-inf"), UNKNOWN


class SlotProgress:
    __slots__ = ("_backups", "_kept", "_tail", "kept_bytes", "position", "stable", "synced")

    def __init__(
        self,
        position: int,
        holders: Collection[int],
        targets: Iterable[int],
        now: float,
        synced: int = NEVER,
    ) -> None:
        """`holders` and `targets` leave the primary out."""
        self.position, self.stable = position, UNKNOWN
        self.synced = synced  # on the primary's own disk
        self._backups = {
            node: _BackupProgress(node in holders, now) for node in (*holders, *targets)
        }
        self._tail: deque[Change] = deque()  # the changes that are not yet stable
        self._kept: deque[Change] = deque()  # stable ones before those, which some backup may lack
        self.kept_bytes = 0

    @property
    def backups(self) -> Collection[int]:
        return self._backups.keys()

    @property
    def is_settled(self) -> bool:
        is_everywhere = all(each.position == self.position for each in self._backups.values())
        return is_everywhere and self.synced >= self.position

    @property
    def has_moved(self) -> bool:
        """Every target holds all that was acknowledged, and will hold all that is from now on."""
        least = max(self.stable, 0)  # while nothing is stable, an unknown position must not pass
        return all(each.is_awaited and each.position >= least for each in self._backups.values())

    def needs_snapshot(self, node: int) -> bool:
        return self._backups[node].needs_snapshot

    def inherit(self, former: "SlotProgress") -> None:
        """From this node's last topology, so that a backup that lags needs no snapshot."""
        if former.position == self.position:
            self._tail = former._kept + former._tail

    def append(self, change: Change, now: float) -> list[int]:
        """Returns the backups to send it to."""
        self.position, receivers = change.position, []
        self._tail.append(change)
        for node, backup in self._backups.items():
            if not backup.needs_snapshot:
                receivers.append(node)
                if backup.position == change.after:
                    backup.quiet_since = now
        self._stabilise()
        return receivers

    def on_ack(self, node: int, position: int, now: float) -> list[Change]:
        """For a position of this topology. Returns what was logged during its snapshot, if any."""
        backup = self._backups[node]
        if position <= backup.position:
            return []
        assert position <= self.position, "only this primary gives out such positions"
        missed = self._since(position) if backup.needs_snapshot else []
        # From now on a target must have each write too: it may be made a holder at any time.
        backup.is_awaited = True
        backup.position, backup.quiet_since, backup.needs_snapshot = position, now, False
        self._stabilise()
        return missed

    def on_synced(self, position: int) -> None:
        self.synced = position
        self._stabilise()

    def on_gap(self, node: int, position: int, now: float) -> list[Change] | None:
        """Returns the changes to send again, or None if it takes a snapshot."""
        backup = self._backups[node]
        # A gap after a later position is a new one, also among an earlier topology's changes.
        is_in_repair = position <= backup.repaired_from and now - backup.repaired_at < RETRY_S / 2
        is_old_news = position < backup.position or is_in_repair
        if backup.needs_snapshot or is_old_news:
            return []
        backup.repaired_at, backup.repaired_from = now, position
        changes = self._since(position)
        if position == self.position or (changes and changes[0].after == position):
            return changes
        # Its position is not on this log, or further back than the tail goes.
        backup.needs_snapshot = True
        return None

    def take_overdue(self, now: float) -> list[int]:
        """The backups that are behind, and have not answered for a time."""
        overdue = []
        for node, backup in self._backups.items():
            is_behind = backup.position < self.position and not backup.needs_snapshot
            if is_behind and now - backup.quiet_since >= RETRY_S:
                backup.quiet_since = now
                overdue.append(node)
        return overdue

    def trim(self, limit_bytes: int) -> None:
        while self.kept_bytes > limit_bytes:
            self.kept_bytes -= self._kept.popleft().size

    def _since(self, position: int) -> list[Change]:
        return [change for change in (*self._kept, *self._tail) if change.position > position]

    def _stabilise(self) -> None:
        stable, everywhere = min(self.position, self.synced), self.position
        for backup in self._backups.values():
            if backup.position < everywhere:
                everywhere = backup.position
            if backup.is_awaited and backup.position < stable:
                stable = backup.position
        while self._kept and self._kept[0].position <= everywhere:
            self.kept_bytes -= self._kept.popleft().size
        while self._tail and self._tail[0].position <= stable:
            change = self._tail.popleft()
            if change.position > everywhere:
                self._kept.append(change)
                self.kept_bytes += change.size
        # Not simply `stable`: a target that has just become awaited may be behind.
        self.stable = max(self.stable, stable)
