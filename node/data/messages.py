"""Operations on one segment, and what nodes say to each other about data."""

from typing import Any

from msgspec import Struct

from ...transport.frames import Failure, Message


class _Operation(Struct, tag=True, array_like=True):
    pass


class Get(_Operation):
    """Gives a record or None for each key. A long reply stops early; ask again for the rest."""

    keys: list[bytes]


class Scan(_Operation):
    """Gives the next keys in byte order, valueless records, expiries, and whether more follow."""

    after: bytes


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


class Absorb(_Operation):
    """Move every entry of another generation, a job's staging cache, into this one."""

    source: int


class Merge(_Operation):
    """Store the entries of a merging cluster where absent. Gives the indexes that conflict."""

    keys: list[bytes]
    records: list[bytes]
    expiries: list[float | None]


Operation = Get | Scan | Count | Put | Swap | Absorb | Merge
READS = (Get, Scan, Count)


class Request(Message):
    """From a client. A session has one request open at a time, and numbers them upwards."""

    session: int
    serial: int
    cache: str
    segments: int
    operations: dict[int, Operation]  # by segment
    generation: int = 0  # if set, fail once the cache has been cleared
    resent: bool = False  # it may have reached a primary through another node


class Results(Message):
    by_segment: dict[int, Any]


class Fenced(Message):
    """Acted on only in exactly this view."""

    cluster: int
    number: int


class Forward(Fenced):
    ticket: int
    session: int
    serial: int
    generation: int
    operations: dict[int, Operation]  # by slot


class Outcome(Message):
    ticket: int
    results: dict[int, Any]  # by slot
    failure: Failure | None = None


class Change(Struct, array_like=True):
    """One step of a slot's history. A stamp is a view's number and a count within that view."""

    slot: int
    after: int
    stamp: int
    generation: int = 0
    keys: list[bytes] = []
    records: list[bytes] | None = None  # None: remove the keys
    expiries: list[float | None] | None = None
    source: int = 0
    session: int = 0
    serial: int = 0
    result: bool | None = None


class Replicate(Fenced):
    changes: list[Change]


class Positions(Fenced):
    stamps: dict[int, int]  # by slot
    gaps: list[int]  # slots where a change did not fit


class Run(Struct, array_like=True):
    generation: int
    keys: list[bytes]
    records: list[bytes]
    expiries: list[float | None] | None


class Part(Fenced):
    """A piece of a slot's snapshot. The last one carries the sessions."""

    slot: int
    stamp: int
    index: int
    run: Run | None
    sessions: dict[int, tuple[int, bool | None]] | None


class PartsHeld(Fenced):
    slot: int
    stamp: int
    count: int
