"""Known races, each played out in the simulator."""

import pytest

from gridnode.membership.catalog import Clear, Create
from gridnode.membership.messages import DeathNotice, Heartbeat, Views
from gridnode.membership.timing import Timing
from gridnode.node.operations import Put, Request
from gridnode.node.replication.messages import SnapshotPart
from gridnode.transport.encoding.batch import Batch
from gridnode.transport.encoding.keys import encode_key
from gridnode.transport.errors import DataLostError, NoQuorumError, RefusedError, UnavailableError
from simulator.clients import Session, payload
from simulator.world import World

KEYS = [f"k{number}" for number in range(24)]


@pytest.fixture(params=range(5))
def seed(request):
    return request.param


def fill(world, node):
    session = Session(world)
    for value, key in enumerate(KEYS, 1):
        session.do(node, "put", key, value)
    return session


def assert_whole(world, node):
    assert [Session(world).do(node, "get", key) for key in KEYS] == list(range(1, len(KEYS) + 1))


def test_nodes_that_start_together_found_one_cluster(seed):
    world = World(seed)
    world.loss = 0.1
    for _ in range(5):
        world.start()
    world.settle()
    assert len({cluster for cluster, _ in world.decided}) == 1


def test_views_arrive_in_order_despite_loss_duplication_and_reordering(seed):
    world = World(seed, timing=Timing())
    steady = world.cluster(3)
    world.loss, world.duplication, world.delay_s = 0.3, 0.2, 0.05
    for _ in range(3):
        visitor = world.start(initial_size=99)
        world.settle()
        visitor.leave()
        world.settle(steady)
    for node in steady:
        numbers = [view.number for view in node.views]
        assert numbers == list(range(numbers[0], max(number for _, number in world.decided) + 1))


def test_the_coordinator_and_the_next_leave_together(seed):
    world = World(seed, owners=1)
    a, b, c, d = world.cluster(4)
    fill(world, c)
    a.leave()
    b.leave()
    assert world.settle([c, d]).members[0].id == c.id
    assert_whole(world, d)


def test_the_successor_takes_over_though_the_last_view_was_dropped(seed):
    world = World(seed, owners=1)
    a, b = world.cluster(2)
    fill(world, a)
    deadline = []

    def drops_the_last_view(sender, receiver, message):
        if sender is not a or a.id in a.standing.view.by_id:
            return False
        deadline[:] = deadline or [world.time + 0.7]
        return world.time < deadline[0] and isinstance(message, Heartbeat | Views)

    world.drop_if = drops_the_last_view
    a.leave()
    assert world.run(10, lambda: a.state == "left")
    assert deadline and world.settle([b]).ids == (b.id,)
    assert_whole(world, b)


@pytest.mark.parametrize("both_ways", [True, False])
@pytest.mark.parametrize("pair", [(1, 2), (2, 1), (0, 1), (1, 0), (0, 2)])
def test_uneven_sight_gives_one_stable_view(seed, pair, both_ways):
    world = World(seed)
    nodes = world.cluster(3)
    session = fill(world, nodes[0])
    world.cut([nodes[pair[0]]], [nodes[pair[1]]], both_ways)
    world.run(10)
    decided = len(world.decided)
    world.run(30)
    assert len(world.decided) == decided
    members = [node for node in nodes if node.standing.is_quorate]
    assert len(members) == 2 and session.do(members[0], "get", KEYS[0]) == 1
    world.heal()
    world.settle()


def test_a_coordinator_that_most_cannot_hear_is_replaced(seed):
    world = World(seed)
    a, b, *others = world.cluster(5)
    world.cut([a], others, both_ways=False)
    world.settle([b, *others])


def test_the_minority_refuses_and_then_rejoins(seed):
    world = World(seed)
    a, b, c = world.cluster(3)
    session = fill(world, a)
    world.isolate(a)
    world.settle([b, c])
    assert session.do(b, "remove", "k0")
    for operation in (("put", "m", 1), ("get", "k0")):
        with pytest.raises(NoQuorumError, match="declare-dead"):
            session.do(a, *operation)
    world.heal()
    world.settle()
    assert [session.do(a, "get", key) for key in ("k0", "m", "k1")] == [None, None, 2]


@pytest.mark.parametrize("victim", [0, 1])
def test_two_nodes_on_one_host_survive_the_death_of_either(seed, victim):
    world = World(seed)
    nodes = world.cluster(2, machine="one")
    fill(world, nodes[0])
    world.stop(nodes.pop(victim))
    world.settle(nodes, seconds=0.5)
    assert_whole(world, nodes[0])


