"""The scheduler alone, on a make-believe clock."""

from random import Random

import pytest

from gridnode.mapreduce.master.scheduler import Scheduler
from gridnode.mapreduce.master.stages import PartitionWork, SourceWork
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
    scheduler, outcomes, now = Scheduler([SourceWork(weights, [])]), {}, 0.0
    while not scheduler.is_done:
        for attempt in scheduler.plan(dict.fromkeys(slowdown, 1), {0: holders}, now):
            done, seconds = [], 0.0
            for segment in attempt.units:
                if seconds <= SLICE_S:
                    done.append(segment)
                    seconds += weights[segment] * slowdown[attempt.node]
            outcomes[attempt] = done, seconds
        now = min([now + 0.1, *(a.began + outcomes[a][1] for a in scheduler.running)])
        for attempt in list(scheduler.running):
            if attempt in scheduler.running and attempt.began + outcomes[attempt][1] <= now:
                scheduler.finished(attempt, *outcomes[attempt], now)
    assert sorted(s for output in scheduler.outputs for s in output.units) == list(holders)
    return now * sum(1 / factor for factor in slowdowns) / sum(weights.values())


@pytest.mark.parametrize("slowest", [1, 3, 10, 30, 1000])
def test_a_slow_node_costs_little_more_than_its_lost_capacity(slowest):
    assert max(makespan(seed, [1, 1, 1, slowest]) for seed in range(20)) < 1.2


def any_stages(random):
    """A forest, as streams plan it: each stage is read by at most one other."""
    stages, unread = [], []
    for number in range(random.randint(2, 7)):
        some = [unread.pop() for _ in range(random.randint(0, len(unread)))]
        inputs = [some[:1], some[1:]] if some else []
        if some and random.random() < 0.7:
            stages.append(PartitionWork([0] * random.randint(1, 3), inputs))
        else:
            stages.append(SourceWork(dict.fromkeys(range(random.randint(0, 5)), 1), inputs))
        unread.append(number)
    return stages


@pytest.mark.parametrize("first", [0, 300])
def test_whatever_dies_all_consumers_of_a_stage_see_the_same_attempts(first):
    for seed in range(first, first + 300):
        random = Random(seed)
        stages, nodes, now = any_stages(random), [1, 2, 3], 0.0
        scheduler, units = Scheduler(stages), [sorted(stage.undone) for stage in stages]
        while not scheduler.is_done:
            now += 0.5
            assert now < 500, seed
            if now < 20 and random.random() < 0.2:
                nodes[random.randrange(3)] = max(nodes) + 1
            scheduler.reconcile(nodes)
            holders = dict.fromkeys(range(len(stages)), dict.fromkeys(range(5), nodes))
            scheduler.plan(dict.fromkeys(nodes, 1), holders, now)
            for attempt in scheduler.running:
                if attempt not in scheduler.running or random.random() < 0.6:
                    continue
                lost = [a for each in attempt.inputs for a in each if a.node not in nodes]
                if lost and random.random() < 0.7:
                    scheduler.failed(attempt, now)
                else:
                    done = attempt.units[: random.randint(1, len(attempt.units))]
                    scheduler.finished(attempt, done, 1, now)
        for stage, expected in zip(stages, units, strict=True):
            assert sorted(unit for each in stage.outputs for unit in each.units) == expected
            counting = [{a for n in some for a in stages[n].outputs} for some in stage.inputs]
            assert all(list(map(set, each.inputs)) == counting for each in stage.outputs), seed


def test_a_loss_before_many_sorts_is_mended_without_walking_each_path():
    """A sort reads its earlier stage twice: for the elements, and for their sample."""
    stages = [PartitionWork([0], [[n - 1]] * 2 if n else []) for n in range(100)]
    scheduler = Scheduler(stages)
    (first,) = scheduler.plan({1: 1}, {}, 0)
    scheduler.finished(first, first.units, 1, 1)
    assert scheduler.reconcile([2]) == [first]
