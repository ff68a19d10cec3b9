"""What the master of a MapReduce job and that of an executor's call have in common."""

from abc import ABC, abstractmethod

from msgspec.structs import replace

from ...membership.pins import check_lineage
from ...membership.view import Member, View
from ...transport.errors import GridError
from ..failures import TaskError
from ..messages.caller import Pinned
from ..messages.status import JobStatus
from ..spec import JobSpec, Pins, Plan, ToCache
from .effects import Effect, Fail, ReleaseNodes, TellCaller
from .events import Event
from .roster import Roster


class Master(ABC):
    """Events and the time go in, and effects come out. It does no I/O, and calls nothing back."""

    def __init__(self, job: JobSpec, me: Member, now: float) -> None:
        self._plan = Plan(job, me.id)
        self._me = me
        self._began = now
        self._roster = Roster()

    @property
    def job(self) -> JobSpec:
        return self._plan.job

    @property
    def is_committing(self) -> bool:
        """If so, it is too late to cancel."""
        return False

    @abstractmethod
    def wants_results_of(self, attempt: int) -> bool:
        """Whether the chunks that this attempt sends ahead of its reply go on to the caller."""

    def handle(self, event: Event, now: float) -> list[Effect]:
        """After `Succeed` or `Fail` among the effects, only `close` is left to call."""
        try:
            return self._on_event(event, now)
        except (GridError, TaskError) as error:
            return [Fail(error)]

    def close(self) -> ReleaseNodes:
        """However the job has ended. Nobody waits for the answer."""
        return ReleaseNodes(self._roster.dismiss())

    def status(self, now: float) -> JobStatus:
        job = self.job
        phase, done, total = self._progress()
        return JobStatus(
            id=job.id,
            title=job.title,
            submitter=job.submitter,
            master=self._me.name,
            cache=job.cache,
            temporary_cache=job.temporary_cache,
            phase=phase,
            done=done,
            total=total,
            seconds=now - self._began,
        )

    @abstractmethod
    def _on_event(self, event: Event, now: float) -> list[Effect]:
        """May raise the error that ends the job."""

    @abstractmethod
    def _progress(self) -> tuple[str, int, int]:
        """The phase, and how much of it is done, of how much."""

    def _pin(self, view: View) -> list[Effect]:
        """Fix which filling of each cache the job reads, unless an earlier master has."""
        job = self.job
        if job.caches or isinstance(job.output, ToCache):
            check_lineage(view, job.pins.lineage)
        if job.pins.fillings is not None:
            return []
        fillings = {}
        # After a restart of all nodes, a job may go on only if it looks into no cache.
        if job.pins.lineage in (0, *view.lineages):
            for name, cache in view.caches.items():
                if not cache.is_staging:  # a staging cache is no job's to read
                    fillings[name] = cache.fillings[-1]
        pins = Pins(view.lineage, fillings)
        self._plan = replace(self._plan, job=replace(job, pins=pins))
        return [TellCaller(Pinned(pins))]
