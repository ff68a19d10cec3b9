"""Runs a job in this process, in order, with no sockets: for debugging and for unit tests."""

import decimal
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ...transport.encoding.values import snapshot
from ...transport.errors import NoSuchCacheError
from ..api.functions import several_keys
from ..formats.streams import OpenSplit
from ..spec import TO_ALL, FromCache, FromFiles, JobSpec, Stage
from ..worker.feeding import Piece
from ..worker.job import LoadedJob
from ..workload import TaskReport, Workload
from .base import Runner, partitions_of, plan_for, splits_of
from .standalone import by_partition, clean_up, run_task, standalone_environment

NODE = "local"

T = TypeVar("T")


class _Copies(Mapping[Any, Any]):
    """As on the grid, to change a value that was looked up changes nothing in the cache."""

    def __init__(self, name: str, entries: dict[Any, Any]) -> None:
        self.name, self._entries = name, entries

    def __getitem__(self, key: Any) -> Any:
        return snapshot(self._entries[key])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def get_all(self, keys: Iterable[Any]) -> dict[Any, Any]:
        return {key: self[key] for key in several_keys(keys, "get_all") if key in self._entries}


class LocalRunner(Runner):
    """Your code is called as it is, not a copy of it, so `breakpoint()` and mocks work."""

    def _open_cache(self, job: JobSpec, name: str) -> Mapping[Any, Any]:
        if name not in self.caches:
            raise NoSuchCacheError(f"there is no cache {name!r}")
        return _Copies(name, self.caches[name].pinned())

    def call_everywhere(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        return [function(*arguments)]

    def run(self, workload: Workload, job: JobSpec) -> Iterator[TaskReport]:
        variables = workload.variables.copy()
        variables.run(lambda: decimal.setcontext(decimal.getcontext().copy()))
        folder = tempfile.mkdtemp()  # a TemporaryDirectory would go when any forked child exits
        try:
            paths = workload.copy_side_files(Path(folder))
            worker = standalone_environment(NODE, self._open_cache)
            loaded = LoadedJob(plan_for(job, 1), paths, worker, variables, workload.code)
            yield from _run_stages(workload, loaded)
            yield TaskReport(NODE, clean_up(loaded))
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _run_stages(workload: Workload, job: LoadedJob) -> Iterator[TaskReport]:
    plan, outputs = job.plan, defaultdict[int, list[list[list[bytes]]]](list)  # by stage and task
    for number, stage in enumerate(plan.job.stages):
        for partition in partitions_of(stage, plan):
            inputs = []
            for exchange in stage.inputs:
                wanted = TO_ALL if exchange.is_broadcast else partition
                tasks = [task for earlier in exchange.stages for task in outputs[earlier]]
                inputs.append([chunk for task in tasks for chunk in task[wanted]])
            report = run_task(
                job, number, partition, [], inputs, _pieces(workload, stage), workload.put_memo
            )
            if not (is_final := plan.job.is_final(number)):
                outputs[number].append(by_partition(report, plan.partitions))
            yield TaskReport(NODE, report, is_final)


def _pieces(workload: Workload, stage: Stage) -> Iterator[Piece]:
    if isinstance(stage.source, FromFiles):
        for split, source in splits_of(workload, stage.source):
            workload.check_stop()
            yield OpenSplit(split, source.read, workload.check_stop)
    elif isinstance(stage.source, FromCache):
        for records in workload.entries(stage.source):
            workload.check_stop()
            yield records
