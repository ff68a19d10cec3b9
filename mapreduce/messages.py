"""What callers, masters, other nodes and workers say to each other about jobs."""

from typing import Literal

from msgspec import Struct

from ..membership.pins import Pin
from ..transport.wire.frames import Message
from .fills import FillSpec, Staging, Ticket
from .formats.split import Origin, Split
from .shipping.inheritance import Inheritance

TEMPORARY_CACHE = "__tmpMapReduce"
# The names under which the caller's own modules, and their packages, travel among the side files.
MODULES, TREES = "", "\0"
SLICE_S = 2.0  # after this long, a map task hands in the segments that it has finished
FILE_PIECE_BYTES = 2 << 20
Phase = Literal["map", "reduce", "call"]
DEPTH_VARIABLE = "GRIDNODE_JOB_DEPTH"  # in a worker: the depth of the jobs that it starts
MAX_DEPTH = 8


class SideFile(Struct, frozen=True):
    name: str
    base_name: str
    digest: str
    size: int
    kind: Literal["file", "archive", "modules"]
    origin: Origin = ""

    @property
    def title(self) -> str:
        return "the job's own modules" if self.kind == "modules" else f"the side file {self.name!r}"


class Call(Struct):
    """Where an executor's function should run; anywhere, if neither is given."""

    node: str | None = None
    key: bytes | None = None
    retries: int = 0


class Job(Struct, kw_only=True):
    id: str
    share: str  # jobs of one share count as one when workers are shared out
    title: str
    submitter: str
    cache: str
    code: bytes
    files: list[SideFile]
    log_level: int
    inheritance: Inheritance | None = None  # None in the caller's own process
    splits: list[int] | None = None  # their sizes, if the input is files and not the cache
    keys: list[bytes] | None = None
    sample: int = 0  # if set, map only so many entries of each segment
    distribute: bool = False
    shared_cache: bool = True
    partitions: int = 0
    ordered: bool = False
    backups: bool = True
    skip_limit: int = 0
    has_cleanup: bool = False
    shows_progress: bool = False
    output: str = ""  # if set, results are text of this format
    store_in: FillSpec | None = None
    call: Call | None = None
    depth: int = 0  # how many jobs it runs within
    lineage: int = 0
    fillings: dict[str, int] | None = None  # of every cache, when the job's first master began

    def pin(self, cache: str) -> Pin | None:
        """None if there was no such cache."""
        filling = (self.fillings or {}).get(cache)
        return None if filling is None else Pin(self.lineage, filling)

    @property
    def temporary_cache(self) -> str:
        if not self.distribute:
            return ""
        return TEMPORARY_CACHE if self.shared_cache else f"{TEMPORARY_CACHE}-{self.id}"


class Plan(Struct):
    """A job, with what its master has settled."""

    job: Job
    master: int
    view: int = 0  # a holder that has this view has every write from before the job
    segments: int = 0
    partitions: int = 1
    partition_table: list[int] = []  # indexed by a key's hash
    store_segments: int = 0
    store_version: int = 0


# Between a caller and its master


class Submit(Message):
    job: Job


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

    lineage: int
    fillings: dict[str, int]


class Skipped(Struct):
    phase: str
    key: str
    reason: str
    node: str


class JobDone(Message):
    attempts: list[int]  # whose result chunks count, in the order of their partitions
    counters: dict[str, int]
    skipped: list[Skipped]
    work: dict[str, tuple[int, int]]  # by node: entries mapped, keys reduced


class MayStore(Message):
    """As `MayCommit`. The summary comes now, as the master may not outlive the commit."""

    ticket: Ticket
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
    found: list[tuple[int, int, int]] | None = None  # the pieces that it read of a shared file


class SplitData(Message):
    split: Split
    data: bytes


# From a master to a node, and on to a worker


class RunTask(Message, kw_only=True):
    job: str
    attempt: int
    phase: Phase
    plan: Plan | None = None  # sent once to each node and each worker
    segments: list[int] = []
    partition: int = 0
    sources: list[tuple[int, int]] = []  # each map output's node and attempt
    careful: bool = False  # note each record before running it, in case the worker dies
    skip: dict[bytes, str] = {}  # the marks of records that kill workers, and how
    paths: dict[str, str] = {}  # for the worker: where the side files are
    threads: int = 0  # for the worker: its share of the host's cores
    first: "Parcel | Chunks | None" = None  # for the worker: the start of its input


class TaskDone(Message):
    segments: list[int]
    counters: dict[str, int]
    skipped: list[Skipped]
    last_chunks: list[tuple[int, bytes]]  # with their partitions
    seconds: float = 0


class Raised(Struct):
    relation: str  # to the one before it in a chain: cause, context or member
    summary: str
    frames: list[tuple[str, int, str, str]]  # file, line, function, and source if it is at hand
    pickled: bytes | None


class TaskRaised(Message):
    node: str
    stage: str
    key: str | None
    chain: list[Raised]

    @property
    def summary(self) -> str:
        return self.chain[0].summary


class WorkerDied(Message):
    node: str
    cause: str
    mark: bytes | None
    key: str | None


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


class Chunks(Message):
    chunks: list[bytes]
    is_last: bool


# From a worker to its node


class WorkerReady(Message):
    pass


class Spoiled(Message):
    """The job has changed the process in a way that cannot be undone."""


class NextInput(Message):
    pass


class Piece(Struct, array_like=True):
    segment: int
    keys: list[bytes]
    records: list[bytes]
    ends_segment: bool


class Parcel(Message):
    pieces: list[Piece]
    is_last: bool


class PutChunks(Message):
    chunks: list[tuple[int, bytes]]


# For those who watch


class ListActivity(Message):
    pass


class JobStatus(Struct):
    id: str
    title: str
    submitter: str
    master: str
    cache: str
    temporary_cache: str
    phase: str
    done: int
    total: int
    seconds: float


class Activity(Message):
    jobs: list[JobStatus]
    blocks: list[tuple[str, str, int, int, int]]  # cache, job, attempt, partition, bytes


class TaskSpan(Struct):
    node: str
    worker: int
    phase: str
    kind: str  # first, retry or backup
    outcome: str
    start: float  # seconds since the job began
    end: float


class JobReport(Struct):
    status: JobStatus
    state: str  # running, succeeded, failed or cancelled
    started: float
    phases: dict[str, tuple[int, int]]  # done, and in all
    tasks: list[TaskSpan]
    counters: dict[str, int]
    skew: dict[str, float]
    error: str


class ListReports(Message):
    pass


class JobReports(Message):
    jobs: list[JobReport]


class CancelJob(Message):
    job: str


class Cancellation(Message):
    outcome: Literal["cancelled", "too late", "not here"]
