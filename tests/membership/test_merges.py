"""Clusters that formed apart, played out in the simulator."""

import contextlib
from random import Random

import pytest

from gridnode.membership.catalog import AcceptLoss, Clear, DeclareDead, Remove
from gridnode.membership.messages import Heartbeat
from gridnode.membership.planning.declare_dead import nodes_named
from gridnode.node.client.manager import check_cache_name
from gridnode.node.operations import Put, Request
from gridnode.node.replication.merge import conflicts_name
from gridnode.transport.encoding.batch import Batch
from gridnode.transport.encoding.keys import encode_key
from gridnode.transport.errors import DataLostError, NoQuorumError, UnavailableError
from simulator.clients import Session, payload
from simulator.script import Script
from simulator.world import World

KEYS = [f"k{number}" for number in range(24)]


@pytest.fixture(params=range(5))
def seed(request):
    return request.param


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("sizes", [(3, 2), (2, 2), (1, 1), (4, 3)])
def test_clusters_that_formed_apart_merge_and_keep_every_key(seed, sizes, crash):
    world = World(seed)
    sides = [[world.start(machine=f"side{i}") for _ in range(n)] for i, n in enumerate(sizes)]
    world.cut(*sides)
    session, ranks = Session(world), []
    for number, side in enumerate(sides, 1):
        ranks.append((len(side), -world.settle(side).cluster))
        for key in ["both", *(f"{number}{key}" for key in KEYS)]:
            session.do(side[0], "put", key, number)
        session.do(side[0], "put", "same", 7)
    winner = ranks.index(max(ranks))
    world.loss = 0.1
    world.heal()
    if crash and len(sides[1 - winner]) > 1:
        victim = sides[1 - winner][-1]
        world.run(20, lambda: victim.standing.merging_from)
        world.stop(victim)
    world.settle()
    world.loss = 0
    view, node = world.settle(), sides[winner][0]
    for number in (1, 2):
        assert {session.do(node, "get", f"{number}{key}") for key in KEYS} == {number}
    (conflicts,) = [name for name in view.caches if ".conflicts-" in name]
    assert session.do(node, "get", "both") == winner + 1
    assert session.do(node, "get", "both", cache=conflicts) == 2 - winner
    assert session.do(node, "get", "same", cache=conflicts) is None


def clusters_apart(world, sizes):
    sides = [[world.start(machine=f"side{i}") for _ in range(n)] for i, n in enumerate(sizes)]
    for side in sides:
        world.isolate(*side)
    for number, side in enumerate(sides, 1):
        world.settle(side)
        for key in KEYS:
            Session(world).do(side[0], "put", f"{number}{key}", number)
    return sides


def assert_merged(world, sides):
    world.loss = 0
    world.heal()
    assert not world.settle().caches["default"].lost
    world.run(3)
    world.settle()
    for number in range(1, len(sides) + 1):
        assert {Session(world).do(sides[0][0], "get", f"{number}{key}") for key in KEYS} == {number}


@pytest.mark.parametrize("seed", range(60))
def test_many_clusters_meet_at_once_and_partitions_interrupt_them(seed):
    source = Random(seed)
    world = World(seed, owners=source.choice([1, 2]))
    sides = clusters_apart(world, [source.randint(1, 3) for _ in range(source.randint(2, 5))])
    for number, node in enumerate(world.running()):
        node.machine = f"host{number}"  # from here on, cuts may fall anywhere
    world.loss, world.delay_s = source.choice([0, 0.1]), source.choice([0.002, 0.03])
    world.heal()
    for _ in range(source.randrange(3)):
        world.run(2, lambda: any(node.standing.merging_from for node in world.running()))
        world.run(source.uniform(0, 0.2))
        world.isolate(*source.sample(world.running(), source.randint(1, 2)))
        world.run(source.uniform(0.1, 6))
        world.heal()
    assert_merged(world, sides)


