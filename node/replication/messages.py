"""Operations on one segment, and what nodes say to each other about data."""

from typing import Any, NamedTuple

from msgspec import Struct

from ...membership.pins import Pin
from ...membership.view import Appended
from ...transport.wire.frames import Failure, Message


class _Operation(Struct, tag=True, array_like=True):
    pass


class Get(_Operation):
    """Gives a record or None for each key. A long reply stops early; ask again for the rest."""

    keys: list[bytes]


class Scan(_Operation):
    """Gives the next keys in byte order, their records, lifespans left, and whether more follow."""

    after: bytes
    with_values: bool = False


class Count(_Operation):
    """Gives the number of entries and their bytes."""


class Put(_Operation):
    keys: list[bytes]
    records: list[bytes]
    lifespan_s: float | None = None


class Swap(_Operation):
    """Store the record, or remove the entry, if it has this version. Gives whether it had."""

    key: bytes
    version: int | None  # zero: only if absent; None: only if present
    record: bytes | None
    lifespan_s: float | None = None


class NoteFiles(_Operation):
    """Remember that these files were loaded, so that none is appended twice."""

    files: list[bytes]


class Compare(_Operation):
    """Gives the `Overlap` with a staging cache, as a list."""

    staged: int  # its generation


class Overlap(NamedTuple):
    entries: int  # in the target
    duplicates: int
    key: bytes | None  # one of them, and its record without the value
    stub: bytes | None
    file: bytes | None  # one that both were loaded from


class Merge(_Operation):
    """Store the entries of a merging cluster where absent. Gives the indexes that conflict."""

    keys: list[bytes]
    records: list[bytes]
    lifespans_s: list[float | None]
    files: list[bytes] = []


Operation = Get | Scan | Count | Compare | Put | Swap | NoteFiles | Merge
READS = (Get, Scan, Count, Compare)


class Request(Message):
    """From a client. A session has one request open at a time, and numbers them upwards."""

    session: int
    serial: int
    cache: str
    segments: int
    operations: dict[int, Operation]  # by segment
    pin: Pin | None = None  # the router fills in what is blank; for a write, only the lineage
    resent: bool = False  # it may have reached a primary through another node

    @property
    def is_read(self) -> bool:
        return type(next(iter(self.operations.values()), None)) in READS


class Results(Message):
    by_segment: dict[int, Any]
    pin: Pin | None = None


class Fenced(Message):
    """Acted on only by a node that has this view, or a later one with the same topology."""

    cluster: int
    number: int


class Forward(Fenced):
    ticket: int
    session: int
    serial: int
    generation: int
    operations: dict[int, Operation]  # by slot
    hidden: tuple[int, ...] = ()  # a read passes over the records of these versions


class Outcome(Message):
    ticket: int
    results: dict[int, Any]  # by slot
    failure: Failure | None = None


class Change(Struct, array_like=True):
    """One step of a slot's history. A stamp is a topology's number and a count within it."""

    slot: int
    after: int
    stamp: int
    generation: int = 0
    keys: list[bytes] = []
    records: list[bytes] | None = None  # None: remove the keys
    expiries: list[float | None] | None = None
    files: list[bytes] = []
    appended: Appended | None = None  # move these entries in
    dropped: list[int] = []  # generations that no cache has any more
    session: int = 0
    serial: int = 0
    result: bool | None = None


class Replicate(Fenced):
    changes: list[Change]
    sent_at: float  # on the clock that the expiries go by, which is the sender's own


class Positions(Fenced):
    stamps: dict[int, int]  # by slot
    gaps: list[int]  # slots where a change did not fit


class Run(Struct, array_like=True):
    generation: int
    keys: list[bytes]
    records: list[bytes]
    expiries: list[float | None] | None
    files: list[bytes] = []


class Part(Fenced):
    """A piece of a slot's snapshot. The last one carries the sessions."""

    slot: int
    stamp: int
    index: int
    run: Run | None
    sessions: dict[int, tuple[int, bool | None]] | None
    sent_at: float = 0


class PartsHeld(Fenced):
    slot: int
    stamp: int
    count: int
