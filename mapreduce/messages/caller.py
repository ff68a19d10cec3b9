"""Between a caller and its job's master, which also passes on what workers say and ask."""

from typing import NamedTuple

from ...transport.wire.frames import Message
from ..fills import FillReceipt
from ..formats.split import MemoSummary, Split, Whereabouts
from ..spec import JobSpec, Pins, SideFile
from .tasks import Skipped

FILE_PIECE_BYTES = 2 << 20


class Submit(Message):
    job: JobSpec


class ResultChunk(Message):
    job: str
    attempt: int
    data: bytes


class Discard(Message):
    attempt: int


class Printed(Message):
    job: str
    node: str
    text: str


class Progress(Message):
    phase: str
    done: int
    total: int


class Pinned(Message):
    """What the job reads, for the caller to tell the next master if this one is lost."""

    pins: Pins


class Work(NamedTuple):
    """One node's share of a job."""

    records_mapped: int = 0
    keys_reduced: int = 0


class JobDone(Message):
    attempts: list[int]  # whose result chunks count, in the order of their partitions
    counters: dict[str, int]
    skipped: list[Skipped]
    work: dict[str, Work]  # by node


class MayStore(Message):
    """As `MayCommit`. The summary comes now, as the master may not outlive the commit."""

    receipt: FillReceipt
    done: JobDone


class ReadFile(Message):
    file: SideFile
    offset: int


class Data(Message):
    data: bytes


class ReadSplit(Message):
    """From a worker, by way of its node and the master."""

    job: str
    index: int
    offset: int | None  # None: from its start
    length: int
    found: list[tuple[int, int, int]] | None = None  # the pieces that it has read itself
    boot: str = ""  # its host's; if that is the caller's too, it gets whereabouts and no data


class SplitData(Message):
    split: Split | None  # only in the first reply
    data: bytes
    whereabouts: Whereabouts | None = None


class PutMemo(Message):
    """The next piece of one. It takes the way of `ReadSplit`, and the reply is `MemoTaken`."""

    job: str
    split: int
    draft: int  # a random number, as two attempts may map one split at once
    data: bytes
    summary: MemoSummary | None = None  # with the last piece


class MemoTaken(Message):
    wants_more: bool
