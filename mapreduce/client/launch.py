"""A task as it was when it was started, on its way to wherever it runs."""

import contextvars
import copy
import decimal
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ...transport.errors import GridError, JobError, JobTimeoutError
from ...transport.wire.frames import Failure, Message
from ..api.aggregates import Sum
from ..api.ordering import RangePartitioner
from ..api.shapes import JobCode
from ..failures import job_error
from ..formats.input import FileInput, check_unchanged
from ..master.tally import Tally
from ..messages import Job, JobDone, ReadSplit, SplitData, TaskRaised
from ..runners.base import Runner, StartOver
from ..runners.standalone import TaskError
from ..worker.chunks import load_chunk
from ..worker.feeding import read_split
from .packaging.package import Package
from .run import Run, collector_paused, new_job, new_job_id
from .side_files import LocalFile
from .stop import Stop

_SAMPLED_PER_SEGMENT = 16
_SAMPLED_FROM_FILES = 4096

T = TypeVar("T")


class Launch:
    def __init__(
        self,
        source: Any,
        code: JobCode,
        files: list[LocalFile],
        options: dict[str, Any],
        timeout_s: float | None,
    ) -> None:
        self.source, self.code, self.files = source, code, files
        self.stop = Stop()
        self.splits = source.plan() if isinstance(source, FileInput) else None
        self._options, self._timeout_s = options, timeout_s
        if self.splits is not None:
            options["splits"] = [split.stop - split.start for split, _ in self.splits]
        self.variables = contextvars.copy_context()
        self.variables.run(decimal.setcontext, decimal.getcontext().copy())
        self.package: Package | None = None
        if not isinstance(source.gateway, Runner) or source.gateway.ships_code:
            self.package = Package(code, code, source.gateway.is_private, files)

    def batches(self, job: Job) -> Iterator[tuple[list[Any], list[Any]]]:
        """The whole input, read in this process."""
        if self.splits is None:
            yield from self.source.batches(job)
        for split, source in self.splits or ():
            yield from read_split(split, source.read, self.code.reader, job)

    def as_dict(self) -> tuple[dict[Any, Any], JobDone]:
        parts, done = self.run(dict[Any, Any], _add_results)
        return _joined(parts), done

    def run(
        self, start: Callable[[], T], add: Callable[[T, bytes], None]
    ) -> tuple[list[T], JobDone]:
        """Each partition's chunks go into a `T` of its own."""
        expired = JobTimeoutError(f"the job ran past its timeout of {self._timeout_s} s")
        timer = threading.Timer(self._timeout_s or 0, self.stop, [expired])
        if self._timeout_s is not None:
            timer.daemon = True
            timer.start()
        try:
            partitioner = self.code.partitioner
            if isinstance(partitioner, RangePartitioner) and partitioner.sample is None:
                self._take_sample()
            return self._run(self._options, start, add)
        finally:
            timer.cancel()

    def _check_input(self) -> None:
        check_unchanged(self.splits or [])

    def _use(self, code: JobCode) -> None:
        self.code = code
        self.package = self.package and self.package.with_code(code)

    def _take_sample(self) -> None:
        code, probe = copy.copy(self.code), copy.copy(self.code)
        probe.partitioner, probe.counts_values = None, True
        probe.combiner = probe.reducer = Sum()
        kept = "title", "keys", "splits", "skip_limit"
        options = {name: value for name, value in self._options.items() if name in kept}
        per_split = _SAMPLED_FROM_FILES // len(self.splits) if self.splits else 0
        options["sample"] = max(_SAMPLED_PER_SEGMENT, per_split)
        self._use(probe)
        parts, _ = self._run(options, dict[Any, Any], _add_results)
        code.partitioner = RangePartitioner.from_counts(_joined(parts))
        self._use(code)

    def _run(
        self, options: dict[str, Any], start: Callable[[], T], add: Callable[[T, bytes], None]
    ) -> tuple[list[T], JobDone]:
        gateway, job = self.source.gateway, new_job(self.package, self.source.name, **options)
        if isinstance(gateway, Runner):
            return self._run_off_grid(gateway, job, start, add)
        assert self.package is not None
        run = Run(gateway, self.package, job, self.stop, start, add)
        run.is_quiet, run.read_split = job.sample > 0, self._read_split
        run.check_input = self._check_input
        parts, outcome = run()
        # After a sample, the job proper reads the same.
        self._options |= {"lineage": job.lineage, "fillings": job.fillings}
        if isinstance(outcome, TaskRaised):
            raise job_error(outcome)
        return parts, outcome

    def _run_off_grid(
        self, runner: Runner, job: Job, start: Callable[[], T], add: Callable[[T, bytes], None]
    ) -> tuple[list[T], JobDone]:
        job.id, parts, tally = new_job_id(), list[T](), Tally(job.skip_limit)
        try:
            for news in runner.run(self, job):
                self.stop.check()
                if isinstance(news, StartOver):
                    parts, tally = [], Tally(job.skip_limit)
                    continue
                partition, node, report = news
                tally.add(node, report)
                if partition is not None:
                    parts.append(start())
                    for _, chunk in report.last_chunks:
                        add(parts[-1], chunk)
        except TaskError as error:
            self.stop.check()
            self._check_input()
            failure = job_error(error.raised)
            raise failure from error.__cause__ or failure.__cause__
        self._check_input()
        return parts, tally.done

    def _read_split(self, request: ReadSplit) -> Message:
        assert self.splits is not None
        split, source = self.splits[request.index]
        offset = split.start if request.offset is None else request.offset
        length = 0 if split.is_shared else min(request.length, split.stop - offset)
        try:
            if request.found is not None:
                source.note_read(request.found)
            return SplitData(split, source.read(offset, length) if length else b"")
        except GridError as error:
            return Failure.of(error)


def _add_results(results: dict[Any, Any], chunk: bytes) -> None:
    with collector_paused():
        keys, _, values = load_chunk(chunk)
        results.update(zip(keys, values, strict=True))


def _joined(parts: list[dict[Any, Any]]) -> dict[Any, Any]:
    results, expected = parts[0] if parts else {}, sum(map(len, parts))
    for part in parts[1:]:
        results.update(part)
    if len(results) != expected:
        raise JobError("equal keys were reduced apart; does a reducer change its key?")
    return results
