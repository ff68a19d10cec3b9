"""Room: how many bytes a node may store. Planning does not know whether in memory or on a disk."""

from msgspec import Struct

# Shares of a node's limit. Moves leave the rest to writes, unless they save an only copy.
PLANNED_SHARE = 0.9
ACCEPTED_SHARE = 0.95  # more than is planned, so that a few writes do not upset a move


class Room(Struct, frozen=True, array_like=True):
    """One node's, in one topology."""

    limit_bytes: int
    held_bytes: int  # of the slots that it holds, which may take more here than at their primaries
    sizes: dict[int, int]  # by slot: of those that it leads, and of its copies as a mere target
    refused: frozenset[int] = frozenset()  # the slots whose snapshots did not fit
