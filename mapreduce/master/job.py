"""The master of one job: its steps, from the first view to the commit."""

from enum import Enum, auto

from msgspec.structs import replace

from ...membership.pins import pinned_cache
from ...membership.view import CacheInfo, Member, View
from ...transport.errors import CacheChangedError, GridError, JobError, LinkError
from ...transport.wire.frames import Done, Message
from ..failures import TaskError
from ..fills import Staging
from ..grid import SegmentSize
from ..messages.caller import Progress
from ..messages.status import JobReport, JobSummary
from ..messages.tasks import StageOutput, TaskDone, TaskRaised
from ..spec import TEMPORARY_CACHE, FromCache, FromFiles, JobSpec, ToCache
from .base import Master
from .effects import (
    AskToCommit,
    AwaitView,
    CommitResults,
    CountEntries,
    CreateCache,
    Effect,
    EmptyFill,
    OpenFill,
    ReleaseNodes,
    RequireSegments,
    SetTimer,
    StartStaging,
    Succeed,
    TellCaller,
)
from .events import (
    Began,
    CommitAllowed,
    Committed,
    CountFailed,
    CurrentView,
    CutOff,
    EntriesCounted,
    Event,
    FillReady,
    NodesReleased,
    OutputStaged,
    TaskEnded,
    TaskReply,
    Tick,
)
from .planning import (
    Survey,
    lay_out_partitions,
    lay_out_stream,
    segments_to_count,
    survey_cache,
    survey_files,
    works_of,
)
from .roster import is_out_of_touch
from .scheduler import Scheduler
from .stages import Holders
from .supervisor import Supervisor

_REPLAN_S = 0.1


class Step(Enum):
    """In this order. A job skips those that it has no use for."""

    PINNING = auto()
    SURVEYING = auto()  # counting the entries of the caches that it reads
    OPENING_FILL = auto()
    RUNNING = auto()  # tasks, until every partition has a result
    STAGING = auto()  # if results turn out to be lost, back to `OPENING_FILL`
    RELEASING = auto()
    VERIFYING = auto()  # counting the staged entries
    ASKING = auto()
    COMMITTING = auto()


