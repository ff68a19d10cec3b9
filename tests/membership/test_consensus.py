"""The races of deciding a view, message by message.

The world itself raises `Violation` as soon as two nodes install different views of one number.
"""

import pytest
from msgspec.structs import replace

from gridnode.membership.consensus.acceptor import Acceptor
from gridnode.membership.consensus.proposer import Proposer
from gridnode.membership.liveness.deaths import Deaths
from gridnode.membership.messages import (
    NO_BALLOT,
    Accept,
    Accepted,
    DeathNotice,
    Heartbeat,
    Prepare,
    Promise,
    Reject,
    Views,
    Votes,
)
from gridnode.membership.view import Merges
from simulator.script import Script, made
from simulator.world import Violation


def test_a_proposer_adopts_what_a_voter_has_accepted():
    script = Script(5)
    a, b, c, d, e = script.members
    script.propose(a, "x")
    script.decide(a, d, e)
    assert made(a) == {"x"}
    script.suspect([b], a)
    script.propose(b, "y")
    outbid(script, b, d)
    script.decide(b, c, d)  # only d has heard of x
    assert made(b) == {"x"}


def outbid(script, proposer, voter):
    """Two first ballots are ordered by their proposers' ids. Get this one past the voter's."""
    (prepare,) = script.sent(Prepare, proposer, voter)[-1:]
    if prepare.message.ballot < voter.final_votes().promised:
        script.ask(Prepare, Reject, proposer, voter)
        script.time += 0.55
        script.tick(proposer)
    assert script.sent(Prepare, proposer, voter)[-1].message.ballot > voter.final_votes().promised


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_accepted_views_a_proposer_adopts_that_of_the_later_ballot(order):
    script = Script(5)
    a, b, c, d, e = script.members
    script.propose(a, "x")
    script.deliver(Prepare, a, b)
    script.ask(Prepare, Promise, a, c, d)
    script.deliver(Accept, a, c)  # a and c have accepted x, and that is no quorum
    script.suspect([b], a)
    script.propose(b, "y")
    script.decide(b, d, e)
    assert made(b) == {"y"}
    script.ask(Accept, Reject, a, d)
    script.lose_all()
    script.time += 0.55
    script.tick(a)
    script.decide(a, *[c, d][::order])
    assert made(a) == {"y"}


def test_a_proposer_adopts_what_a_dead_node_had_accepted():
    script = Script(3)
    a, b, c = script.members
    script.suspect([b], a)
    script.propose(b, "x")
    script.decide(b, c)
    assert made(b) == {"x"}
    script.crash(c, a)
    script.propose(a, "y")  # without c, a is the senior half, and decides alone
    assert script.decided[script.view.cluster, script.view.number + 1] in a.views
    assert made(a) == {"x"}


@pytest.mark.parametrize("seed", range(4))
def test_a_proposer_outbids_what_a_dead_node_had_promised(seed):
    script = Script(5, seed)
    a, b, c, d, e = script.members
    script.suspect([b], a)
    script.propose(b, "x")
    script.ask(Prepare, Promise, b, d, e)
    script.crash(e, a)
    script.propose(a, "y")
    script.decide(a, c)  # the senior half of the four who are left
    assert made(a) == {"y"}
    script.ask(Accept, Accepted, b, d)
    script.ask(Accept, Reject, b, c)
    assert made(b) == set()


def test_an_acceptor_keeps_its_promise():
    script = Script(3)
    a, b, c = script.members
    script.propose(a, "x")
    script.deliver(Prepare, a, b)
    script.ask(Prepare, Promise, a, c)
    script.suspect([b], a)
    script.propose(b, "y")
    script.ask(Prepare, Promise, b, c)
    script.deliver(Accept, a, c)
    for answer in script.sent((Accepted, Reject), c, a):
        script.arrive(answer)
    script.ask(Accept, Accepted, b, c)
    assert (made(a), made(b)) == (set(), {"y"})


