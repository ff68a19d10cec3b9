"""For those who watch or cancel jobs: the command line and the console."""

from typing import Literal, NamedTuple

from msgspec import Struct

from ...transport.wire.frames import Message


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


class ShuffleSize(Struct, array_like=True):
    """Of one partition of one attempt's output."""

    cache: str  # the temporary cache that shows it
    job: str
    attempt: int
    partition: int
    size: int


class Activity(Message):
    jobs: list[JobStatus]
    shuffle: list[ShuffleSize]


class PhaseProgress(NamedTuple):
    """In segments or splits for a stage with a source, and otherwise in partitions."""

    done: int
    total: int


class TaskSpan(Struct):
    node: str
    worker: int
    phase: str  # map for a stage with a source, or else reduce
    stage: str
    kind: str  # first, retry or backup
    outcome: str
    start: float  # seconds since the job began
    end: float


class JobReport(Struct):
    status: JobStatus
    state: str  # running, succeeded, failed or cancelled
    started: float
    phases: dict[str, PhaseProgress]  # by stage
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
