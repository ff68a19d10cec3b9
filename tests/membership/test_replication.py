"""The races of replication, failover and transfer, message by message."""

from unittest import mock

import pytest

from gridnode.membership.catalog import Clear
from gridnode.membership.consensus.lease import LEASE_WAIT_S
from gridnode.membership.messages import Accept, Fetch, Heartbeat, Probe, Views
from gridnode.node.replication.lease_wait import LeaseWaits
from gridnode.node.replication.messages import (
    Ack,
    Forward,
    Outcome,
    Replicate,
    SnapshotAck,
    SnapshotPart,
)
from gridnode.node.storage import replica
from gridnode.transport.encoding.entry import version_of
from gridnode.transport.encoding.keys import encode_key
from simulator.clients import Session
from simulator.script import Script


def do(script, node, *operation, among=(), seconds=0.0, **options):
    outcomes = script.begin(node, *operation, **options)
    script.flow(*among, seconds=seconds)
    (outcome,) = outcomes
    return outcome


def held_by(node, key):
    """In its own copy, whatever a read would say."""
    generation = node.standing.view.caches["default"].generation
    copy = node.core.store.replicas[Session(node.world).segment(key)]
    payload = copy.segment(generation).get(encode_key(key))
    return payload and version_of(payload)


def exclude(script, gone, among=None):
    """It hears nothing of it. This takes far less time than a lease lasts."""
    among = among or [node for node in script.running() if node is not gone]
    script.suspect(among, gone)
    script.flow(*among, seconds=0.15)
    assert all(gone.id not in node.standing.view.by_id for node in among)
    return among


def lease_all(script, *nodes):
    for node in nodes or script.running():
        node.handle(node.core.renew_lease)
    script.flow(*nodes)


def test_a_write_and_a_read_that_saw_it_wait_for_every_backup():
    script = Script(3, owners=3)
    primary, first, second = script.owners("k")
    lease_all(script)
    put, get = script.begin(primary, "put", "k", 1), script.begin(primary, "get", "k")
    script.ask(Replicate, Ack, primary, first)
    assert put == get == []
    late_put = script.begin(primary, "put", "k", 2)
    script.arrive(script.sent(Replicate, primary, second)[0])
    script.deliver(Ack, second, primary)
    assert (put, get, late_put) == ([True], [1], [])


def test_a_new_primary_waits_out_the_lease_of_the_old_one():
    script = Script(3)
    old, new = script.owners("k")
    do(script, old, "put", "k", 1)
    others = exclude(script, old)
    put = script.begin(new, "put", "k", 2)
    script.flow(*others)
    # The old primary still answers, so the write must not have been acknowledged.
    assert (script.begin(old, "get", "k"), put) == ([1], [])
    script.flow(*others, seconds=LEASE_WAIT_S)
    assert (script.begin(old, "get", "k"), put) == ([], [True])


def test_a_primary_that_never_waits_is_caught(monkeypatch):
    monkeypatch.setattr(LeaseWaits, "blocks", lambda *_: False)
    with pytest.raises(AssertionError, match=r"\[1\], \[True\]"):
        test_a_new_primary_waits_out_the_lease_of_the_old_one()


@pytest.mark.parametrize("news", ["has seen the view", "is dead"])
def test_the_wait_ends_as_soon_as_the_old_primary_can_no_longer_answer(news):
    script = Script(3)
    old, new = script.owners("k")
    do(script, old, "put", "k", 1)
    others = exclude(script, old)
    put = script.begin(new, "put", "k", 2)
    script.flow(*others)
    script.tick(old)
    script.deliver(Heartbeat, old, new)  # of the old view
    script.flow(*others)
    assert put == []
    if news == "is dead":
        script.crash(old, new)
        script.flow(*others)
    else:
        script.flow()
    assert put == [True]


def test_a_primary_waits_for_the_one_before_last_too():
    script = Script(5, owners=3)
    first, second, third = script.owners("k")
    do(script, first, "put", "k", 1)
    others = exclude(script, first)
    others.remove(second)
    script.crash(second, *others)
    put = script.begin(third, "put", "k", 2)
    script.flow(*others)
    assert script.owners("k", third.standing.view)[0] is third
    assert (script.begin(first, "get", "k"), put) == ([1], [])


