"""The master of one MapReduce job: its steps, from the first view to the commit."""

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
from ..messages.status import JobReport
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
from .planning import Survey, lay_out_partitions, segments_to_count, survey_cache, survey_files
from .roster import is_out_of_touch
from .scheduler import Holders, Scheduler
from .supervisor import Supervisor

_REPLAN_S = 0.1


class Step(Enum):
    """In this order. A job skips those that it has no use for."""

    PINNING = auto()
    SURVEYING = auto()  # counting the input cache's entries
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
        self._survey = Survey({}, 0)
        self._supervisor = self._supervise(Scheduler({}, []))  # until the input is known
        self._staging: Staging | None = None
        self._unstaged: set[int] = set()  # the results that nodes are writing to the fill
        self._is_staging_whole = True

    @property
    def is_committing(self) -> bool:
        return self._step is Step.COMMITTING

    def wants_results_of(self, attempt: int) -> bool:
        return self._supervisor.is_running(attempt)

    def report(self, now: float, started: float, state: str, error: str) -> JobReport:
        """`started` is a time of day, which a master does not know."""
        supervisor = self._supervisor
        return JobReport(
            status=self.status(now),
            state=state,
            started=started,
            phases=supervisor.phases,
            tasks=supervisor.spans(now, is_over=state != "running"),
            counters=supervisor.summary(is_checked=False).counters,
            skew=supervisor.skews(),
            error=error,
        )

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
                return self._make_plan(view, self._input_cache(view))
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
        if isinstance(job.input, FromFiles):
            self._survey = survey_files(job.input)
            return effects + self._make_plan(view, None)
        assert isinstance(job.input, FromCache)
        self._step = Step.SURVEYING
        self._plan = replace(self._plan, segment_count=self._input_cache(view).layout.segment_count)
        segments = segments_to_count(job.input, self._plan.segment_count)
        return [*effects, CountEntries(job.cache, segments, job.pins.of(job.cache), is_exact=False)]

    def _input_cache(self, view: View) -> CacheInfo:
        """Raises if it is no longer what the job is pinned to."""
        return pinned_cache(view, self.job.cache, self.job.pins.of(self.job.cache))

    def _on_input_counted(self, counts: dict[int, SegmentSize]) -> list[Effect]:
        assert isinstance(self.job.input, FromCache)
        self._survey = survey_cache(self.job.input, self._plan.segment_count, counts)
        # Mappers read their node's own copy, so they must have a view from after the count.
        return [AwaitView()]

    def _make_plan(self, view: View, cache: CacheInfo | None) -> list[Effect]:
        settings, survey = self.job.settings, self._survey
        table, homes = lay_out_partitions(settings, view, cache, self._me, survey.input_bytes)
        self._plan = replace(
            self._plan, view=view.number, partitions=len(homes), partition_table=table
        )
        scheduler = Scheduler(survey.weights, homes, not settings.distribute, settings.speculates)
        self._supervisor = self._supervise(scheduler)
        if isinstance(self.job.output, ToCache):
            self._step = Step.OPENING_FILL
            return [OpenFill(self.job.output.fill)]
        self._step = Step.RUNNING
        return self._advance()

    def _supervise(self, scheduler: Scheduler) -> Supervisor:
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
            unmapped = supervisor.unmapped
            holders = self._holders(view, unmapped)
            if unmapped and isinstance(self.job.input, FromCache):
                effects.append(RequireSegments(view, self.job.cache, unmapped))
            effects += supervisor.start_tasks(view, holders, self._plan, now)
        if self.job.settings.shows_progress:
            effects.append(TellCaller(Progress(*supervisor.progress)))
        supervisor.check_for_stall(now)
        return [*effects, SetTimer(_REPLAN_S)]

    def _holders(self, view: View, unmapped: list[int]) -> Holders:
        # Once all is mapped, the input may be cleared or lost with no harm to the job.
        if not unmapped:
            return {}
        if isinstance(self.job.input, FromFiles):
            return dict.fromkeys(unmapped, view.ids)
        slots = view.slots_of(self._input_cache(view))
        return {segment: view.placement.holders[slots[segment]] for segment in unmapped}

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
