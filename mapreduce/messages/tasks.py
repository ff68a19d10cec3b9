"""A master's orders to the nodes, which pass tasks on to their workers, and the replies."""

from typing import Literal, NamedTuple

from msgspec import Struct

from ...transport.wire.frames import Message
from ..fills import Staging
from ..formats.split import Place
from ..spec import Plan
from .worker import Chunks, Parcel

SLICE_S = 2.0  # after this long, a map task hands in the segments that it has finished
# What a node needs to know of an exception, which it may not unpickle.
ErrorKind = Literal["unsupported key", "missing module", "other"]


class TaskInput(Struct, array_like=True):
    """One partition of each of some outputs."""

    partition: int
    outputs: list[tuple[int, int]]  # each one's node and attempt


class RunTask(Message, kw_only=True):
    job: str
    attempt: int
    stage: int = 0
    plan: Plan | None = None  # sent once to each node
    segments: list[int] = []
    partition: int = 0
    inputs: list[TaskInput] = []  # one for each of the stage's
    traced: bool = False  # note each record before running it, in case the worker dies
    skip: dict[bytes, str] = {}  # the digests of records that kill workers, and how


class JobSetup(Struct):
    """What a worker needs with its first task of a job."""

    plan: Plan
    paths: dict[str, str]  # of the side files
    threads: int  # its share of the host's cores


class WorkerTask(Message):
    """A task as a node passes it on to its worker."""

    order: RunTask
    setup: JobSetup | None
    budget_bytes: int  # its share of the host's memory
    first_input: Parcel | Chunks | None

    def take_first_input(self) -> Parcel | Chunks | None:
        """So that it is freed once it is used."""
        first, self.first_input = self.first_input, None
        return first


class Skipped(Struct):
    phase: str
    key: str
    reason: str
    node: str
    place: Place | None = None
    where: str = ""  # its line and its text, once the caller has looked that up


class TaskDone(Message):
    segments: list[int]
    counters: dict[str, int]
    skipped: list[Skipped]
    last_chunks: list[tuple[int, bytes]]  # with their partitions
    seconds: float = 0


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    source: str  # as the worker's host has it, until the caller puts in what it has sent


class Raised(Struct):
    relation: str  # to the one before it in a chain: cause, context or member
    summary: str
    frames: list[Frame]
    pickled: bytes | None


class TaskRaised(Message):
    node: str
    component: str  # such as the mapper, the reader or setup
    key: str | None
    chain: list[Raised]
    kind: ErrorKind = "other"
    key_is: str = "key"  # or, in a stream, an element
    place: Place | None = None
    where: str = ""  # that, in words, once the caller has looked it up

    @property
    def summary(self) -> str:
        return self.chain[0].summary


class Mark(Struct, array_like=True):
    """The record that a traced task is on, described as if it had raised."""

    digest: bytes
    component: str
    key: str
    key_is: str
    place: Place | None


class WorkerDied(Message):
    node: str
    cause: str
    mark: Mark | None


class OutputLost(Message):
    attempt: int


class StageOutput(Message):
    """Write a reducer's output to a staging cache."""

    job: str
    attempt: int
    staging: Staging


class DropOutput(Message):
    job: str
    attempt: int


class Release(Message):
    job: str


class FetchChunks(Message):
    job: str
    attempt: int
    partition: int
    start: int
    boot_id: str = ""  # a node under the same kernel may answer with extents