def test_no_slot_is_handed_on_while_the_lease_of_a_former_primary_may_last():
    """The next primary may be a node that has only just joined, and knows of no such lease."""
    script = Script(3)
    old, new = script.owners("k")
    others = exclude(script, old)
    script.flow(*others, seconds=0.5)
    assert Session(script).segment("k") in new.standing.view.moving
    script.flow(*others, seconds=LEASE_WAIT_S)
    assert not new.standing.view.moving


def test_a_primary_that_has_missed_a_view_waits_for_any_lease():
    script = Script(5, owners=3, segments=64)
    key = next(k for k in range(999) if script.members[0] not in script.owners(k)[:2])
    old, new, _ = script.owners(key)
    rest = [node for node in script.members if node not in (old, new)]
    do(script, old, "put", key, 1)
    script.suspect(rest, old)
    script.flow(*rest, new, but=(Accept, Heartbeat, Fetch), seconds=0)
    for node in rest:  # so that the proposer knows it to be alive
        new.handle(new.core.receive, node.id, Probe(script.view.cluster, script.view.number))
        script.deliver(Heartbeat, new, node)
    script.flow(*rest, seconds=0.15)
    script.propose(rest[0], "x")
    script.flow(*rest)
    script.lose_all()
    latest = rest[0].standing.view
    new.handle(new.core.receive, rest[0].id, Views([latest]))
    assert latest.number > script.view.number + 1 and script.owners(key, latest)[0] is new
    put = script.begin(new, "put", key, 2)
    script.flow(*rest, new)
    assert (script.begin(old, "get", key), put) == ([1], [])
    script.flow(*rest, new, seconds=LEASE_WAIT_S)
    assert put == [True]


def test_a_clear_is_not_done_while_a_node_may_still_answer_from_before_it():
    script = Script(3, owners=1, segments=64)
    a, b, c = script.members
    key = next(key for key in range(999) if script.owners(key) == [c])
    do(script, c, "put", key, 1)
    cleared = []
    a.submit(Clear("default"), cleared.append)
    script.flow(a, b)
    assert a.standing.view.number > script.view.number
    assert (script.begin(c, "get", key), cleared) == ([1], [])
    script.flow()
    assert cleared == [None] and do(script, c, "get", key) is None


def test_a_backup_drops_what_only_the_old_primary_had_sent_it():
    script = Script(3, owners=3)
    old, new, other = script.owners("k")
    do(script, old, "put", "k", 1)
    script.begin(old, "put", "k", 2)
    script.deliver(Replicate, old, other)
    late = script.hold(Replicate, old, new)
    script.crash(old, new, other)
    script.flow(new, other, seconds=0.2)
    script.arrive(late)
    assert do(script, other, "get", "k", among=[new, other]) == 1  # with no wait for the dead
    assert held_by(other, "k") == held_by(new, "k") == 1


def test_a_backup_that_is_on_another_log_acknowledges_nothing():
    script = Script(3, owners=3)
    old, new, other = script.owners("k")
    do(script, old, "put", "k", 1)
    for value in (2, 3, 4):
        script.begin(old, "put", "k", value)
        script.deliver(Replicate, old, other)
    script.crash(old, new, other)
    put = script.begin(new, "put", "k", 5)
    script.flow(new, other, but=SnapshotPart, seconds=0.5)
    assert put == [] and held_by(other, "k") == 4
    script.flow(new, other)
    assert put == [True] and held_by(other, "k") == 5


def test_changes_that_are_lost_late_or_repeated_apply_once_and_in_order():
    script = Script(2)
    primary, backup = script.owners("k")
    lease_all(script)
    puts, changes = [], []
    for value in (1, 2, 3):
        puts.append(script.begin(primary, "put", "k", value))
        changes.append(script.hold(Replicate, primary, backup))
    script.arrive(changes[0], changes[2])
    assert held_by(backup, "k") == 1
    stale_acks = script.sent(Ack, backup, primary)
    script.flow(but=SnapshotPart)
    script.arrive(*changes, *stale_acks)
    assert puts == [[True]] * 3 and held_by(backup, "k") == 3 and not script.sent(SnapshotPart)
    put = script.begin(primary, "put", "k", 4)
    script.lose_all()  # the last change, after which nothing shows a gap
    script.flow(but=SnapshotPart, seconds=0.5)
    assert put == [True] and held_by(backup, "k") == 4


