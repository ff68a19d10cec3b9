"""What the workloads share: they are written as generators, and keep the histories of their keys.

A generator yields seconds to wait, or a node and an order. For an order it gets the outcome.
"""

import itertools
from collections import defaultdict

from gridnode.membership.catalog import Create
from gridnode.node.operations import Request, Scan
from gridnode.transport.encoding.block import HASH_END
from gridnode.transport.encoding.entry import version_of
from gridnode.transport.encoding.keys import encode_key, segment_of
from gridnode.transport.errors import DataLostError, GridError, OutcomeUnknownError

from .clients import operation
from .history import Event, is_linearizable
from .world import Violation

SUBMIT_S = 0.0001  # so that an order begins after whatever has just ended
_WATCH_S = 0.3
_PATIENCE_S = 30


def is_error(outcome):
    return isinstance(outcome, GridError)


def is_refusal(outcome):
    """It promises that nothing was changed."""
    return is_error(outcome) and not isinstance(outcome, OutcomeUnknownError)


class Workload:
    """It works on a cache of its own, from its making until `is_active` is unset."""

    cache = "default"

    def __init__(self, world):
        self.world, self.random, self.tally = world, world.random, world.tally
        self.is_active = True
        self.segments = world.settings.layout_of(self.cache).segment_count
        self.histories = defaultdict(list)
        self.values = itertools.count(1)
        self._open = 0

    def finish(self):
        """For when the faults are mended, and the cluster has settled."""
        self.await_all()
        self.complete(self.read_back())

    def read_back(self):
        for key in list(self.histories):
            outcome = yield from self.perform("get", key)
            if is_error(outcome) and not isinstance(outcome, DataLostError):
                raise Violation(f"after the faults, a get in {self.cache} ends with {outcome!r}")

    def check(self):
        for key, history in self.histories.items():
            if not is_linearizable(history):
                raise Violation(f"the history of {key} in {self.cache} is not linearizable")

    # Running generators

    def repeat(self, work, mean_gap_s):
        def again():
            if self.is_active:
                self.drive(work())
                self.repeat(work, mean_gap_s)

        self.world.after(mean_gap_s * self.random.uniform(0.2, 1.8), None, again)

    def drive(self, steps):
        self._open += 1
        self._advance(steps, None)

    def complete(self, steps):
        self.drive(steps)
        self.await_all()

    def await_all(self):
        if not self.world.run(_PATIENCE_S, lambda: not self._open):
            raise Violation(f"some work on {self.cache} hangs")

    def _advance(self, steps, outcome):
        if not self.world.running():
            return
        try:
            step = steps.send(outcome)
        except StopIteration:
            self._open -= 1
            return
        if isinstance(step, tuple):
            self._submit(steps, *step)
        else:
            self.world.after(step, None, self._advance, steps, None)

    def _submit(self, steps, node, order):
        world, outcomes = self.world, []

        def on_done(outcome):
            outcomes.append(outcome)
            world.after(0, None, self._advance, steps, outcome)

        def watch():
            if not outcomes and node.state == "running":
                world.after(_WATCH_S, None, watch)
            elif not outcomes:
                on_done(OutcomeUnknownError(f"{node} is gone"))

        world.after(SUBMIT_S, node, node.submit, order, on_done)
        world.after(_WATCH_S, None, watch)

    # Steps, for `yield from`

    def any_node(self):
        return self.random.choice(self.world.running())

    def new_id(self):
        return self.random.getrandbits(63) | 1

    def segment(self, key):
        return segment_of(encode_key(key), self.segments)

    def create(self):
        if error := (yield self.any_node(), Create(self.cache)):
            raise Violation(f"with no fault, making a cache ends with {error!r}")

    def perform(self, kind, key, value=None, node=None, lifespan_s=None, pin=None):
        """Returns the value found, whether it was applied, or the error."""
        node, segment = node or self.any_node(), self.segment(key)
        event = Event(kind, self.world.time + SUBMIT_S, value)
        self.histories[key].append(event)
        operations = {segment: operation(key, event, lifespan_s)}
        outcome = yield node, Request(self.cache, self.segments, operations, pin, self.new_id(), 1)
        if is_error(outcome):
            self.judge_error(outcome, segment, event.began)
        elif kind == "get":
            (found,) = outcome[segment].payloads
            outcome = found and version_of(found)
        else:
            outcome = outcome[segment].is_applied
        self.world.log(
            f"{kind} {self.cache}/{key} {value} at {node} since {event.began:.3f}: {outcome!r}"
        )
        self.conclude(key, event, outcome)
        return outcome

    def conclude(self, key, event, outcome):
        if is_refusal(outcome):
            self.histories[key] = [other for other in self.histories[key] if other is not event]
        elif not is_error(outcome):
            event.result, event.ended = outcome, self.world.time

    def judge_error(self, error, segment, began):
        # `World.check_view` has made sure that every holder of such a slot crashed.
        if isinstance(error, DataLostError) and not self.world.losses[segment]:
            raise Violation(f"segment {segment} was never given up, and yet: {error!r}")

    def scan(self, segments, pin):
        """Returns all keys found, each with its value, or an error. Any node may get each page."""
        after, found, tries = dict.fromkeys(segments, 0), [], 5
        while after:
            scans = {segment: Scan(start, with_values=True) for segment, start in after.items()}
            pages = yield self.any_node(), Request(self.cache, self.segments, scans, pin)
            if is_error(pages):
                if not (tries := tries - 1):
                    return pages
                continue
            for segment, page in pages.items():
                batch = page.batch.unpacked()
                found += zip(batch.keys, map(version_of, batch.payloads), strict=True)
                self.tally["pages with blocks"] += bool(page.batch.blocks)
                if page.next_hash == HASH_END:
                    del after[segment]
                elif page.next_hash > after[segment]:
                    after[segment] = page.next_hash
                    self.tally["pages that a scan went on from"] += 1
            yield self.random.uniform(0, 0.1)
        return found
