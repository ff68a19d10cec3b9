"""Simulated time, network and hosts, around real `Core`s."""

import heapq
import itertools
from collections import deque
from random import Random

import msgspec

from gridnode.membership import messages as membership_messages
from gridnode.membership.effects import Broadcast, Halt, Save, Send, ViewChanged, Wake
from gridnode.membership.messages import Heartbeat, VoteRecord
from gridnode.membership.planning.declare_dead import nodes_named
from gridnode.membership.timing import TICK_S, Timing
from gridnode.membership.view import Layout, Member, Settings
from gridnode.node.core import Core, CoreSettings, HostReport
from gridnode.node.operations import Request, gather
from gridnode.node.replication import messages as data_messages
from gridnode.node.requests.effects import Reply
from gridnode.transport.wire.frames import Codec, Failure, encode

CODEC = Codec([membership_messages, data_messages])
BRISK = Timing(heartbeat_s=0.2, failure_timeout_s=1.2, verify_s=0.1, operation_timeout_s=4)
MAX_DRIFT = 0.04
NEVER_FOUND = 99  # as initialClusterSize


class Violation(AssertionError):
    pass


class Node:
    """Gives one `Core` its events, and performs its effects."""

    def __init__(self, world, name, machine, port, initial_size, capacity):
        self.world, self.name, self.machine, self.port = world, name, machine, port
        self.random = Random(world.random.getrandbits(64))
        self.id = self.random.getrandbits(63) | 1
        self.state = "running"  # or crashed, left, halted
        self.paused_until = 0.0
        self.is_disk_full = False
        self.views = []
        self.heartbeat_at = {}  # by sender: when the last one came, by the world's clock
        self.bytes_sent = self.messages_sent = 0
        self._rate = 1 + self.random.uniform(-world.drift, world.drift)
        self._offset = self.random.uniform(0, 1000)
        self._wake_due = False
        self._on_disk, self._saving = encode(VoteRecord()), deque()
        self._requests = {}  # by ticket: the order, its replies so far, and whom to tell
        me = Member(self.id, name, machine, port, capacity=capacity)
        settings = CoreSettings(world.settings, world.timing, world.memory_limit, initial_size)
        self.core = Core(me, settings, self.random, self.now())
        self.standing = self.core.standing

    def __repr__(self):
        return self.name

    def now(self):
        return self._offset + self.world.time * self._rate

    def final_votes(self):
        return msgspec.msgpack.decode(self._on_disk, type=VoteRecord)

    # Events

    def handle(self, event, *arguments):
        """`event` is a method of the core."""
        for effect in event(*arguments, self.now()):
            if self.state == "running":  # a test may crash it between two effects
                _PERFORMERS[type(effect)](self, effect)

    def submit(self, order, on_done=lambda outcome: None):
        """The outcome is an error, the results of a request, or None for a command."""
        ticket = self.core.new_ticket()
        self._requests[ticket] = order, [], on_done
        self.handle(self.core.submit, ticket, order)

    def leave(self):
        self.handle(self.core.leave, 0)

    def declare_dead(self, *names):
        """Returns what still stands in the way."""
        nodes = nodes_named(self.standing, list(names))
        obstacle = self.core.obstacle_to_declaring(nodes)
        self.handle(self.core.declare_dead, nodes)
        return obstacle

    def witness_death(self, dead):
        self.handle(self.core.witness_death, dead.id, dead.final_votes())

    def never_found(self):
        """A second cluster would void the histories of keys."""
        self.standing._bootstrap._initial_size = NEVER_FOUND

    def deliver(self, sender, message):
        decoded = CODEC.decode(message) if type(message) is bytes else message
        if type(decoded) is Heartbeat:
            self.heartbeat_at[sender.id] = self.world.time
        self.handle(self.core.receive, sender.id, decoded)

    def tick(self):
        self.handle(self.core.tick, HostReport())

    def keep_time(self):
        self.tick()
        if self.standing.is_leaving and self.core.has_left(self.now()):
            self.world.stop(self, "left" if self.core.is_view_known() else "crashed")
        else:
            self.world.after(TICK_S, self, self.keep_time)

    # Effects

    def _encoded(self, message):
        body = encode(message)
        self.bytes_sent += len(body)
        self.messages_sent += 1
        return body

    def _send(self, send):
        body = self._encoded(send.message)
        if send.node in self.world.nodes:
            self.world.transmit(self, self.world.nodes[send.node], body, send.message)

    def _broadcast(self, broadcast):
        # Nobody changes a broadcast, so one copy serves all.
        decoded = CODEC.decode(self._encoded(broadcast.message))
        for other in self.world.running():
            if other is not self:
                self.world.transmit(self, other, decoded, broadcast.message)

    def _save(self, save):
        """A crash may come before the record is on disk, or before the core hears of it."""
        self._saving.append(save.record)
        self.world.after(self.random.uniform(0, self.world.save_s), self, self._write)

    def _write(self):
        record, is_saved = self._saving.popleft(), not self.is_disk_full
        if is_saved:
            self._on_disk = encode(record)
        delay_s = self.random.uniform(0, self.world.save_s)
        self.world.after(delay_s, self, self.handle, self.core.saved, record, is_saved)

    def _wake(self, _):
        if not self._wake_due:
            self._wake_due = True
            self.world.after(self.world.wake_delay_s, self, self.woken)

    def woken(self):
        self._wake_due = False
        self.tick()

    def _view_changed(self, change):
        if change.new is not None:
            self.views.append(change.new)
            self.world.check_view(self, change.new)

    def _halt(self, halt):
        self.error = halt.error
        self.world.stop(self, "halted")

    def _reply(self, reply):
        if reply.ticket not in self._requests:
            return
        order, replies, on_done = self._requests[reply.ticket]
        replies.append(reply.message)
        if not reply.is_last:
            return
        del self._requests[reply.ticket]
        if isinstance(reply.message, Failure):
            on_done(reply.message.error())
        else:
            on_done(
                gather(replies, order.operations, order.pin) if type(order) is Request else None
            )


_PERFORMERS = {
    Send: Node._send,
    Broadcast: Node._broadcast,
    Save: Node._save,
    Wake: Node._wake,
    ViewChanged: Node._view_changed,
    Halt: Node._halt,
    Reply: Node._reply,
}


class World:
    def __init__(self, seed=0, *, owners=2, segments=8, timing=BRISK, drift=0.0, trace=None):
        self.random = Random(seed)
        self.settings = Settings("default", {"default": Layout(segments, owners)})
        self.timing, self.drift, self.trace = timing, drift, trace or (lambda text: None)
        self.memory_limit = 1 << 30
        self.wake_delay_s = 0.005
        self.save_s = 0.001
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
                node.witness_death(other)
        self.after(self.random.uniform(0, TICK_S), node, node.keep_time)
        return node

    def restart(self, node, initial_size=1):
        return self.start(node.name, node.machine, node.port, initial_size)

    def stop(self, node, state="crashed"):
        self.log(f"{node} has {state}")
        node.state = state
        for other in self.running():
            if state == "crashed" and other.machine == node.machine:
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
        before = self.decided.get((view.cluster, view.number - 1))
        for slot, epoch in enumerate(view.placement.epochs):
            if before and epoch == view.number:
                alive = [
                    n for n in before.placement.holders[slot] if self.nodes[n].state != "crashed"
                ]
                if alive:
                    raise Violation(f"slot {slot} was given up, but {before.names(alive)} has it")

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