def test_a_gap_is_repaired_once_and_the_next_one_at_once():
    script = Script(2)
    primary, backup = script.owners("k")
    lease_all(script)
    for value in (1, 2, 3):
        script.begin(primary, "put", "k", value)
    first, _, third = script.sent(Replicate, primary, backup)
    script.lose_all()
    for arrivals, repairs in [([third, third], 1), ([first, third], 1), ([third], 0)]:
        for each in arrivals:
            script.arrive(each)
            script.deliver(Ack, backup, primary)
        assert len(script.sent(Replicate)) == repairs
        script.lose_all()


@pytest.mark.parametrize("first_try", [True, False])
def test_a_late_copy_of_a_swap_changes_nothing(first_try):
    script = Script(2)
    primary, backup = script.owners("k")
    do(script, backup, "put", "k", 1 if first_try else 9)
    session = Session(script)
    swap = script.begin(backup, "swap", "k", 2, 1, session=session)
    (copy,) = script.sent(Forward)
    script.flow()
    do(script, backup, "put", "k", 1)
    script.arrive(copy)
    assert (
        script.hold(Outcome, primary, backup).message.results.popitem()[1].is_applied == first_try
    )
    do(script, backup, "put", "k", 1, session=session)
    script.arrive(copy)
    assert swap == [first_try] and do(script, backup, "get", "k") == 1


def joining(script):
    """A node that is to take over the only slot, with the first part of its snapshot in flight."""
    (old,) = script.members
    new = script.start(initial_size=99)
    script.flow(but=SnapshotPart, seconds=0.5)
    assert script.sent(SnapshotPart, old, new)
    return old, new


@pytest.fixture
def small_parts():
    with mock.patch.object(replica, "_PART_BYTES", 1):
        yield


@pytest.mark.usefixtures("small_parts")
def test_a_snapshot_counts_only_once_whole_and_then_gets_what_was_written_meanwhile():
    script = Script(1, segments=1)
    keys, session = range(1, 5), Session(script)
    for key in keys:
        do(script, script.members[0], "put", key, key)
    assert do(script, script.members[0], "swap", "once", 7, session=session)
    old, new = joining(script)
    assert do(script, old, "put", 1, 11, among=[old])  # it need not wait for a mere target
    parts = []
    for _ in range(len(keys) + 1):
        assert [held_by(new, key) for key in keys] == [None] * 4
        parts.append(script.hold(SnapshotPart, old, new))
        script.lose_all()
        script.arrive(*reversed(parts), *parts)
        for ack in script.sent(SnapshotAck, new, old):
            script.arrive(ack, ack)
    assert [held_by(new, key) for key in keys] == [1, 2, 3, 4]
    script.deliver(Ack, new, old)
    script.flow(but=Replicate, seconds=0.2)
    assert old.standing.view.moving  # it lacks a write that was acknowledged
    script.flow(seconds=0.2)
    script.arrive(*parts)
    assert not old.standing.view.moving
    assert [held_by(new, key) for key in keys] == [11, 2, 3, 4]
    script.crash(old, new)
    session.serial -= 1  # the same swap again
    assert do(script, new, "swap", "once", 7, among=[new], seconds=0.2, session=session)


def test_writes_wait_for_a_target_once_it_has_caught_up():
    script = Script(1, segments=1)
    do(script, script.members[0], "put", "k", 1)
    old, new = joining(script)
    script.ask(SnapshotPart, Ack, old, new)
    put = script.begin(old, "put", "k", 2)
    assert old.standing.view.moving and held_by(old, "k") == 2 and put == []
    script.ask(Replicate, Ack, old, new)
    assert put == [True]


def test_a_transfer_goes_on_after_a_lost_part_and_a_target_serves_no_mapper():
    script = Script(1, segments=1)
    do(script, script.members[0], "put", "k", 1)
    old, new = joining(script)
    info = new.standing.view.caches["default"]
    assert new.core.held_segment(info, 0) is None
    script.lose_all()
    script.flow(seconds=1.5)
    assert not old.standing.view.moving and new.core.held_segment(info, 0).count() == 1
