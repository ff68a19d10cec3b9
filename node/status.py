"""What a node can tell of its cluster and itself. `status --json` shows these names."""

from msgspec import Struct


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


class Holdings(Struct):
    entries: int = 0  # that the node is the primary for
    stored_bytes: int = 0  # of all its copies


class CacheStatus(Struct):
    entries: int | None  # None unless every member has answered: never a smaller count
    stored_bytes: int | None
    nodes: dict[str, Holdings]
    owners: int
    lost_segments: list[int]
    unmerged_segments: list[int]
    merge_conflicts: bool


class Shortage(Struct):
    """The copies that no member has room for."""

    segments: int  # that lack an owner
    bytes: int | None  # None unless every member has answered
    full_nodes: list[str]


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


class MembersChange(Struct):
    id: int  # the shown number of the view
    time: float
    joined: list[str]
    gone: list[str]
