"""What a primary does besides single writes: appends, expiry, retry records and their accounts."""

from gridnode.membership.catalog import BeginFill, Clear, CommitFill, Create, Seal, staging_name
from gridnode.node.operations import Get, Put, Request
from gridnode.node.replication import replicator, turn
from gridnode.node.replication.messages import Ack, Replicate, SnapshotPart
from gridnode.node.storage.log import Change, Write
from gridnode.transport.encoding.batch import Batch
from gridnode.transport.encoding.keys import encode_key
from simulator.clients import Session, payload
from simulator.script import Script


def run(script, order):
    outcomes = []
    script.members[0].submit(order, outcomes.append)
    script.flow()
    (outcome,) = outcomes
    assert not isinstance(outcome, Exception)
    return outcome


def put_in_each_segment(script, cache, key, lifespan_s=None):
    put = Put(Batch.lasting([encode_key(key)], [payload(key)], lifespan_s))
    run(script, Request(cache, 8, dict.fromkeys(range(8), put), session=key, serial=1))


def append(script, key):
    for action in (BeginFill(key, "default", script.members[0].id), Seal(key, "default")):
        run(script, action)
    put_in_each_segment(script, staging_name(key), key)
    script.members[0].submit(CommitFill(key, "default", "add"))
    script.tick(script.members[0])


def entries_and_errors_of_account(node):
    replicas = node.core.store.replicas.values()
    entries = sum(r.segment(generation).count() for r in replicas for generation in r.generations)
    return entries, node.core.store.size - sum(replica.size for replica in replicas)


def test_an_append_shows_in_every_segment_at_once_though_it_is_moved_in_by_turns(monkeypatch):
    monkeypatch.setattr(turn, "_UNITS_PER_TURN", 1)
    script = Script(1)
    (node,) = script.members
    put_in_each_segment(script, "default", 1)
    append(script, 2)
    staged = node.standing.view.caches["default"].appended.generation
    assert sum(staged in r.generations for r in node.core.store.replicas.values()) > 4
    outcomes, get = [], Get([encode_key(1), encode_key(2)])
    node.submit(Request("default", 8, dict.fromkeys(range(8), get)), outcomes.append)
    script.flow(seconds=0.5)
    assert [found.payloads for found in outcomes[0].values()] == [[payload(1), payload(2)]] * 8


def test_appends_are_moved_in_unasked_and_all_that_goes_gives_its_memory_back():
    script = Script(2)
    put_in_each_segment(script, "default", 1)
    append(script, 2)
    script.flow()
    run(script, Create("other"))
    put_in_each_segment(script, "other", 3, lifespan_s=0.5)
    generation = script.view.caches["default"].generation
    for node in script.members:
        assert entries_and_errors_of_account(node) == (24, 0)
        assert {r.segment(generation).count() for r in node.core.store.replicas.values()} == {2}
    script.flow(seconds=1.6)
    assert list(map(entries_and_errors_of_account, script.members)) == [(16, 0)] * 2
    run(script, Clear("default"))
    assert [node.core.store.size for node in script.members] == [0, 0]


def test_only_the_retry_records_of_long_silent_sessions_are_forgotten():
    script = Script(1)
    (node,) = script.members
    put_in_each_segment(script, "default", 1)
    script.time += 400
    put_in_each_segment(script, "default", 2)
    script.time += 400
    script.tick(node)
    for replica in node.core.store.replicas.values():
        assert [each.session for each in replica.retry_records()] == [2]


def test_changes_that_outgrow_a_message_go_in_several_each_once(monkeypatch):
    script = Script(2)
    put_in_each_segment(script, "default", 1)  # for the leases
    size = Change(0, 0, 0, Write(0, Batch([encode_key(2)], [payload(2)]))).size
    monkeypatch.setattr(replicator, "_MESSAGE_BYTES", 1.5 * size)
    node, put = script.members[0], Put(Batch([encode_key(2)], [payload(2)]))
    node.submit(Request("default", 8, dict.fromkeys(range(8), put), session=2, serial=1))
    script.finish_steps()
    sent = [[change.slot for change in each.message.changes] for each in script.sent(Replicate)]
    slots = [slot for slot, primary in enumerate(script.view.primaries) if primary == node.id]
    assert sent == [slots[:2], slots[2:]]


def test_a_backup_that_lags_when_the_topology_changes_needs_no_snapshot():
    script = Script(3, segments=64)
    a, b, c = script.members
    key = next(key for key in range(999) if script.owners(key) == [a, b])
    slot, put = Session(script).segment(key), script.begin(a, "put", key, 1)
    script.flow(but=Replicate)
    script.lose_all()
    script.crash(c, a, b)
    script.flow(a, b, but=SnapshotPart, seconds=0.2)
    assert put == [True] and slot not in [m.message.slot for m in script.sent(SnapshotPart)]


def test_a_backup_that_is_up_to_date_is_not_asked_where_it_is():
    script = Script(3, owners=3)
    primary, prompt, late = script.owners("k")
    put = script.begin(primary, "put", "k", 1)
    script.flow(but=Replicate)
    script.ask(Replicate, Ack, primary, prompt)
    script.lose_all()
    script.tick(primary)
    assert not script.sent(Replicate)
    script.time += 0.35
    script.tick(primary)
    assert [each.receiver for each in script.sent(Replicate)] == [late] and put == []