def test_a_paused_survivor_serves_nothing_stale(seed):
    world = World(seed)
    a, b = world.cluster(2, machine="one")
    session = fill(world, a)
    world.pause(b, 6)
    world.drop_if = lambda sender, receiver, message: receiver is b
    world.settle([a])
    session.do(a, "put", "k0", 100)
    world.stop(a)
    world.run(6)
    with pytest.raises(NoQuorumError):
        session.do(b, "get", "k0")
    assert b.declare_dead(a.name) is None
    with pytest.raises(DataLostError):
        session.do(b, "get", "k0")


def test_a_node_restarted_while_cut_off_founds_nothing(seed):
    world = World(seed)
    a, _, c = world.cluster(3)
    fill(world, a)
    world.isolate(c)
    world.stop(c)
    again = world.restart(c)
    world.run(20)
    assert again.standing.view is None
    world.heal()
    world.settle()
    assert_whole(world, again)


def test_a_cluster_starts_again_when_every_host_is_back(seed):
    world = World(seed)
    nodes = world.cluster(3)
    for node in nodes:
        world.stop(node)
    early = [world.restart(node) for node in nodes[:2]]
    world.run(10)
    assert [node.standing.view for node in early] == [None, None]
    world.restart(nodes[2])
    assert len(world.settle().members) == 3


def test_only_the_last_holder_revives_a_segment(seed):
    world = World(seed, segments=64)
    *majority, d, e = world.cluster(5)
    view, session = d.standing.view, Session(world)
    key = next(
        k for k in range(1000) if set(view.placement.holders[session.segment(k)]) == {d.id, e.id}
    )
    session.do(d, "put", key, 1)
    # Without transfers, so that no third node gets a copy meanwhile.
    world.drop_if = lambda sender, receiver, message: type(message).__name__ == "SnapshotPart"
    world.isolate(d)
    assert world.run(10, lambda: d.id not in e.standing.view.by_id)
    session.do(e, "put", key, 2)
    world.isolate(e)
    assert world.run(10, lambda: majority[0].standing.view.absent)
    world.heal(d)
    world.isolate(e)
    assert world.run(10, lambda: d.standing.is_quorate)
    with pytest.raises(UnavailableError, match=e.name):
        session.do(d, "get", key)
    world.drop_if = None
    world.heal()
    world.settle()
    assert session.do(d, "get", key) == 2


@pytest.mark.parametrize("delay_s", [0, 0.5, 1.1])
def test_a_node_that_is_cut_off_keeps_its_claim_if_the_other_holder_died_unnoticed(seed, delay_s):
    world = World(seed, segments=64)
    a, _, _, d, e = world.cluster(5)
    fill(world, a)
    world.isolate(d)
    world.run(delay_s)
    world.isolate(e)
    world.stop(e)
    world.run(5)
    world.heal()
    world.restart(e)
    assert not world.settle().caches["default"].lost
    assert_whole(world, a)


def test_declare_dead_lets_a_minority_go_on_and_the_others_discard(seed):
    world = World(seed, owners=3)
    a, b, c = world.cluster(3)
    session = fill(world, a)
    with pytest.raises(RefusedError, match="reachable"):
        c.declare_dead(a.name)
    world.isolate(c)
    world.settle([a, b])
    session.do(a, "put", "theirs", 1)
    assert b.name in c.declare_dead(a.name)
    assert c.declare_dead(b.name) is None
    session.do(c, "put", "ours", 2)
    world.heal()
    world.settle()
    assert [session.do(a, "get", key) for key in ("theirs", "ours")] == [None, 2]
    assert_whole(world, a)


def test_a_transfer_is_not_begun_again_when_only_the_caches_change(seed):
    world = World(seed, segments=2)
    (a,) = world.cluster(1)
    keys = [encode_key(number) for number in range(60)]
    puts = {0: Put(Batch(keys, [bytes(1 << 20)] * len(keys)))}
    a.submit(Request("default", 2, puts, session=1, serial=1))
    parts, world.delay_s = [], 0.01
    world.drop_if = lambda sender, receiver, m: (
        isinstance(m, SnapshotPart) and parts.append(m.index)
    )

    def keep_clearing(error=None):
        a.submit(Clear("other"), lambda error: world.after(0, a, keep_clearing))

    a.submit(Create("other"), keep_clearing)
    b = world.start()
    assert world.run(5, lambda: b.id in a.standing.view.placement.holders[0])
    assert a.standing.view.number > 20 and len(parts) <= len(keys) + 2


