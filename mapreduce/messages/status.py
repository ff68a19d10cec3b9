"""For those who watch or cancel jobs: the command line and the console."""

from typing import Literal, NamedTuple

from msgspec import Struct

from ...transport.wire.frames import Message
from .tasks import Frame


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
    silent: str = ""  # the names of the members whose jobs are missing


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
    tasks: int = 1  # in a large job, it stands for several that followed each other


class StageReport(Struct):
    """Its figures are of the tasks that have finished."""

    name: str
    steps: list[str]
    done: int
    total: int
    records_in: int
    bytes_in: int
    records_out: int
    bytes_out: int | None  # None for a final stage
    task_seconds: float
    skew: float | None  # the records of the busiest node or partition, over the mean
    splits_reused: int | None  # None unless it is incremental


class TaskSample(Struct):
    """What a running task is doing."""

    node: str = ""
    stage: str = ""
    attempt: int = 0
    component: str = ""
    record: str = ""
    mark: str = ""  # the same for as long as it stays on one record
    stack: list[Frame] = []  # without gridnode's own frames
    seconds: float = 0  # for which it has been seen there


# After `delivering`, in which the caller has the results, its verdict decides.
JobState = Literal["running", "delivering", "succeeded", "failed", "cancelled", "unknown"]
UNDECIDED = "running", "delivering"


class JobSummary(JobStatus):
    state: JobState
    started: float  # by the master's time of day
    input: str
    error: str  # its first line
    master_id: int
    revision: int  # of two summaries of one job, the higher counts


class JobReport(Struct):
    summary: JobSummary
    stages: list[StageReport]
    tasks: list[TaskSpan]
    counters: dict[str, int]
    error: str = ""
    running: list[TaskSample] = []
    slowest: list[TaskSample] = []  # the records that were seen to take longest


class JobRecord(Struct, array_like=True):
    summary: JobSummary
    report: bytes  # encoded


class ListJobs(Message):
    """From a caller, for those of the cluster. From a node, for the latest that another has led."""


class JobSummaries(Message):
    jobs: list[JobSummary]


class AskReport(Message):
    job: str  # from a caller, the beginning of an id will do


class Report(Message):
    report: JobReport | None


class AskRecords(Message):
    revisions: dict[str, int]  # of the jobs that the node knows


class JobRecords(Message):
    """The answer to that; or, unasked, a master's news."""

    records: list[JobRecord]


class SampleTasks(Message):
    job: str


class TaskSamples(Message):
    samples: list[TaskSample]


class AskLines(Message):
    """Of a caller, which has the source that its job runs."""

    frames: list[Frame]


class Lines(Message):
    frames: list[Frame]


class Verdict(Message):
    """How a job has ended for its caller."""

    job: str
    state: Literal["succeeded", "failed", "cancelled"]
    error: str = ""


class NotItsMaster(Message):
    """The reply to a `Verdict` on another node's job."""


class CancelJob(Message):
    job: str  # from a caller, the beginning of an id will do


class Cancellation(Message):
    outcome: Literal["cancelled", "too late", "not here"]
