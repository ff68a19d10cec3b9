"""What the runners share: the face of a `CacheManager`, with caches that are dicts."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from ...transport.errors import CacheStateError
from ...transport.keys import encode_keys
from ...transport.pickling import snapshot
from ..files.input import FileInput
from ..messages import Job, Plan, TaskDone

if TYPE_CHECKING:
    from ..caller.launch import Launch

_BATCH_ENTRIES = 4096


class LocalCache(dict[Any, Any]):
    def __init__(self, gateway: "Runner", name: str) -> None:
        super().__init__()
        self.gateway, self.name = gateway, name

    def put(self, key: Any, value: Any) -> None:
        self[key] = value

    def put_all(self, entries: Any) -> None:
        self.update(entries)

    def batches(self, job: Job) -> Iterator[tuple[list[Any], list[Any]]]:
        keys = list(self)
        if job.keys is not None:
            chosen = set(job.keys)
            keys = [
                key for key, code in zip(keys, encode_keys(keys), strict=True) if code in chosen
            ]
        for start in range(0, len(keys), _BATCH_ENTRIES):
            some = keys[start : start + _BATCH_ENTRIES]
            yield some, [snapshot(self[key]) for key in some]

    def check_fill(self, fill: str) -> None:
        if self and fill == "new":
            raise CacheStateError(
                f"the cache {self.name!r} is not empty; pass replace=True or append=True"
            )


class Runner(ABC):
    ships_code = False

    def __init__(self) -> None:
        self.identity = object()
        self.caches: dict[str, LocalCache] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.caches.clear()

    def read(self, *paths: str | os.PathLike[str], **options: Any) -> FileInput:
        """As `CacheManager.read`."""
        return FileInput(self, paths, **options)

    def get_cache(self, name: str = "default") -> LocalCache:
        return self.caches.setdefault(name, LocalCache(self, name))

    def remove_cache(self, name: str) -> None:
        self.caches.pop(name, None)

    @abstractmethod
    def run(self, launch: "Launch", job: Job) -> Iterator[tuple[int | None, str, TaskDone]]:
        """Each task's report with its node, and for a reduce task its partition, in order."""


def plan_for(job: Job, partitions: int) -> Plan:
    count = job.partitions or partitions
    return Plan(job, 0, partitions=count, partition_table=list(range(count)))
