"""A node does so much in a turn, holds so much for a transfer, and sends nothing twice unasked."""

from gridnode.node.operations import CountSegment, Get, Put, Request
from gridnode.node.replication import replicator, turn
from gridnode.node.replication.messages import (
    Ack,
    Forward,
    Outcome,
    Replicate,
    SnapshotAck,
    SnapshotPart,
)
from gridnode.node.replication.progress import SlotProgress
from gridnode.node.storage import replica
from gridnode.node.storage.log import Change, Write
from gridnode.transport.encoding.batch import Batch
from gridnode.transport.encoding.keys import encode_key
from simulator.clients import payload
from simulator.script import Script


def submit(node, operation, session=0):
    outcomes = []
    node.submit(Request("default", 1, {0: operation}, session=session, serial=1), outcomes.append)
    return outcomes


def put(numbers, lifespan_s=None):
    return Put(
        Batch.lasting(list(map(encode_key, numbers)), list(map(payload, numbers)), lifespan_s)
    )


def entries_of(node):
    (held,) = node.core.store.replicas.values()
    return sum(held.segment(generation).most_entries for generation in held.generations)


def test_entries_that_expire_together_go_by_turns_and_none_is_seen_meanwhile(monkeypatch):
    monkeypatch.setattr(turn, "_UNITS_PER_TURN", 2000)
    script = Script(1, segments=1)
    (node,) = script.members
    submit(node, put(range(1, 20_001), lifespan_s=1), session=1)
    script.flow()
    script.time += 2
    count, found = submit(node, CountSegment()), submit(node, Get([encode_key(20_000)]))
    left = [entries_of(node)]
    while not count:
        script.tick(node)
        left.append(entries_of(node))
        assert left[-2] - left[-1] < 4000 and len(left) < 100
        assert found[0][0].payloads == [None]
    assert count[0][0].entries == 0 and len(left) > 5


def test_a_slow_link_is_asked_about_and_only_a_loss_is_sent_again():
    script = Script(2, segments=1)
    primary, backup = script.owners(1)
    outcomes, forwards = submit(backup, put([1]), session=1), []
    script.watch(Forward, lambda _, forward: forwards.append(forward))
    script.flow(but=Ack, seconds=1.5)
    assert len(forwards) == 1 and not outcomes
    script.flow(but=Outcome)
    script.hold(Outcome, primary, backup)
    script.flow(seconds=0.5)
    assert len(forwards) == 2 and outcomes[0][0].is_applied


def test_writes_wait_for_a_transfer_rather_than_pile_up_behind_it(monkeypatch):
    monkeypatch.setattr(replica, "_PART_BYTES", 100)
    monkeypatch.setattr(replicator, "_KEPT_FOR_TRANSFER_BYTES", 5000)
    script = Script(1, segments=1)
    (node,) = script.members
    submit(node, put(range(1, 50)), session=1)
    script.flow()
    joiner = script.start()
    script.flow(but=SnapshotAck, seconds=2)
    assert script.sent(SnapshotAck, joiner)
    writes = [submit(node, put([number]), session=number) for number in range(100, 130)]
    script.flow(but=SnapshotAck, seconds=0.2)
    assert 5 < sum(map(len, writes)) < 15 and not script.sent(Replicate)
    script.flow(seconds=1)
    assert all(outcomes[0][0].is_applied for outcomes in writes)
    assert entries_of(joiner) == entries_of(node) == 79


def test_the_parts_of_two_snapshots_of_one_position_are_never_mixed():
    script = Script(2, segments=1)
    primary, backup = script.owners(1)
    view, generation = script.view, script.view.caches["default"].generation
    position = primary.core.store.replicas[0].position + 1

    def send(transfer, index, number, is_last=False):
        write, retries = Write(generation, put([number]).batch), [] if is_last else None
        where = view.cluster, view.number, 0, position, transfer, index
        backup.deliver(primary, SnapshotPart(*where, write, retries, 0))

    send(1, 0, 1)
    send(2, 0, 2)  # compaction has changed their order
    send(1, 1, 2, is_last=True)
    send(2, 1, 1, is_last=True)
    assert entries_of(backup) == 2


def test_a_backup_that_gets_further_in_an_inherited_log_is_repaired_again_at_once():
    changes = [Change(0, after, after + 1) for after in range(5)]
    progress = SlotProgress(0, [7], [], now=0)
    for change in changes:
        progress.append(change, now=0)
    assert [progress.on_gap(7, position, now=1) for position in (0, 0, 2, 1)] == [
        changes,
        [],
        changes[2:],
        [],
    ]
