"""Simulated time, network and hosts, around real `Core`s."""

import heapq
import itertools
from random import Random

import msgspec

from gridnode.membership import messages as membership_messages
from gridnode.membership.messages import VoteRecord
from gridnode.membership.ports import TICK_S, Timing
from gridnode.membership.view import Layout, Member, Settings
from gridnode.node.core import Core
from gridnode.node.replication import messages as data_messages
from gridnode.transport.wire.frames import Codec, encode

CODEC = Codec([membership_messages, data_messages])
BRISK = Timing(heartbeat_s=0.2, failure_timeout_s=1.2, verify_s=0.1, operation_timeout_s=4)
MAX_DRIFT = 0.04


class Violation(AssertionError):
    pass


class Node:
    """Fulfils `Host` for one `Core`."""

    def __init__(self, world, name, machine, port, initial_size, capacity):
        self.world, self.name, self.machine, self.port = world, name, machine, port
        self.random = Random(world.random.getrandbits(64))
        self.id = self.random.getrandbits(63) | 1
        self.state = "running"  # or crashed, left, halted
        self.paused_until = 0.0
        self.record = encode(VoteRecord())
        self.is_disk_full = False
        self.views = []
        self.bytes_sent = self.messages_sent = 0
        self._rate = 1 + self.random.uniform(-world.drift, world.drift)
        self._offset = self.random.uniform(0, 1000)
        self._wake_due = False
        me = Member(self.id, name, machine, port, capacity=capacity)
        self.core = Core(me, world.settings, world.timing, self, world.memory_limit, initial_size)
        self.membership = self.core.membership

    def __repr__(self):
        return self.name

    def now(self):
        return self._offset + self.world.time * self._rate

    def send(self, node, message):
        body = encode(message)
        self.bytes_sent += len(body)
        self.messages_sent += 1
        if node in self.world.nodes:
            self.world.transmit(self, self.world.nodes[node], body, message)

    def broadcast(self, message):
        body = encode(message)
        self.bytes_sent += len(body)
        self.messages_sent += 1
        decoded = CODEC.decode(body)  # nobody changes a broadcast, so one copy serves all
        for other in self.world.running():
            if other is not self:
                self.world.transmit(self, other, decoded, message)

    def save(self, record):
        if not self.is_disk_full:
            self.record = encode(record)
        return not self.is_disk_full

    def final_votes(self):
        return msgspec.msgpack.decode(self.record, type=VoteRecord)

    def wake(self):
        if not self._wake_due:
            self._wake_due = True
            self.world.after(self.world.wake_delay_s, self, self._woken)

    def _woken(self):
        self._wake_due = False
        self.core.tick()

    def tick(self):
        self.core.tick()
        if self.membership.leaving and self.core.has_left(self.now()):
            self.world.stop(self, "left" if self.core.is_view_known() else "crashed")
        else:
            self.world.after(TICK_S, self, self.tick)

    def deliver(self, sender, message):
        self.core.receive(sender.id, CODEC.decode(message) if type(message) is bytes else message)

    def view_changed(self, old, new):
        if new is not None:
            self.views.append(new)
            self.world.check_view(self, new)

    def halt(self, error):
        self.error = error
        self.world.stop(self, "halted")


class World:
    def __init__(self, seed=0, *, owners=2, segments=8, timing=BRISK, drift=0.0, trace=None):
        self.random = Random(seed)
        self.settings = Settings("default", {"default": Layout(segments, owners)})
        self.timing, self.drift, self.trace = timing, drift, trace or (lambda text: None)
        self.memory_limit = 1 << 30
        self.wake_delay_s = 0.005
        self.time = 0.0
        self.nodes = {}
        self.decided = {}
        self.loss = self.duplication = 0.0
        self.delay_s = 0.002
        self.blocked = set()  # (from, to) pairs of machines
        self.drop_if = None
        self._events = []
        self._order = itertools.count()

    def log(self, text):
        self.trace(f"{self.time:8.3f}  {text}")

    def running(self):
        return [node for node in self.nodes.values() if node.state == "running"]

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

    def start(self, name=None, machine=None, port=None, initial_size=1, capacity=1.0):
        count = len(self.nodes) + 1
        name = name or f"n{count}"
        node = Node(self, name, machine or f"host-{name}", port or count, initial_size, capacity)
        self.nodes[node.id] = node
        self.log(f"{node} starts on {node.machine}")
        for other in self.nodes.values():
            if other.machine == node.machine and other.state == "crashed":
                node.membership.witness_death(other.id, other.final_votes())
        self.after(self.random.uniform(0, TICK_S), node, node.tick)
        return node

    def restart(self, node, initial_size=1):
        return self.start(node.name, node.machine, node.port, initial_size)

    def stop(self, node, state="crashed"):
        self.log(f"{node} has {state}")
        node.state = state
        for other in self.running():
            if state == "crashed" and other.machine == node.machine:
                self.after(0.01, other, other.membership.witness_death, node.id, node.final_votes())
            if (node.machine, other.machine) not in self.blocked:
                self.after(0.01, other, other.membership.peer_refuses_connections, node.id)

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
        before = self.decided.get((view.cluster, view.number - 1))
        for slot, born in enumerate(view.born):
            if before and born == view.number:
                alive = [n for n in before.holders[slot] if self.nodes[n].state != "crashed"]
                if alive:
                    raise Violation(f"slot {slot} was given up, but {before.names(alive)} has it")

    def is_settled(self, nodes=None):
        """All these nodes, and no others, are in one view, and no data is on the move."""
        nodes = nodes or self.running()
        view = nodes[0].membership.joined
        return (
            view is not None
            and set(view.ids) == {node.id for node in nodes}
            and not (view.moving or view.leaving or view.absorbing)
            and all(node.membership.joined == view and node.membership.quorate for node in nodes)
            and not any(
                node.membership.leaving or node.membership.brings or node.paused_until > self.time
                for node in nodes
            )
        )

    def settle(self, nodes=None, seconds=60):
        if not self.run(seconds, lambda: self.is_settled(nodes)):
            states = {n: n.membership.view and n.membership.view.number for n in self.running()}
            raise Violation(f"no stable view after {seconds} s: {states}")
        return (nodes or self.running())[0].membership.view

    def cluster(self, size, machine=None):
        """Nodes in order of seniority."""
        for _ in range(size):
            self.start(machine=machine, initial_size=size)
        return [self.nodes[node] for node in self.settle().ids]
