"""A job as it was when it was started, on its way to wherever it runs."""

import contextvars
import copy
import decimal
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from ...transport.errors import GridError, JobTimeoutError
from ...transport.host.boot import boot_id
from ...transport.wire.frames import Failure, Message
from ..api.aggregates import Sum
from ..api.ordering import RangePartitioner
from ..api.shapes import JobCode
from ..failures import TaskError, job_error
from ..formats.input import check_unchanged
from ..formats.parsing import InputRecords
from ..formats.sources import Source
from ..formats.split import Split
from ..grid import Gateway
from ..master.tally import Tally
from ..messages.caller import JobDone, ReadSplit, SplitData
from ..messages.tasks import TaskRaised
from ..spec import (
    FromCache,
    JobSettings,
    JobSpec,
    Output,
    Pins,
    SideFile,
    Stage,
    ToCaller,
)
from ..workload import OffGrid, StartOver
from .options import Options
from .packaging.package import Package
from .results import add_chunk, joined
from .stop import Stop
from .submission import Submission, new_job, new_job_id

_SAMPLED_PER_SEGMENT = 16
_SAMPLED_FROM_FILES = 4096

T = TypeVar("T")


@dataclass(frozen=True)
class Layout:
    """A job's stages, and what their sources are in this process."""

    gateway: Any  # to the grid, or a runner
    stages: list[Stage]
    splits: list[tuple[Split, Source]]  # of all that read files
    caches: dict[str, Any]  # by name
    checks: Sequence[Callable[[], None]] = ()  # they raise if a source is not as it was


class Launch:
    """To a runner, it is the `Workload`."""

    def __init__(
        self, layout: Layout, code: JobCode, options: Options, output: Output, settings: JobSettings
    ) -> None:
        self.code = code
        self.stop = Stop()
        self.splits = layout.splits
        self.variables = contextvars.copy_context()
        self.variables.run(decimal.setcontext, decimal.getcontext().copy())
        gateway: Gateway | OffGrid = layout.gateway
        self._gateway, self._output, self._settings = gateway, output, settings
        self._side_files = list(options.files.values())
        self._layout = layout
        self._options = options
        self._pins = Pins()
        self._package: Package | None = None
        if not isinstance(gateway, OffGrid) or gateway.ships_code:
            self._package = Package(code, code, gateway.is_private, self._side_files)

    def check_stop(self) -> None:
        self.stop.check()

    def entries(self, source: FromCache) -> Iterator[InputRecords]:
        return self._layout.caches[source.cache].batches(source.keys)

    def copy_side_files(self, folder: Path) -> dict[str, str]:
        return {
            file.name: str(file.usable_path(folder / str(number)))
            for number, file in enumerate(self._side_files)
        }

    def content_of(self, file: SideFile) -> bytes:
        assert self._package is not None
        return self._package.content(file)

    def as_dict(self) -> tuple[dict[Any, Any], JobDone]:
        parts, done = self.run(dict[Any, Any], add_chunk)
        return joined(parts), done

    def run(
        self, start: Callable[[], T], add: Callable[[T, bytes], None]
    ) -> tuple[list[T], JobDone]:
        """Each partition's chunks go into a `T` of its own."""
        options = self._options
        expired = JobTimeoutError(f"the job ran past its timeout of {options.timeout_s} s")
        timer = threading.Timer(options.timeout_s or 0, self.stop, [expired])
        if options.timeout_s is not None:
            timer.daemon = True
            timer.start()
        try:
            partitioner = self.code.partitioner
            if isinstance(partitioner, RangePartitioner) and partitioner.sample is None:
                self._take_sample()
            return self._run(self._job(self._output, self._settings), start, add)
        finally:
            timer.cancel()

    def _job(self, output: Output, settings: JobSettings) -> JobSpec:
        job = new_job(self._options.title, self._layout.stages, self._package)
        return replace(job, output=output, settings=settings, pins=self._pins)

    def _check_input(self) -> None:
        check_unchanged(self.splits)
        for check in self._layout.checks:
            check()

    def _use(self, code: JobCode) -> None:
        self.code = code
        if self._package is not None:
            self._package = self._package.with_code(code)

    def _take_sample(self) -> None:
        """Count the keys that a little of the input gives, for the partitioner to cut by."""
        code, probe = copy.copy(self.code), copy.copy(self.code)
        probe.partitioner = None
        probe.counts_values = True
        probe.combiner = probe.reducer = Sum()
        per_split = _SAMPLED_FROM_FILES // len(self.splits) if self.splits else 0
        settings = JobSettings(
            sample=max(_SAMPLED_PER_SEGMENT, per_split),
            skip_limit=self._settings.skip_limit,
        )
        self._use(probe)
        parts, _ = self._run(self._job(ToCaller(), settings), dict[Any, Any], add_chunk)
        code.partitioner = RangePartitioner.from_counts(joined(parts))
        self._use(code)

    def _run(
        self, job: JobSpec, start: Callable[[], T], add: Callable[[T, bytes], None]
    ) -> tuple[list[T], JobDone]:
        gateway = self._gateway
        if isinstance(gateway, OffGrid):
            return self._run_off_grid(gateway, job, start, add)
        assert self._package is not None
        submission = Submission(
            gateway, self._package, job, self.stop, start, add, self._read_split, self._check_input
        )
        parts, outcome = submission.run()
        self._pins = submission.pins  # after a sample, the job proper reads the same data
        if isinstance(outcome, TaskRaised):
            raise job_error(outcome)
        return parts, outcome

    def _run_off_grid(
        self, runner: OffGrid, job: JobSpec, start: Callable[[], T], add: Callable[[T, bytes], None]
    ) -> tuple[list[T], JobDone]:
        parts: list[T] = []
        tally = Tally(job.settings.skip_limit)
        try:
            for report in runner.run(self, replace(job, id=new_job_id())):
                self.stop.check()
                if isinstance(report, StartOver):
                    parts, tally = [], Tally(job.settings.skip_limit)
                    continue
                tally.add(report.node, report.done)
                if report.is_result:
                    parts.append(start())
                    for _, chunk in report.done.last_chunks:
                        add(parts[-1], chunk)
        except TaskError as error:
            self.stop.check()
            self._check_input()
            failure = job_error(error.raised)
            raise failure from error.__cause__ or failure.__cause__
        self._check_input()
        return parts, tally.summary([])

    def _read_split(self, request: ReadSplit) -> Message:
        split, source = self.splits[request.index]
        offset = split.start if request.offset is None else request.offset
        length = 0 if split.is_shared else min(request.length, split.stop - offset)
        try:
            if request.found is not None:
                source.note_read(request.found)
            if length and request.boot and request.boot == boot_id():
                return SplitData(split, b"", source.whereabouts())
            return SplitData(split, source.read(offset, length) if length else b"")
        except GridError as error:
            return Failure.of(error)
