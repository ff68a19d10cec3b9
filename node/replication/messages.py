"""What nodes say to each other about data."""

from ...transport.wire.frames import Failure, Message
from ..operations import AnyOperation, AnyResult
from ..storage.history import FeedCopy
from ..storage.log import Change, RetryRecord, Write


class InTopology(Message):
    """Acted on only by a node that has this view, or a later one with the same topology."""

    cluster: int
    number: int


class Forward(InTopology):
    """A router's part of a request for one primary."""

    ticket: int
    session: int
    serial: int
    generation: int
    operations: dict[int, AnyOperation]  # by slot
    hidden: tuple[int, ...] = ()  # a read passes over the payloads of these versions


class Outcome(Message):
    ticket: int
    results: dict[int, AnyResult]  # by slot
    failure: Failure | None = None


class Inquiry(InTopology):
    """Whether a forward is still in hand. To send it again would clog a link that is just slow."""

    ticket: int
    round: int  # which sending of the request it is about


class NotHeld(Message):
    """As links keep their order, the forward or its outcome is lost."""

    ticket: int
    round: int


class AskWeight(InTopology):
    """Of a bounded cache, from one of its primaries to another."""

    generation: int
    round: int
    evict_to: int | None  # the weight to come down to first


class Weight(InTopology):
    generation: int
    round: int
    weight: int  # with what it is about to admit
    oldest_age_s: float  # since its least recently used entry was; negative if it has none


class Replicate(InTopology):
    changes: list[Change]
    sent_at: float  # on the clock that the expiries go by, which is the sender's own


class Ack(InTopology):
    positions: dict[int, int]  # by slot
    gaps: list[int]  # slots where a change did not fit


class SnapshotPart(InTopology):
    slot: int
    position: int
    transfer: int  # counts up. Two snapshots of one position may be cut into parts differently.
    index: int
    write: Write | None
    retries: list[RetryRecord] | None  # only the last part has a list
    sent_at: float
    feeds: list[FeedCopy] = []  # likewise


class SnapshotAck(InTopology):
    slot: int
    transfer: int
    parts: int  # how many it holds
