"""All the replicas that a node holds, the memory that they take, and their upkeep."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set

from .history import History, events_of
from .log import Change, Drop, Write, first_position
from .replica import Replica
from .segment import Segment

_UPKEEP_UNITS_PER_TURN = 3000
_DOUBTFUL_BYTES = 16 << 20  # so far past its limit, a store is full even if it is unresolved
_LOOSE_ENTRIES_PER_UNIT = 8  # when they are freed


def _is_to_stay(replica: Replica, epoch: int, is_held: bool) -> bool:
    return replica.epoch == epoch and (is_held or not replica.is_damaged)


class Store:
    """This one is in memory alone."""

    is_durable = is_disk_full = False

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = self.memory_bytes = limit_bytes
        self.size = 0  # of the entries
        self.snapshots_received = self.bytes_received = 0
        self.history = History()
        self._replicas: dict[int, Replica] = {}
        self._other_bytes = 0  # of retry records, and of the order in which entries were used
        self._untidy: deque[tuple[int, int]] = deque()  # each segment's slot and generation
        self._dropped: list[Segment] = []  # to free millions of objects at once takes too long

    @property
    def replicas(self) -> Mapping[int, Replica]:
        """By slot."""
        return self._replicas

    @property
    def used_bytes(self) -> int:
        """What counts against the limit."""
        return self.size + self._other_bytes

    @property
    def is_full(self) -> bool:
        """Just past the limit, not while upkeep may yet find that it has counted keys twice."""
        if self.used_bytes < self.limit_bytes:
            return False
        return not self.hasten_resolving() or self.used_bytes > self.limit_bytes + _DOUBTFUL_BYTES

    def set_limit(self, limit_bytes: int) -> None:
        """What it holds past that stays."""
        self.limit_bytes = self.memory_bytes = limit_bytes

    @property
    def is_freeing(self) -> bool:
        """Whether its size leaves out memory that upkeep is about to free."""
        return bool(self._dropped or self._untidy)

    @property
    def is_gathering(self) -> bool:
        """Whether a few small changes wait for a commit to end."""
        return False

    @property
    def damaged(self) -> Set[int]:
        """The slots whose replicas must not be used."""
        return frozenset()

    def take_damage(self) -> dict[int, int]:
        """The slots that were found damaged since the last call, each with its epoch."""
        return {}

    def condemn_as_outdated(self, slot: int) -> None:
        """It goes the way of a damaged replica, but `take_damage` does not blame the disk."""

    def positions(self) -> dict[int, int]:
        return {s: each.position for s, each in self._replicas.items() if not each.is_damaged}

    def new_replica(self, epoch: int, position: int) -> Replica:
        return Replica(epoch, position)

    def has_what_was_given_up(self, epochs: tuple[int, ...]) -> bool:
        """Whether the cluster has started some slot anew without its whole copy of it."""
        return any(
            each.size and not each.is_damaged and epochs[slot : slot + 1] != (each.epoch,)
            for slot, each in self._replicas.items()
        )

    def set_aside(self) -> None:
        """Keep a copy of what is on disk, if anything is."""

    def end_merge(self, tenure: int, is_damaged: bool) -> None:
        """Let go of what it had kept to bring into a merge."""

    def changes_after(self, slot: int, position: int) -> Iterator[Change]:
        """As far as it has them."""
        return iter(())

    def keep_only(self, epochs: Mapping[int, int], held: Set[int]) -> None:
        """These slots, each with its epoch. Any that it lacks starts empty.

        A damaged one stays so while this node is among its holders, or it would look empty.
        """
        kept = {}
        for slot, epoch in epochs.items():
            replica = self._replicas.get(slot)
            if replica is None or not _is_to_stay(replica, epoch, slot in held):
                replica = self.new_replica(epoch, first_position(epoch))
            kept[slot] = replica
        for slot, replica in self._replicas.items():
            if kept.get(slot) is not replica:
                self._drop(replica, replica.generations)
        self._replicas = kept
        self.size = sum(replica.size for replica in kept.values())
        self._count_others()

    def leave_cluster(self, keeps_data: bool) -> dict[int, Replica]:
        """Returns all that it had."""
        self._untidy.clear()
        replicas, self._replicas = self._replicas, {}
        self.size = self._other_bytes = 0
        return replicas

    def apply(self, change: Change, now: float, clock_lead_s: float = 0) -> None:
        replica = self._replicas[change.slot]
        if type(change.edit) is Drop:
            self._drop(replica, change.edit.generations)
        if replica.feeds and (events := events_of(replica, change, now)):
            self.history.add(*events)
            self.trim_history(now)
        retry_bytes = replica.retry_bytes
        self.size += replica.apply(change, now, clock_lead_s)
        self._other_bytes += replica.retry_bytes - retry_bytes

    def trim_history(self, now: float) -> None:
        self.history.trim(self.memory_bytes, self.limit_bytes - self.used_bytes, now)

    def add_to(self, snapshot: Replica, write: Write, clock_lead_s: float) -> None:
        snapshot.edit(write, clock_lead_s)

    def take_expired(self, segment: Segment, now: float, limit: int) -> list[bytes]:
        size = segment.size
        expired = segment.take_expired(now, limit)
        self.size += segment.size - size
        return expired

    def install(self, slot: int, snapshot: Replica) -> None:
        old = self._replicas[slot]
        assert snapshot.epoch == old.epoch and snapshot.position > old.position
        self._drop(old, old.generations)
        self._replicas[slot] = snapshot
        self.size += snapshot.size - old.size
        self._other_bytes += snapshot.retry_bytes - old.retry_bytes
        self.snapshots_received += 1
        self.bytes_received += snapshot.size

    def forget_sessions(self, before: float) -> None:
        for replica in self._replicas.values():
            replica.forget_sessions(before)
        self._count_others()

    def _count_others(self) -> None:
        self._other_bytes = sum(
            replica.retry_bytes + sum(each.size for each in replica.recency.values())
            for replica in self._replicas.values()
        )

    def _drop(self, replica: Replica, generations: Iterable[int]) -> None:
        for segment in map(replica.segment, generations):
            segment.stop_upkeep()
            self._dropped += [segment] if segment.loose_entries else []

    # Upkeep

    def _segments(self) -> Iterable[tuple[int, int, Segment]]:
        for slot, replica in self._replicas.items():
            for generation in () if replica.is_damaged else replica.generations:
                yield slot, generation, replica.segment(generation)

    def plan_upkeep(self) -> None:
        if not self._untidy:
            self._untidy += [(s, g) for s, g, segment in self._segments() if segment.wants_upkeep()]

    def hasten_resolving(self) -> bool:
        """Turns upkeep to the segments that are unresolved. False if there are none."""
        unresolved = [(s, g) for s, g, segment in self._segments() if not segment.is_resolved]
        if unresolved:
            self._untidy = deque(unresolved)
        return bool(unresolved)

    def keep_up(self) -> bool:
        """For one turn of the loop. True if there is more to do."""
        units = 0
        while self._dropped and units < _UPKEEP_UNITS_PER_TURN:
            units += 1 + self._dropped.pop().loose_entries // _LOOSE_ENTRIES_PER_UNIT
        while self._untidy and units < _UPKEEP_UNITS_PER_TURN:
            slot, generation = self._untidy[0]
            replica = self._replicas.get(slot)
            is_gone = replica is None or replica.is_damaged
            done = 0 if is_gone else self.step(self._replicas[slot].segment(generation))
            if not done:
                self._untidy.popleft()
            units += 1 + done
        return bool(self._untidy or self._dropped)

    def step(self, segment: Segment) -> int:
        """Of the upkeep of one of its segments. Returns what `Segment.keep_up` does."""
        size = segment.size
        units = segment.keep_up()
        self.size += segment.size - size
        return units