def test_to_accept_is_also_to_promise():
    script = Script(5)
    a, b, c, d, e = script.members
    script.propose(a, "x")
    script.deliver(Prepare, a, b)
    script.ask(Prepare, Promise, a, c, d)
    script.suspect([b], a)
    script.propose(b, "y")
    script.ask(Prepare, Promise, b, c, d)
    script.ask(Accept, Accepted, b, e)  # e has seen no Prepare at all
    script.ask(Accept, Reject, a, e)
    assert "y" in e.final_votes().accepted.caches


def test_a_vote_counts_once_and_only_in_its_own_ballot_and_phase():
    script = Script(5)
    a, b, c, d, _ = script.members
    script.propose(a, "x")
    script.deliver(Prepare, a, b, c, d)
    promises = [script.hold(Promise, node, a) for node in (b, c, d)]
    script.arrive(promises[0], promises[0])
    assert not script.sent(Accept)
    script.arrive(promises[1])
    script.deliver(Accept, a, b, c)
    accepted = [script.hold(Accepted, node, a) for node in (b, c)]
    script.arrive(*promises, accepted[0], accepted[0])
    assert made(a) == set()

    script.suspect([b], a)
    script.propose(b, "y")
    script.deliver(Prepare, b, d)
    script.ask(Accept, Reject, a, d)
    script.lose_all()
    script.time += 0.55
    script.tick(a)  # a higher ballot
    script.arrive(*promises, *accepted)
    assert not script.sent(Accept) and made(a) == set()
    script.ask(Prepare, Promise, a, c, d)
    script.arrive(*accepted)
    assert script.sent(Accept) and made(a) == set()


def test_a_vote_counts_only_in_its_own_view():
    script = Script(3)
    a, b, c = script.members
    script.propose(a, "x")
    script.deliver(Prepare, a, c)
    late = script.hold(Promise, c, a)
    script.decide(a, b)
    script.lose_all()
    script.propose(a, "y")  # the same ballot, of the next view
    assert script.sent(Prepare)[0].message.ballot == late.message.ballot
    script.arrive(late)
    assert not script.sent(Accept)


def test_a_ballot_begins_anew_when_the_electorate_changes():
    script = Script(5)
    a, b, c, _, e = script.members
    script.propose(a, "x")
    first = script.sent(Prepare)[0].message.ballot
    script.ask(Prepare, Promise, a, b, c)
    script.crash(e, a)
    script.ask(Accept, Accepted, a, b, c)
    assert made(a) == set()
    script.tick(a)
    assert script.sent(Prepare)[-1].message.ballot > first
    script.decide(a, b)
    assert made(a) == {"x"}


def test_a_ballot_is_given_time_and_the_next_is_just_one_round_higher():
    script = Script(3)
    a, b, c = script.members
    script.propose(a, "x")
    script.deliver(Prepare, a, b)
    script.time += 0.6
    script.tick(a)
    assert {each.message.ballot for each in script.sent(Prepare)} == {(1, a.id)}
    script.suspect([b], a)
    script.propose(b, "y")
    script.deliver(Prepare, b, c)
    script.ask(Prepare, Reject, a, c)
    script.time += 0.55
    script.tick(a)
    assert script.sent(Prepare, a)[-1].message.ballot == (3, a.id)


def test_a_node_that_was_only_known_to_be_dead_leaves_the_electorate_once_its_votes_come():
    deaths, view = Deaths(), Script(3).view
    assert deaths.add(view.ids[0], None) and not deaths.add(view.ids[0], None)
    assert deaths.electorate(view) == list(view.ids)
    assert deaths.add(view.ids[0], Votes(view)) and not deaths.add(view.ids[0], None)
    assert deaths.electorate(view) == list(view.ids[1:])


@pytest.mark.parametrize(("ahead", "is_counted"), [(-1, False), (0, False), (1, True)])
def test_a_record_shows_the_votes_on_its_own_view_alone(ahead, is_counted):
    deaths, view = Deaths(), Script(2).view
    votes = Votes(replace(view, number=view.number + ahead), (1, 1), (1, 1), view)
    deaths.add(view.ids[0], votes)
    expected = {} if is_counted else {view.ids[0]: votes if ahead == 0 else Votes()}
    assert deaths.final_votes(view) == expected


