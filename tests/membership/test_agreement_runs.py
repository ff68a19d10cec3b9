"""Random schedules of one view's ballots, leases and deaths, with any number of proposers."""

from random import Random

import pytest
from msgspec.structs import replace

from gridnode.membership.consensus.agreement import Agreement, Decided, Prepared
from gridnode.membership.consensus.lease import LEASE_S
from gridnode.membership.effects import Broadcast, SaveVotes, Send
from gridnode.membership.messages import Votes
from gridnode.membership.planning.next_view import first_view
from gridnode.membership.view import Layout, Member, Settings
from simulator.world import Violation

SETTINGS = Settings("default", {"default": Layout(1, 1)})


class Run:
    """Nobody learns the decision, so all go on voting and asking for leases."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        members = tuple(Member(n, "") for n in random.sample(range(1, 9), random.randint(2, 5)))
        self.view = replace(first_view(members[0], SETTINGS, 1, None), members=members)
        self.living = {n: Agreement(n, self.view, random) for n in self.view.ids}
        self.disks = dict.fromkeys(self.living, Votes(self.view))
        self.known_dead = {node: {} for node in self.living}
        self.pending, self.decided = [], []
        self.now, self.decided_at = 0.0, float("inf")

    def step(self):
        node, chance = self.random.choice(list(self.living)), self.random.random()
        agreement, dead = self.living[node], self.disks.keys() - self.living.keys()
        if chance < 0.8 and self.pending:
            # Mostly recent ones, so that ballots get somewhere.
            back = min(int(self.random.expovariate(0.3)), len(self.pending) - 1)
            self._happen(*self.pending.pop(-1 - back))
        elif chance < 0.88:
            agreement.drop_ballot()
            self._follow(node, agreement.begin_ballot(self.now))
        elif chance < 0.91:
            self._follow(node, agreement.ask_again(self.now))
        elif chance < 0.95:
            self.now += self.random.uniform(0, 0.6)
            self._follow(node, agreement.renew_lease(self.now))
        elif chance < 0.96 and len(self.living) > 1:
            del self.living[node]
        elif dead:
            other = self.random.choice(sorted(dead))
            self.known_dead[node] = self.known_dead[node] | {other: self.disks[other]}
            agreement.note_deaths(self.known_dead[node])

    def _happen(self, node, sender, what):
        if node not in self.living:
            return
        if not isinstance(what, Votes):
            if self.random.random() < 0.1:
                self.pending.insert(0, (node, sender, what))  # and it comes again, much later
            return self._follow(node, self.living[node].receive(sender, what, self.now))
        is_saved = self.random.random() < 0.9
        if is_saved or self.random.random() < 0.5:
            self.disks[node] = what
        self._follow(node, self.living[node].saved(what, is_saved, self.now))

    def _follow(self, node, effects):
        for effect in effects:
            match effect:
                case Send(receiver, message):
                    self.pending.append((receiver, node, message))
                case Broadcast(message):
                    self.pending += [(n, node, message) for n in self.view.ids if n != node]
                case SaveVotes(votes):
                    self.pending.append((node, node, votes))
                case Prepared():
                    draft = replace(self.view, number=2, nonce=self.random.getrandbits(63))
                    self._follow(node, self.living[node].propose(draft, self.now))
                case Decided(view):
                    self.decided.append(view.nonce)
                    self.decided_at = min(self.decided_at, self.now)

    def check(self):
        if len(set(self.decided)) > 1:
            raise Violation("two views were decided")
        if any(each.has_lease(self.decided_at + LEASE_S + 1e-9) for each in self.living.values()):
            raise Violation("a lease was renewed after the next view was decided")


@pytest.mark.parametrize("first_seed", [0, 500])
def test_one_view_is_decided_and_no_lease_outlasts_that_by_more_than_its_length(first_seed):
    contested = 0
    for seed in range(first_seed, first_seed + 500):
        run = Run(seed)
        for _ in range(300):
            run.step()
        run.check()
        contested += len(run.decided) > 1
    assert contested > 100
