"""The settings of a job that tasks and streams have alike."""

import dataclasses
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import platformdirs

from ...transport.encoding.values import dump_value
from ...transport.errors import JobError
from ..api.shapes import JobCode
from ..messages.caller import JobDone, Work
from ..messages.tasks import Skipped
from ..spec import JobSettings
from .side_files import LocalFile

MAX_PARTITIONS = 10_000
USUAL_MEMO_BYTES = 10 << 30

Location = str | os.PathLike[str]
Hook = Callable[[Any], None] | None


class Incremental(NamedTuple):
    folder: Path
    max_bytes: int
    is_verbose: bool


@dataclass(frozen=True)
class Options:
    title: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    files: dict[str, LocalFile] = field(default_factory=dict)
    hooks: tuple[Hook, Hook] = None, None
    timeout_s: float | None = None
    partitions: int = 0
    skip_limit: int = 0
    speculates: bool = True
    shows_progress: bool = False
    incremental: Incremental | None = None

    def settings(self, code: JobCode, **more: bool) -> JobSettings:
        return JobSettings(
            partitions=self.partitions,
            skip_limit=self.skip_limit,
            speculates=self.speculates,
            shows_progress=self.shows_progress,
            runs_cleanup=any(code.hooks(phase, "cleanup") for phase in ("map", "reduce")),
            **more,
        )

    def completing(self, code: JobCode) -> JobCode:
        setup, cleanup = self.hooks
        return dataclasses.replace(code, params=dict(self.params), setup=setup, cleanup=cleanup)

    def with_file(self, file: LocalFile) -> dict[str, LocalFile]:
        if self.files.get(file.name, file).identity != file.identity:
            raise JobError(f"two side files are named {file.name!r}; give one another name")
        return self.files if file.name in self.files else self.files | {file.name: file}

    def joined(self, other: "Options") -> "Options":
        """For a job of both. Where each has set something, this one's stands."""
        for name in self.params.keys() & other.params.keys():
            ours, theirs = self.params[name], other.params[name]
            if ours is not theirs and dump_value(ours) != dump_value(theirs):
                raise JobError(f"the two streams have different values for the parameter {name!r}")
        if self.hooks != other.hooks and any(self.hooks) and any(other.hooks):
            raise JobError("the two streams have different hooks; set them once, after both meet")
        unset = Options()
        names = [each.name for each in dataclasses.fields(self)]
        taken = {
            n: getattr(other, n)
            for n in names
            if n != "params" and getattr(self, n) == getattr(unset, n)
        }
        result = dataclasses.replace(self, params=other.params | self.params, **taken)
        for file in other.files.values():
            result = dataclasses.replace(result, files=result.with_file(file))
        return result


class Configurable(ABC):
    """After a run, see `counters`, `skipped` and `work`."""

    def __init__(self, options: Options) -> None:
        self.counters: Counter[str] = Counter()
        self.skipped: list[Skipped] = []
        self.work: dict[str, Work] = {}  # by node
        self._options = options

    @abstractmethod
    def _with_options(self, options: Options) -> Self: ...

    def _changed(self, **changes: Any) -> Self:
        return self._with_options(dataclasses.replace(self._options, **changes))

    def with_hooks(self, setup: Hook = None, cleanup: Hook = None) -> Self:
        """`setup(context)` and `cleanup(context)` for a job of plain functions."""
        return self._changed(hooks=(setup, cleanup))

    def named(self, title: str) -> Self:
        """What `gridnode jobs` shows."""
        return self._changed(title=title)

    def show_progress(self, enabled: bool = True) -> Self:
        """Draw a bar on stderr while the job runs on the grid."""
        return self._changed(shows_progress=bool(enabled))

    def partitions(self, count: int) -> Self:
        if not isinstance(count, int) or not 1 <= count <= MAX_PARTITIONS:
            raise ValueError(f"partitions must be from 1 to {MAX_PARTITIONS:,}, not {count!r}")
        return self._changed(partitions=count)

    def with_params(self, /, **params: Any) -> Self:
        return self._changed(params=self._options.params | params)

    def timeout(self, seconds: float | None) -> Self:
        if seconds is not None and not 0 < seconds < threading.TIMEOUT_MAX:
            raise ValueError(f"a timeout must be a positive number of seconds, not {seconds!r}")
        return self._changed(timeout_s=seconds)

    def backup_tasks(self, enabled: bool = True) -> Self:
        return self._changed(speculates=bool(enabled))

    def incremental(
        self,
        enabled: bool = True,
        *,
        folder: Location | None = None,
        max_bytes: int = USUAL_MEMO_BYTES,
        verbose: bool = False,
    ) -> Self:
        """Keep what the first stage makes of each split of the files, and reuse that next time.

        You vouch that it depends only on its records, code, parameters and side files.
        """
        if not isinstance(enabled, bool):
            raise TypeError(f"incremental takes True or False, or folder=; not {enabled!r}")
        if not isinstance(max_bytes, int) or max_bytes < 0:
            raise ValueError(f"max_bytes is a whole number, zero or more, not {max_bytes!r}")
        parent = platformdirs.user_cache_path("gridnode") if folder is None else Path(folder)
        options = Incremental(parent.expanduser().absolute() / "incremental", max_bytes, verbose)
        return self._changed(incremental=options if enabled else None)

    def skip_bad_records(self, limit: int) -> Self:
        """Leave out, and report, up to `limit` records that raise or kill their worker."""
        if not isinstance(limit, int) or not 0 <= limit < 2**62:
            raise ValueError(f"the limit must be a whole number, zero or more, not {limit!r}")
        return self._changed(skip_limit=int(limit))

    def add_cache_file(self, path_or_url: Location, name: str | None = None) -> Self:
        return self._changed(files=self._options.with_file(LocalFile(path_or_url, name, "file")))

    def add_cache_archive(self, path_or_url: Location, name: str | None = None) -> Self:
        return self._changed(files=self._options.with_file(LocalFile(path_or_url, name, "archive")))

    def _note(self, done: JobDone) -> None:
        self.counters, self.skipped, self.work = Counter(done.counters), done.skipped, done.work
        for record in done.skipped:
            which = f"{record.phase} record {record.key}"
            if record.phase not in ("map", "reduce"):
                which = f"element {record.key} in stage {record.phase}"
            notice = f"[{record.node}] skipped the {which}"
            where = f"\nThe record is {record.where}" * bool(record.where)
            print(f"{notice}: {record.reason}{where}", file=sys.stderr)
