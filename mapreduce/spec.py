"""A job as its caller describes it, and the plan that its master makes of that."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ..membership.pins import Pin
from .fills import FillSpec
from .formats.split import Origin
from .shipping.inheritance import Inheritance

TEMPORARY_CACHE = "__tmpMapReduce"
# The caller's own modules, and their packages' files, travel as side files of these names.
MODULES, TREES = "", "\0"
DEPTH_VARIABLE = "GRIDNODE_JOB_DEPTH"  # in a worker: the depth of the jobs that it starts
MAX_DEPTH = 8


class FromCache(Struct, frozen=True, tag=True):
    cache: str
    keys: list[bytes] | None = None  # map only these


class FromFiles(Struct, frozen=True, tag=True):
    """The caller keeps the splits, and workers ask for them by index."""

    split_sizes: list[int]


class Call(Struct, frozen=True, tag=True):
    """An executor's function. It runs on the node, or the key's primary, or else anywhere."""

    cache: str
    node: str | None = None
    key: bytes | None = None
    retries: int = 0


Input = FromCache | FromFiles | Call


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
    kind: Literal["file", "archive", "modules"]
    origin: Origin = ""

    @property
    def title(self) -> str:
        return "the job's own modules" if self.kind == "modules" else f"the side file {self.name!r}"


class ShippedCode(Struct, frozen=True):
    """Only a worker opens it. It is empty for a job that runs in the caller's own process."""

    pickled: bytes = b""
    files: list[SideFile] = []
    inheritance: Inheritance | None = None
    log_level: int = 0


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
    share: str = ""  # jobs of one share count as one when workers are shared out
    depth: int = 0  # how many jobs it runs within
    input: Input
    output: Output = ToCaller()
    code: ShippedCode = ShippedCode()
    settings: JobSettings = JobSettings()
    pins: Pins = Pins()

    @property
    def cache(self) -> str:
        """The one that its tasks know as `context.cache`; none for a job over files."""
        return "" if isinstance(self.input, FromFiles) else self.input.cache

    @property
    def temporary_cache(self) -> str:
        if not self.settings.distribute:
            return ""
        return TEMPORARY_CACHE if self.settings.shared_cache else f"{TEMPORARY_CACHE}-{self.id}"

    def for_worker(self) -> "JobSpec":
        """Without the lists of keys or splits, which may be long, and which no worker needs."""
        match self.input:
            case FromCache(cache):
                return replace(self, input=FromCache(cache))
            case FromFiles():
                return replace(self, input=FromFiles([]))
            case Call():
                return self


class Plan(Struct):
    """A job, with what its master has settled."""

    job: JobSpec
    master: int
    view: int = 0  # a holder that has this view has every write from before the job
    segment_count: int = 0  # of the input cache
    partitions: int = 1
    partition_table: list[int] = []  # indexed by a key's hash
    store_segment_count: int = 0  # these two are of the staging cache, for a `ToCache` output
    store_version: int = 0
