"""Nodes that have no room for their share."""

import pytest

from gridnode.membership.catalog import Clear
from gridnode.membership.messages import AboutRoom, RoomReport
from gridnode.membership.view import Layout, Settings
from gridnode.node.operations import Put, Request
from gridnode.node.replication.messages import SnapshotPart
from gridnode.node.storage import replica
from gridnode.transport.encoding.batch import Batch
from gridnode.transport.encoding.keys import encode_key
from simulator.clients import Session, payload
from simulator.invariants import check_copies_agree, watch_invariants
from simulator.room import check_nothing_is_short, check_rest, watch_room
from simulator.world import NEVER_FOUND, World

KEYS = range(1, 201)
AMPLE = 8


class Grid:
    """Limits are given as multiples of the size of one copy of the data."""

    def __init__(self, seed, size, owners, machine=None):
        self.world = world = World(seed, owners=owners, segments=32)
        watch_invariants(world)
        watch_room(world)
        self.nodes, self.session = world.cluster(size, machine), Session(world)
        for key in KEYS:
            self.session.do(self.nodes[0], "put", key, key)
        used_bytes = sum(node.core.store.used_bytes for node in self.nodes)
        self.bytes = used_bytes // min(owners or size, size)
        for node in self.nodes:
            self.limit(node, AMPLE)

    def limit(self, node, multiple):
        node.core.store.limit_bytes = int(multiple * self.bytes)
        return node

    def join(self, multiple, **options):
        return self.limit(self.world.start(initial_size=NEVER_FOUND, **options), multiple)

    def assert_whole(self, node, keys=KEYS):
        assert [self.session.do(node, "get", key) for key in keys] == list(keys)


def fullness(node):
    return node.core.store.used_bytes / node.core.store.limit_bytes


@pytest.fixture(params=range(3))
def seed(request):
    return request.param


@pytest.mark.parametrize("owners", [2, 0])
def test_a_small_joiner_takes_what_fits_and_leaves_room_for_writes(seed, owners):
    grid = Grid(seed, 1, owners)
    small = grid.join(0.25)
    view = check_rest(grid.world)
    assert view.short and 0.7 < fullness(small) <= 0.9 and view.number < 8
    for key in range(1000, 1010):
        grid.session.do(small, "put", key, key)
    grid.assert_whole(small)
    check_copies_agree(grid.world)


@pytest.mark.parametrize("owners", [1, 2])
def test_shares_go_by_room_where_even_ones_do_not_fit(seed, owners):
    grid = Grid(seed, 2, owners)
    for node in grid.nodes:
        grid.limit(node, 2)
    small = grid.join(0.25)
    assert not check_rest(grid.world).short and 0 < fullness(small) < 0.8
    grid.assert_whole(small)


def test_a_node_that_writes_have_nearly_filled_passes_segments_on(seed):
    grid = Grid(seed, 3, owners=2)
    small = grid.limit(grid.nodes[1], 0.5)
    assert not check_rest(grid.world).short and fullness(small) < 0.5


@pytest.mark.parametrize("relief", ["removals", "a clear", "a new node", "a higher limit"])
def test_survivors_make_the_copies_that_fit_and_the_rest_when_room_comes(seed, relief):
    grid = Grid(seed, 3, owners=2, machine="one")
    world, (dead, *survivors), kept = grid.world, grid.nodes, KEYS
    for node in survivors:
        grid.limit(node, 0.95)
    world.stop(dead)
    assert check_rest(world).short and all(fullness(node) <= 0.9 for node in survivors)
    grid.assert_whole(survivors[0])
    if relief == "removals":
        kept = KEYS[100:]
        assert all(grid.session.do(survivors[1], "remove", key) for key in KEYS[:100])
    elif relief == "a clear":
        kept = ()
        survivors[0].submit(Clear("default"))
    elif relief == "a new node":
        grid.join(1)
    else:
        for node in survivors:
            grid.limit(node, 2)
    check_nothing_is_short(world)
    check_copies_agree(world)
    grid.assert_whole(survivors[1], kept)