class JobMaster(Master):
    def __init__(self, job: JobSpec, me: Member, patience_s: float, now: float) -> None:
        """It gives up after `patience_s` seconds of trouble without headway."""
        super().__init__(job, me, now)
        self._patience_s = patience_s
        self._step = Step.PINNING
        self._surveys: dict[int, Survey] = {}  # by stage
        nothing = dict.fromkeys(range(len(job.stages)), Survey({}, 0))
        self._supervisor = self._supervise(nothing, [])  # until the input is known
        self._staging: Staging | None = None
        self._unstaged: set[int] = set()  # the results that nodes are writing to the fill
        self._is_staging_whole = True

    @property
    def is_committing(self) -> bool:
        return self._step is Step.COMMITTING

    def wants_results_of(self, attempt: int) -> bool:
        return self._supervisor.is_running(attempt)

    @property
    def busy_nodes(self) -> set[int]:
        return self._supervisor.busy_nodes

    def report(self, summary: JobSummary, now: float) -> JobReport:
        supervisor = self._supervisor
        spans = supervisor.spans(now, is_over=summary.state != "running")
        counters = supervisor.summary(is_checked=False).counters
        return JobReport(summary, supervisor.stage_reports(), spans, counters)

    def _progress(self) -> tuple[str, int, int]:
        return self._supervisor.progress

    def _on_event(self, event: Event, now: float) -> list[Effect]:
        match self._step, event:
            case Step.PINNING, Began():
                return [AwaitView()]
            case Step.PINNING, CurrentView(view):
                return self._pin(view) + self._begin(view)
            case Step.SURVEYING, EntriesCounted(counts):
                return self._on_input_counted(counts)
            case Step.SURVEYING, CurrentView(view):
                return self._make_plan(view)
            case Step.OPENING_FILL, FillReady(staging):
                return self._on_fill_ready(staging)
            case Step.RUNNING, Tick(view):
                return self._on_tick(view, now)
            case Step.RUNNING, TaskEnded(attempt, reply):
                return self._supervisor.on_reply(attempt, reply, now) + self._advance()
            case Step.STAGING, OutputStaged(attempt, reply):
                return self._on_staged(attempt, reply, now)
            case Step.RELEASING, NodesReleased(replies):
                return self._on_released(replies)
            case Step.VERIFYING, EntriesCounted(counts):
                return self._verify(counts)
            case Step.VERIFYING, CountFailed(CacheChangedError() as error):
                # The staging cache went with this node's membership, so the caller starts again.
                raise LinkError("the job's master was out of its cluster for a time") from error
            case Step.ASKING, CommitAllowed():
                self._step = Step.COMMITTING
                return [CommitResults()]
            case Step.COMMITTING, Committed():
                return [Succeed(self._supervisor.summary())]
            case (Step.RUNNING, CutOff(error)) | (_, CountFailed(error)):
                raise error
            case _, Tick() | CutOff() | TaskEnded():
                return []  # left over from when tasks were running
            case _:
                raise AssertionError(f"{event} came in {self._step}")

    # Before the tasks

    def _begin(self, view: View) -> list[Effect]:
        job = self.job
        effects: list[Effect] = []
        if job.temporary_cache == TEMPORARY_CACHE and TEMPORARY_CACHE not in view.caches:
            effects.append(CreateCache(TEMPORARY_CACHE))
        for number, stage in enumerate(job.stages):
            if isinstance(stage.source, FromFiles):
                self._surveys[number] = survey_files(stage.source)
        if not job.caches:
            return effects + self._make_plan(view)
        self._step = Step.SURVEYING
        counts = {name: self._cache(view, name).layout.segment_count for name in job.caches}
        self._plan = replace(self._plan, segment_counts=counts)
        return [*effects, self._next_count()]

    def _cache(self, view: View, name: str) -> CacheInfo:
        """Raises if it is no longer what the job is pinned to."""
        return pinned_cache(view, name, self.job.pins.of(name))

    def _unsurveyed(self) -> list[tuple[int, FromCache]]:
        sources = enumerate(stage.source for stage in self.job.stages)
        return [(n, s) for n, s in sources if isinstance(s, FromCache) and n not in self._surveys]

    def _next_count(self) -> CountEntries:
        _, source = self._unsurveyed()[0]
        segments = segments_to_count(source, self._plan.segment_counts[source.cache])
        return CountEntries(source.cache, segments, self.job.pins.of(source.cache), is_exact=False)

    def _on_input_counted(self, counts: dict[int, SegmentSize]) -> list[Effect]:
        (number, source), *others = self._unsurveyed()
        segment_count = self._plan.segment_counts[source.cache]
        self._surveys[number] = survey_cache(source, segment_count, counts)
        # Mappers read their node's own copy, so they must have a view from after the count.
        return [self._next_count() if others else AwaitView()]

    def _make_plan(self, view: View) -> list[Effect]:
        job, size = self.job, sum(survey.input_bytes for survey in self._surveys.values())
        caches = [self._cache(view, name) for name in job.caches]
        if job.stages[0].phase == "stream":
            table, homes = lay_out_stream(job.settings, view, size)
        else:
            cache = next(iter(caches), None)
            table, homes = lay_out_partitions(job.settings, view, cache, self._me, size)
        self._plan = replace(
            self._plan, view=view.number, partitions=len(homes), partition_table=table
        )
        self._supervisor = self._supervise(self._surveys, homes)
        if isinstance(self.job.output, ToCache):
            self._step = Step.OPENING_FILL
            return [OpenFill(self.job.output.fill)]
        self._step = Step.RUNNING
        return self._advance()

    def _supervise(self, surveys: dict[int, Survey], homes: list[int]) -> Supervisor:
        scheduler = Scheduler(works_of(self.job, surveys, homes), self.job.settings.speculates)
        return Supervisor(
            self.job, self._me.name, scheduler, self._roster, self._patience_s, self._began
        )

    def _on_fill_ready(self, staging: Staging) -> list[Effect]:
        if self._staging is not None:
            # The results that survive were made for the fill as it was before it was emptied.
            assert staging.segment_count == self._staging.segment_count
            assert staging.version == self._staging.version
        self._staging = staging
        self._plan = replace(
            self._plan, store_segment_count=staging.segment_count, store_version=staging.version
        )
        self._step = Step.RUNNING
        return self._advance()

    # The tasks

    def _advance(self) -> list[Effect]:
        if not self._supervisor.is_done:
            return [SetTimer(0)]  # so that tasks which ended together lead to one decision
        if self._staging is not None:
            return self._stage_results(self._staging)
        return self._release()

    def _on_tick(self, view: View | None, now: float) -> list[Effect]:
        supervisor = self._supervisor
        assert not supervisor.is_done
        effects: list[Effect] = []
        if view is not None:
            effects += supervisor.reconcile(view, now)
            holders: dict[int, Holders] = {}
            # Once all of a cache is read, it may be cleared or lost with no harm to the job.
            for number, units in supervisor.unread.items():
                source = self.job.stages[number].source
                if isinstance(source, FromCache):
                    slots = view.slots_of(self._cache(view, source.cache))
                    holders[number] = {s: view.placement.holders[slots[s]] for s in units}
                    effects.append(RequireSegments(view, source.cache, units))
                else:
                    holders[number] = dict.fromkeys(units, view.ids)
            effects += supervisor.start_tasks(view, holders, self._plan, now)
        if self.job.settings.shows_progress:
            effects.append(TellCaller(Progress(*supervisor.progress)))
        supervisor.check_for_stall(now)
        return [*effects, SetTimer(_REPLAN_S)]

    # After the tasks

    def _stage_results(self, staging: Staging) -> list[Effect]:
        assert not self._unstaged
        self._is_staging_whole = True
        effects: list[Effect] = []
        for attempt, node in self._supervisor.result_nodes().items():
            self._unstaged.add(attempt)
            effects.append(StartStaging(node, StageOutput(self.job.id, attempt, staging)))
        if not effects:  # the input was empty
            return self._release()
        self._step = Step.STAGING
        return effects

    def _on_staged(self, attempt: int, reply: TaskReply, now: float) -> list[Effect]:
        self._unstaged.remove(attempt)
        is_setback = is_out_of_touch(reply) or isinstance(reply, CacheChangedError)
        if isinstance(reply, GridError) and not is_setback:
            raise reply
        self._is_staging_whole &= isinstance(reply, Done)
        if self._unstaged:
            return []
        if self._is_staging_whole:
            return self._release()
        lost = set(self._supervisor.result_nodes())  # a node lets go of what it has staged
        self._step = Step.OPENING_FILL
        # A second run may give other keys, so nothing that the first has staged may stay.
        return [*self._supervisor.lose_results(lost, now), EmptyFill()]

    def _release(self) -> list[Effect]:
        """Wait for the nodes to let go only where the caller could tell the difference."""
        assert self._supervisor.is_done
        settings = self.job.settings
        if not settings.runs_cleanup and not settings.distribute:
            return self._conclude()
        self._step = Step.RELEASING
        return [ReleaseNodes(self._roster.dismiss())]

    def _on_released(self, replies: list[Message]) -> list[Effect]:
        for reply in replies:
            if isinstance(reply, TaskRaised):
                raise TaskError(reply)
            if isinstance(reply, TaskDone):
                self._supervisor.add_counters(reply.counters)
        return self._conclude()

    def _conclude(self) -> list[Effect]:
        done = self._supervisor.summary()
        staging = self._staging
        if staging is None:
            return [Succeed(done)]
        self._step = Step.VERIFYING
        return [CountEntries(staging.cache, list(range(staging.segment_count)), staging.pin)]

    def _verify(self, counts: dict[int, SegmentSize]) -> list[Effect]:
        done = self._supervisor.summary()
        staged = sum(each.entries for each in counts.values())
        # Results that are one key to the cache have overwritten each other.
        if staged != done.counters.get("gridnode.reduce_output_records", 0):
            raise JobError(
                "keys that were reduced apart are one key in a cache, as a date and numpy's are; "
                "emit keys of one type"
            )
        self._step = Step.ASKING
        return [AskToCommit(done)]