def test_a_node_that_dies_with_its_only_copies_in_mid_merge_is_missed(seed):
    world = World(seed, owners=1)
    large, small = clusters_apart(world, [3, 2])
    world.drop_if = lambda sender, receiver, m: sender is small[1] and type(m).__name__ == "Forward"
    world.heal()
    assert world.run(20, lambda: small[1].standing.joined and small[1].standing.merging_from)
    world.stop(small[1])
    assert len(world.settle().caches["default"].lost) >= 4 and large[0].standing.is_quorate


@pytest.mark.parametrize("ending", ["returns", "dies unwitnessed"])
def test_the_keys_that_a_broken_off_merge_did_not_bring_are_not_absent(seed, ending):
    world = World(seed, owners=1)
    large, (stays, goes) = clusters_apart(world, [3, 2])
    session, old = Session(world), goes.standing.view
    missing = [k for k in KEYS if old.primaries[session.segment(f"2{k}")] == goes.id]
    goes.machine = "far away"
    world.drop_if = lambda sender, receiver, m: sender is goes and type(m).__name__ == "Forward"
    world.heal()
    assert world.run(20, lambda: goes.standing.joined and goes.standing.merging_from)
    assert world.run(20, lambda: stays.id in large[0].standing.view.merges.sent_by)
    world.isolate(goes)
    world.drop_if = None
    assert world.run(20, lambda: large[0].standing.view.merges.unmerged)
    if ending == "dies unwitnessed":
        world.stop(goes)
    world.settle([*large, stays])
    for key in missing:
        with pytest.raises(UnavailableError, match=rf"{goes.name}.*(accept-loss|declare-dead)"):
            session.do(large[0], "get", f"2{key}")
    if ending == "returns":
        assert_merged(world, [large, [stays, goes]])
        return
    large[0].submit(DeclareDead((goes.id,)))
    world.run(2)
    with pytest.raises((UnavailableError, DataLostError), match="accept-loss"):
        session.do(large[0], "get", f"2{missing[0]}")
    large[0].submit(AcceptLoss(None))
    world.run(2)
    assert {session.do(large[0], "get", f"2{key}") for key in missing} == {None}


def broken_off(world, owners_gone):
    """Some nodes of the smaller cluster are cut off with batches on their way."""
    large, small = clusters_apart(world, [4, 3])
    gone = small[:owners_gone]
    for node in gone:
        node.machine = f"far from {node.name}"
    world.drop_if = lambda sender, receiver, m: sender in gone and type(m).__name__ == "Forward"
    world.heal()
    assert world.run(20, lambda: all(n.standing.joined and n.standing.merging_from for n in gone))
    world.run(0.5)
    world.isolate(*gone)
    world.drop_if = None
    assert world.run(20, lambda: large[0].standing.view.merges.unmerged)
    return large, small


def readable(world, node, keys, cache="default"):
    found = {}
    for key in keys:
        with contextlib.suppress(UnavailableError):
            found[key] = Session(world).do(node, "get", key, cache=cache)
    return found


def test_a_resumed_merge_brings_back_no_key_that_was_removed(seed):
    world, keys = World(seed), [f"2{key}" for key in KEYS]
    large, small = broken_off(world, 2)
    assert small[0].views[0].lineage in large[0].standing.view.lineages
    removed = readable(world, large[0], keys)
    assert 0 < len(removed) < len(keys)
    for key in removed:
        assert Session(world).do(large[0], "remove", key)
    world.heal()
    world.settle()
    assert readable(world, large[0], keys) == {key: None if key in removed else 2 for key in keys}


@pytest.mark.parametrize("change", [Clear, Remove, AcceptLoss])
def test_keys_that_come_after_a_cache_has_gone_on_are_set_aside(seed, change):
    world, keys = World(seed), [f"2{key}" for key in KEYS]
    large, _ = broken_off(world, 2)
    late = set(keys) - readable(world, large[0], keys).keys()
    large[0].submit(change("default"))
    world.run(2)
    if change is AcceptLoss:  # some keys of those segments came before the merge was broken off
        late = {key for key, value in readable(world, large[0], late).items() if value is None}
    world.heal()
    view = world.settle()
    (beside,) = [name for name in view.caches if ".conflicts-" in name]
    assert late and readable(world, large[0], late, beside) == dict.fromkeys(late, 2)
    if change is Remove:
        assert "default" not in view.caches
    else:
        assert readable(world, large[0], late) == dict.fromkeys(late)


