"""Between a caller and a runner, which takes the place of the grid."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextvars import Context
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from .api.shapes import JobCode
from .formats.parsing import InputRecords
from .formats.sources import Source
from .formats.split import Split
from .messages.caller import MemoTaken, PutMemo
from .messages.tasks import TaskDone
from .spec import FromCache, JobSpec, SideFile

T = TypeVar("T")


class Workload(Protocol):
    """What a runner needs of the caller, besides the job's spec."""

    code: JobCode
    variables: Context  # the caller's context variables, when it started the job
    splits: list[tuple[Split, Source]]

    def check_stop(self) -> None:
        """Raise if the job was cancelled, or has run past its timeout."""
        ...

    def entries(self, source: FromCache) -> Iterator[InputRecords]: ...

    def put_memo(self, piece: PutMemo) -> MemoTaken: ...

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


class OffGrid(ABC):
    """Its caches are dicts, with `batches`, `check_fill` and `fill`."""

    ships_code = is_private = False

    @abstractmethod
    def call_everywhere(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """The results of the workers that have one. The function is one of gridnode's own."""

    @abstractmethod
    def run(self, workload: Workload, job: JobSpec) -> Iterator[TaskReport | StartOver]:
        """The results come in the order of their partitions."""
