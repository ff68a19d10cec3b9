import contextlib
from collections import Counter

import pytest

from gridnode.node.replication.messages import Forward
from gridnode.transport.errors import MemoryFullError
from simulator.bugs import BUGS
from simulator.clients import Session
from simulator.grid_run import run_grid
from simulator.history import Event, is_linearizable
from simulator.world import Violation, World


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_seeds(first):
    tally = sum(map(run_grid, range(first, first + 50)), Counter())
    assert tally["operations"] > 2000 and tally["faults"] > 200 and tally["exact jobs"] > 100
    assert tally["exact scans of several fills"] > 10


def test_a_seed_replays_exactly():
    first, second = [], []
    run_grid(7, first.append)
    run_grid(7, second.append)
    assert first == second and len(first) > 50


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    with (
        contextlib.ExitStack() as stack,
        pytest.raises(Violation, match=r"linearizable|a job gave|a scan found"),
    ):
        for patch in BUGS[bug]():
            stack.enter_context(patch)
        for seed in range(200):
            run_grid(seed)


def test_the_checker_tells_a_stale_read_from_a_concurrent_one():
    put = Event("put", 0, 1, result=None, ended=2)
    assert is_linearizable([put, Event("get", 1, result=None, ended=3)])
    assert not is_linearizable([put, Event("get", 3, result=None, ended=4)])
    reads = [Event("get", 5, result=1, ended=6), Event("get", 7, result=None, ended=8)]
    assert is_linearizable([Event("put", 0, 1), reads[0]])
    assert not is_linearizable([Event("put", 0, 1), *reads])


@pytest.mark.parametrize("seed", range(5))
def test_one_caller_wins_when_the_primary_dies_before_replying(seed):
    world = World(seed)
    nodes = world.cluster(3, machine="one")
    first, second = Session(world), Session(world)
    primary, backup = (
        world.nodes[n] for n in nodes[0].standing.view.placement.holders[first.segment("k")]
    )
    (other,) = set(nodes) - {primary, backup}

    def dies_instead_of_replying(sender, receiver, message):
        if sender is primary and type(message).__name__ == "Outcome":
            world.stop(primary)
        return primary.state == "crashed" and sender is primary

    world.drop_if = dies_instead_of_replying
    assert first.do(other, "swap", "k", 1) is True
    assert primary.state == "crashed"
    assert second.do(other, "swap", "k", 2) is False
    assert second.do(backup, "get", "k") == 1


def test_a_late_duplicate_of_a_refused_write_is_not_applied():
    world = World(owners=1, segments=1)
    world.memory_limit = 100
    nodes, session, forwards = world.cluster(2), Session(world), []
    primary = world.nodes[nodes[0].standing.view.primaries[0]]
    (other,) = set(nodes) - {primary}
    session.do(other, "put", "first", 1)
    world.watch(Forward, lambda _, forward: forwards.append(forward))
    with pytest.raises(MemoryFullError):
        session.do(other, "put", "second", 2)
    assert Session(world).do(other, "remove", "first")
    primary.deliver(other, forwards[0])
    assert session.do(other, "get", "second") is None
