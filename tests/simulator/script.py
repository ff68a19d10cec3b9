"""A settled cluster in which no message arrives, and no time passes, unless a test says so."""

from collections import deque
from typing import NamedTuple

from gridnode.membership.catalog import Create
from gridnode.membership.messages import Accept, Accepted, Command, Prepare, Promise

from .clients import Session
from .history import Event
from .world import World


class InFlight(NamedTuple):
    sender: object
    receiver: object
    payload: object
    message: object


class Script(World):
    """`members` are by seniority. Saves take no time, except at nodes in `slow_disks`."""

    def __init__(self, size, seed=0, **options):
        self._is_scripted = False
        super().__init__(seed, **options)
        self.members = self.cluster(size)
        self.run(2)  # until every lease and wait from the start is over
        self.view = self.members[0].standing.view
        self.in_flight, self.slow_disks = [], set()
        self._steps, self._is_scripted = deque(), True

    def transmit(self, sender, receiver, payload, message):
        if not self._is_scripted:
            return super().transmit(sender, receiver, payload, message)
        self.in_flight.append(InFlight(sender, receiver, payload, message))

    def after(self, delay_s, node, action, *arguments):
        if not self._is_scripted:
            super().after(delay_s, node, action, *arguments)
        elif action not in (node.woken, node.keep_time):
            self._steps.append((node, action, arguments))

    def finish_steps(self):
        """What nodes do by themselves: saving, and taking a caller's request."""
        while step := next((s for s in self._steps if s[0] not in self.slow_disks), None):
            self._steps.remove(step)
            node, action, arguments = step
            if node.state == "running":
                action(*arguments)

    # The network

    def sent(self, kind, sender=None, receiver=None):
        return [
            each
            for each in self.in_flight
            if isinstance(each.message, kind)
            and sender in (None, each.sender)
            and receiver in (None, each.receiver)
        ]

    def hold(self, kind, sender, receiver):
        """Take the latest such message off the network, to `arrive` later."""
        matching = self.sent(kind, sender, receiver)
        assert matching, f"{sender} has sent {receiver} no {kind.__name__}"
        self.in_flight = [each for each in self.in_flight if each is not matching[-1]]
        return matching[-1]

    def arrive(self, *messages):
        for each in messages:
            if each.receiver.state == "running":
                each.receiver.deliver(each.sender, each.payload)
                self.finish_steps()

    def deliver(self, kind, sender, *receivers):
        for receiver in receivers:
            self.arrive(self.hold(kind, sender, receiver))

    def ask(self, question, answer, asker, *nodes):
        """A round trip to each of these in turn."""
        questions = [self.hold(question, asker, node) for node in nodes]
        self.arrive(*questions)
        self.arrive(*[self.hold(answer, node, asker) for node in nodes])

    def lose_all(self):
        self.in_flight.clear()

    def flow(self, *nodes, but=(), seconds=0.0):
        """All goes well among these nodes, but for messages of some kinds, which stay in flight."""
        nodes = nodes or self.running()
        for step_s in [0.001] * 6 + [0.05] * round(seconds / 0.05):
            self.time += step_s
            self.tick(*nodes)
            while due := [m for m in self.in_flight if _is_among(m, nodes, but)]:
                self.in_flight = [m for m in self.in_flight if not _is_among(m, nodes, but)]
                self.arrive(*due)

    # The nodes

    def tick(self, *nodes):
        for node in nodes:
            node.tick()
            self.finish_steps()

    def suspect(self, nodes, *others):
        """As when their ports are found shut, which takes far less time than a lease lasts."""
        for node in nodes:
            for other in others:
                node.handle(node.core.peer_unlinked, other.id, True)
        self.in_flight = [
            m for m in self.in_flight if m.sender not in others or m.receiver not in nodes
        ]
        self.time += 1.2 * self.timing.verify_s
        self.tick(*nodes)

    def propose(self, node, cache):
        """It begins a ballot on a view that has this cache, if it takes itself for the proposer."""
        view = node.standing.view
        command = Command(view.cluster, view.number, self.random.getrandbits(63), Create(cache))
        node.handle(node.core.receive, node.id, command)
        self.tick(node)

    def decide(self, proposer, *voters):
        self.ask(Prepare, Promise, proposer, *voters)
        self.ask(Accept, Accepted, proposer, *voters)

    def crash(self, node, *witnesses):
        node.state = "crashed"
        for witness in witnesses:
            witness.witness_death(node)

    def begin(self, node, kind, key, value=None, expected=None, session=None):
        """Returns a list, in which the operation's outcome will appear."""
        outcomes = []
        (session or Session(self)).send(node, key, Event(kind, 0, value, expected), outcomes.append)
        self.finish_steps()
        return outcomes

    def owners(self, key, view=None):
        holders = (view or self.view).placement.holders[Session(self).segment(key)]
        return [self.nodes[node] for node in holders]


def made(node):
    """The caches that proposals have made, as far as this node knows."""
    return node.standing.view.caches.keys() - {"default"}


def _is_among(sent, nodes, but):
    return sent.sender in nodes and sent.receiver in nodes and not isinstance(sent.message, but)
