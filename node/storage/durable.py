"""A store whose replicas are on disk, and in memory only as far as its limit allows."""

import contextlib
from collections import deque
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from .disk import Commit, Discard, Disk, Place
from .disk_blocks import BlockCache, DiskBlocks, UnreadableError
from .journal import Journal, large_entries
from .log import Change, Write
from .recovery import Recovery
from .replica import Replica
from .segment import Segment
from .store import Store

_LOOSE_SHARE = 1 / 4  # of the memory; past it, all loose entries are packed
_INDEX_SHARE = 1 / 4  # past it, small blocks are merged
_LEAST_CACHE_SHARE = 1 / 8
_MAX_UNSYNCED_BYTES = 32 << 20
_CHECKPOINT_UNITS_PER_TURN = 3000
_SMALL_COMMITS_BYTES = 64 << 10
_STEP_BYTES = 256 << 10
_ROOM_PER_TICK = 1 / 8  # of the disk's, as a write is stored more than once, and by several nodes


class DiskRoom(NamedTuple):
    """A node's share, in bytes."""

    for_entries: int  # at most zero on a full disk
    in_all: int  # with a margin for upkeep and removals


class Opening(NamedTuple):
    disk: Disk
    tenure: int
    merging_tenure: int  # zero unless it has data to bring into a merge
    epochs: tuple[int, ...]  # by slot, in the last view that it knew
    to_unix_s: float
    is_in_doubt: bool = False  # what the cluster does not take of its data is set aside


