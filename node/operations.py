"""Operations on one segment, each with the type of its result, and the requests that carry them."""

from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar, cast

from msgspec import Struct

from ..membership.pins import Pin
from ..transport.encoding.batch import Batch
from ..transport.wire.frames import Message, expect
from .storage.feed import Event, Head

SHORT_REPLY_BYTES, LONG_REPLY_BYTES = 256 << 10, 4 << 20


class _Result(Struct, tag=True, array_like=True, gc=False):
    pass


class Found(_Result):
    """For each key in turn. A long reply stops early; ask again for the rest."""

    payloads: list[bytes | None]
    next_bytes: int = 0  # of the payload that did not fit


class Page(_Result):
    batch: Batch
    next_hash: int  # `HASH_END` after the last page


class Counted(_Result):
    entries: int
    size: int  # in bytes


class Overlap(_Result):
    entries: int  # in the fill's destination
    duplicates: int
    key: bytes | None  # one of them, and its payload without the value
    stub: bytes | None
    file: bytes | None  # one that both were loaded from


class Written(_Result):
    is_applied: bool
    value: bytes = b""  # an increment's sum, encoded


class Conflicts(_Result):
    indexes: list[int]


class FeedState(_Result):
    cluster: int
    head: Head
    page: Page | None  # of the entries as of that event


class Events(_Result):
    by_segment: dict[int, list[Event]]
    next_bytes: int = 0  # of an event that did not fit


class Regrouped(_Result):
    """The poll was for another topology."""

    topology: int
    primaries: list[int]  # by segment


AnyResult = Found | Page | Counted | Overlap | Written | Conflicts | FeedState | Events | Regrouped
R = TypeVar("R", bound=_Result, covariant=True)


class Operation(Struct, Generic[R], tag=True, array_like=True):
    pass


class Get(Operation[Found]):
    keys: list[bytes]
    reply_bytes: int = 0  # for the whole request, if a short reply will not do


class Scan(Operation[Page]):
    """The next entries in the order of their keys' hashes."""

    from_hash: int
    with_values: bool = False


class ReadFeed(Operation[FeedState]):
    """Where a watch of the segment begins."""

    from_hash: int | None = None  # if set, it wants a page of the entries too
    keys: list[bytes] | None = None  # only of these


class Poll(Operation[Events | Regrouped]):
    """The next events of these segments, which have one primary. It waits a moment for some."""

    cluster: int
    feed: int
    topology: int
    segments: list[int]
    numbers: list[int]  # of the last event that the watch has of each
    from_hashes: dict[int, int]  # by segment, where it has some pages of the next
    reply_bytes: int = 0  # if a short reply will not do; then it does not wait


class CountSegment(Operation[Counted]):
    is_exact: bool = True  # if not, it may count keys that were written again, or hidden


class Compare(Operation[Overlap]):
    """With a staging cache."""

    staged: int  # its generation


class Weigh(Operation[Counted]):
    """As a cache's `maxSize` counts, and with what a fill would add."""

    staged: int = 0  # its generation
    overwrites: bool = False


class Put(Operation[Written]):
    batch: Batch
    files: list[bytes] = []  # remember that these were loaded, so that none is appended twice


class Swap(Operation[Written]):
    """Store the payload, or remove the entry, if it has this version."""

    key: bytes
    version: int | None  # zero: only if absent; None: only if present
    payload: bytes | None
    lifespan_s: float | None = None
    keeps_lifespan: bool = False  # an entry that is there keeps its own


class Increment(Operation[Written]):
    """Add the payload's number to the entry's. It is not applied if that has none."""

    key: bytes
    payload: bytes
    lifespan_s: float | None = None  # for a key that is absent


class Merge(Operation[Conflicts]):
    """Store the entries of a merging cluster where absent."""

    batch: Batch
    files: list[bytes] = []


AnyWrite = Put | Swap | Increment
AnyOperation = Get | Scan | CountSegment | Compare | Weigh | ReadFeed | Poll | AnyWrite | Merge
_READS = Get, Scan, CountSegment, Compare, Weigh, ReadFeed, Poll


class Request(Message):
    """Its operations are of one kind.

    A session has one write open in each segment, and numbers them upwards.
    """

    cache: str
    segment_count: int
    operations: dict[int, AnyOperation]  # by segment
    pin: Pin | None = None  # the router fills in what is blank; for a write, only the lineage
    session: int = 0
    serial: int = 0
    resent: bool = False  # it may have reached a primary through another node
    topology: tuple[int, int] | None = None  # by which the caller chose the node; see `Routes`

    @classmethod
    def of(
        cls, cache: str, segment_count: int, operations: Mapping[int, Operation[R]], pin: Pin | None
    ) -> "Request":
        return cls(cache, segment_count, cast("dict[int, AnyOperation]", operations), pin)

    @property
    def reply_bytes(self) -> int:
        """The room that it asks for, and may have to wait for. A short reply needs none."""
        first = next(iter(self.operations.values()), None)
        if type(first) is Get or type(first) is Poll:
            return first.reply_bytes
        is_long = type(first) is Scan or (type(first) is ReadFeed and first.from_hash is not None)
        return LONG_REPLY_BYTES if is_long else 0

    @property
    def is_poll(self) -> bool:
        return type(next(iter(self.operations.values()), None)) is Poll

    @property
    def is_read(self) -> bool:
        for operation in self.operations.values():
            return type(operation) in _READS
        return False


class Results(Message):
    """Of some segments. A request gets several, as its primaries answer."""

    by_segment: dict[int, AnyResult]
    pin: Pin | None = None


class AskRoutes(Message):
    cache: str


class Routes(Message):
    """Where a caller can reach the primaries of a cache's segments."""

    topology: tuple[int, int]  # the ids of the cluster, and of its topology
    primaries: list[tuple[str, int] | None]  # by segment


class Misrouted(Message):
    """The node is in another topology, and has done nothing."""


def gather(
    replies: Iterable[Message], operations: Mapping[int, Operation[R]], pin: Pin | None
) -> dict[int, R]:
    """The results of a request for these, or its error. It fills in what the pin leaves blank."""
    gathered: dict[int, Any] = {}
    for reply in replies:
        results = reply if type(reply) is Results else expect(reply, Results)
        gathered |= results.by_segment
        if pin is not None and results.pin is not None:
            pin.fill_in(results.pin.lineage, results.pin.filling)
    assert len(gathered) == len(operations)
    return gathered
