"""A run in which memory and disks fill up and empty again, among the other faults.

A refusal needs a node that is full, or was so lately that the news may not have spread. A refused
write is in no history, so it must not be found. Limits differ and change, so copies may not fit.
"""

import math
from collections import defaultdict

from gridnode.membership.catalog import Create
from gridnode.transport.errors import DiskFullError, MemoryFullError

from .faults import Faults
from .invariants import check_copies_agree, watch_invariants
from .node import HANDLED
from .room import check_nothing_is_short, check_rest, watch_room
from .workload import Workload
from .world import MAX_DRIFT, Violation, World

_KEYS = range(32)
_LIMIT_BYTES = 1280  # eight entries
_OTHER_LIMITS_BYTES = [530, _LIMIT_BYTES, 4000]
_MARGIN_BYTES = 160  # within one event a node may take an entry, refuse another, and free one
_STEP_S = 0.1
_NEWS_S = 2.5  # twelve heartbeats


class _Rumour:
    """Until when each node could be taken for full by some other."""

    def __init__(self, world, is_full):
        self._world, self._is_full = world, is_full
        self.until = defaultdict(lambda: -math.inf)
        self._unheard_s = {}  # by the node and another: how much longer they must be in touch
        world.watch(HANDLED, self._look)
        self._spread()

    def _look(self, node, _):
        if self._is_full(node):
            self.until[node.id] = math.inf
            self._unheard_s[node] = dict.fromkeys(self._world.running(), _NEWS_S)

    def _spread(self):
        world = self._world
        for node, others in list(self._unheard_s.items()):
            for other in others:
                others[other] -= _STEP_S * world.reaches(node, other)
            if all(left_s < 0 or _has_forgotten(n, node) for n, left_s in others.items()):
                self.until[node.id] = world.time
                del self._unheard_s[node]
        world.after(_STEP_S, None, self._spread)


def _has_forgotten(other, node):
    view = other.standing.joined
    is_gone = node.state != "running" and not (view and node.id in view.by_id)
    return is_gone or other.state != "running"


def _is_nearly_full(node):
    return node.core.store.size + _MARGIN_BYTES > node.core.store.limit_bytes


class Crowding(Workload):
    def __init__(self, world):
        super().__init__(world)
        self._memory = _Rumour(world, _is_nearly_full)
        self._disks = _Rumour(world, lambda node: node.is_disk_short)
        self._began = world.time
        self.repeat(self._operate, 0.025)
        self.repeat(self._create, 0.6)
        self.repeat(self._change_limit, 2)
        for node in world.running():
            self.drive(self._fill_disk(node))

    def _operate(self):
        # Memory fills, is freed for long enough that all must know it, and fills again.
        is_ebb = 2.5 < self.world.time - self._began < 6.5
        key = self.random.choice(_KEYS)
        if self.random.random() < (0.9 if is_ebb else 0.25):
            yield from self.perform("remove", key)
        elif isinstance((yield from self.perform("put", key, next(self.values))), MemoryFullError):
            yield self.random.uniform(0, 0.3)
            yield from self.perform("get", key)

    def _change_limit(self):
        yield 0
        node, limit = self.any_node(), self.random.choice(_OTHER_LIMITS_BYTES)
        self.world.log(f"the limit of {node} is {limit}")
        node.core.store.limit_bytes = limit

    def _fill_disk(self, node):
        yield self.random.uniform(0, 1)
        node.is_disk_full = node.is_disk_short = self.random.random() < 0.6
        self.world.log(f"the disk of {node} is full: {node.is_disk_full}")
        yield self.random.uniform(1, 3)
        node.is_disk_full = node.is_disk_short = False

    def _create(self):
        began = self.world.time
        error = yield self.any_node(), Create(f"d{next(self.values)}")
        if isinstance(error, DiskFullError):
            self.tally["refusals for a full disk"] += 1
            if not any(until >= began for until in self._disks.until.values()):
                raise Violation(f"no disk was full of late, and yet: {error!r}")

    def judge_error(self, error, segment, began):
        super().judge_error(error, segment, began)
        if isinstance(error, MemoryFullError):
            self.tally["refusals for a full node"] += 1
            placements = [view.placement for view in self.world.decided.values()]
            owners = {n for p in placements for n in (*p.holders[segment], *p.targets[segment])}
            if not any(self._memory.until[node] >= began for node in owners):
                raise Violation(f"no owner was full of late, and yet: {error!r}")

    def read_back(self):
        yield from super().read_back()
        for key in _KEYS:
            yield from self.perform("remove", key)

    def write_again(self):
        yield _NEWS_S + 2 * _STEP_S
        yield from self._create()
        for key in _KEYS[:4]:
            yield from self.perform("put", key, next(self.values))


def run_full(seed, trace=None):
    chooser = World(seed).random
    world = World(seed, owners=chooser.choice([1, 2, 2, 3]), drift=MAX_DRIFT, trace=trace)
    watch_invariants(world)
    watch_room(world)
    world.memory_limit = _LIMIT_BYTES
    for node in world.cluster(chooser.randint(2, 5)):
        node.never_found()
    crowding, faults = Crowding(world), Faults(world)
    world.run(8)
    crowding.is_active = False
    if faults.end():
        crowding.await_all()
        check_rest(world)
        crowding.finish()
        check_nothing_is_short(world)
        crowding.complete(crowding.write_again())
        check_copies_agree(world)
    crowding.check()
    return world.tally
