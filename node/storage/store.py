"""All the replicas that a node holds, and the memory that they take."""

from collections.abc import Mapping

from .log import Change, first_position
from .replica import Replica


class Store:
    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.size = self.snapshots_received = self.bytes_received = 0
        self._replicas: dict[int, Replica] = {}

    @property
    def replicas(self) -> Mapping[int, Replica]:
        """By slot."""
        return self._replicas

    @property
    def is_full(self) -> bool:
        return self.size >= self.limit_bytes

    def set_limit(self, limit_bytes: int) -> None:
        """What it holds past that stays."""
        self.limit_bytes = limit_bytes

    def keep_only(self, epochs: Mapping[int, int]) -> None:
        """These slots, each with its epoch. Any that it lacks starts empty."""
        kept = {}
        for slot, epoch in epochs.items():
            replica = self._replicas.get(slot)
            if replica is None or replica.epoch != epoch:
                replica = Replica(epoch, first_position(epoch))
            kept[slot] = replica
        self._replicas = kept
        self.size = sum(replica.size for replica in kept.values())

    def take_all(self) -> dict[int, Replica]:
        replicas, self._replicas, self.size = self._replicas, {}, 0
        return replicas

    def apply(self, change: Change, now: float, clock_lead_s: float = 0) -> None:
        self.size += self._replicas[change.slot].apply(change, now, clock_lead_s)

    def install(self, slot: int, snapshot: Replica) -> None:
        old = self._replicas[slot]
        assert snapshot.epoch == old.epoch and snapshot.position > old.position
        self._replicas[slot] = snapshot
        self.size += snapshot.size - old.size
        self.snapshots_received += 1
        self.bytes_received += snapshot.size

    def forget_sessions(self, before: float) -> None:
        for replica in self._replicas.values():
            replica.forget_sessions(before)
