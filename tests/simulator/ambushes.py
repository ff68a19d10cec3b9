"""Faults that wait for a moment within a ballot, which random timing would hardly ever hit."""

from gridnode.membership.messages import NO_BALLOT, Accept, Prepare

from .node import SAVED, SAVING


class Ambushes:
    def __init__(self, world, may_go, provoke_ballot):
        self._world, self._random = world, world.random
        self._may_go, self._provoke_ballot = may_go, provoke_ballot
        self._voter_moment = None
        self._awaits_proposer = False
        self._interrupted = None  # a proposer, and the number of its view
        world.watch(SAVING, lambda node, votes: self._on_save(SAVING, node, votes))
        world.watch(SAVED, lambda node, votes: self._on_save(SAVED, node, votes))
        world.watch(Accept, self._on_accept)
        world.watch(Prepare, self._on_prepare)

    def call_off(self):
        self._voter_moment, self._awaits_proposer, self._interrupted = None, False, None

    def crash_a_voter(self):
        self._voter_moment = self._random.choice([SAVING, SAVED])
        self._provoke_ballot()

    def interrupt_a_proposer(self):
        """When only some have its proposal. If it lives, it is back once a rival has begun."""
        self._awaits_proposer = True
        self._provoke_ballot()

    def _on_save(self, moment, node, votes):
        if moment != self._voter_moment or votes.promised == NO_BALLOT or not self._may_go(node):
            return
        if self._random.random() < (0.5 if votes.accepted else 0.1):
            self._voter_moment = None
            when = "before saving a vote" if moment == SAVING else "between saving and sending one"
            self._world.tally[f"crashes {when}"] += 1
            self._world.stop(node)

    def _on_accept(self, node, accept):
        world = self._world
        if not self._awaits_proposer or self._random.random() < 0.5:
            return
        self._awaits_proposer = False
        if self._random.random() < 0.3 and self._may_go(node):
            world.tally["crashes of a proposer in mid-ballot"] += 1
            world.stop(node)
            return
        self._interrupted = node, accept.number
        if self._random.random() < 0.5:
            world.isolate(node)
        else:  # it may decide, and nobody hear of that
            others = [other for other in world.running() if other is not node]
            world.cut([node], others, both_ways=False)

    def _on_prepare(self, rival, prepare):
        if self._interrupted is None:
            return
        node, number = self._interrupted
        if rival is not node and prepare.number == number:
            self._interrupted = None
            delay_s = self._random.uniform(0, 4 * (self._world.delay_s + self._world.save_s))
            self._world.after(delay_s, None, self._world.heal, node)
