"""What the runners share: the face of a `CacheManager`, with caches that are dicts."""

import os
from collections.abc import Iterator
from typing import Any, Self

from ...transport.encoding.entry import make_payload
from ...transport.encoding.keys import encode_key, encode_keys
from ...transport.encoding.values import snapshot
from ...transport.host.forks import between_forks
from ..client.stream.stream import Stream, stream_of_cache, stream_of_data, stream_of_files
from ..fills import FillSpec, Occupied, OccupiedError
from ..formats.input import FileInput
from ..formats.parsing import InputRecords
from ..formats.sources import Source
from ..formats.split import Split
from ..spec import FromFiles, JobSpec, Plan, Stage
from ..workload import OffGrid, Workload

_BATCH_ENTRIES = 4096
_BYTES_PER_ENTRY = 256  # a guess


class LocalCache(dict[Any, Any]):
    def __init__(self, gateway: "Runner", name: str) -> None:
        super().__init__()
        self.gateway, self.name = gateway, name

    def put(self, key: Any, value: Any) -> None:
        self[key] = value

    def put_all(self, entries: Any) -> None:
        self.update(entries)

    def stream(self) -> Stream:
        return stream_of_cache(self)

    def pinned(self) -> dict[Any, Any]:
        with between_forks:
            return self.copy()

    def batches(self, only_keys: list[bytes] | None) -> Iterator[InputRecords]:
        entries = self.pinned()
        keys = list(entries)
        if only_keys is not None:
            chosen = set(only_keys)
            keys = [
                key for key, code in zip(keys, encode_keys(keys), strict=True) if code in chosen
            ]
        for start in range(0, len(keys), _BATCH_ENTRIES):
            some = keys[start : start + _BATCH_ENTRIES]
            yield InputRecords(some, [snapshot(entries[key]) for key in some])

    def check_fill(self, spec: FillSpec) -> None:
        if self and spec.mode == "new":
            raise OccupiedError(Occupied(len(self)))

    def fill(self, spec: FillSpec, entries: dict[Any, Any]) -> None:
        with between_forks:
            self.check_fill(spec)
            if spec.mode == "replace":
                self.clear()
            duplicates = [key for key in entries if key in self]
            if duplicates and spec.on_duplicate == "error":
                example = encode_key(duplicates[0]), make_payload(duplicates[0], None)
                raise OccupiedError(Occupied(len(self), len(duplicates), *example))
            if spec.on_duplicate == "first":
                for key in duplicates:
                    del entries[key]
            self.update(entries)


class Runner(OffGrid):
    def __init__(self) -> None:
        self.identity = object()
        self.caches: dict[str, LocalCache] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self.caches.clear()

    def read(self, *paths: str | os.PathLike[str], **options: Any) -> Stream:
        """As `CacheManager.read`."""
        return stream_of_files(self, FileInput(paths, **options))

    def stream(self, data: Any) -> Stream:
        """As `CacheManager.stream`."""
        return stream_of_data(self, data)

    def get_cache(self, name: str = "default") -> LocalCache:
        return self.caches.setdefault(name, LocalCache(self, name))

    def remove_cache(self, name: str) -> None:
        self.caches.pop(name, None)

    def bytes_in(self, cache: str) -> int:
        return _BYTES_PER_ENTRY * len(self.caches.get(cache, ()))

    def hold_cache(self, name: str) -> LocalCache:
        return self.get_cache(name)

    def release_cache(self, name: str) -> None:
        self.caches.pop(name, {}).clear()


def plan_for(job: JobSpec, partitions: int) -> Plan:
    count = job.settings.partitions or partitions
    return Plan(job, 0, partitions=count, partition_table=list(range(count)))


def splits_of(workload: Workload, source: FromFiles) -> list[tuple[Split, Source]]:
    return workload.splits[source.first : source.first + len(source.split_sizes)]


def partitions_of(stage: Stage, plan: Plan) -> range:
    """A stage with a source counts as having one."""
    return range(1 if stage.source or stage.is_single else plan.partitions)
