"""The master of one function call of a `DistributedExecutor`."""

from collections import Counter

from ...membership.catalog import no_such_cache
from ...membership.view import Member, View
from ...transport.encoding.keys import segment_of
from ...transport.errors import GridError, JobError, OutcomeUnknownError
from ..failures import TaskError
from ..messages.caller import JobDone, ResultChunk, Work
from ..messages.tasks import RunTask, TaskDone, TaskRaised, WorkerDied
from ..spec import JobSpec
from .base import Master
from .effects import (
    AwaitView,
    Effect,
    ReleaseNodes,
    RequireSegments,
    SetTimer,
    Succeed,
    TellCaller,
)
from .events import Began, CurrentView, CutOff, Event, TaskEnded, TaskReply, Tick
from .roster import is_out_of_touch

_RETRY_PAUSE_S = 0.5  # about the time that a dead node takes to leave the view


class CallBalancer:
    """Spreads the calls that one node is master of."""

    def __init__(self) -> None:
        self._open: Counter[int] = Counter()  # calls under way, by node
        self._turns = 0

    def least_busy(self, view: View) -> Member:
        """Those that tie take turns."""
        self._turns += 1
        turn = self._turns % len(view.members)
        members = view.members[turn:] + view.members[:turn]
        return min(members, key=lambda m: (m.id in view.leaving, self._open[m.id] / m.workers))

    def note_started(self, node: int) -> None:
        self._open[node] += 1

    def note_ended(self, node: int) -> None:
        assert self._open[node] > 0
        self._open[node] -= 1
        if not self._open[node]:
            del self._open[node]


class CallMaster(Master):
    def __init__(self, job: JobSpec, me: Member, balancer: CallBalancer, now: float) -> None:
        super().__init__(job, me, now)
        assert job.call is not None
        self._call = job.call
        self._balancer = balancer
        self._tries = 0
        self._running_on: Member | None = None

    def close(self) -> ReleaseNodes:
        if self._running_on is not None:
            self._end_try()
        return super().close()

    def wants_results_of(self, attempt: int) -> bool:
        return attempt == self._tries and self._running_on is not None

    def _progress(self) -> tuple[str, int, int]:
        return "call", 0, 1

    def _on_event(self, event: Event, now: float) -> list[Effect]:
        match event:
            case Began() | Tick() | CutOff():
                return [AwaitView()]
            case CurrentView(view):
                pinning = [] if self._tries else self._pin(view)
                return pinning + self._start_try(view)
            case TaskEnded(_, reply):
                return self._on_reply(reply)
            case _:
                raise AssertionError(f"a call asks for no {event}")

    def _start_try(self, view: View) -> list[Effect]:
        call = self._call
        if call.node is not None:
            return self._run_on(_member_named(view, call.node))
        if call.key is None:
            return self._run_on(self._balancer.least_busy(view))
        if call.cache not in view.caches:
            raise no_such_cache(call.cache, view.caches)
        slots = view.slots_of(view.caches[call.cache])
        segment = segment_of(call.key, len(slots))
        requirement = RequireSegments(view, call.cache, [segment])
        primary = view.primaries[slots[segment]]
        if not primary:  # every owner is absent, so the requirement fails and names them
            return [requirement]
        return [requirement, *self._run_on(view.by_id[primary])]

    def _run_on(self, member: Member) -> list[Effect]:
        assert self._running_on is None
        self._tries += 1
        self._running_on = member
        self._balancer.note_started(member.id)
        order = RunTask(job=self.job.id, attempt=self._tries)
        return [self._roster.start(member.id, order, self._plan)]

    def _end_try(self) -> Member:
        member, self._running_on = self._running_on, None
        assert member is not None
        self._balancer.note_ended(member.id)
        return member

    def _on_reply(self, reply: TaskReply) -> list[Effect]:
        member = self._end_try()
        self._roster.note_reply(member.id, self._tries, reply)
        if isinstance(reply, TaskDone):
            last = [ResultChunk(self.job.id, self._tries, data) for _, data in reply.last_chunks]
            done = JobDone([self._tries], reply.counters, [], {member.name: Work()})
            return [*map(TellCaller, last), Succeed(done)]
        if isinstance(reply, TaskRaised):
            raise TaskError(reply)
        if isinstance(reply, GridError) and not is_out_of_touch(reply):
            raise reply
        # The function may have had its side effects, so it runs again only by the caller's leave.
        if self._tries <= self._call.retries:
            return [SetTimer(_RETRY_PAUSE_S)]
        if isinstance(reply, WorkerDied):
            raise JobError(f"the worker on node {reply.node} {reply.cause}")
        raise OutcomeUnknownError(f"node {member.name} was lost; the function may have run")


def _member_named(view: View, name: str) -> Member:
    for member in view.members:
        if member.name == name:
            return member
    raise JobError(f"no member is named {name!r}; there are: {view.names(view.ids)}")
