"""Simulated time, network and hosts, around real `Core`s."""

import heapq
import itertools
from collections import Counter, defaultdict
from random import Random

from gridnode.membership.timing import TICK_S, Timing
from gridnode.membership.view import Layout, Settings
from gridnode.node.storage.log import has_passed

from .disk import Folder
from .node import NEVER_FOUND, Node

__all__ = ["BRISK", "MAX_DRIFT", "NEVER_FOUND", "Node", "Violation", "World"]

BRISK = Timing(heartbeat_s=0.2, failure_timeout_s=1.2, verify_s=0.1, operation_timeout_s=4)
MAX_DRIFT = 0.04


class Violation(AssertionError):
    pass


def _has_passed_any(node, slot, positions):
    replica = node.core.store.replicas.get(slot)
    return replica and any(has_passed(own, each) for own in replica.alike for each in positions)


class World:
    def __init__(
        self, seed=0, *, owners=2, segments=8, timing=BRISK, drift=0.0, trace=None, persistent=False
    ):
        self.random = Random(seed)
        self.settings = Settings("default", {"default": Layout(segments, owners)}, persistent)
        self.timing, self.drift, self.trace = timing, drift, trace or (lambda text: None)
        self.memory_limit = 1 << 30
        self.wake_delay_s = 0.005
        self.save_s = self.sync_s = 0.001
        self.sync_failures = 0.0
        self.evicts = False  # every block leaves memory at each tick
        self.time = 0.0
        self.nodes = {}
        self.decided = {}
        self.losses = defaultdict(list)  # by slot: the times at which it was given up
        self.tally = Counter()  # of what the run has reached
        self.loss = self.duplication = 0.0
        self.delay_s = 0.002
        self.blocked = set()  # (from, to) pairs of machines
        self.drop_if = None
        self._watchers = {}
        self._events = []
        self._order = itertools.count()

    def log(self, text):
        self.trace(f"{self.time:8.3f}  {text}")

    def running(self):
        return [node for node in self.nodes.values() if node.state == "running"]

    def watch(self, moment, watcher):
        """It gets the node, and the message that was sent or the votes."""
        self._watchers.setdefault(moment, []).append(watcher)

    def notify(self, moment, node, detail):
        for watcher in self._watchers.get(moment, ()):
            watcher(node, detail)

    def reaches(self, sender, receiver):
        """Whether a message would be handled now, unless it is lost."""
        is_open = (sender.machine, receiver.machine) not in self.blocked
        return is_open and all(
            node.state == "running" and node.paused_until <= self.time
            for node in (sender, receiver)
        )

    def after(self, delay_s, node, action, *arguments):
        event = self.time + delay_s, next(self._order), node, action, arguments
        heapq.heappush(self._events, event)

    def run(self, seconds, until=None):
        """True if `until` came to hold in time."""
        end, events, check_at = self.time + seconds, self._events, self.time
        while events and events[0][0] <= end:
            if until and self.time >= check_at:
                if until():
                    return True
                check_at = self.time + 0.05
            self.time, _, node, action, arguments = heapq.heappop(events)
            if node is None or (node.state == "running" and node.paused_until <= self.time):
                action(*arguments)
            elif node.state == "running":
                # Some jitter: a resumed process may see its timers before or after its sockets.
                delay_s = node.paused_until - self.time + self.random.uniform(0, 0.002)
                self.after(delay_s, node, action, *arguments)
        self.time = end
        return bool(until and until())

    def transmit(self, sender, receiver, payload, message):
        if (sender.machine, receiver.machine) in self.blocked:
            return
        if self.drop_if and self.drop_if(sender, receiver, message):
            return
        random = self.random.random
        for _ in range(1 + (random() < self.duplication)):
            if random() >= self.loss:
                delay_s = self.delay_s * (random() if random() < 0.98 else 20 * random())
                self.after(0.0001 + delay_s, receiver, receiver.deliver, sender, payload)

    def start(self, name=None, machine=None, port=None, initial_size=1, capacity=1.0, folder=None):
        count = len(self.nodes) + 1
        name = name or f"n{count}"
        folder = folder or (Folder() if self.settings.is_persistent else None)
        node = Node(
            self, name, machine or f"host-{name}", port or count, initial_size, capacity, folder
        )
        self.nodes[node.id] = node
        self.log(f"{node} starts on {node.machine}")
        for other in self.nodes.values():
            if other.machine == node.machine and other.state == "crashed" and not folder:
                node.witness_death(other)
        self.after(self.random.uniform(0, TICK_S), node, node.keep_time)
        return node

    def restart(self, node, initial_size=1):
        port = None if node.folder else node.port
        return self.start(node.name, node.machine, port, initial_size, folder=node.folder)

    def stop(self, node, state="crashed"):
        self.log(f"{node} has {state}")
        node.state = state
        node.lose_unsynced()
        for other in self.running():
            if state == "crashed" and other.machine == node.machine and not node.folder:
                self.after(0.01, other, other.witness_death, node)
            if (node.machine, other.machine) not in self.blocked:
                self.after(0.01, other, other.handle, other.core.peer_unlinked, node.id, True)

    def pause(self, node, seconds):
        self.log(f"{node} pauses for {seconds:.2f} s")
        node.paused_until = self.time + seconds

    def cut(self, some, others, both_ways=True):
        self.log(f"cut {some} {'from' if both_ways else 'towards'} {others}")
        for a, b in itertools.product(some, others):
            if a.machine != b.machine:
                self.blocked.add((a.machine, b.machine))
                if both_ways:
                    self.blocked.add((b.machine, a.machine))

    def isolate(self, *nodes):
        self.cut(nodes, [other for other in self.nodes.values() if other not in nodes])

    def heal(self, *nodes):
        self.log(f"heal {nodes or 'all'}")
        machines = {node.machine for node in nodes}
        self.blocked = {pair for pair in self.blocked if nodes and machines.isdisjoint(pair)}

    def check_view(self, node, view):
        key = view.cluster, view.number
        if key in self.decided:
            if self.decided[key] != view:
                raise Violation(f"{node} installed a second view numbered {view.number}")
            return
        self.decided[key] = view
        self.log(
            f"view {view.number} of {view.cluster % 1000} by {node}: {view.names(view.ids)}"
            f" leaving [{view.names(view.leaving)}] absent {[m.name for m in view.absent]}"
            f" moving {len(view.moving)} {view.ended}"
        )
        if not view.ended and not set().union(*view.placement.targets) <= set(view.ids):
            raise Violation(f"view {view.number} has a target that is no member")
        before = self.decided.get((view.cluster, view.number - 1))
        for slot, epoch in enumerate(view.placement.epochs):
            if epoch == view.number > 1:
                self.losses[slot].append(self.time)
            if before and view.settings.is_persistent:
                self._check_holders(before, view, slot)
            elif before and epoch == view.number:
                alive = [
                    n for n in before.placement.holders[slot] if self.nodes[n].state != "crashed"
                ]
                if alive:
                    raise Violation(f"slot {slot} was given up, but {before.names(alive)} has it")

    def _check_holders(self, before, view, slot):
        """A whole copy never makes way for none, or for one that was known to be damaged."""
        old, new = ([self.nodes[n] for n in v.placement.holders[slot]] for v in (before, view))
        whole = [
            n for n in old if not n.folder.is_gone and n.folder.harmed.isdisjoint({slot, "any"})
        ]
        if (former := view.formers.get(slot)) and former.number == view.number and former.positions:
            self.tally["slots that recalled a former holder"] += 1
        if (former := before.formers.get(slot)) and former.positions:  # it may have been behind
            whole = [n for n in whole if _has_passed_any(n, slot, former.positions)]
        is_useless = all(
            slot in n.started_with_damage
            and n.core.store.replicas.get(slot) is n.started_with_damage[slot]
            for n in new
        )
        if whole and (is_useless or view.placement.epochs[slot] == view.number):
            raise Violation(f"slot {slot} was given up, but {whole} has it")

    def is_settled(self, nodes=None):
        """All these nodes, and no others, are in one view, and no data is on the move."""
        nodes = nodes or self.running()
        view = nodes[0].standing.joined
        return (
            view is not None
            and set(view.ids) == {node.id for node in nodes}
            and not (view.moving or view.leaving or view.merges.source)
            and all(node.standing.joined == view and node.standing.is_quorate for node in nodes)
            and not any(
                node.standing.is_leaving
                or node.standing.merging_from
                or node.paused_until > self.time
                for node in nodes
            )
        )

    def settle(self, nodes=None, seconds=60):
        if not self.run(seconds, lambda: self.is_settled(nodes)):
            states = {n: n.standing.view and n.standing.view.number for n in self.running()}
            raise Violation(f"no stable view after {seconds} s: {states}")
        return (nodes or self.running())[0].standing.view

    def cluster(self, size, machine=None):
        """Nodes in order of seniority."""
        for _ in range(size):
            self.start(machine=machine, initial_size=size)
        return [self.nodes[node] for node in self.settle().ids]