@pytest.mark.parametrize("owners", [1, 2])
@pytest.mark.parametrize("heir", ["another", "a namesake", "one of no capacity"])
def test_a_node_stays_until_its_only_copies_fit_elsewhere(seed, owners, heir):
    grid = Grid(seed, 1, owners)
    (large,), small = grid.nodes, grid.join(0.25)
    check_rest(grid.world)
    large.leave()
    assert check_rest(grid.world).held_back == {large.id} and fullness(small) <= 0.9
    assert f"no room on {small.name}" in large.core.handover.obstacle
    assert not large.core.handover.is_hopeless(large.now() + 1000)
    grid.assert_whole(small)
    name = large.name if heir == "a namesake" else None
    grid.join(AMPLE, name=name, capacity=0 if heir == "one of no capacity" else 1)
    check_rest(grid.world)
    assert large.state == "left"
    grid.assert_whole(small)


def test_only_copies_may_have_the_room_that_is_kept_for_writes(seed):
    grid = Grid(seed, 3, owners=1)
    leaver, heir, other = grid.nodes
    grid.limit(heir, 0.66)
    grid.limit(other, 0.42)
    leaver.leave()
    check_nothing_is_short(grid.world)
    assert leaver.state == "left"
    grid.assert_whole(heir)


def test_a_node_leaves_if_only_second_copies_fit_nowhere(seed):
    grid = Grid(seed, 3, owners=2)
    leaver, *others = grid.nodes
    for node in others:
        grid.limit(node, 0.95)
    leaver.leave()
    assert check_rest(grid.world).short and leaver.state == "left"
    grid.assert_whole(others[0])


def test_two_copies_share_a_machine_only_until_another_has_room(seed):
    grid = Grid(seed, 2, owners=2, machine="one")
    small = grid.join(0.25)
    assert not check_rest(grid.world).short and fullness(small) <= 0.9
    grid.limit(small, 2)
    assert all(small.id in owners for owners in check_rest(grid.world).placement.holders)


def test_caches_of_two_layouts_share_the_room_and_only_copies_come_first(seed):
    world = World(seed)
    world.settings = Settings("default", {"default": Layout(4, 2), "single": Layout(8, 1)})
    watch_room(world)
    leaver, *others = world.cluster(3)
    for cache, layout in world.settings.layouts.items():
        for segment in range(layout.segment_count):
            put = Put(Batch([encode_key(segment)], [payload(1)]))
            leaver.submit(Request(cache, layout.segment_count, {segment: put}, None, 0, 1))
    world.run(1)
    entry_bytes = sum(node.core.store.used_bytes for node in world.running()) // 16
    for node in others:
        node.core.store.limit_bytes = 8 * entry_bytes
    leaver.leave()
    view = check_rest(world)
    assert leaver.state == "left" and view.short and set(view.short) <= set(range(4))


def test_a_snapshot_from_before_a_clear_does_not_block_the_move(seed, monkeypatch):
    monkeypatch.setattr(replica, "_RETRY_RECORD_BYTES", 0)  # so that the clear leaves nothing
    grid = Grid(seed, 1, owners=2)
    world, (old,) = grid.world, grid.nodes
    world.drop_if = lambda sender, receiver, message: type(message) is SnapshotPart
    grid.join(0.01)
    assert world.run(5, lambda: old.standing.view.moving)
    world.run(1)
    old.submit(Clear("default"))
    world.run(1)
    grid.limit(old, 0.01)  # shares by room are even too, so sizes alone would change no target
    world.drop_if = None
    check_nothing_is_short(world)


def test_retry_records_take_room_too(seed):
    grid = Grid(seed, 1, owners=2)
    for key in KEYS:
        Session(grid.world).do(grid.nodes[0], "remove", key)
    small = grid.join(0.25)
    assert check_rest(grid.world).short and 0.5 < fullness(small) <= 0.9


def test_a_lost_report_is_sent_again_and_an_idle_cluster_sends_none(seed):
    grid = Grid(seed, 1, owners=2)
    world, reports = grid.world, []
    world.watch(RoomReport, lambda node, _: reports.append(node))
    grid.join(AMPLE)
    check_nothing_is_short(world)
    assert not reports
    world.drop_if = lambda *each: isinstance(each[2], AboutRoom) and world.random.random() < 0.5
    grid.limit(grid.nodes[0], 0.7).leave()
    grid.join(0.25)
    world.run(20)
    assert check_rest(world).short and reports
    reports.clear()
    world.run(10)
    assert not reports
