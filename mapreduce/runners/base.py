"""What the runners share: the face of a `CacheManager`, with caches that are dicts."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextvars import Context
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from ...transport.encoding.entry import make_payload
from ...transport.encoding.keys import encode_key, encode_keys
from ...transport.encoding.values import snapshot
from ...transport.host.forks import between_forks
from ..api.shapes import JobCode
from ..fills import FillSpec, Occupied, OccupiedError
from ..formats.input import FileInput
from ..formats.parsing import InputRecords
from ..formats.sources import Source
from ..formats.split import Split
from ..messages.tasks import TaskDone
from ..spec import FromCache, FromFiles, JobSpec, Plan, SideFile, Stage

_BATCH_ENTRIES = 4096


class LocalCache(dict[Any, Any]):
    def __init__(self, gateway: "Runner", name: str) -> None:
        super().__init__()
        self.gateway, self.name = gateway, name

    def put(self, key: Any, value: Any) -> None:
        self[key] = value

    def put_all(self, entries: Any) -> None:
        self.update(entries)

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


class Workload(Protocol):
    """What a runner needs of the caller, besides the job's spec."""

    code: JobCode
    variables: Context  # the caller's context variables, when it started the job
    splits: list[tuple[Split, Source]]

    def check_stop(self) -> None:
        """Raise if the job was cancelled, or has run past its timeout."""
        ...

    def entries(self, source: FromCache) -> Iterator[InputRecords]: ...

    def copy_side_files(self, folder: Path) -> dict[str, str]:
        """Returns their paths, by name."""
        ...

    def content_of(self, file: SideFile) -> bytes:
        """Only for a runner that `ships_code`."""
        ...


class TaskReport(NamedTuple):
    node: str
    done: TaskDone
    is_result: bool = False  # it is of a final stage, and has all of its chunks


class StartOver(NamedTuple):
    """From a runner, in place of a report: none of those so far count."""


class Runner(ABC):
    ships_code = is_private = False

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
    def run(self, workload: Workload, job: JobSpec) -> Iterator[TaskReport | StartOver]:
        """The results come in the order of their partitions."""


def plan_for(job: JobSpec, partitions: int) -> Plan:
    count = job.settings.partitions or partitions
    return Plan(job, 0, partitions=count, partition_table=list(range(count)))


def splits_of(workload: Workload, source: FromFiles) -> list[tuple[Split, Source]]:
    return workload.splits[source.first : source.first + len(source.split_sizes)]


def partitions_of(stage: Stage, plan: Plan) -> range:
    """A stage with a source counts as having one."""
    return range(1 if stage.source or stage.is_single else plan.partitions)
