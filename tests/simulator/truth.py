"""What really went on in a world, whatever its nodes believed."""

from typing import NamedTuple

from gridnode.membership.view import View

_SAMPLE_S = 0.05  # less than the shortest pause


def can_reach(world, a, b):
    """Whether a link between two nodes stands now."""
    pairs = {(a.machine, b.machine), (b.machine, a.machine)}
    return a.state == b.state == "running" and world.blocked.isdisjoint(pairs)


class State(NamedTuple):
    view: View  # the latest that any node has installed
    down: frozenset[int]  # gone, or paused
    cut: frozenset[tuple[int, int]]  # the second hears nothing from the first
    loss: float  # the share of all messages

    def in_touch(self, a, b):
        is_cut = (a, b) in self.cut or (b, a) in self.cut
        return a not in self.down and b not in self.down and not is_cut

    def is_out_of_reach(self, node):
        """Of any member, which is enough to have it excluded."""
        return node in self.down or any(
            member not in self.down and not self.in_touch(node, member) for member in self.view.ids
        )


class Truth:
    def __init__(self, world):
        self.world = world
        self._changes = []  # each a time, and the state from then on
        self._sample()

    def states(self, since, until=float("inf")):
        """All that held at some time in that span."""
        self._note()
        for time, state in reversed(self._changes):
            if time <= until:
                yield state
            if time <= since:
                return

    def _sample(self):
        self._note()
        self.world.after(_SAMPLE_S, None, self._sample)

    def _note(self):
        world = self.world
        down = frozenset(
            node.id
            for node in world.nodes.values()
            if node.state != "running" or node.paused_until > world.time
        )
        state = State(next(reversed(world.decided.values())), down, self._cut(), world.loss)
        if not self._changes or self._changes[-1][1] != state:
            self._changes.append((world.time, state))

    def _cut(self):
        world = self.world
        if not world.blocked and not world.loss:
            return frozenset()
        # A run of lost heartbeats is as good as a cut.
        silent_since = world.time - 0.8 * world.timing.failure_timeout_s if world.loss else 0
        running = world.running()
        return frozenset(
            (sender.id, hearer.id)
            for sender in running
            for hearer in running
            if (sender.machine, hearer.machine) in world.blocked
            or hearer.heartbeat_at.get(sender.id, world.time) < silent_since
        )
