"""Fills and pinned scans in the simulator, on the shipped catalog, primaries and routers.

Each fill has keys of its own, so a scan must find exactly those of the fills up to its pin.
"""

from gridnode.membership.catalog import AbortFill, BeginFill, CommitFill, Seal, staging_name
from gridnode.membership.pins import Pin
from gridnode.node.operations import Compare, Put, Request, Scan
from gridnode.transport.encoding.batch import Batch
from gridnode.transport.encoding.keys import encode_key
from gridnode.transport.errors import GridError

from .clients import record
from .world import Violation

CACHE = "filled"


class Fills:
    def __init__(self, world, tally):
        self.world, self.random, self.tally = world, world.random, tally
        self.is_active = True
        self._segments = world.settings.layout_of(CACHE).segments
        self._fills = set()
        for work in (self._fill, self._fill, self.scan):
            self._repeat(work)

    def _repeat(self, work):
        if self.is_active and self.world.running():
            self.drive(self.random.choice(self.world.running()), work)
            self.world.after(self.random.uniform(0.2, 1.2), None, self._repeat, work)

    def drive(self, node, work):
        """`work` yields commands and requests, and gets their results. An error ends it."""
        steps = work(node)

        def advance(result=None):
            if isinstance(result, GridError):
                return steps.close()
            step = next(steps, None) if result is None else _send(steps, result)
            if step is not None:
                node.submit(step, later)

        def later(result):
            self.world.after(self.random.uniform(0, 0.05), node, advance, result)

        later(None)

    def _fill(self, node):
        fill = self.random.getrandbits(63) | 1
        self._fills.add(fill)
        staging, segments = staging_name(fill), range(self._segments)
        try:
            yield BeginFill(fill, CACHE, node.id)
            puts = {s: Put(Batch([encode_key((fill, s))], [record(fill)])) for s in segments}
            yield Request(staging, self._segments, puts, session=fill, serial=1)
            how = "replace" if self.random.random() < 0.2 else "add"
            if how == "add":
                yield Seal(fill, CACHE)
                caches = node.standing.view.caches if node.standing.view else {}
                if CACHE in caches and staging in caches:
                    compares = dict.fromkeys(segments, Compare(caches[staging].generation))
                    yield Request(CACHE, self._segments, compares)
            yield CommitFill(fill, CACHE, how)
        finally:
            self._abort(node, fill)

    def _abort(self, node, fill):
        def on_done(error):
            if error:
                self.world.after(0.5, node, self._abort, node, fill)

        self.world.after(0, node, node.submit, AbortFill(fill), on_done)

    def scan(self, node):
        pin, found = Pin(), set()
        for segment in range(self._segments):
            results = yield Request(CACHE, self._segments, {segment: Scan(b"")}, pin)
            found.update(results[segment].batch.keys)
        infos = (view.caches.get(CACHE) for view in self.world.decided.values())
        fillings = next(i.fillings for i in infos if i and i.fillings[-1] == pin.filling)
        fills = self._fills.intersection(fillings)
        if found != {encode_key((fill, s)) for fill in fills for s in range(self._segments)}:
            raise Violation(f"a scan found {len(found)} keys of {len(fills)} fills")
        self.tally["exact scans of several fills"] += len(fills) > 1


def _send(steps, result):
    try:
        return steps.send(result)
    except StopIteration:
        return None


def _entries(replica):
    batches = {generation: replica.segment(generation).read() for generation in replica.generations}
    return {g: dict(zip(b.keys, b.records, strict=True)) for g, b in batches.items() if b}


def check_copies_agree(world):
    """Once all is quiet, each slot's holders have the same entries, and none of a dead cache."""
    view = world.settle()
    live = {generation for info in view.caches.values() for generation in info.generations}
    for slot, holders in enumerate(view.placement.holders):
        replicas = [world.nodes[node].core.store.replicas[slot] for node in holders]
        copies = list(map(_entries, replicas))
        if any(copy != copies[0] for copy in copies) or not live.issuperset(copies[0]):
            raise Violation(f"the copies of slot {slot} differ, or keep what no cache has")
