"""What a node can tell of its cluster and itself. `status --json` shows these names."""

from typing import Literal

from msgspec import Struct

from ..mapreduce.spec import KEPT_CACHE, TEMPORARY_CACHE


def show_segments(count: int) -> str:
    return "1 segment" if count == 1 else f"{count} segments"


class Repair(Struct):
    """Of damage that a node has found in its data folder."""

    time: float
    segments: int
    is_over: bool  # it has dropped those copies, and any new ones have come
    lost: int = 0  # of the segments, as no other copy was sound
    state: str = "a repair is under way"


class Footprint(Struct):
    """Of a node on its host, in bytes. Without persistence it takes no disk."""

    memory: int  # resident, with its workers
    disk: int | None
    disk_free: int | None


class MemberStatus(Struct):
    """None stands for what a member that did not answer would have told."""

    name: str
    address: str
    pid: int
    workers: int
    console: str | None
    entries: int | None
    stored_bytes: int | None
    primary_segments: int
    segments: int
    memory_bytes: int | None  # as in `Footprint`
    disk_bytes: int | None
    disk_free_bytes: int | None
    repairs: list[Repair]


class Holdings(Struct):
    entries: int = 0  # that the node is the primary for
    stored_bytes: int = 0  # of all its copies


class CacheStatus(Struct):
    entries: int | None  # None unless all can be counted: never a smaller count
    entries_at_least: int
    stored_bytes: int | None
    nodes: dict[str, Holdings]
    owners: int
    lost_segments: list[int]
    unavailable_segments: list[int]
    unmerged_segments: list[int]
    merge_conflicts: bool


class Shortage(Struct):
    """The copies that no member has room for."""

    segments: int  # that lack an owner
    bytes: int | None  # None unless every member has answered
    full_nodes: list[str]


class Advice(Struct):
    level: Literal["good", "caution", "bad"]
    text: str


class Awaited(Struct):
    name: str
    host: str  # where it last ran


class ClusterStatus(Struct, kw_only=True):
    cluster: str
    node: str
    view_id: int = 0
    coordinator: str | None = None
    members: list[MemberStatus] = []
    caches: dict[str, CacheStatus] = {}
    shortage: Shortage | None = None
    safe: bool
    problems: list[str]
    advice: Advice
    is_member: bool = False  # if not, `members` are those of the last view that it knew
    awaited: list[Awaited] = []


class MembersChange(Struct):
    id: int  # the shown number of the view
    time: float
    joined: list[str]
    gone: list[str]


class Reading(Struct):
    """One point of a node's charts."""

    age_s: float  # as the hosts' clocks may differ
    operations: float  # entries read and written a second, as a primary
    memory: int
    disk: int | None
    cpu: float  # in cores, with its workers


def is_internal(cache: str) -> bool:
    return cache.startswith((TEMPORARY_CACHE, KEPT_CACHE))


def is_shown(name: str, cache: CacheStatus) -> bool:
    """gridnode's own caches are of no interest while they are empty."""
    return not is_internal(name) or bool(cache.entries_at_least)
