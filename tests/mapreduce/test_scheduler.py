"""The scheduler alone, on a make-believe clock."""

from random import Random

import pytest

from gridnode.mapreduce.master.scheduler import Scheduler
from gridnode.mapreduce.messages.tasks import SLICE_S
from gridnode.membership.planning.placement import assign
from gridnode.membership.view import Member

SEGMENTS, WORK_S = 256, 120


def makespan(seed, slowdowns):
    source = Random(seed)
    members = [Member(source.getrandbits(63), "") for _ in slowdowns]
    slowdown = {member.id: factor for member, factor in zip(members, slowdowns, strict=True)}
    holders = dict(enumerate(assign([()] * SEGMENTS, members, 2)))
    weights = {segment: max(0.1, source.gauss(1, 0.25)) * WORK_S / SEGMENTS for segment in holders}
    scheduler, outcomes, now = Scheduler(weights, []), {}, 0.0
    while not scheduler.is_done:
        for attempt in scheduler.plan(dict.fromkeys(slowdown, 1), holders, now):
            done, seconds = [], 0.0
            for segment in attempt.segments:
                if seconds <= SLICE_S:
                    done.append(segment)
                    seconds += weights[segment] * slowdown[attempt.node]
            outcomes[attempt] = done, seconds
        now = min([now + 0.1, *(a.began + outcomes[a][1] for a in scheduler.running)])
        for attempt in list(scheduler.running):
            if attempt in scheduler.running and attempt.began + outcomes[attempt][1] <= now:
                scheduler.finished(attempt, *outcomes[attempt], now)
    assert sorted(s for output in scheduler.outputs for s in output.segments) == list(holders)
    return now * sum(1 / factor for factor in slowdowns) / sum(weights.values())


@pytest.mark.parametrize("slowest", [1, 3, 10, 30, 1000])
def test_a_slow_node_costs_little_more_than_its_lost_capacity(slowest):
    assert max(makespan(seed, [1, 1, 1, slowest]) for seed in range(20)) < 1.2
