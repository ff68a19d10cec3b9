"""Runs a job in this process, in order, with no sockets: for debugging and for unit tests."""

import decimal
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...transport.encoding.values import snapshot
from ...transport.errors import NoSuchCacheError
from ..api.functions import several_keys
from ..messages import Job, TaskDone
from ..worker.job import LoadedJob
from .base import Runner, plan_for
from .standalone import by_partition, clean_up, run_map, run_reduce, surroundings

if TYPE_CHECKING:
    from ..client.launch import Launch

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

    def _open_cache(self, job: Job, name: str) -> Mapping[Any, Any]:
        if name not in self.caches:
            raise NoSuchCacheError(f"there is no cache {name!r}")
        return _Copies(name, self.caches[name].pinned())

    def run(self, launch: "Launch", job: Job) -> Iterator[tuple[int | None, str, TaskDone]]:
        def batches() -> Iterator[tuple[list[Any], list[Any]]]:
            for batch in launch.batches(job):
                launch.stop.check()
                yield batch

        variables = launch.variables.copy()
        variables.run(lambda: decimal.setcontext(decimal.getcontext().copy()))
        folder = tempfile.mkdtemp()  # a TemporaryDirectory would go when any forked child exits
        try:
            paths = {
                f.name: str(f.usable_path(Path(folder, str(n)))) for n, f in enumerate(launch.files)
            }
            worker = surroundings(NODE, self._open_cache)
            loaded = LoadedJob(plan_for(job, 1), paths, worker, variables, launch.code)
            mapped = run_map(loaded, batches)
            blocks = by_partition(mapped, loaded.plan.partitions)
            yield None, NODE, mapped
            for partition, chunks in enumerate(blocks):
                yield partition, NODE, run_reduce(loaded, chunks)
            yield None, NODE, clean_up(loaded)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
