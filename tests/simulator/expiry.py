"""Entries with lifespans.

In a key's history an expiry is a removal of that value, of unknown outcome, which begins when the
fastest clock would reach it. So nothing may go earlier, or come back.
"""

from gridnode.node.storage.disk_blocks import UnreadableError
from gridnode.transport.encoding.entry import version_of
from gridnode.transport.encoding.keys import encode_key

from .history import Event
from .invariants import columns
from .workload import Workload, is_error
from .world import MAX_DRIFT, Violation

_LONGEST_SHORT_S = 1.5
_LONG_S = 500  # outlasts the run
_SWEEP_S = 1.2


class Expiry(Workload):
    cache = "expiring"

    def __init__(self, world):
        super().__init__(world)
        self._writes = {}  # by value: its start, and its lifespan
        self.complete(self.create())
        self.repeat(self._live, 0.25)

    def _write(self, kind, key, lifespan_s):
        value, now = next(self.values), self.world.time
        self._writes[value] = now, lifespan_s
        if lifespan_s:
            earliest = now + lifespan_s / (1 + MAX_DRIFT)
            self.histories[key].append(Event("swap", earliest, None, expected=value))
        return self.perform(kind, key, value, lifespan_s=lifespan_s)

    def _live(self):
        key, random = next(self.values), self.random
        lifespan_s, found = random.uniform(0.1, _LONGEST_SHORT_S), []
        yield from self._write(random.choice(["put", "swap"]), key, lifespan_s)
        if random.random() < 0.3:  # the first lifespan must not end the second value
            yield from self._write("put", key, random.choice([None, _LONG_S, _LONGEST_SHORT_S]))
        if random.random() < 0.2:
            return  # it is left to the sweep
        while len(found) < 5 and self.is_active:
            yield random.uniform(0, 0.7 * lifespan_s)
            found.append((yield from self.perform("get", key)))
        values = [value for value in found if not is_error(value)]
        self.tally["entries seen to expire"] += any(values) and None in values

    def read_back(self):
        yield _LONGEST_SHORT_S / (1 - MAX_DRIFT) + _SWEEP_S
        self._check_copies()  # before a read could remove what the sweep has missed
        yield from super().read_back()

    def _check_copies(self):
        keys = {encode_key(key): key for key in self.histories}
        for node in self.world.running():
            generation = node.standing.view.caches[self.cache].generation
            for replica in node.core.store.replicas.values():
                try:
                    batch = replica.segment(generation).read()
                except UnreadableError:  # rot that the node itself has yet to meet
                    continue
                for key, payload, expiry in columns(batch):
                    self._check_entry(node, keys[key], version_of(payload), expiry)

    def _check_entry(self, node, key, value, expiry):
        began, lifespan_s = self._writes[value]
        if lifespan_s not in (None, _LONG_S):
            raise Violation(f"{node} still has {key}, long after its lifespan")
        if lifespan_s is None or expiry is None:
            is_right = lifespan_s is expiry
        else:
            least_s = lifespan_s - (self.world.time - began) * (1 + MAX_DRIFT)
            is_right = least_s <= expiry - node.now() <= lifespan_s
            self.tally["copies with the right lifespan left"] += 1
        if not is_right:
            raise Violation(f"{node} has the wrong lifespan for {key}")
