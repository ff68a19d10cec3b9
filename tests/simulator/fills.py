"""Fills and pinned scans in the simulator, on the shipped catalog, primaries and routers.

Each fill has keys of its own, so a scan must find exactly those of the fills up to its pin.
"""

from gridnode.membership.catalog import AbortFill, BeginFill, CommitFill, Seal, staging_name
from gridnode.membership.pins import Pin
from gridnode.node.operations import Compare, Put, Request
from gridnode.transport.encoding.keys import encode_key, keys_by_segment

from .clients import batch_of
from .workload import Workload, is_error
from .world import Violation


def stage(workload, node, commit, keys):
    """All of a fill up to its commit, which may follow if this returns True."""
    fill, cache, segments = commit.fill, commit.destination, workload.segments
    by_segment = keys_by_segment(list(map(encode_key, keys)), segments)
    puts = {segment: Put(batch_of(some, fill)) for segment, some in by_segment.items()}
    orders = [BeginFill(fill, cache, node.id)]
    orders += [Request(staging_name(fill), segments, puts, session=fill, serial=1)]
    orders += [] if commit.how == "replace" else [Seal(fill, cache)]
    for order in orders:
        if is_error((yield node, order)):
            return False
        yield workload.random.uniform(0, 0.05)
    caches = node.standing.view.caches if node.standing.view else {}
    if commit.how == "replace" or cache not in caches or staging_name(fill) not in caches:
        return True
    compares = dict.fromkeys(range(segments), Compare(caches[staging_name(fill)].generation))
    return not is_error((yield node, Request(cache, segments, compares)))


def abort(node, fill):
    while node.state == "running" and is_error((yield node, AbortFill(fill))):
        yield 0.5


class Fills(Workload):
    cache = "filled"

    def __init__(self, world):
        super().__init__(world)
        self._keys = {}  # by fill
        self.repeat(self._fill, 0.35)
        self.repeat(self.read_back, 0.7)

    def _fill(self):
        node, fill = self.any_node(), self.new_id()
        commit = CommitFill(fill, self.cache, "replace" if self.random.random() < 0.2 else "add")
        self._keys[fill] = [(fill, index) for index in range(self.segments)]
        if (yield from stage(self, node, commit, self._keys[fill])):
            yield node, commit
        yield from abort(node, fill)

    def read_back(self):
        pin = Pin()
        found = yield from self.scan(range(self.segments), pin)
        if is_error(found):
            return
        infos = (view.caches.get(self.cache) for view in self.world.decided.values())
        fillings = next(i.fillings for i in infos if i and i.fillings[-1] == pin.filling)
        fills = self._keys.keys() & set(fillings)
        if sorted(found) != sorted((encode_key(k), f) for f in fills for k in self._keys[f]):
            raise Violation(f"a scan found {len(found)} keys of {len(fills)} fills")
        self.tally["exact scans of several fills"] += len(fills) > 1
