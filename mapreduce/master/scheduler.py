"""Decides what runs where, and which attempts count. Events go in, attempts come out; no I/O.

The unit that counts is the segment. A map attempt takes several of them and hands in those that it
finished within a slice of time, as one output: few outputs combine well, and little is lost in a
failure. An output is accepted only whole, and only if none of its segments is done already.

In a job over files, splits take the place of segments.
"""

import itertools
import statistics
from collections import Counter, deque
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal

from ..messages.status import PhaseProgress
from ..messages.tasks import SLICE_S

_STRAGGLER_S = 2.0  # nothing younger than this is raced
_STRAGGLER_FACTOR = 1.5
_REST_S = 0.1  # for a node on which a task has failed
_ROUNDING_MARGIN = 1.001  # so that a node's last segment is not left over for another round

Holders = Mapping[int, Sequence[int]]  # by segment: the nodes that can map it
Workers = Mapping[int, int]  # how many each node has


@dataclass(eq=False)
class Attempt:
    number: int
    node: int
    phase: Literal["map", "reduce"]
    began: float
    segments: list[int] = field(default_factory=list)
    partition: int = 0
    map_outputs: list["Attempt"] = field(
        default_factory=list
    )  # the map outputs that a reducer reads
    is_speculative: bool = False


class Scheduler:
    def __init__(
        self,
        weights: dict[int, float],
        homes: list[int],
        stays_home: bool = False,
        speculates: bool = True,
    ) -> None:
        """`homes` has each partition's node, or zero for any.

        With `stays_home`, no speculative attempt reduces a partition elsewhere.
        """
        self._weights = weights
        self._homes = homes if weights else []
        self._stays_home, self._speculates = stays_home, speculates
        self._unmapped = set(weights)
        self._running: list[Attempt] = []
        self._outputs: list[Attempt] = []
        self._results: dict[int, Attempt] = {}  # by partition
        self._lost: set[Attempt] = set()  # outputs that still count, but cannot be fetched
        self._numbers = itertools.count(1)
        self._unstarted: dict[int, list[int]] | None = None
        self._rates: dict[int, float] = {}  # weight per second, for one worker of a node
        self._reduce_times: deque[float] = deque(maxlen=64)
        self._resting_until: dict[int, float] = {}

    # Questions

    @property
    def is_done(self) -> bool:
        return not self._unmapped and len(self._results) == len(self._homes)

    @property
    def unmapped(self) -> Set[int]:
        return self._unmapped

    @property
    def running(self) -> Sequence[Attempt]:
        return self._running

    @property
    def outputs(self) -> Sequence[Attempt]:
        """The map attempts that count."""
        return self._outputs

    @property
    def results(self) -> Sequence[Attempt]:
        """The reduce attempts that count, in the order of their partitions."""
        return [self._results[partition] for partition in sorted(self._results)]

    @property
    def phases(self) -> dict[str, PhaseProgress]:
        mapped = len(self._weights) - len(self._unmapped)
        return {
            "map": PhaseProgress(mapped, len(self._weights)),
            "reduce": PhaseProgress(len(self._results), len(self._homes)),
        }

    @property
    def progress(self) -> tuple[str, int, int]:
        phase = "map" if self._unmapped else "reduce"
        done, total = self.phases[phase]
        return phase, done, total

    def running_attempt(self, number: int) -> Attempt | None:
        return next((attempt for attempt in self._running if attempt.number == number), None)

    # Events. Those that void attempts return them: they are to be stopped, and forgotten.

    def finished(
        self, attempt: Attempt, segments: list[int], seconds: float, now: float
    ) -> list[Attempt]:
        """Its rivals are voided at once, so what is running never overlaps what is done."""
        self._running.remove(attempt)
        if attempt.phase == "map":
            assert segments and self._unmapped.issuperset(segments), "a segment would count twice"
            attempt.segments = segments
            self._outputs.append(attempt)
            self._unmapped.difference_update(segments)
            self._rates[attempt.node] = self._weigh(segments) / max(seconds, 1e-4)
            rivals = [a for a in self._running if not self._unmapped.issuperset(a.segments)]
        else:
            assert attempt.partition not in self._results, "a partition would count twice"
            assert attempt.map_outputs == self._outputs, "reducers would see different map outputs"
            self._results[attempt.partition] = attempt
            self._reduce_times.append(now - attempt.began)
            rivals = [a for a in self._running if a.partition == attempt.partition]
        return self._void_running(rivals)

    def failed(self, attempt: Attempt, now: float) -> list[Attempt]:
        assert attempt in self._running
        self._resting_until[attempt.node] = now + _REST_S
        return self._void_running([attempt])

    def output_lost(self, number: int) -> None:
        """It is voided by the next `reconcile`, if it is still needed."""
        self._lost.update(output for output in self._outputs if output.number == number)

    def results_lost(self, numbers: Collection[int]) -> list[Attempt]:
        lost = [attempt for attempt in self._results.values() if attempt.number in numbers]
        for attempt in lost:
            del self._results[attempt.partition]
        self._unstarted = None
        return lost

    def reconcile(self, nodes: Collection[int]) -> list[Attempt]:
        """Give up what nodes that are gone were running, and what of theirs is still needed."""
        voided = self._void_running([a for a in self._running if a.node not in nodes])
        self._lost.update(output for output in self._outputs if output.node not in nodes)
        # Reducers under way may have fetched a lost output already, so wait until one needs it.
        if self._lost and (self._unmapped or any(self._unstarted_partitions().values())):
            voided += self._void_lost_outputs()
            # A second run may emit other pairs, and every reducer must see the same one.
            voided += self._void_running([a for a in self._running if a.phase == "reduce"])
            voided += self._void_results()
        return voided

    def _void_running(self, attempts: list[Attempt]) -> list[Attempt]:
        if attempts:
            self._running = [attempt for attempt in self._running if attempt not in attempts]
            self._unstarted = None
        return attempts

    def _void_lost_outputs(self) -> list[Attempt]:
        lost = [output for output in self._outputs if output in self._lost]
        for output in lost:
            self._outputs.remove(output)
            self._unmapped.update(output.segments)
        self._lost.clear()
        return lost

    def _void_results(self) -> list[Attempt]:
        return self.results_lost({attempt.number for attempt in self._results.values()})

    # Decisions

    def plan(self, nodes: Workers, holders: Holders, now: float) -> list[Attempt]:
        """The attempts to start now."""
        busy = Counter(attempt.node for attempt in self._running)
        free = {
            node: workers - busy[node]
            for node, workers in nodes.items()
            if workers > busy[node] and now >= self._resting_until.get(node, now)
        }
        if not free:
            return []
        before = len(self._running)
        if self._unmapped:
            self._plan_maps(nodes, free, holders, now)
            if self._speculates and self._rates:
                self._speculate_on_maps(free, holders, now)
        else:
            self._plan_reduces(nodes, free, now)
            # A rival would need every output, and the straggler may have the lost ones already.
            if self._speculates and self._reduce_times and not self._stays_home and not self._lost:
                self._speculate_on_reduces(free, now)
        return self._running[before:]

    def _weigh(self, segments: list[int]) -> float:
        return sum(self._weights[segment] for segment in segments)

    def _rate(self, node: int) -> float:
        """A node that has finished nothing yet is taken to be like the others."""
        return self._rates.get(node) or statistics.median(self._rates.values() or [1.0])

    def _take(self, queue: list[int], weight: float) -> list[int]:
        """At least one segment off the queue's end, and more until they weigh that much."""
        taken = []
        while queue and (not taken or weight > 0):
            taken.append(queue.pop())
            weight -= self._weights[taken[-1]]
        return taken

    def _plan_maps(
        self, nodes: Workers, free: dict[int, int], holders: Holders, now: float
    ) -> None:
        waiting = self._unmapped.difference(*(attempt.segments for attempt in self._running))
        if not waiting:
            return
        rates = {node: self._rate(node) for node in nodes}
        backlog_s = self._backlogs(rates, now)
        # Share out all that waits, each segment to the holder that would finish it first.
        queues: dict[int, list[int]] = {node: [] for node in nodes}
        for segment in sorted(waiting, key=self._weights.__getitem__, reverse=True):
            weight = self._weights[segment]
            best, soonest_s = 0, float("inf")
            for node in holders[segment]:
                if node in nodes:
                    finish_s = backlog_s[node] / nodes[node] + weight / rates[node]
                    if finish_s < soonest_s:
                        best, soonest_s = node, finish_s
            if best:
                queues[best].append(segment)
                backlog_s[best] += weight / rates[best]
        for node in free:
            queue = queues[node][::-1]  # the heaviest is taken first
            share_s = backlog_s[node] / nodes[node]
            if self._rates:  # until then, the rates are not in seconds
                share_s = min(share_s, SLICE_S)
            while queue and free[node]:
                segments = self._take(queue, share_s * rates[node] * _ROUNDING_MARGIN)
                self._start_map(free, node, segments, now)

    def _backlogs(self, rates: dict[int, float], now: float) -> dict[int, float]:
        """The seconds of work that each node has left of what it is running."""
        backlog_s = dict.fromkeys(rates, 0.0)
        for attempt in self._running:
            expected_s = self._weigh(attempt.segments) / rates[attempt.node]
            spent_s = now - attempt.began if self._rates else 0.0
            # One that is overdue is expected to take as long again.
            backlog_s[attempt.node] += abs(expected_s - spent_s)
        return backlog_s

    def _speculate_on_maps(self, free: dict[int, int], holders: Holders, now: float) -> None:
        copies = Counter(segment for attempt in self._running for segment in attempt.segments)
        for straggler in [a for a in self._running if now - a.began > _STRAGGLER_S]:
            weights = [self._weights[segment] for segment in straggler.segments]
            for node in free:
                rate = self._rate(node)
                fair_s = min(sum(weights) / rate, SLICE_S + max(weights) / rate)
                if node == straggler.node or now - straggler.began < _STRAGGLER_FACTOR * fair_s:
                    continue
                queue = [s for s in straggler.segments if copies[s] == 1 and node in holders[s]]
                if queue and free[node]:
                    segments = self._take(queue, SLICE_S * rate)
                    copies.update(segments)
                    self._start_map(free, node, segments, now, is_speculative=True)

    def _unstarted_partitions(self) -> dict[int, list[int]]:
        """By home, the next one last. Worked out anew only after a setback."""
        if self._unstarted is None:
            taken = {attempt.partition for attempt in self._running if attempt.phase == "reduce"}
            self._unstarted = {}
            for partition in reversed(range(len(self._homes))):
                if partition not in self._results and partition not in taken:
                    self._unstarted.setdefault(self._homes[partition], []).append(partition)
        return self._unstarted

    def _plan_reduces(self, nodes: Workers, free: dict[int, int], now: float) -> None:
        for home, queue in self._unstarted_partitions().items():
            while queue:
                node = home if home in nodes else max(free, key=free.__getitem__)
                if not free.get(node):
                    break
                self._start_reduce(free, node, queue.pop(), now)

    def _speculate_on_reduces(self, free: dict[int, int], now: float) -> None:
        patience_s = max(_STRAGGLER_S, 2 * statistics.median(self._reduce_times))
        copies = Counter(attempt.partition for attempt in self._running)
        for straggler in [a for a in self._running if now - a.began > patience_s]:
            idle = [node for node in free if free[node] and node != straggler.node]
            if idle and copies[straggler.partition] == 1:
                self._start_reduce(free, idle[0], straggler.partition, now, is_speculative=True)

    def _start_map(
        self,
        free: dict[int, int],
        node: int,
        segments: list[int],
        now: float,
        is_speculative: bool = False,
    ) -> None:
        number = next(self._numbers)
        self._start(
            free, Attempt(number, node, "map", now, segments, is_speculative=is_speculative)
        )

    def _start_reduce(
        self,
        free: dict[int, int],
        node: int,
        partition: int,
        now: float,
        is_speculative: bool = False,
    ) -> None:
        assert not self._unmapped, "a reducer would miss some of the input"
        number, map_outputs = next(self._numbers), list(self._outputs)
        self._start(
            free, Attempt(number, node, "reduce", now, [], partition, map_outputs, is_speculative)
        )

    def _start(self, free: dict[int, int], attempt: Attempt) -> None:
        assert free[attempt.node] > 0
        free[attempt.node] -= 1
        self._running.append(attempt)
