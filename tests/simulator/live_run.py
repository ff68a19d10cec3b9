"""Runs with counters, a bounded cache, and a watch of each cache, in memory or on disk."""

from gridnode.membership.pins import Pin
from gridnode.membership.view import Bound
from gridnode.node.operations import Increment, Request
from gridnode.transport.encoding.entry import encode_value, with_version
from gridnode.transport.encoding.keys import encode_key
from gridnode.transport.encoding.numbers import decode_number
from gridnode.transport.errors import MemoryFullError, OutcomeUnknownError

from .catalog import Commands
from .durable_run import DiskFaults
from .expiry import Expiry
from .faults import Faults
from .history import Event
from .invariants import check_copies_agree, watch_invariants
from .scans import Scans
from .watcher import Watcher
from .workload import SUBMIT_S, Workload, is_error
from .world import MAX_DRIFT, Violation, World


class Counting(Workload):
    """An increment of unknown outcome is sent again through another node, as callers do."""

    cache = "counted"

    def __init__(self, world):
        super().__init__(world)
        self.complete(self.create())
        self.repeat(self._increment, 0.05)

    def _increment(self, key=None):
        key = self.random.randrange(6) if key is None else key
        event = Event("increment", self.world.time + SUBMIT_S, next(self.values))
        self.histories[key].append(event)
        segment, session = self.segment(key), self.new_id()
        add = {segment: Increment(encode_key(key), with_version(encode_value(1), event.value))}
        for tries in range(4):
            request = Request(self.cache, self.segments, add, None, session, 1, resent=tries > 0)
            outcome = yield self.any_node(), request
            if not isinstance(outcome, OutcomeUnknownError):
                break
        if not is_error(outcome):
            self.tally["increments that were sent again"] += tries > 0
            outcome = decode_number(outcome[segment].value)
        self.world.log(f"increment {key} {event.value} since {event.began:.3f}: {outcome!r}")
        self.conclude(key, event, outcome)

    def read_back(self):
        for key in list(self.histories):
            yield from self._increment(key)


class Bounded(Workload):
    """Each key is written once, and may be evicted at any later time."""

    cache = "bounded"

    def __init__(self, world):
        super().__init__(world)
        self._bound = world.settings.bounds[self.cache]
        self.complete(self.create())
        self.repeat(self._write, 0.05)

    def _write(self):
        key = next(self.values)
        outcome = yield from self.perform("put", key, key)
        self.tally["refusals for a full cache"] += isinstance(outcome, MemoryFullError)
        if self._bound.evicts:
            self.histories[key].append(Event("remove", 0))
        elif self.random.random() < 0.3:
            yield from self.perform("remove", key)

    def read_back(self):
        limit = self._bound.limit
        for _ in range(2 * limit):
            yield from self._write()
        found = yield from self.scan(range(self.segments), Pin())
        if not is_error(found):
            # Segments that were out of reach may have held more than their share.
            was_blind = any(view.absent for view in self.world.decided.values())
            most = (2 if was_blind and not self._bound.evicts else 1.1) * limit
            if not 0.8 * limit <= len(found) <= most:
                raise Violation(f"a full cache of {limit} holds {len(found)}")
            self.tally["full caches within their bounds"] += 1
        yield from super().read_back()


_WORKLOADS = [Counting], [Commands], [Scans], [Bounded], [Expiry], [Counting, Bounded], [Commands]


def run_live(seed, trace, has_short_history):
    chooser, is_persistent = World(seed).random, seed % 3 == 0
    owners = chooser.choice([1, 2, 2, 2, 3, 0])
    world = World(seed, owners=owners, drift=MAX_DRIFT, trace=trace, persistent=is_persistent)
    world.settings.bounds["bounded"] = Bound(chooser.choice([10, 25, 70]), False, seed % 2 == 0)
    watch_invariants(world)
    size = chooser.choice([2, 2, 3, 3, 4, 5])
    machines = chooser.choice([size, max(2, size // 2)])
    for index in range(size):
        world.start(machine=f"host{index % machines}", initial_size=size)
    world.settle()
    for node in () if is_persistent else world.running():
        node.never_found()
    workloads = [kind(world) for kind in _WORKLOADS[seed % len(_WORKLOADS)]]
    # Histories are in memory, so they go when every holder is restarted.
    workloads += [Watcher(each, has_short_history or is_persistent) for each in workloads]
    faults = DiskFaults(world, harms_folders=False) if is_persistent else Faults(world)
    world.run(8)
    for workload in workloads:
        workload.is_active = False
    if faults.end() and not world.settle().absent:
        for workload in workloads:
            workload.finish()
        check_copies_agree(world)
    for workload in workloads:
        workload.check()
    return world.tally
