"""What the console needs to know of its node. Ask only on the node's loop."""

import bisect
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from ...mapreduce.messages.status import JobReport, JobSummary
from ...membership.view import View
from ..replication.counters import CacheCounters
from ..status import ClusterStatus, Holdings, MembersChange, Reading

LATENCY_BOUNDS_S = 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0


class Latency:
    """A histogram."""

    def __init__(self) -> None:
        self.counts = [0] * (len(LATENCY_BOUNDS_S) + 1)
        self.total_s = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect.bisect_left(LATENCY_BOUNDS_S, seconds)] += 1
        self.total_s += seconds


class Figures(NamedTuple):
    view: View | None  # if it is a member
    has_quorum: bool
    view_changes: int
    memory_limit_bytes: int
    snapshots_received: int
    bytes_received: int
    holdings: Mapping[str, Holdings]
    counters: Mapping[str, CacheCounters]
    latencies: Mapping[str, Latency]
    workers: int
    jobs_running: int
    job_outcomes: Mapping[str, int]


class Monitored(Protocol):
    def is_ready(self) -> bool: ...
    def view(self) -> View | None: ...
    def recent_changes(self) -> list[MembersChange]: ...
    async def figures(self) -> Figures: ...
    async def status(self) -> ClusterStatus: ...
    async def jobs(self) -> list[JobSummary]: ...
    async def job(self, beginning: str) -> JobReport: ...
    async def readings(self) -> dict[str, list[Reading]]: ...
