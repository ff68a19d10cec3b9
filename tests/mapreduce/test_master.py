"""The master alone, event by event."""

import pytest

from gridnode.mapreduce.fills import FillSpec, Staging
from gridnode.mapreduce.grid import SegmentSize
from gridnode.mapreduce.master import effects, events
from gridnode.mapreduce.master.calls import CallBalancer, CallMaster
from gridnode.mapreduce.master.job import JobMaster
from gridnode.mapreduce.messages.tasks import OutputLost, Raised, TaskDone, TaskRaised
from gridnode.mapreduce.spec import (
    Call,
    FromFiles,
    JobSettings,
    JobSpec,
    ToCache,
    map_and_reduce,
    one_call,
)
from gridnode.membership.pins import Pin
from gridnode.transport.errors import LinkError, OutcomeUnknownError
from gridnode.transport.wire.frames import Done
from simulator.world import World

STAGING = Staging("staging", 1, Pin(), 1)


@pytest.fixture(scope="module")
def view():
    (node,) = World().cluster(1)
    return node.standing.view


class Transcript:
    def __init__(self, master, view):
        self.master, self._view, self._now = master, view, 0
        self.effects = []
        self.tell(events.Began())
        self.tell(events.CurrentView(view))

    def tell(self, event):
        self._now += 0.2  # longer than a node rests after a failure
        self.effects = self.master.handle(event, self._now)
        return self

    def the(self, kind):
        (effect,) = [effect for effect in self.effects if isinstance(effect, kind)]
        return effect

    def next_order(self):
        return self.tell(events.Tick(self._view)).the(effects.StartTask).order

    def finish_task(self, counters=None):
        order = self.next_order()
        self.tell(events.TaskEnded(order.attempt, TaskDone(order.segments, counters or {}, [], [])))
        return order


def job_over_a_file(view, **fields):
    job = JobSpec(stages=map_and_reduce(FromFiles([100])), **fields)
    return Transcript(JobMaster(job, view.members[0], 30, 0), view)


def test_the_plan_goes_to_a_node_once_and_again_after_it_has_lost_touch(view):
    job = job_over_a_file(view)
    first = job.next_order()
    job.tell(events.TaskEnded(first.attempt, LinkError("closed")))
    second, third = job.finish_task(), job.finish_task()
    assert first.plan and second.plan and third.plan is None
    assert job.the(effects.Succeed).done.counters["gridnode.retries"] == 1


def test_the_late_reply_of_an_attempt_that_was_given_up_counts_for_nothing(view):
    job = job_over_a_file(view)
    first = job.next_order()
    job.tell(events.TaskEnded(first.attempt, LinkError("closed")))
    job.tell(events.TaskEnded(first.attempt, TaskDone([0], {"late": 1}, [], [])))
    assert [job.finish_task().stage for _ in range(2)] == [0, 1]
    assert "late" not in job.the(effects.Succeed).done.counters


def test_an_unsupported_key_is_traced_to_its_record_before_it_ends_the_job(view):
    raised = TaskRaised("n1", "mapper", None, [Raised("", "", [], None)], "unsupported key")
    job = job_over_a_file(view)
    first = job.next_order()
    second = job.tell(events.TaskEnded(first.attempt, raised)).next_order()
    assert second.traced and not first.traced
    job.tell(events.TaskEnded(second.attempt, raised))
    assert job.the(effects.Fail).error.raised == raised


def test_if_a_result_is_lost_before_it_is_stored_all_are_made_again_for_an_empty_fill(view):
    output = ToCache(FillSpec("target", "new"))
    job = job_over_a_file(view, output=output, settings=JobSettings(partitions=2))
    job.tell(events.FillReady(STAGING))
    one_key = {"gridnode.reduce_output_records": 1}
    _, kept, lost = job.finish_task(), job.finish_task(one_key), job.finish_task(one_key)
    job.tell(events.OutputStaged(lost.attempt, OutputLost(lost.attempt)))
    assert job.effects == []  # the other node may still be writing
    job.tell(events.OutputStaged(kept.attempt, Done())).the(effects.EmptyFill)
    again = [job.tell(events.FillReady(STAGING)).finish_task(one_key), job.finish_task(one_key)]
    assert [order.partition for order in again] == [0, 1]
    assert [staging.order.attempt for staging in job.effects] == [order.attempt for order in again]
    for order in again:
        job.tell(events.OutputStaged(order.attempt, Done()))
    job.tell(events.EntriesCounted({0: SegmentSize(2, 0)})).the(effects.AskToCommit)
    assert not job.master.is_committing
    job.tell(events.CommitAllowed()).the(effects.CommitResults)
    assert job.master.is_committing
    job.tell(events.Committed()).the(effects.Succeed)


def test_a_call_runs_again_only_as_often_as_its_caller_allows(view):
    job = JobSpec(stages=one_call(Call("default", retries=1)))
    call = Transcript(CallMaster(job, view.members[0], CallBalancer(), 0), view)
    call.tell(events.TaskEnded(1, LinkError("closed"))).the(effects.SetTimer)
    call.tell(events.Tick(view)).the(effects.AwaitView)
    assert call.tell(events.CurrentView(view)).the(effects.StartTask).order.plan
    call.tell(events.TaskEnded(2, LinkError("closed")))
    assert isinstance(call.the(effects.Fail).error, OutcomeUnknownError)
