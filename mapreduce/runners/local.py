"""Runs a job in this process, in order, with no sockets: for debugging and for unit tests."""

import decimal
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...transport.encoding.values import snapshot
from ...transport.errors import NoSuchCacheError
from ..api.functions import several_keys
from ..formats.parsing import InputRecords
from ..spec import JobSpec
from ..worker.job import LoadedJob
from .base import Runner, TaskReport, Workload, plan_for
from .standalone import by_partition, clean_up, run_map, run_reduce, standalone_environment

NODE = "local"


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

    def run(self, workload: Workload, job: JobSpec) -> Iterator[TaskReport]:
        def batches() -> Iterator[InputRecords]:
            for batch in workload.batches(job):
                workload.check_stop()
                yield batch

        variables = workload.variables.copy()
        variables.run(lambda: decimal.setcontext(decimal.getcontext().copy()))
        folder = tempfile.mkdtemp()  # a TemporaryDirectory would go when any forked child exits
        try:
            paths = workload.copy_side_files(Path(folder))
            worker = standalone_environment(NODE, self._open_cache)
            loaded = LoadedJob(plan_for(job, 1), paths, worker, variables, workload.code)
            mapped = run_map(loaded, batches)
            partitions = by_partition(mapped, loaded.plan.partitions)
            yield TaskReport(NODE, mapped)
            for chunks in partitions:
                yield TaskReport(NODE, run_reduce(loaded, chunks), is_result=True)
            yield TaskReport(NODE, clean_up(loaded))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
