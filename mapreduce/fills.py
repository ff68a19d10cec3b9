"""A fill is a `load` or a `store_in`. Its entries are staged in a hidden cache, and then committed.

One node drives the fill. Before the commit it asks the caller, who from then on waits
for the outcome, and who can find that out from any other node.
"""

from typing import Literal, Protocol

from msgspec import Struct

from ..membership.pins import Pin
from ..transport.wire.frames import Message

Mode = Literal["new", "replace", "append"]
OnDuplicate = Literal["error", "first", "last"]


class FillSpec(Struct):
    destination: str
    mode: Mode
    on_duplicate: OnDuplicate = "error"  # for a key that the destination has
    has_new_files: bool = False  # refuse a file that the destination was loaded from before


class FillReceipt(Struct):
    """What it takes to learn whether a fill was committed."""

    fill: int
    lineage: int
    view: int  # one from before the commit


class StartFill(Message):
    spec: FillSpec


class Staging(Message):
    """Where the entries go. The caller of a `load` replies to it once they are all there."""

    cache: str
    segment_count: int
    pin: Pin
    version: int  # of every payload that is staged


class MayCommit(Message):
    receipt: FillReceipt


class Filled(Message):
    duplicates: int


class SettleFill(Message):
    """Ends a fill whose node was lost."""

    receipt: FillReceipt


class Settled(Message):
    is_committed: bool


class Occupied(Message):
    """A refusal, for the caller to put into words: only it may unpickle the key."""

    entries: int
    duplicates: int = 0
    key: bytes | None = None
    stub: bytes | None = None
    file: bytes | None = None


class OccupiedError(Exception):
    def __init__(self, occupied: Occupied) -> None:
        self.occupied = occupied


class Fill(Protocol):
    """As its node sees it."""

    staging: Staging

    async def start_over(self) -> None:
        """Drop all that is staged, and any write to it that is still under way."""
        ...

    def receipt(self) -> FillReceipt: ...

    async def commit(self) -> int:
        """Returns how many of its keys the destination had."""
        ...