class DurableStore(Store):
    """Its `limit_bytes` is what the disk has room for."""

    is_durable = True

    def __init__(self, memory_bytes: int, opening: Opening, now: float) -> None:
        super().__init__(limit_bytes=2**62)
        self.memory_bytes = memory_bytes
        self.keeps_logs = False  # set while a node that may return is away
        self.is_disk_full = False
        self._cache = BlockCache(opening.disk, memory_bytes)
        self.journal = Journal(opening.disk, self._cache, opening.to_unix_s)
        self._tenure, self._is_in_doubt = opening.tenure, opening.is_in_doubt
        self._loose_bytes = self._index_bytes = 0
        self._disk_room_bytes = self._room_this_tick = self._upkeep_room_bytes = 2**62
        self._changed: set[int] = set()  # slots, since their footprints were last looked at
        self._to_review: deque[int] = deque()
        self._syncing: dict[int, Replica] = {}  # by slot: whose positions the commit under way has
        self._noted: dict[int, Replica] = {}  # by slot: the damaged ones, when it last looked
        self._untold: dict[int, int] = {}  # for `take_damage`
        self._aside: dict[Place, int] = {}  # the positions in the last copy that was set aside
        self._merge_source = self._recover(opening, now)
        self._count_memory()

    def _recover(self, opening: Opening, now: float) -> dict[int, Replica]:
        """Returns the replicas that it has to bring into a merge."""
        source, epochs = {}, dict(enumerate(opening.epochs))
        replicas = Recovery(opening.disk, self._cache, self.journal, now).replicas()
        for place, replica in replicas.items():
            if replica.is_damaged:
                self.journal.set_aside()
                replica.epoch = epochs.get(place.slot, 0)
            if place.tenure == opening.tenure:
                self._replicas[place.slot] = replica
            elif place.tenure == opening.merging_tenure:
                source[place.slot] = replica
            else:  # it stopped as it left a cluster
                self._let_go(place, replica)
        self.size = sum(replica.size for replica in self._replicas.values())
        self._changed = set(self._replicas)
        self._count_others()
        return source

    def _place(self, slot: int) -> Place:
        return Place(self._tenure, slot)

    @property
    def is_gathering(self) -> bool:
        journal = self.journal
        return journal.begun > journal.synced and journal.unsynced_bytes < _SMALL_COMMITS_BYTES

    @property
    def damaged(self) -> Set[int]:
        if not self._cache.has_met_damage:
            return frozenset()
        found = {slot for slot, replica in self._replicas.items() if replica.is_damaged}
        self._cache.has_met_damage = bool(found)
        return found

    def take_damage(self) -> dict[int, int]:
        self._note_damage()
        untold, self._untold = self._untold, {}
        return untold

    def condemn_as_outdated(self, slot: int) -> None:
        self._note_damage()
        self._noted[slot] = self._replicas[slot]
        self._replicas[slot].condemn()

    def _note_damage(self) -> None:
        damaged = {slot: self._replicas[slot] for slot in self.damaged}
        self._untold |= {s: r.epoch for s, r in damaged.items() if self._noted.get(s) is not r}
        self._noted = damaged

    # Changes

    def new_replica(self, epoch: int, position: int) -> Replica:
        return Replica(epoch, position, DiskBlocks(self._cache))

    def changes_after(self, slot: int, position: int) -> Iterator[Change]:
        return self.journal.changes_after(self._place(slot), position)

    def keep_only(self, epochs: Mapping[int, int], held: Set[int]) -> None:
        before = self._replicas
        if self._is_in_doubt and any(r.size and slot not in held for slot, r in before.items()):
            self.set_aside()
        self._is_in_doubt = False
        self._note_damage()
        super().keep_only(epochs, held)
        gone = {self._place(s): r for s, r in before.items() if self._replicas.get(s) is not r}
        if any(self._needs_setting_aside(place, replica) for place, replica in gone.items()):
            self.journal.set_aside()
            self._aside = {self._place(slot): replica.synced for slot, replica in before.items()}
        for place in gone:
            self.journal.discard(place)
        for slot, replica in self._replicas.items():
            if before.get(slot) is not replica:
                self.journal.checkpoint(self._place(slot), replica, may_keep_log=False)

    def _needs_setting_aside(self, place: Place, replica: Replica) -> bool:
        """One copy of the folder serves for all the damage that a scan goes on to meet."""
        is_in_last_copy = self._aside.get(place) in replica.alike
        return replica.is_damaged and replica.size > 0 and not is_in_last_copy

    def set_aside(self) -> None:
        self.journal.set_aside()

    def take_merge_source(self) -> dict[int, Replica]:
        source, self._merge_source = self._merge_source, {}
        return source

    def _let_go(self, place: Place, replica: Replica) -> None:
        """Of what may be the only copy."""
        if replica.size:
            self.journal.set_aside()
        self.journal.discard(place)

    def leave_cluster(self, keeps_data: bool) -> dict[int, Replica]:
        replicas = super().leave_cluster(keeps_data)
        for slot, replica in () if keeps_data else replicas.items():
            self._let_go(self._place(slot), replica)
        self._tenure += 1
        return replicas

    def end_merge(self, tenure: int, is_damaged: bool) -> None:
        if is_damaged:
            self.journal.set_aside()
        for place in [place for place in self.journal.footprints if place.tenure == tenure]:
            self.journal.discard(place)

    def apply(self, change: Change, now: float, clock_lead_s: float = 0) -> None:
        if self._replicas[change.slot].is_damaged:
            return
        replica, large = self._replicas[change.slot], large_entries(change)
        edit = change.edit if type(change.edit) is Write else None
        before = replica.segment(edit.generation).loose_bytes if edit else 0
        try:
            super().apply(change, now, clock_lead_s)
        except UnreadableError:
            return
        self.size += replica.shelve_large(change, large)
        self.journal.append(self._place(change.slot), change, large, clock_lead_s)
        self._cache.forget_objects()
        self._changed.add(change.slot)
        if edit:
            self._room_this_tick -= edit.batch.size
            self._loose_bytes += replica.segment(edit.generation).loose_bytes - before

    def add_to(self, snapshot: Replica, write: Write, clock_lead_s: float) -> None:
        with contextlib.suppress(UnreadableError):  # it is installed as damaged, and sent again
            snapshot.edit(write, clock_lead_s)
            snapshot.segment(write.generation).shelve()

    def install(self, slot: int, snapshot: Replica) -> None:
        super().install(slot, snapshot)
        if not snapshot.is_damaged:
            self.journal.checkpoint(self._place(slot), snapshot, may_keep_log=False)

    def take_commit(self, frees: bool = False) -> Commit | None:
        if commit := self.journal.take_commit(frees):
            places = {step.place for step in commit.steps if step.place.tenure == self._tenure}
            self._syncing = {
                p.slot: self._replicas[p.slot] for p in places if p.slot in self._replicas
            }
        return commit

    def on_synced(self) -> list[int]:
        """Returns the slots that have got further."""
        for step in self.journal.on_synced().steps:
            replica = self._syncing.get(step.place.slot)
            if replica and step.place.tenure == self._tenure and type(step) is not Discard:
                replica.synced = step.position
        slots, self._syncing = list(self._syncing), {}
        return slots

    # Room

    def set_limit(self, limit_bytes: int) -> None:
        self.memory_bytes = limit_bytes

    @property
    def evicted_bytes(self) -> int:
        return self._cache.evicted_bytes

    def set_disk_room(self, room: DiskRoom) -> None:
        unsynced_bytes = self.journal.unsynced_bytes
        self._disk_room_bytes = max(0, room.for_entries - unsynced_bytes)
        self._room_this_tick = int(_ROOM_PER_TICK * self._disk_room_bytes)
        self._upkeep_room_bytes = room.in_all // 4
        self.limit_bytes = self.used_bytes + self._disk_room_bytes
        self.is_disk_full = room.for_entries <= 0

    @property
    def is_full(self) -> bool:
        """Its memory, with the index of what is on disk."""
        taken = self._index_bytes + self._other_bytes
        # While upkeep is at work, it may yet make the index smaller.
        return taken >= self.memory_bytes * (2 if self._untidy else 1)

    def lacks_disk_room(self, size: int) -> bool:
        return self.is_disk_full or (
            size > self._disk_room_bytes and not self.journal.unsynced_bytes
        )

    @property
    def _is_backlogged(self) -> bool:
        return self.journal.unsynced_bytes > min(_MAX_UNSYNCED_BYTES, self.memory_bytes // 4)

    @property
    def must_catch_up(self) -> bool:
        """Writes should wait for the disk, or for upkeep."""
        is_too_loose = self._loose_bytes > self.memory_bytes // 2
        is_too_splintered = self._index_bytes > self.memory_bytes // 2 and bool(self._untidy)
        return self._is_backlogged or self._room_this_tick < 0 or is_too_loose or is_too_splintered

    @property
    def is_freeing(self) -> bool:
        return super().is_freeing or bool(self._to_review)

    def _count_memory(self) -> None:
        segments = [segment for _, _, segment in self._segments()]
        self._loose_bytes = sum(each.loose_bytes for each in segments if each.loose_entries)
        self._index_bytes = sum(each.index_bytes for each in segments)
        if self._loose_bytes > _LOOSE_SHARE * self.memory_bytes:
            for segment in segments:
                segment.hasten_packing()
        if self._index_bytes > _INDEX_SHARE * self.memory_bytes:
            for segment in segments:
                segment.hasten_compaction()
        self._fit_cache()

    def _fit_cache(self) -> None:
        rest = self.memory_bytes - self._loose_bytes - self._index_bytes - self._other_bytes
        self._cache.limit_bytes = max(rest, int(_LEAST_CACHE_SHARE * self.memory_bytes))
        self._cache.make_room(0)

    # Upkeep

    def plan_upkeep(self) -> None:
        self._count_memory()
        super().plan_upkeep()
        if not self._to_review:
            kept = (p.slot for p, f in self.journal.footprints.items() if f.kept_bytes)
            self._to_review += sorted(self._changed.union(() if self.keeps_logs else kept))
            self._changed = set()

    def keep_up(self) -> bool:
        if not self._untidy and self._loose_bytes > _LOOSE_SHARE * self.memory_bytes:
            self.plan_upkeep()
        self._fit_cache()
        # Checkpoints go first, as they free what upkeep has copied.
        units = 0
        while self._to_review and units < _CHECKPOINT_UNITS_PER_TURN and not self._is_backlogged:
            units += self._review(self._to_review.popleft())
        room_bytes = self._upkeep_room_bytes - self.journal.unsynced_bytes
        if self._is_backlogged or room_bytes < _STEP_BYTES:
            return False  # the end of a commit wakes it
        before = list(self._untidy)
        has_more = super().keep_up()
        self._cache.forget_objects()
        tidied = before[: len(before) - len(self._untidy)]
        self._to_review += dict.fromkeys(slot for slot, _ in tidied)
        return has_more or bool(self._to_review)

    def _review(self, slot: int) -> int:
        """Returns the units of work."""
        replica, place = self._replicas.get(slot), self._place(slot)
        if replica is None or replica.is_damaged:
            return 1
        if any(replica.segment(each).wants_upkeep() for each in replica.generations):
            self._changed.add(slot)  # it will be smaller then
            if not self.journal.is_log_long(place) and not self.is_disk_full:
                return 1
        loose_bytes = sum(replica.segment(each).loose_bytes for each in replica.generations)
        if loose_bytes > self._upkeep_room_bytes - self.journal.unsynced_bytes and loose_bytes:
            self._changed.add(slot)
            return 1
        if not self.journal.wants_checkpoint(place, replica, self.keeps_logs):
            return 8 + len(self.journal.footprints[place].blocks)
        return 32 + self.journal.checkpoint(place, replica, self.keeps_logs) // 256

    def step(self, segment: Segment) -> int:
        loose_bytes = segment.loose_bytes
        try:
            return super().step(segment)
        except UnreadableError:
            return 0
        finally:
            self._loose_bytes += segment.loose_bytes - loose_bytes
