"""Simulated callers. A value is a number, which also serves as its record's version."""

import struct

from gridnode.node.operations import Get, Put, Request, Swap
from gridnode.transport.encoding.batch import Batch
from gridnode.transport.encoding.block import Columns, hashes_of, pack
from gridnode.transport.encoding.entry import contents_of, version_of
from gridnode.transport.encoding.keys import encode_key, segment_of
from gridnode.transport.errors import GridError, OutcomeUnknownError

from .history import Event
from .world import Violation


def payload(value):
    return struct.pack("<QIQ", value, 0, value)


def batch_of(keys, value):
    """In a block for half of all values, as a bulk write would have them."""
    payloads = [payload(value)] * len(keys)
    if value // 2 % 2 or not keys:
        return Batch(keys, payloads)
    columns = Columns(hashes_of(keys), keys, contents_of(payloads), [value] * len(keys))
    return Batch(blocks=(pack(columns),))


def operation(key, event, lifespan_s=None):
    encoded = encode_key(key)
    if event.kind == "get":
        return Get([encoded])
    if event.kind == "put" and lifespan_s is None:
        return Put(batch_of([encoded], event.value))
    if event.kind == "put":
        return Put(Batch.lasting([encoded], [payload(event.value)], lifespan_s))
    if event.kind == "remove":
        return Swap(encoded, None, None)
    return Swap(encoded, event.expected or 0, payload(event.value), lifespan_s)


class Session:
    def __init__(self, world):
        self.world = world
        self.id = world.random.getrandbits(63) | 1
        self.serial = 0

    def segment(self, key, cache="default"):
        return segment_of(encode_key(key), self.world.settings.layout_of(cache).segment_count)

    def send(self, node, key, event, on_done, *, resent=False, cache="default"):
        self.serial += not resent
        segments = self.world.settings.layout_of(cache).segment_count
        segment = self.segment(key, cache)
        operations = {segment: operation(key, event)}
        request = Request(cache, segments, operations, None, self.id, self.serial, resent)

        def on_results(results):
            if isinstance(results, GridError):
                on_done(results)
            elif event.kind == "get":
                (found,) = results[segment].payloads
                on_done(found and version_of(found))
            else:
                on_done(results[segment].is_applied)

        self.world.after(0.0001, node, node.submit, request, on_results)

    def do(self, node, kind, key, value=None, expected=None, cache="default"):
        """Run the world until the operation ends. Returns its result, or raises its error."""
        outcomes = []
        self.send(node, key, Event(kind, 0, value, expected), outcomes.append, cache=cache)
        if not self.world.run(2 * self.world.timing.operation_timeout_s, lambda: outcomes):
            raise Violation(f"{kind} of {key!r} through {node} hangs")
        if isinstance(outcomes[0], GridError):
            raise outcomes[0]
        return outcomes[0]


class Client:
    """Does random operations through random nodes, and moves on when its node dies or freezes."""

    def __init__(self, world, histories, values):
        self.world, self.histories, self.values = world, histories, values
        self.session = Session(world)
        self.is_active = True
        self._seen = {}
        self._attempt = None
        self._next()

    def _next(self):
        random = self.world.random
        if self.is_active:
            key = random.choice(list(self.histories))
            kind = random.choice(["get", "get", "get", "put", "swap", "swap", "remove"])
            value = next(self.values) if kind in ("put", "swap") else None
            event = Event(kind, self.world.time, value, self._seen.get(key))
            self.histories[key].append(event)
            self._try(key, event, resent=False)

    def _try(self, key, event, resent):
        if not self.world.running():
            return
        node = self.world.random.choice(self.world.running())
        attempt = self._attempt = object()

        def on_done(result):
            if self._attempt is attempt:
                self._finish(key, event, result, node)

        def watch():
            if self._attempt is not attempt:
                return
            if node.state == "running" and node.paused_until <= self.world.time:
                self.world.after(0.3, None, watch)
            else:
                self._try(key, event, resent=True)

        self.session.send(node, key, event, on_done, resent=resent)
        self.world.after(0.3, None, watch)

    def _finish(self, key, event, result, node):
        self._attempt = None
        self.world.log(
            f"{event.kind} {key} {event.value} if {event.expected} at {node}: {result!r}"
        )
        if not isinstance(result, GridError):
            event.result, event.ended = result, self.world.time
            if result is not False:
                self._seen[key] = result if event.kind == "get" else event.value
        elif not isinstance(result, OutcomeUnknownError):
            # Any other error promises that nothing changed, so the history must hold without it.
            self.histories[key] = [other for other in self.histories[key] if other is not event]
        self.world.after(self.world.random.uniform(0.001, 0.15), None, self._next)
