"""Runs one function of a `DistributedExecutor`."""

import asyncio
from collections import Counter

from ...membership.catalog import no_such_cache
from ...membership.view import Member, View
from ...transport.encoding.keys import segment_of
from ...transport.errors import JobError, OutcomeUnknownError
from ...transport.wire.frames import Message
from ..messages.caller import JobDone, ResultChunk
from ..messages.tasks import RunTask, TaskDone, TaskRaised, WorkerDied
from ..spec import Call
from .job import Master

_RETRY_PAUSE_S = 0.5  # about the time that a dead node takes to leave the view


class Calls:
    def __init__(self) -> None:
        self._open: Counter[int] = Counter()
        self._turns = 0

    async def run(self, master: Master, call: Call) -> Message:
        job, tries = master.job, 0
        await master.pin()
        while True:
            tries += 1
            member = self._choose(master, call, await master.grid.wait_for_view())
            self._open[member.id] += 1
            try:
                outcome = await master.run_on(
                    member.id, RunTask(job=job.id, attempt=tries, phase="call")
                )
            finally:
                self._open -= Counter([member.id])
            if isinstance(outcome, TaskDone):
                master.tell_caller(ResultChunk(job.id, tries, outcome.last_chunks[0][1]))
                return JobDone([tries], outcome.counters, [], {member.name: (0, 0)})
            if isinstance(outcome, TaskRaised):
                return outcome
            if tries > call.retries:
                if isinstance(outcome, WorkerDied):
                    raise JobError(f"the worker on node {outcome.node} {outcome.cause}")
                raise OutcomeUnknownError(f"node {member.name} was lost; the function may have run")
            await asyncio.sleep(_RETRY_PAUSE_S)

    def _choose(self, master: Master, call: Call, view: View) -> Member:
        if call.node is not None:
            for member in view.members:
                if member.name == call.node:
                    return member
            raise JobError(f"no member is named {call.node!r}; there are: {view.names(view.ids)}")
        if call.key is not None:
            cache = master.job.cache
            if cache not in view.caches:
                raise no_such_cache(cache, view.caches)
            slots = view.slots_of(view.caches[cache])
            segment = segment_of(call.key, len(slots))
            master.grid.check_segments(view, cache, [segment])
            return view.by_id[view.primaries[slots[segment]]]
        self._turns += 1
        turn = self._turns % len(view.members)
        members = view.members[turn:] + view.members[:turn]
        return min(members, key=lambda m: (m.id in view.leaving, self._open[m.id] / m.workers))
