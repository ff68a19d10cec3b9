"""A job as it was when it was started, on its way to wherever it runs."""

import contextlib
import contextvars
import copy
import decimal
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from ...transport.errors import GridError, InputError, JobError, JobTimeoutError, one_line
from ...transport.host.boot import boot_id
from ...transport.wire.frames import Failure, Message
from ..api.aggregates import Sum
from ..api.ordering import RangePartitioner
from ..api.shapes import JobCode
from ..failures import TaskError
from ..formats.input import check_unchanged
from ..formats.parsing import InputRecords
from ..formats.places import Places
from ..formats.sources import Source
from ..formats.split import Split
from ..grid import Gateway
from ..master.tally import Tally
from ..messages.caller import JobDone, MemoTaken, PutMemo, ReadSplit, SplitData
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
from .locating import locate_skipped, located_error
from .options import Incremental, Options
from .packaging.package import Package
from .results import add_chunk, joined
from .side_files import LocalFile
from .stop import Stop
from .submission import Submission, new_job, new_job_id
from .verdicts import conclude

if TYPE_CHECKING:
    from .incremental.causes import JobCauses
    from .incremental.reuse import Reuse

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
    input: str  # in words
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
        self._layout, self._stages = layout, layout.stages
        self._options = options
        self._pins, self._places = Pins(), Places(layout.splits)
        self._package: Package | None = None
        self._side_files: dict[LocalFile, Source] = {}  # where they do not travel
        if not isinstance(gateway, OffGrid) or gateway.ships_code:
            self._package = Package(code, code, gateway.is_private, list(options.files.values()))
        else:
            self._side_files = {file: file.source.pinned() for file in options.files.values()}
        self._causes = self._find_causes() if options.incremental else None
        self._reuse: Reuse | None = None
        self._submission: Submission[Any] | None = None  # the latest
        self._is_concluding = False

    def _find_causes(self) -> "JobCauses":
        from .incremental.causes import Circumstances, JobCauses

        if self._layout.caches:
            raise JobError(
                "an incremental job reads files, and this one reads a cache or a persisted stream, "
                "whose changes would go unnoticed; leave out incremental(), or use files"
            )
        package, may_skip = self._package, self._settings.may_skip
        if package is None:
            files = [file.describe(pinned) for file, pinned in self._side_files.items()]
            around = Circumstances(files, may_skip)
        else:
            around = Circumstances(
                package.side_files, may_skip, package.bundle, package.module_state
            )
        return JobCauses(self.code, self._layout.stages, around)

    def check_stop(self) -> None:
        self.stop.check()

    def entries(self, source: FromCache) -> Iterator[InputRecords]:
        return self._layout.caches[source.cache].batches(source.keys)

    def copy_side_files(self, folder: Path) -> dict[str, str]:
        return {
            file.name: str(file.usable_path(pinned, folder / str(number)))
            for number, (file, pinned) in enumerate(self._side_files.items())
        }

    def content_of(self, file: SideFile) -> bytes:
        assert self._package is not None
        return self._package.content(file)

    def put_memo(self, piece: PutMemo) -> MemoTaken:
        assert self._reuse is not None
        return self._reuse.put(piece)

    @contextlib.contextmanager
    def concluding(self) -> Iterator[None]:
        """Around the run and the delivery of its results. The outermost gives the verdict."""
        is_outermost, self._is_concluding, failure = not self._is_concluding, True, None
        try:
            yield
        except BaseException as error:
            failure = error
            raise
        finally:
            if is_outermost and self._submission is not None:
                conclude(self._submission.submitted, failure)

    def as_dict(self) -> tuple[dict[Any, Any], JobDone]:
        with self.concluding():
            parts, done = self.run(dict[Any, Any], add_chunk)
            return joined(parts), done

    def run(
        self, start: Callable[[], T], add: Callable[[T, bytes], None]
    ) -> tuple[list[T], JobDone]:
        """Each partition's chunks go into a `T` of its own. Call it while `concluding`."""
        options = self._options
        expired = JobTimeoutError(f"the job ran past its timeout of {options.timeout_s} s")
        timer = threading.Timer(options.timeout_s or 0, self.stop, [expired])
        if options.timeout_s is not None:
            timer.daemon = True
            timer.start()
        try:
            if options.incremental:
                parts, done = self._run_incrementally(options.incremental, start, add)
            else:
                parts, done = self._sample_and_run(start, add)
            locate_skipped(done.skipped, self._places)
            return parts, done
        finally:
            timer.cancel()

    def _run_incrementally(
        self, options: Incremental, start: Callable[[], T], add: Callable[[T, bytes], None]
    ) -> tuple[list[T], JobDone]:
        from .incremental.reuse import Reuse
        from .incremental.survey import survey

        assert self._causes is not None
        layout, ask = self._layout, functools.partial(survey, self._gateway, self.stop)
        self._reuse = reuse = Reuse(options, self._causes, layout.stages, layout.splits)
        with contextlib.closing(reuse):
            reuse.prepare(self._options.title, ask, self.stop.check)
            while True:  # at most thrice, as the last try uses no memos
                self.splits, self._stages = reuse.splits, reuse.stages
                try:
                    return self._sample_and_run(start, add)
                except InputError:
                    if not reuse.give_up_lost():
                        raise

    def _sample_and_run(
        self, start: Callable[[], T], add: Callable[[T, bytes], None]
    ) -> tuple[list[T], JobDone]:
        partitioner = self.code.partitioner
        if isinstance(partitioner, RangePartitioner) and partitioner.sample is None:
            self._take_sample(partitioner)
        job = self._job(self._output, self._settings)
        return self._run(
            replace(job, memoizing=self._causes and self._causes.memoizing), start, add
        )

    def _job(self, output: Output, settings: JobSettings) -> JobSpec:
        job = new_job(self._options.title, self._stages, self._package)
        job = replace(job, input=one_line(self._layout.input, 200))
        return replace(job, output=output, settings=settings, pins=self._pins)

    def _check_input(self) -> None:
        check_unchanged(self._layout.splits)
        for check in self._layout.checks:
            check()

    def _use(self, code: JobCode) -> None:
        self.code = code
        if self._package is not None:
            self._package = self._package.with_code(code)

    def _take_sample(self, partitioner: RangePartitioner) -> None:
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
        try:
            parts, _ = self._run(self._job(ToCaller(), settings), dict[Any, Any], add_chunk)
        finally:
            self.code = code
        code.partitioner = partitioner.sampled(joined(parts))
        self._use(code)

    def _run(
        self, job: JobSpec, start: Callable[[], T], add: Callable[[T, bytes], None]
    ) -> tuple[list[T], JobDone]:
        gateway = self._gateway
        if isinstance(gateway, OffGrid):
            return self._run_off_grid(gateway, job, start, add)
        assert self._package is not None
        self._submission = submission = Submission(
            gateway,
            self._package,
            job,
            self.stop,
            start,
            add,
            self._serve_splits,
            self._check_input,
        )
        parts, outcome = submission.run()
        self._pins = submission.pins  # after a sample, the job proper reads the same data
        if isinstance(outcome, TaskRaised):
            raise located_error(outcome, self._places)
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
            raised = self._package.sources.in_error(error.raised) if self._package else error.raised
            failure = located_error(raised, self._places)
            raise failure from error.__cause__ or failure.__cause__
        self._check_input()
        return parts, tally.summary([])

    def _serve_splits(self, request: ReadSplit | PutMemo) -> Message:
        if isinstance(request, PutMemo):
            return self.put_memo(request)
        split, source = self.splits[request.index]
        told = split if request.offset is None and request.found is None else None
        offset = split.start if request.offset is None else request.offset
        length = 0 if split.is_shared else min(request.length, split.stop - offset)
        try:
            if request.found is not None:
                source.note_read(request.found)
            if length and request.boot and request.boot == boot_id():
                return SplitData(told, b"", source.whereabouts())
            return SplitData(told, source.read(offset, length) if length else b"")
        except GridError as error:
            return Failure.of(error)
