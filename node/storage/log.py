"""The changes that make up a slot's log.

A position in the log is a topology's id and a count within that topology, in one number. Only that
topology's primary gives them out, so two replicas at one position hold the same.
"""

from typing import Literal, final

from msgspec import Struct

from ...transport.encoding.batch import Batch

_COUNT_BITS = 32
_CHANGE_BYTES = 500  # Python's objects for one
UNKNOWN = -1  # before every position


def first_position(topology_id: int) -> int:
    return topology_id << _COUNT_BITS


def has_passed(position: int, other: int) -> bool:
    """Whether a log at that position is sure to have been at the other."""
    return position >= other and position >> _COUNT_BITS == other >> _COUNT_BITS


class _Edit(Struct, tag=True, array_like=True, gc=False):
    pass


class Write(_Edit):
    generation: int
    batch: Batch
    files: list[bytes] = []


class Removal(_Edit):
    generation: int
    keys: list[bytes]
    cause: Literal["remove", "expire", "evict"] = "remove"


class MoveIn(_Edit):
    """Make the entries that were staged for an append part of their cache."""

    generation: int
    staged: int  # their generation
    overwrites: bool


@final
class Drop(_Edit):
    generations: list[int]  # which no cache has any more


class Track(_Edit):
    """A watched cache has this generation from here on. Unless it is the first, that is a reset."""

    generation: int
    feed: int  # the id of its history
    resets: int


Edit = Write | Removal | MoveIn | Drop | Track


class RetryRecord(Struct, frozen=True, array_like=True, gc=False):
    """A session's write, and its result for when the client sends it again."""

    session: int
    serial: int
    is_applied: bool
    value: bytes = b""


class Change(Struct, array_like=True, gc=False):
    slot: int
    after: int  # the position that it follows
    position: int
    edit: Edit | None = None
    retry: RetryRecord | None = None

    @property
    def size(self) -> int:
        """About so many bytes."""
        if type(self.edit) is Write:
            return _CHANGE_BYTES + self.edit.batch.size
        return _CHANGE_BYTES + (sum(map(len, self.edit.keys)) if type(self.edit) is Removal else 0)