def test_a_dead_node_is_counted_if_its_record_is_of_another_cluster():
    script = Script(2)
    a, b = script.members
    script.crash(a)
    b.handle(b.core.receive, a.id, DeathNotice({a.id: Votes(replace(script.view, cluster=2))}))
    script.propose(b, "x")
    assert not b.standing.is_quorate and made(b) == set()


def test_a_dead_nodes_votes_on_an_earlier_view_are_not_adopted_again():
    script = Script(3)
    a, b, c = script.members
    script.propose(a, "x")
    script.decide(a, c)
    script.crash(c, a)  # its record has x as accepted
    script.propose(a, "y")
    assert made(a) == {"x", "y"} and a.standing.view.ids == (a.id, b.id)


def test_a_node_tells_of_no_vote_that_it_has_not_saved():
    script = Script(3)
    a, b, c = script.members
    script.propose(a, "x")
    script.slow_disks.add(b)
    c.is_disk_full = True
    prepare = script.hold(Prepare, a, b)
    script.arrive(prepare, prepare)
    script.deliver(Prepare, a, c)
    assert not script.sent(Promise)
    script.slow_disks.clear()
    script.finish_steps()
    assert [each.sender for each in script.sent(Promise)] == [b]
    assert b.final_votes().promised == prepare.message.ballot


def test_the_saving_of_a_view_is_not_taken_for_that_of_a_vote():
    script = Script(3)
    a, b, c = script.members
    script.propose(a, "x")
    script.decide(a, c)
    script.slow_disks.add(b)
    script.flow(a, b, but=Prepare)
    script.propose(a, "y")
    script.deliver(Prepare, a, b)
    b.handle(b.core.saved, Votes(b.standing.view), True)
    assert made(b) == {"x"} and not script.sent(Promise)


def test_a_heartbeat_confirms_only_the_very_view_that_was_accepted():
    script = Script(5)
    a, b, c, d, e = script.members
    script.propose(a, "x")
    script.deliver(Prepare, a, b)
    script.ask(Prepare, Promise, a, c, d)
    script.deliver(Accept, a, c)
    script.suspect([b], a)
    script.propose(b, "y")
    script.decide(b, d, e)
    script.deliver(Heartbeat, b, c, d)
    assert (made(c), made(d)) == (set(), {"y"})


def test_a_node_that_has_left_installs_the_end_of_its_cluster_once():
    script = Script(3)
    a, _, c = script.members
    view = script.view
    ended = replace(view, number=view.number + 1, members=view.members[:2], ended="merged")
    other = replace(view, cluster=2, merges=Merges((view.cluster,), ended))
    c.leave()
    c.handle(c.core.receive, a.id, Views([other, other]))
    assert c.views[-2:] == [view, ended]


# Bugs, each planted alone


def test_a_proposer_that_ignores_what_was_accepted_is_caught(monkeypatch):
    on_promise = Proposer.on_promise

    def forgetful(self, node, promise):
        return on_promise(self, node, replace(promise, accepted_ballot=NO_BALLOT, accepted=None))

    monkeypatch.setattr(Proposer, "on_promise", forgetful)
    with pytest.raises(Violation, match="a second view"):
        test_a_proposer_adopts_what_a_voter_has_accepted()


def test_a_proposer_that_ignores_the_final_votes_of_the_dead_is_caught(monkeypatch):
    begin = Proposer.__init__

    def heedless(self, view, me, highest_round, dead, needs_all):
        promises = {node: Votes(promised=votes.promised) for node, votes in dead.items()}
        begin(self, view, me, highest_round, promises, needs_all)

    monkeypatch.setattr(Proposer, "__init__", heedless)
    with pytest.raises(Violation, match="a second view"):
        test_a_proposer_adopts_what_a_dead_node_had_accepted()


def test_an_acceptor_that_breaks_its_promise_is_caught(monkeypatch):
    on_question = Acceptor.on_question

    def faithless(self, proposer, question):
        self.votes.promised = min(self.votes.promised, question.ballot)
        return on_question(self, proposer, question)

    monkeypatch.setattr(Acceptor, "on_question", faithless)
    with pytest.raises(Violation, match="a second view"):
        test_an_acceptor_keeps_its_promise()
