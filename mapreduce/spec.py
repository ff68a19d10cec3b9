"""A job as its caller describes it, and the plan that its master makes of that."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ..membership.pins import Pin
from .fills import FillSpec
from .formats.split import Origin
from .shipping.inheritance import Inheritance

TEMPORARY_CACHE = "__tmpMapReduce"
KEPT_CACHE = "__persisted"  # begins the name of the cache of each persisted stream
# The caller's own modules, and their packages' files, travel as side files of these names.
MODULES, TREES = "", "\0"
DEPTH_VARIABLE = "GRIDNODE_JOB_DEPTH"  # in a worker: the depth of the jobs that it starts
MAX_DEPTH = 8
TO_ALL = -1  # the partition of an output that is broadcast


class FromCache(Struct, frozen=True, tag=True):
    cache: str
    keys: list[bytes] | None = None  # map only these


class FromFiles(Struct, frozen=True, tag=True):
    """The caller keeps the splits, and workers ask for them by index."""

    split_sizes: list[int]
    first: int = 0  # the index of its first split, among all of the job's
    memos: list[int] = []  # the indices of those that are memos, and so little work


class Call(Struct, frozen=True, tag=True):
    """An executor's function. It runs on the node, or the key's primary, or else anywhere."""

    cache: str
    node: str | None = None
    key: bytes | None = None
    retries: int = 0


Source = FromCache | FromFiles | Call
Phase = Literal["map", "reduce", "stream", "call"]  # the kind of code that a task runs


class Exchange(Struct, frozen=True):
    """The output of earlier stages. Each task reads its own partition of it, or `TO_ALL`."""

    stages: list[int]
    is_broadcast: bool = False


class Stage(Struct, frozen=True, kw_only=True):
    """A task takes some segments or splits of its source, or if there is none, a partition."""

    name: str
    phase: Phase
    source: Source | None = None
    inputs: list[Exchange] = []
    is_single: bool = False  # it has one partition, however many the job has
    steps: list[str] = []  # in words, for the console


def map_and_reduce(source: Source) -> list[Stage]:
    return [
        Stage(name="map", phase="map", source=source),
        Stage(name="reduce", phase="reduce", inputs=[Exchange([0])]),
    ]


def one_call(call: Call) -> list[Stage]:
    return [Stage(name="call", phase="call", source=call)]


class ToCaller(Struct, frozen=True, tag=True):
    """The caller collects the results as Python objects."""


class ToText(Struct, frozen=True, tag=True):
    """Reducers render the results, and the caller writes or prints the text."""

    format: str


class ToCache(Struct, frozen=True, tag=True):
    """The results stay on the nodes that made them, until they are stored in one fill."""

    fill: FillSpec


Output = ToCaller | ToText | ToCache


class SideFile(Struct, frozen=True):
    name: str
    base_name: str
    digest: str
    size: int
    kind: Literal["file", "archive", "modules", "value"]
    origin: Origin = ""

    @property
    def title(self) -> str:
        titles = {"modules": "the job's own modules", "value": "a large value of the job's code"}
        return titles.get(self.kind, f"the side file {self.name!r}")


class ShippedCode(Struct, frozen=True):
    """Only a worker opens it. It is empty for a job that runs in the caller's own process."""

    pieces: list[bytes | SideFile] = []  # of its pickle; the long ones are among the files
    buffers: list[SideFile] = []  # likewise
    files: list[SideFile] = []
    inheritance: Inheritance | None = None
    log_level: int = 0
    python: str = ""  # its version


class JobSettings(Struct, frozen=True, kw_only=True):
    distribute: bool = False  # reduce on all nodes, and not just the master's
    shared_cache: bool = True  # show the shuffle in the one temporary cache of all jobs
    partitions: int = 0  # zero: the master chooses
    ordered: bool = False
    speculates: bool = True
    skip_limit: int = 0
    runs_cleanup: bool = False
    shows_progress: bool = False
    sample: int = 0  # if set, map only so many records of each segment or split

    @property
    def may_skip(self) -> bool:
        return self.skip_limit > 0


class MemoStage(Struct, frozen=True):
    steps: int  # so many of a stream's steps come before the memo
    classes: list[bytes]  # the tokens of those that travel by value, in the same order in each run


class Memoizing(Struct, frozen=True):
    """What the workers of an incremental job need to make memos, and to replay them."""

    stages: dict[int, MemoStage]  # those that have a source
    feeding: list[int]  # the stages on whose work memos rest: those, and what they join
    own_modules: list[str]  # which a memo's name covers
    package_folders: list[bytes]  # of those
    imports: list[str]  # the other top-level modules that the code names


class Pins(Struct, frozen=True):
    """Which data a job reads. Its first master fixes that, and any later one keeps to it."""

    lineage: int = 0
    fillings: dict[str, int] | None = None  # of every cache; None until they are fixed

    def of(self, cache: str) -> Pin | None:
        """None if there was no such cache."""
        if self.fillings is None or cache not in self.fillings:
            return None
        return Pin(self.lineage, self.fillings[cache])


class JobSpec(Struct, frozen=True, kw_only=True):
    id: str = ""  # new each time that it is submitted
    title: str = ""
    submitter: str = ""
    input: str = ""  # in words
    share: str = ""  # jobs of one share count as one when workers are shared out
    depth: int = 0  # how many jobs it runs within
    stages: list[Stage]  # each after those that it reads
    output: Output = ToCaller()
    code: ShippedCode = ShippedCode()
    settings: JobSettings = JobSettings()
    pins: Pins = Pins()
    memoizing: Memoizing | None = None

    @property
    def call(self) -> Call | None:
        source = self.stages[0].source
        return source if isinstance(source, Call) else None

    @property
    def caches(self) -> list[str]:
        """Those that are the sources of its stages."""
        return [each.source.cache for each in self.stages if isinstance(each.source, FromCache)]

    @property
    def cache(self) -> str:
        """The one that its tasks know as `context.cache`; none for a job over files."""
        return self.call.cache if self.call else next(iter(self.caches), "")

    def is_final(self, stage: int) -> bool:
        """Whether its output is a part of the job's result."""
        return not any(stage in each.stages for later in self.stages for each in later.inputs)

    @property
    def temporary_cache(self) -> str:
        if not self.settings.distribute:
            return ""
        return TEMPORARY_CACHE if self.settings.shared_cache else f"{TEMPORARY_CACHE}-{self.id}"

    def for_worker(self) -> "JobSpec":
        """Without the lists of keys or splits, which may be long, and which no worker needs."""
        return replace(self, stages=list(map(_without_lists, self.stages)))


def _without_lists(stage: Stage) -> Stage:
    match stage.source:
        case FromCache(cache):
            return replace(stage, source=FromCache(cache))
        case FromFiles():
            return replace(stage, source=FromFiles([]))
        case _:
            return stage


class Plan(Struct):
    """A job, with what its master has settled."""

    job: JobSpec
    master: int
    view: int = 0  # a holder that has this view has every write from before the job
    segment_counts: dict[str, int] = {}  # of the caches that it reads
    partitions: int = 1
    partition_table: list[int] = []  # indexed by a key's hash
    store_segment_count: int = 0  # these two are of the staging cache, for a `ToCache` output
    store_version: int = 0
