"""The races of leasing a view, message by message."""

import pytest

from gridnode.membership.consensus.acceptor import Acceptor
from gridnode.membership.consensus.lease import LEASE_S, LEASE_WAIT_S
from gridnode.membership.messages import (
    Accept,
    Accepted,
    Heartbeat,
    LeaseAsk,
    LeaseGrant,
    Prepare,
    Promise,
)
from simulator.script import Script, made
from simulator.world import MAX_DRIFT


def ask_for_lease(script, node):
    node.handle(node.core.renew_lease)
    script.finish_steps()


def has_lease(node):
    return node.standing.has_lease(node.now())


def test_a_lease_takes_a_quorum_and_counts_from_when_it_was_asked_for():
    script = Script(5)
    a, b, c, _, _ = script.members
    ask_for_lease(script, a)
    asked_at = script.time
    script.deliver(LeaseAsk, a, b, c)
    grant = script.hold(LeaseGrant, b, a)
    script.arrive(grant, grant)
    assert not has_lease(a)
    script.time += 0.9 * LEASE_S
    script.deliver(LeaseGrant, c, a)
    assert has_lease(a)
    script.time = asked_at + 1.001 * LEASE_S
    assert not has_lease(a)
    ask_for_lease(script, a)
    script.ask(LeaseAsk, LeaseGrant, a, c)
    script.arrive(grant)  # for the earlier ask
    assert not has_lease(a)


def test_the_wait_outlasts_a_lease_on_the_most_unequal_clocks():
    assert LEASE_WAIT_S / (1 + MAX_DRIFT) > LEASE_S / (1 - MAX_DRIFT)


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_node_that_has_accepted_the_next_view_grants_no_lease(is_saved):
    script = Script(3)
    a, b, c = script.members
    script.propose(a, "x")
    script.ask(Prepare, Promise, a, b)
    ask_for_lease(script, c)
    late_ask = script.hold(LeaseAsk, c, b)
    script.slow_disks = set() if is_saved else {b}
    script.deliver(Accept, a, b)
    script.arrive(late_ask)
    assert not script.sent(LeaseGrant)


def test_a_node_that_has_accepted_the_next_view_does_not_count_itself():
    script = Script(3)
    a, b, c = script.members
    script.propose(a, "x")
    script.decide(a, b)
    ask_for_lease(script, b)
    script.ask(LeaseAsk, LeaseGrant, b, c)  # c knows nothing
    assert made(a) == {"x"} and not has_lease(b)


@pytest.mark.parametrize("had_accepted", [True, False])
def test_a_dead_node_counts_against_a_lease_only_if_it_had_accepted(had_accepted):
    script = Script(3)
    a, b, c = script.members
    script.suspect([b], a)
    script.propose(b, "x")
    script.ask(Prepare, Promise, b, c)
    if had_accepted:
        script.ask(Accept, Accepted, b, c)
    script.crash(c, a)
    ask_for_lease(script, a)
    assert has_lease(a) != had_accepted


def test_a_lease_on_one_view_is_none_on_the_next():
    script = Script(3)
    a, b, _ = script.members
    ask_for_lease(script, a)
    script.ask(LeaseAsk, LeaseGrant, a, b)
    assert has_lease(a)
    script.propose(a, "x")
    script.decide(a, b)
    assert not has_lease(a)


def test_a_ballot_that_was_left_half_done_is_finished_so_that_leases_come_again():
    script = Script(3)
    a, b, c = script.members
    script.suspect([b], a)
    script.propose(b, "x")
    script.ask(Prepare, Promise, b, c)
    script.deliver(Accept, b, c)
    script.lose_all()
    script.time += script.timing.heartbeat_s
    script.tick(a)
    script.deliver(Heartbeat, a, b)  # so b leaves the proposing to a again
    script.flow(seconds=2)
    ask_for_lease(script, c)
    script.flow()
    assert made(c) == {"x"} and has_lease(c) and len(c.standing.view.members) == 3


def test_a_lease_that_is_granted_after_accepting_is_caught(monkeypatch):
    monkeypatch.setattr(Acceptor, "may_grant_lease", True)
    with pytest.raises(AssertionError, match="LeaseGrant"):
        test_a_node_that_has_accepted_the_next_view_grants_no_lease(is_saved=True)
