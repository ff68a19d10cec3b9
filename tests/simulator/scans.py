"""Scans of several pages, among writes. Their many keys also give transfers several parts.

A scan counts as a get of every key, somewhere between its start and its end. So it must find a key
that is there throughout, and no value that was refused, or replaced before it began.
"""

from gridnode.membership.pins import Pin
from gridnode.transport.encoding.keys import encode_key
from gridnode.transport.errors import DataLostError

from .history import Event
from .workload import Workload, is_error
from .world import Violation

_KEYS = range(40)
_REMOVABLE = range(0, 40, 3)


class Scans(Workload):
    cache = "scanned"

    def __init__(self, world):
        super().__init__(world)
        self.complete(self.create())
        for key in _KEYS:
            self.drive(self.perform("put", key, next(self.values)))
        self.await_all()
        self.repeat(self._write, 0.06)
        self.repeat(self._scan, 0.7)

    def _write(self):
        key = self.random.choice(_KEYS)
        if key in _REMOVABLE and self.random.random() < 0.6:
            return self.perform("remove", key)
        return self.perform("put", key, next(self.values))

    def read_back(self):
        while True:
            segments = self._never_lost()
            if not (error := (yield from self._scan())):
                return
            # It may be the first to meet the rot in an only copy.
            if not isinstance(error, DataLostError) or self._never_lost() == segments:
                raise Violation(f"after the faults, a scan ends with {error!r}")

    def _never_lost(self):
        return [segment for segment in range(self.segments) if not self.world.losses[segment]]

    def _scan(self):
        world, began, views = self.world, self.world.time, len(self.world.decided)
        segments = self._never_lost()
        found = yield from self.scan(segments, Pin())
        if is_error(found):
            return found
        values = dict(found)
        if len(values) < len(found):
            raise Violation("a scan found a key twice")
        for key in _KEYS:
            if self.segment(key) in segments:
                value = values.pop(encode_key(key), None)
                self.histories[key].append(Event("get", began, result=value, ended=world.time))
        if values:
            raise Violation(f"a scan found keys that never were: {values}")
        meanwhile = list(world.decided.values())[views - 1 :]
        has_failed_over = any(view.primaries != meanwhile[0].primaries for view in meanwhile)
        self.tally["scans across a change of primaries"] += has_failed_over
