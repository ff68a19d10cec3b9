"""Runs a job in this process, in order, with no sockets: for debugging and for unit tests."""

import tempfile
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...transport.errors import NoSuchCacheError
from ..messages import Job, TaskDone
from ..worker.session import LoadedJob
from .base import Runner, plan_for
from .standalone import by_partition, clean_up, run_map, run_reduce, surroundings

if TYPE_CHECKING:
    from ..caller.launch import Launch

NODE = "local"


class LocalRunner(Runner):
    """Your code is called as it is, not a copy of it, so `breakpoint()` and mocks work."""

    def _open_cache(self, job: Job, name: str) -> Mapping[Any, Any]:
        if name not in self.caches:
            raise NoSuchCacheError(f"there is no cache {name!r}")
        return types.MappingProxyType(self.caches[name].pinned())

    def run(self, launch: "Launch", job: Job) -> Iterator[tuple[int | None, str, TaskDone]]:
        def batches() -> Iterator[tuple[list[Any], list[Any]]]:
            for batch in launch.batches(job):
                launch.stop.check()
                yield batch

        with tempfile.TemporaryDirectory() as folder:
            paths = {
                f.name: str(f.usable_path(Path(folder, str(n)))) for n, f in enumerate(launch.files)
            }
            loaded = LoadedJob(plan_for(job, 1), paths, surroundings(NODE, self._open_cache))
            loaded.code, loaded.scope = launch.code, None
            mapped = run_map(loaded, batches)
            blocks = by_partition(mapped, loaded.plan.partitions)
            yield None, NODE, mapped
            for partition, chunks in enumerate(blocks):
                yield partition, NODE, run_reduce(loaded, chunks)
            yield None, NODE, clean_up(loaded)
