"""A simulated process around a real `Core`: its clock, its disk and its callers."""

from collections import deque
from random import Random

import msgspec

from gridnode.membership import messages as membership_messages
from gridnode.membership.effects import Broadcast, Halt, SaveVotes, Send, ViewChanged, Wake
from gridnode.membership.messages import Heartbeat, Votes
from gridnode.membership.planning.declare_dead import nodes_named
from gridnode.membership.timing import TICK_S
from gridnode.membership.view import Member
from gridnode.membership.witness import testimony, to_look_for
from gridnode.node.core import Core
from gridnode.node.durability import WriteCommit
from gridnode.node.host import CoreSettings, Folder, HostReport
from gridnode.node.operations import Request, gather
from gridnode.node.replication import messages as data_messages
from gridnode.node.requests.effects import Reply
from gridnode.node.storage.durable import DiskRoom
from gridnode.transport.wire.frames import Codec, Failure, encode

CODEC = Codec([membership_messages, data_messages])
NEVER_FOUND = 99  # as initialClusterSize

# What `World.watch` can wait for, besides a type of message.
SAVING, SAVED, HANDLED = "a record is to be saved", "it is on disk", "an event was handled"


class Node:
    """Gives one `Core` its events, and performs its effects."""

    def __init__(self, world, name, machine, port, initial_size, capacity, folder=None):
        self.world, self.name, self.machine, self.port = world, name, machine, port
        self.random = Random(world.random.getrandbits(64))
        self.id = self.random.getrandbits(63) | 1
        self.state = "running"  # or crashed, left, halted
        self.paused_until = 0.0
        self.is_disk_full = False  # its saves fail
        self.is_disk_short = False  # its host reports a full disk, with room for votes or not
        self.views = []
        self.heartbeat_at = {}  # by sender: when the last one came, by the world's clock
        self.bytes_sent = self.messages_sent = 0
        self._rate = 1 + self.random.uniform(-world.drift, world.drift)
        self._offset = self.random.uniform(0, 1000)
        self._wake_due = False
        self._on_disk, self._saving = encode(Votes()), deque()
        self._requests = {}  # by ticket: the order, its replies so far, and whom to tell
        self.folder, self._writing = folder, None
        merging = folder and folder.past.merging
        me = Member(
            self.id,
            name,
            machine,
            port,
            capacity=capacity,
            merges_as=merging.node if merging else 0,
        )
        settings = CoreSettings(world.settings, world.timing, world.memory_limit, initial_size)
        if folder:
            folder.node, folder.is_closed = self, False
        opened = folder and Folder(folder.past, folder, self._to_unix_s())
        self.core = Core(me, settings, self.random, self.now(), opened)
        self.standing = self.core.standing
        self.started_with_damage = {s: self.core.store.replicas[s] for s in self.core.store.damaged}

    def __repr__(self):
        return self.name

    def now(self):
        return self._offset + self.world.time * self._rate

    def _to_unix_s(self):
        return 1.8e9 + self.world.time - self.now()

    def final_votes(self):
        return msgspec.msgpack.decode(self._on_disk, type=Votes)

    # Events

    def handle(self, event, *arguments):
        """`event` is a method of the core."""
        effects = event(*arguments, self.now())
        self.world.notify(HANDLED, self, None)
        for effect in effects:
            if self.state == "running":  # a test may crash it between two effects
                _PERFORMERS[type(effect)](self, effect)

    def submit(self, order, on_done=lambda outcome: None):
        """The outcome is an error, the results of a request, or None for a command."""
        ticket = self.core.new_ticket()
        self._requests[ticket] = order, [], on_done
        if type(order) is Request and (results := self.core.read_at_once(order, self.now())):
            self.world.tally["reads at once"] += 1
            _PERFORMERS[Reply](self, Reply(ticket, results))
        else:
            self.handle(self.core.submit, ticket, order)

    def leave(self):
        self.handle(self.core.leave, 0)

    def declare_dead(self, *names):
        """Returns what still stands in the way."""
        nodes = nodes_named(self.standing, list(names))
        obstacle = self.core.obstacle_to_declaring(nodes)
        self.handle(self.core.declare_dead, nodes)
        return obstacle

    def may_found(self):
        self.standing._bootstrap._initial_size = 1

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
        if self.folder is None:
            return self.handle(self.core.tick, HostReport(self.is_disk_short))
        for other in map(self.world.nodes.get, to_look_for(self.standing)):
            remains = other.folder
            is_here = other.machine == self.machine and remains.node.state != "running"
            is_due = is_here and self.state == "running" and other.id in to_look_for(self.standing)
            if is_due and (votes := testimony(self.standing, remains)):
                self.handle(self.core.witness_death, other.id, votes)
        room_bytes = self.folder.room_bytes - self.folder.size
        report = HostReport(
            disk_room=DiskRoom(room_bytes, room_bytes + (1 << 30)), to_unix_s=self._to_unix_s()
        )
        self.handle(self.core.tick, report)
        if self.world.evicts:
            self.core.store._cache.make_room(1 << 60)

    def keep_time(self):
        self.tick()
        if self.core.departure.is_ordered and not self.standing.is_leaving:
            self.leave()
        if self.state != "running":
            return
        if self.folder and self.standing.is_leaving and self.core.departure.has_left(self.now()):
            self.folder.is_closed = True
            if self.core.departure.has_handed_over:
                self.folder.erase_data()
            self.world.stop(self, "left" if self.core.departure.has_handed_over else "crashed")
        elif self.standing.is_leaving and self.core.departure.has_left(self.now()):
            self.world.stop(self, "left" if self.core.departure.is_view_known else "crashed")
        else:
            self.world.after(TICK_S, self, self.keep_time)

    # Effects

    def _encoded(self, message):
        body = encode(message)
        self.bytes_sent += len(body)
        self.messages_sent += 1
        return body

    def _send(self, send):
        if send.node == self.id:
            return self.world.after(0, self, self.deliver, self, send.message)
        body = self._encoded(send.message)
        if send.node in self.world.nodes:
            self.world.transmit(self, self.world.nodes[send.node], body, send.message)
        self.world.notify(type(send.message), self, send.message)

    def _broadcast(self, broadcast):
        # Nobody changes a broadcast, so one copy serves all.
        decoded = CODEC.decode(self._encoded(broadcast.message))
        for other in self.world.running():
            if other is not self:
                self.world.transmit(self, other, decoded, broadcast.message)
        self.world.notify(type(broadcast.message), self, broadcast.message)

    def _save(self, save):
        """A crash may come before the record is on disk, or before the core hears of it."""
        if save.past is not None:
            return self._save_past(save)
        self._saving.append(save.votes)
        self.world.after(self.random.uniform(0, self.world.save_s), self, self._write)
        self.world.notify(SAVING, self, save.votes)

    def _write(self):
        votes, is_saved = self._saving.popleft(), not self.is_disk_full
        if is_saved:
            self._on_disk = encode(votes)
            self.world.notify(SAVED, self, votes)
        delay_s = self.random.uniform(0, self.world.save_s)
        self.world.after(delay_s, self, self.handle, self.core.saved, votes, is_saved)

    def _save_past(self, save):
        self.world.notify(SAVING, self, save.votes)
        if self.state == "running":
            self._on_disk = encode(save.votes)
            self.folder.save(save.past)
            self.world.notify(SAVED, self, save.votes)
            delay_s = self.random.uniform(0, self.world.save_s)
            self.world.after(delay_s, self, self.handle, self.core.saved, save.votes, True)

    def _commit(self, write):
        assert self._writing is None, "one commit at a time"
        self._writing = write.commit
        self.world.after(self.random.uniform(0, self.world.sync_s), self, self._sync)

    def _sync(self):
        if self.random.random() < self.world.sync_failures:
            self.world.tally["failed syncs"] += 1
            return self.world.stop(self)
        self.folder.write(self._writing)
        self._writing = None
        self.world.after(
            self.random.uniform(0, self.world.sync_s / 4), self, self.handle, self.core.synced
        )

    def lose_unsynced(self):
        if self._writing is not None:
            fate = self.random.choice(["lost", "lost", "torn", "kept"])
            self.world.tally[f"commits {fate} in a crash"] += 1
            if fate != "lost":
                (self.folder.tear if fate == "torn" else self.folder.write)(self._writing)
            self._writing = None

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
    SaveVotes: Node._save,
    WriteCommit: Node._commit,
    Wake: Node._wake,
    ViewChanged: Node._view_changed,
    Halt: Node._halt,
    Reply: Node._reply,
}
