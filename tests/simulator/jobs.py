"""The caller of a job in the simulator. It accepts the exact answer, or an error that is true."""

from msgspec.structs import replace

from gridnode.mapreduce.client.restarts import MAX_RESTARTS, check_restart
from gridnode.mapreduce.fills import FillSpec
from gridnode.mapreduce.messages.caller import Discard, JobDone, Pinned, Progress, ResultChunk
from gridnode.mapreduce.spec import (
    FromCache,
    JobSettings,
    JobSpec,
    ToCache,
    ToCaller,
    map_and_reduce,
)
from gridnode.transport.errors import GridError

from .job_errors import cause_of
from .masters import MasterDriver
from .workers import FIRST_RECORD, RECORDS, decode_result
from .world import Violation

INPUT = "default"
_RECONNECT_S = 0.05


def _any_spec(random):
    settings = JobSettings(
        distribute=random.random() < 0.8,
        shared_cache=False,
        partitions=random.randint(0, 5),
        shows_progress=True,
    )
    output = ToCache(FillSpec("results", "replace")) if random.random() < 0.3 else ToCaller()
    return JobSpec(stages=map_and_reduce(FromCache(INPUT)), output=output, settings=settings)


class Job:
    """Ends with `outcome` set to "exact", or to the error that a caller would get."""

    def __init__(self, truth, tally, on_end=lambda: None):
        self.world, self.random = truth.world, truth.world.random
        self.outcome = None
        self._truth, self._tally, self._on_end = truth, tally, on_end
        self._spec = _any_spec(self.random)
        self._restarts_left = MAX_RESTARTS
        self._next_master = None
        self._submit()

    def turn_to_majority(self):
        """As the caller's `Gateway`."""
        others = [node for node in self.world.running() if node is not self._driver.node]
        quorate = [node for node in others if node.standing.is_quorate]
        self._next_master = self.random.choice(quorate) if quorate else None
        return bool(quorate)

    def _submit(self):
        if not self.world.running():
            return self._end(GridError("no node is running"), "failed jobs: no node was running")
        master = self._next_master or self.random.choice(self.world.running())
        self._next_master = None
        self._parts = {}  # by attempt
        self._to_map = self._furthest = 0
        self._headway_at = self.world.time
        self._driver = MasterDriver(master, self._spec, self._on_message, self._on_outcome)

    def _on_message(self, message):
        match message:
            case Pinned(pins):
                self._spec = replace(self._spec, pins=pins)
            case ResultChunk(_, attempt, data):
                self._parts[attempt] = decode_result(data)
            case Discard(attempt):
                self._parts.pop(attempt, None)
            case Progress("map", done, total):
                self._to_map = total
                self._note_progress(done)
            case Progress("reduce", done):
                self._note_progress(self._to_map + done)

    def _note_progress(self, done):
        if done > self._furthest:
            self._furthest, self._headway_at = done, self.world.time

    def _on_outcome(self, outcome):
        self.world.log(f"job at {self._driver.node}: {outcome!r}")
        if isinstance(outcome, JobDone):
            self._check(outcome)
            return self._end("exact", "exact jobs")
        cause = cause_of(outcome, self._truth, self._driver, self._headway_at)
        try:
            check_restart(self._spec, outcome, self._restarts_left, self)
        except GridError as error:
            return self._end(error, f"failed jobs: {cause}")
        self._tally[f"restarts of jobs: {cause}"] += 1
        self._restarts_left -= 1
        self.world.after(_RECONNECT_S, None, self._submit)

    def _check(self, done):
        if isinstance(self._spec.output, ToCache):
            parts = [self._driver.stored]
        else:
            parts = [self._parts.get(attempt, {}) for attempt in done.attempts]
        numbers = sorted(n for groups in parts for values in groups.values() for n in values)
        if numbers != list(RECORDS):
            raise Violation(f"a job gave {[n - FIRST_RECORD for n in numbers]}")
        if (mapped := done.counters["gridnode.map_input_records"]) != len(RECORDS):
            raise Violation(f"a job gave a count of {mapped} records")

    def _end(self, outcome, heading):
        self.outcome = outcome
        self._tally[heading] += 1
        self._on_end()
