"""Stories of nodes with data folders."""

import pytest

from gridnode.node.replication.messages import SnapshotPart
from gridnode.transport.errors import DataLostError, NoQuorumError, UnavailableError
from simulator.clients import Session
from simulator.disk import Folder
from simulator.world import World

KEYS = range(24)


def filled(world, size, machine=None):
    nodes = world.cluster(size, machine)
    for key in KEYS:
        Session(world).do(nodes[0], "put", key, key + 1)
    return nodes


def assert_whole(world):
    world.settle()
    assert [Session(world).do(world.running()[0], "get", k) for k in KEYS] == [k + 1 for k in KEYS]


def stop_all(world):
    for node in world.running():
        world.stop(node)


def as_copy(world, node, machine):
    node.folder.is_gone = True
    return world.start(node.name, machine, folder=node.folder.copy())


@pytest.mark.parametrize("size", [3, 5])
def test_a_node_that_returns_gets_its_own_slots_back_from_the_log(size):
    world, parts = World(persistent=True, segments=30), []
    *_, away = filled(world, size)
    held = set(away.core.store.replicas)
    world.stop(away)
    world.run(3)
    world.settle()
    for key in KEYS:
        Session(world).do(world.running()[0], "put", key, key + 1)
    world.watch(SnapshotPart, lambda _, part: parts.append(part.slot))
    back = world.restart(away)
    assert_whole(world)
    assert len(held - set(back.core.store.replicas)) <= 1  # even shares come first
    assert len(set(parts)) <= len(held) // 4  # where the primary is one that has only just got it


def test_a_whole_cluster_may_move_but_a_copy_of_the_senior_does_not_go_on_alone():
    world = World(persistent=True)
    senior, junior = filled(world, 2)
    stop_all(world)
    moved = as_copy(world, senior, "elsewhere")
    world.run(5)
    with pytest.raises(NoQuorumError, match=f"awaits {junior.name}.*{senior.name} is a copy"):
        Session(world).do(moved, "get", 0)
    as_copy(world, junior, "far away")
    assert_whole(world)


def test_a_damaged_holder_does_not_displace_a_whole_one_that_is_late():
    world = World(persistent=True)
    nodes = filled(world, 3)
    stop_all(world)
    for place in nodes[0].folder.places():
        nodes[0].folder._checkpoints[place] = b"rot"
    nodes[0].folder.harmed.add("any")
    world.restart(nodes[0]), world.restart(nodes[1])
    world.run(6)
    assert world.running()[0].standing.view.absent
    world.restart(nodes[2])
    assert_whole(world)


MANY_KEYS = range(600)  # so that they are in blocks


def read_all(world, node):
    """Each key's value, or the type of its error."""
    found = {}
    for key in MANY_KEYS:
        try:
            found[key] = Session(world).do(node, "get", key)
        except (DataLostError, UnavailableError) as error:
            found[key] = type(error)
    return found


def survivor_and_excluded(world):
    senior, junior = world.cluster(2)
    for key in MANY_KEYS:
        Session(world).do(senior, "put", key, key + 1)
    world.run(3)
    world.stop(junior)
    world.settle()
    return senior, junior


def rot_blocks(node):
    node.folder.rot_blocks()
    node.core.store._cache.make_room(1 << 60)


@pytest.mark.parametrize("found", ["on a read", "at a start"])
def test_an_excluded_holder_is_recalled_where_nothing_was_written_since(found):
    world = World(persistent=True, segments=2)
    senior, junior = survivor_and_excluded(world)
    Session(world).do(senior, "put", 0, 7)
    rot_blocks(senior)
    if found == "at a start":
        world.stop(senior)
        senior = world.restart(senior)
        world.run(5)
    written = {k for k in MANY_KEYS if Session(world).segment(k) == Session(world).segment(0)}
    read_all(world, senior)  # until it meets the damage, it has the recent writes at hand
    lost = dict.fromkeys(written, DataLostError)
    assert read_all(world, senior) == dict.fromkeys(MANY_KEYS, UnavailableError) | lost
    assert senior.folder.times_set_aside
    world.restart(junior)
    world.settle()
    assert read_all(world, senior) == {key: key + 1 for key in MANY_KEYS} | lost


def test_a_frozen_holder_is_believed_though_it_wakes_in_a_view_that_is_past():
    world = World(persistent=True, segments=3)
    senior, junior = world.cluster(2)
    for key in MANY_KEYS:
        Session(world).do(senior, "put", key, key + 1)
    world.run(3)
    world.pause(junior, 100)
    senior.core.store.replicas[senior.standing.view.primaries.index(senior.id)].condemn()
    world.run(5)
    rot_blocks(senior)
    read_all(world, senior)
    assert not any(senior.standing.view.primaries)
    world.run(100)
    assert read_all(world, senior) == {key: key + 1 for key in MANY_KEYS}


def test_a_recalled_holder_that_lacks_writes_is_not_believed():
    world = World(persistent=True, segments=2)
    senior, junior = survivor_and_excluded(world)
    rot_blocks(senior)
    read_all(world, senior)
    assert senior.standing.view.absent
    junior.folder.erase_data()
    junior.folder.harmed.add("any")
    back = world.restart(junior)
    world.run(5)
    assert set(read_all(world, senior).values()) == {DataLostError}
    assert not back.core.store.take_damage() and len(senior.core.store.take_damage()) == 2


def test_a_node_that_was_declared_dead_sets_its_folder_aside():
    world = World(persistent=True, owners=1)
    senior, junior = filled(world, 2)
    stop_all(world)
    survivor = world.restart(junior)
    world.run(3)
    assert survivor.declare_dead(senior.name) is None
    world.restart(senior)
    world.settle()
    assert senior.folder.times_set_aside == 1
    with pytest.raises(DataLostError):
        [Session(world).do(survivor, "get", key) for key in KEYS]


def test_a_folder_with_only_a_note_joins_the_cluster_that_began_anew():
    world = World(persistent=True)
    server, visitor = filled(world, 2)
    visitor.leave()
    world.settle([server])
    world.run(3, lambda: visitor.state == "left")
    world.stop(server)
    world.settle([world.start(folder=Folder())])
    world.restart(visitor)
    assert len(world.settle().members) == 2


def test_a_copy_that_its_host_knows_to_be_old_waits_for_the_operator():
    world = World(persistent=True)
    senior, junior = filled(world, 2)
    world.stop(junior)
    world.settle()
    old = senior.folder.copy()
    back = world.restart(junior)
    world.settle()
    back.leave()
    world.run(5)
    stop_all(world)
    senior.folder.is_gone = True
    restored = world.start(senior.name, senior.machine, folder=old)
    world.run(5)
    with pytest.raises(NoQuorumError, match=f"{senior.name} is a copy, and may be old"):
        Session(world).do(restored, "get", 0)
    assert restored.declare_dead(senior.name) is None
    assert_whole(world)


def test_a_leaving_node_without_a_majority_lets_its_restarted_peer_back_in():
    world = World(persistent=True, owners=3)
    first, second, leaving = filled(world, 3)
    world.stop(first), world.stop(second)
    world.run(3)
    leaving.leave()
    world.restart(second)
    world.run(10, lambda: leaving.state == "left")
    assert leaving.core.departure.has_handed_over
    assert_whole(world)
