"""A node's part in a job: the shipped input code, and make-believe workers.

Each record emits its number under a random key, so a result that mixes two attempts of one
segment, or misses one, cannot equal the plain list of all numbers.
"""

from types import SimpleNamespace

import msgspec

from gridnode.mapreduce.agent.feeds import read_segments
from gridnode.mapreduce.messages.tasks import OutputLost, TaskDone, WorkerDied
from gridnode.mapreduce.spec import ToCache
from gridnode.node.daemon.grid import NodeGrid
from gridnode.node.requests.availability import no_quorum_error
from gridnode.transport.encoding.entry import version_of
from gridnode.transport.errors import GridError

from .truth import can_reach

FIRST_RECORD = 10**9  # above every value that the clients write
RECORDS = range(FIRST_RECORD, FIRST_RECORD + 24)
_KEYS = 20
_POLL_S = 0.05


def grid_of(node):
    """Only its methods that do not wait will work."""

    def joined_view():
        if node.core.is_cut_off(node.now()):
            raise no_quorum_error(node.standing, node.now())
        return node.standing.joined

    patience_s = node.world.timing.operation_timeout_s
    awaitable = SimpleNamespace(me=node.standing.me, patience_s=patience_s, joined_view=joined_view)
    return NodeGrid(node.core, awaitable, None, None)


def await_view(node, on_view, on_error, at_least=0):
    """As `Grid.wait_for_view`."""
    deadline = node.now() + node.world.timing.operation_timeout_s

    def look():
        if not at_least:
            node.handle(node.core.renew_lease)
        view = node.standing.joined
        if view and view.number >= at_least and (at_least or node.standing.has_lease(node.now())):
            on_view(view)
        elif node.core.is_cut_off(node.now()) or node.now() > deadline:
            on_error(no_quorum_error(node.standing, node.now()))
        else:
            node.world.after(_POLL_S, node, look)

    node.world.after(0, node, look)


def decode_result(chunk):
    """The numbers of each key."""
    return msgspec.msgpack.decode(chunk, type=dict[int, list[int]])


class Agent:
    def __init__(self, node, plan, agents):
        """`agents` are all those of this job, by node."""
        self.node, self.outputs = node, {}  # by attempt
        self._plan, self._agents, self._random = plan, agents, node.world.random

    def run(self, order, reply):
        def work(_=None):
            straggles = self._random.random() < 0.04
            seconds = self._random.uniform(2, 6) if straggles else self._random.uniform(0.01, 0.3)
            self.node.world.after(seconds, self.node, reply, self._outcome(order, seconds))

        if order.segments:
            await_view(self.node, work, reply, self._plan.view)
        else:
            work()

    def _outcome(self, order, seconds):
        if self._random.random() < 0.05:
            return WorkerDied(self.node.name, "was killed by SIGKILL", None)
        try:
            return self._map(order, seconds) if order.segments else self._reduce(order)
        except GridError as error:
            return error

    def _map(self, order, seconds):
        pairs, done = [], []
        job = self._plan.job
        for segment, entries in read_segments(
            grid_of(self.node), job, job.cache, order.segments, None
        ):
            numbers = [n for n in map(version_of, entries.unpacked().payloads) if n >= FIRST_RECORD]
            pairs += [(self._random.randrange(_KEYS), number) for number in numbers]
            done.append(segment)
            if self._random.random() < 0.3:
                break  # its slice of time is up
        self.outputs[order.attempt] = pairs
        return TaskDone(done, {"gridnode.map_input_records": len(pairs)}, [], [], seconds)

    def _reduce(self, order):
        groups, table = {}, self._plan.partition_table
        for node, attempt in order.inputs[0].outputs:
            source = self._agents.get(node)
            is_there = source is not None and attempt in source.outputs
            if not is_there or not can_reach(self.node.world, self.node, source.node):
                return OutputLost(attempt)
            for key, number in source.outputs[attempt]:
                if table[key % len(table)] == order.partition:
                    groups.setdefault(key, []).append(number)
        counters = {"gridnode.reduce_output_records": len(groups)}
        if isinstance(self._plan.job.output, ToCache):
            self.outputs[order.attempt] = groups
            return TaskDone([], counters, [], [])
        return TaskDone([], counters, [], [(0, msgspec.msgpack.encode(groups))])