def test_a_lifespan_ends_on_time_after_a_failover_whatever_the_clocks_say(seed):
    world = World(seed)
    nodes = world.cluster(3)  # their clocks are up to 1,000 s apart
    session = Session(world)
    puts = {session.segment("k"): Put(Batch.lasting([encode_key("k")], [payload(7)], 20))}
    nodes[0].submit(Request("default", 8, puts, session=1, serial=1))
    ends_at = world.time + 20
    world.run(1)
    for _ in range(2):  # first to the backup, and then to the node that got a snapshot
        primary = world.nodes[world.settle().primaries[session.segment("k")]]
        world.stop(primary)
        world.restart(primary)
    world.settle()
    world.run(ends_at - 0.5 - world.time)
    assert session.do(world.running()[0], "get", "k") == 7
    world.run(1)
    assert session.do(world.running()[0], "get", "k") is None


def test_nodes_that_cannot_record_a_vote_abstain_and_serve_on(seed):
    world = World(seed)
    nodes, outcomes = world.cluster(3), []
    fill(world, nodes[0])
    nodes[0].is_disk_full = True
    nodes[0].submit(Create("by a majority"), outcomes.append)
    assert world.run(3, lambda: outcomes == [None])
    nodes[1].is_disk_full = True
    number = nodes[0].standing.view.number
    nodes[2].submit(Create("by nobody"), outcomes.append)
    world.run(1)
    assert_whole(world, nodes[1])
    assert {node.standing.view.number for node in nodes} == {number}
    nodes[1].is_disk_full = False
    assert world.run(3, lambda: outcomes == [None, None])


def test_initial_cluster_size_makes_nodes_wait():
    world = World()
    first = [world.start(initial_size=3) for _ in range(2)]
    world.run(10)
    assert [node.standing.view for node in first] == [None, None]
    world.start(initial_size=3)
    assert len(world.settle().members) == 3


def test_a_frozen_node_is_out_and_its_keys_served_within_the_timeout_and_two_seconds(seed):
    world = World(seed, timing=Timing())
    a, b, _ = world.cluster(3)
    session, primaries = fill(world, a), a.standing.view.primaries
    key = next(key for key in KEYS if primaries[session.segment(key)] == a.id)
    world.pause(a, 60)
    began = world.time
    assert session.do(b, "get", key) == KEYS.index(key) + 1
    assert 5 < world.time - began < 5 + 2


@pytest.mark.parametrize("owners", [1, 2])
def test_a_leaving_node_hands_over_to_a_newcomer_when_its_heir_has_vanished(seed, owners):
    world = World(seed, owners=owners)
    a, b = world.cluster(2)
    session, holders = fill(world, a), a.standing.view.placement.holders
    own = {key: n for n, key in enumerate(KEYS, 1) if a.id in holders[session.segment(key)]}
    world.stop(b)
    a.leave()
    world.run(1)
    c = world.start(initial_size=99)
    assert world.run(10, lambda: a.state == "left")
    assert own and {key: session.do(c, "get", key) for key in own} == own


def test_of_two_holders_that_are_cut_off_and_leaving_neither_counts_on_the_other(seed):
    world = World(seed, segments=64)
    a, _, _, d, e = world.cluster(5)
    session, holders = Session(world), a.standing.view.placement.holders
    key = next(k for k in range(1000) if set(holders[session.segment(k)]) == {d.id, e.id})
    session.do(a, "put", key, 1)
    world.isolate(d, e)
    for node in (d, e):
        node.leave()
    for _ in range(10):
        world.run(1)
        for node in (d, e):
            assert not node.core.handover.is_hopeless(node.now())
    world.heal()
    assert world.run(20, lambda: d.state == e.state == "left")
    assert session.do(a, "get", key) == 1


def test_nodes_that_never_heard_of_their_admission_make_up_the_quorum_later(seed):
    world = World(seed)
    a, b = world.cluster(2, machine="one")
    fill(world, a)
    late = [world.start(initial_size=99) for _ in range(2)]
    a.is_disk_full = True  # so that one view admits both
    world.run(1)
    a.is_disk_full = False
    world.drop_if = lambda sender, receiver, m: isinstance(m, Views | DeathNotice)
    assert world.run(5, lambda: len(a.standing.view.members) == 4)
    world.stop(b)
    assert world.run(5, lambda: not a.standing.is_quorate)
    world.drop_if = None
    world.settle()
    assert_whole(world, late[0])
