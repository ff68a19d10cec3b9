"""What a store asks of its disk. It writes one commit at a time, and hears when that is synced."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, Protocol, final

from msgspec import Struct

NEVER = 2**63 - 1  # a position that no log reaches


class Place(NamedTuple):
    """Of a replica."""

    tenure: int
    slot: int


class Append(Struct, gc=False):
    place: Place
    position: int
    record: bytes


class Checkpoint(Struct):
    """Takes the place of the last one."""

    place: Place
    position: int
    record: bytes
    keeps_log: bool  # for a node that may return. Otherwise the log is emptied.


@final
class Discard(Struct):
    place: Place


Step = Append | Checkpoint | Discard


class Commit(Struct):
    """All of it outlives a crash, or none."""

    set_aside: bool = False  # first keep a copy of all that is stored, for the operator
    blocks: dict[int, bytes] = {}  # by their ids
    steps: list[Step] = []
    freed: list[int] = []  # blocks that nothing refers to after those steps


class Disk(Protocol):
    """Whatever comes back may be damaged. What it finds unreadable, it leaves out."""

    def traced(self) -> Mapping[Place, int]:
        """How far each log is known to have been synced, by a record that lies outside it."""
        ...

    def places(self) -> Collection[Place]: ...

    def checkpoint(self, place: Place) -> bytes | None: ...

    def log(self, place: Place, after: int) -> Iterator[bytes]: ...

    def block_ids(self) -> Collection[int]: ...

    def block(self, block_id: int) -> bytes: ...