def test_a_merge_is_broken_off_while_a_segment_cannot_take_keys(seed):
    world = World(seed, owners=1)
    large, small = clusters_apart(world, [3, 2])
    large[2].machine = "far away"
    world.drop_if = lambda sender, receiver, m: type(m).__name__ == "Forward"
    world.heal()
    assert world.run(20, lambda: all(n.standing.joined and n.standing.merging_from for n in small))
    world.isolate(large[2])
    world.drop_if = None
    assert world.run(10, lambda: large[0].standing.view.merges.unmerged)
    assert not large[0].standing.view.merges.source
    assert_merged(world, [large, small])


def test_an_entry_that_is_set_aside_keeps_its_lifespan(seed):
    world = World(seed)
    large, (small,) = clusters_apart(world, [2, 1])
    session = Session(world)
    session.do(large[0], "put", "k", 1)
    puts = {session.segment("k"): Put(Batch.lasting([encode_key("k")], [payload(2)], 20))}
    small.submit(Request("default", 8, puts, session=1, serial=1))
    world.run(1)
    world.heal()
    (beside,) = [name for name in world.settle().caches if ".conflicts-" in name]
    assert session.do(small, "get", "k", cache=beside) == 2
    world.run(20)
    assert session.do(small, "get", "k", cache=beside) is None


def test_a_leaving_node_that_is_excluded_in_mid_merge_stays_to_bring_its_keys(seed):
    world = World(seed)
    large, small = broken_off(world, 2)
    for node in small[:2]:
        node.leave()
    world.heal()
    assert world.run(20, lambda: all(node.state == "left" for node in small[:2]))
    assert_merged(world, [large, small])


def test_members_that_went_to_another_cluster_can_be_declared_dead(seed):
    world = World(seed)
    stays, dies = world.cluster(2, machine="one")
    Session(world).do(stays, "put", "k", 1)
    # Two nodes are admitted, never hear of it, and found a cluster of their own.
    strays = [world.start(machine="two") for _ in range(2)]
    world.drop_if = lambda sender, receiver, _: (sender, receiver) == (dies, stays)
    world.run(0.7)  # so that both are admitted at once
    world.drop_if = lambda sender, _, m: sender in (stays, dies) and type(m).__name__ == "Views"
    assert world.run(5, lambda: len(stays.standing.view.members) == 4)
    world.isolate(*strays)
    world.stop(dies)
    world.settle(strays)
    world.drop_if = None
    world.heal()
    world.run(5)
    with pytest.raises(NoQuorumError, match=r"another cluster.*declare-dead n3 n4"):
        Session(world).do(stays, "get", "k")
    assert not stays.declare_dead("n3", "n4")
    world.settle()
    assert Session(world).do(strays[0], "get", "k") == 1


def test_an_absent_holder_that_is_heard_in_another_cluster_can_be_declared_dead():
    script = Script(3, owners=1)
    a, b, c = script.members
    script.suspect([a, b], c)
    script.flow(a, b, seconds=3)
    assert [member.id for member in a.standing.view.absent] == [c.id]
    a.deliver(c, Heartbeat(script.view.cluster + 2, 1, 1, 10**6, quorate=True))
    assert nodes_named(a.standing, [c.name]) == {c.id}


def test_a_leaving_node_does_not_await_an_heir_that_is_heard_in_another_cluster():
    script = Script(2)
    a, b = script.members
    a.leave()
    script.suspect([a], b)
    for sequence in range(10**6, 10**6 + 5):
        a.deliver(b, Heartbeat(script.view.cluster + 2, 1, 1, sequence, quorate=True))
        script.flow(a, seconds=0.2)
    assert b.id not in a.standing.view.by_id


def test_the_longest_names_have_distinct_and_valid_caches_for_their_conflicts():
    names = {conflicts_name("n" * length, 7) for length in range(230, 256)}
    assert len(set(map(check_cache_name, names))) == 26
