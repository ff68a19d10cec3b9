"""Decides what runs where, and which attempts count. Events go in, attempts come out; no I/O.

The unit that counts is the segment. A map attempt takes a batch of them and hands in those that it
finished within a slice of time, as one output: few outputs combine well, and little is lost in a
failure. An output is accepted only whole, and only if none of its segments is done already.
"""

import itertools
import statistics
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..messages.tasks import SLICE_S

_STRAGGLER_S = 2.0  # nothing younger than this gets a backup
_STRAGGLER_FACTOR = 1.5
_REST_S = 0.1

Holders = Mapping[int, Sequence[int]]


@dataclass(eq=False)
class Attempt:
    number: int
    node: int
    phase: Literal["map", "reduce"]
    began: float
    segments: list[int] = field(default_factory=list)
    partition: int = 0
    sources: list["Attempt"] = field(default_factory=list)
    is_backup: bool = False


class Scheduler:
    def __init__(
        self,
        weights: dict[int, float],
        homes: list[int],
        pinned: bool = False,
        backups: bool = True,
    ) -> None:
        """`homes` gives each partition's node, or zero for any. If `pinned`, no other will do."""
        self.running: list[Attempt] = []
        self.outputs: list[Attempt] = []  # the accepted map attempts
        self.results: dict[int, Attempt] = {}  # the accepted reduce attempt of each partition
        self.voided: list[Attempt] = []  # to stop or forget; the caller empties this
        self.unmapped = set(weights)
        self._weights, self._homes = weights, homes if weights else []
        self._pinned, self._backups = pinned, backups
        self._numbers = itertools.count(1)
        self._unstarted: dict[int, list[int]] | None = None
        self._lost: set[Attempt] = set()
        self._rates: dict[int, float] = {}  # weight per second, for one worker of a node
        self._reduce_times: deque[float] = deque(maxlen=64)
        self._resting_until: dict[int, float] = {}

    @property
    def is_done(self) -> bool:
        return not self.unmapped and len(self.results) == len(self._homes)

    @property
    def standing(self) -> int:
        """How many attempts are running or accepted."""
        return len(self.running) + len(self.outputs) + len(self.results)

    @property
    def phases(self) -> dict[str, tuple[int, int]]:
        mapped = len(self._weights) - len(self.unmapped)
        return {
            "map": (mapped, len(self._weights)),
            "reduce": (len(self.results), len(self._homes)),
        }

    @property
    def progress(self) -> tuple[str, int, int]:
        phase = "map" if self.unmapped else "reduce"
        return phase, *self.phases[phase]

    # Events

    def finished(self, attempt: Attempt, segments: list[int], seconds: float, now: float) -> None:
        if attempt not in self.running:
            return
        if attempt.phase == "map" and not segments:
            return self.failed(attempt, now)  # its node no longer held them
        self.running.remove(attempt)
        # Rivals are stopped at once, so whatever is still running never overlaps what is done.
        if attempt.phase == "map":
            attempt.segments = segments
            self.outputs.append(attempt)
            self.unmapped.difference_update(segments)
            self._rates[attempt.node] = self._weigh(segments) / max(seconds, 1e-4)
            self._void([a for a in self.running if not self.unmapped.issuperset(a.segments)])
        else:
            self.results[attempt.partition] = attempt
            self._reduce_times.append(now - attempt.began)
            self._void([a for a in self.running if a.partition == attempt.partition])

    def failed(self, attempt: Attempt, now: float) -> None:
        if attempt in self.running:
            self._void([attempt])
            self._resting_until[attempt.node] = now + _REST_S

    def output_lost(self, number: int) -> None:
        self._lost.update(output for output in self.outputs if output.number == number)

    def result_lost(self, attempt: Attempt) -> None:
        if self.results.get(attempt.partition) is attempt:
            self.voided.append(self.results.pop(attempt.partition))
            self._unstarted = None

    def _void(self, attempts: list[Attempt]) -> None:
        self.running = [attempt for attempt in self.running if attempt not in attempts]
        self.voided += attempts
        if attempts:
            self._unstarted = None

    def take_stock(self, nodes: Mapping[int, int]) -> None:
        """Give up what nodes that are gone were running, and what of theirs is still needed."""
        self._void([attempt for attempt in self.running if attempt.node not in nodes])
        self._lost.update(output for output in self.outputs if output.node not in nodes)
        # Reducers under way may have fetched a lost output already, so wait until one needs it.
        if self._lost and (self.unmapped or any(self._unstarted_partitions().values())):
            for output in [output for output in self.outputs if output in self._lost]:
                self.outputs.remove(output)
                self.voided.append(output)
                self.unmapped.update(output.segments)
            self._lost.clear()
            # A second run may emit other pairs, and every reducer must see the same one.
            self._void([attempt for attempt in self.running if attempt.phase == "reduce"])
            self.voided += self.results.values()
            self.results, self._unstarted = {}, None

    # Decisions

    def plan(self, nodes: Mapping[int, int], holders: Holders, now: float) -> list[Attempt]:
        """The attempts to start now, given each node's number of workers."""
        busy = Counter(attempt.node for attempt in self.running)
        free = {
            node: workers - busy[node]
            for node, workers in nodes.items()
            if workers > busy[node] and now >= self._resting_until.get(node, now)
        }
        before = len(self.running)
        if free and self.unmapped:
            self._plan_maps(nodes, free, holders, now)
            if self._backups and self._rates:
                self._back_up_maps(free, holders, now)
        elif free:
            self._plan_reduces(nodes, free, now)
        return self.running[before:]

    def _start(self, free: dict[int, int], attempt: Attempt) -> None:
        attempt.number = next(self._numbers)
        free[attempt.node] -= 1
        self.running.append(attempt)

    def _weigh(self, segments: list[int]) -> float:
        return sum(map(self._weights.__getitem__, segments))

    def _rate(self, node: int) -> float:
        return self._rates.get(node) or statistics.median(self._rates.values() or [1.0])

    def _batch(self, queue: list[int], weight: float) -> list[int]:
        """Take segments off the queue until they weigh that much."""
        batch = []
        while queue and (not batch or weight > 0):
            batch.append(queue.pop())
            weight -= self._weights[batch[-1]]
        return batch

    def _plan_maps(
        self, nodes: Mapping[int, int], free: dict[int, int], holders: Holders, now: float
    ) -> None:
        waiting = self.unmapped.difference(*(attempt.segments for attempt in self.running))
        if not waiting:
            return
        rates = {node: self._rate(node) for node in nodes}
        backlog_s = dict.fromkeys(nodes, 0.0)
        for attempt in self.running:
            expected_s = self._weigh(attempt.segments) / rates[attempt.node]
            # One that is overdue is expected to take as long again.
            backlog_s[attempt.node] += abs(expected_s - (now - attempt.began) * bool(self._rates))
        # Share out all that waits, each segment to the holder that would finish it first.
        queues: dict[int, list[int]] = {node: [] for node in nodes}
        for segment in sorted(waiting, key=self._weights.__getitem__, reverse=True):
            best, soonest_s, weight = 0, float("inf"), self._weights[segment]
            for node in holders[segment]:
                if node in nodes:
                    finish_s = backlog_s[node] / nodes[node] + weight / rates[node]
                    if finish_s < soonest_s:
                        best, soonest_s = node, finish_s
            if best:
                queues[best].append(segment)
                backlog_s[best] += weight / rates[best]
        for node in free:
            queue, share_s = queues[node][::-1], backlog_s[node] / nodes[node]
            while queue and free[node]:
                seconds = min(share_s, SLICE_S) if self._rates else share_s
                batch = self._batch(queue, seconds * rates[node] * 1.001)
                self._start(free, Attempt(0, node, "map", now, batch))

    def _back_up_maps(self, free: dict[int, int], holders: Holders, now: float) -> None:
        copies = Counter(segment for attempt in self.running for segment in attempt.segments)
        for straggler in [a for a in self.running if now - a.began > _STRAGGLER_S]:
            weights = [self._weights[segment] for segment in straggler.segments]
            for node in free:
                rate = self._rate(node)
                fair_s = min(sum(weights) / rate, SLICE_S + max(weights) / rate)
                if node == straggler.node or now - straggler.began < _STRAGGLER_FACTOR * fair_s:
                    continue
                queue = [s for s in straggler.segments if copies[s] == 1 and node in holders[s]]
                if queue and free[node]:
                    batch = self._batch(queue, SLICE_S * rate)
                    copies.update(batch)
                    self._start(free, Attempt(0, node, "map", now, batch, is_backup=True))

    def _unstarted_partitions(self) -> dict[int, list[int]]:
        """By home, the next one last. Worked out anew only after a setback."""
        if self._unstarted is None:
            taken = {attempt.partition for attempt in self.running if attempt.phase == "reduce"}
            self._unstarted = {}
            for partition in reversed(range(len(self._homes))):
                if partition not in self.results and partition not in taken:
                    self._unstarted.setdefault(self._homes[partition], []).append(partition)
        return self._unstarted

    def _plan_reduces(self, nodes: Mapping[int, int], free: dict[int, int], now: float) -> None:
        def start(node: int, partition: int, is_backup: bool) -> None:
            sources = list(self.outputs)
            self._start(free, Attempt(0, node, "reduce", now, [], partition, sources, is_backup))

        for home, queue in self._unstarted_partitions().items():
            while queue and free.get(
                node := home if home in nodes else max(free, key=free.__getitem__)
            ):
                start(node, queue.pop(), False)
        if not self._backups or self._pinned or not self._reduce_times or self._lost:
            return
        patience_s = max(_STRAGGLER_S, 2 * statistics.median(self._reduce_times))
        copies = Counter(attempt.partition for attempt in self.running)
        for straggler in [a for a in self.running if now - a.began > patience_s]:
            idle = [node for node in free if free[node] and node != straggler.node]
            if idle and copies[straggler.partition] == 1:
                start(idle[0], straggler.partition, True)
