"""The work of one stage: what is done, what runs, and where the rest should.

The unit that counts is a segment, a split or a partition. An attempt at a source takes several, and
hands in those that it finished within a slice of time, as one output: few outputs combine well, and
little is lost in a failure. An output is accepted only whole, and only if no unit of it is done.
"""

import statistics
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..messages.status import PhaseProgress
from ..messages.tasks import SLICE_S

_STRAGGLER_S = 2.0  # nothing younger than this is raced
_STRAGGLER_FACTOR = 1.5
_ROUNDING_MARGIN = 1.001  # so that a node's last segment is not left over for another round

Holders = Mapping[int, Sequence[int]]  # by segment: the nodes that can map it
Workers = Mapping[int, int]  # how many each node has


@dataclass(eq=False)
class Attempt:
    number: int
    node: int
    stage: int
    began: float
    units: list[int]
    inputs: list[list["Attempt"]]  # the outputs that it reads, for each of its stage's exchanges
    is_speculative: bool = False


class Round(NamedTuple):
    """What a stage has to start attempts with."""

    nodes: Workers
    free: dict[int, int]  # the workers that are left
    holders: Holders
    now: float
    start: Callable[[int, list[int], bool], None]  # a node, units, and whether it is speculative


class StageWork(ABC):
    """Its public attributes are for reading."""

    def __init__(self, units: Iterable[int], inputs: list[list[int]]) -> None:
        """`inputs` has the stages of each exchange that it reads."""
        self.inputs = inputs
        self.undone = set(units)
        self.running: list[Attempt] = []
        self.outputs: list[Attempt] = []  # the attempts that count
        self._total = len(self.undone)

    @property
    def progress(self) -> PhaseProgress:
        return PhaseProgress(self._total - len(self.undone), self._total)

    @property
    def waiting(self) -> set[int]:
        return self.undone.difference(*(attempt.units for attempt in self.running))

    def outputs_in_order(self) -> list[Attempt]:
        return self.outputs.copy()

    def accept(self, attempt: Attempt, seconds: float, now: float) -> list[Attempt]:
        """Returns its rivals, which must be voided."""
        assert attempt.units and self.undone.issuperset(attempt.units), "a unit would count twice"
        self.running.remove(attempt)
        self.outputs.append(attempt)
        self.undone.difference_update(attempt.units)
        return [other for other in self.running if not self.undone.issuperset(other.units)]

    def void(self, attempt: Attempt) -> None:
        if attempt in self.running:
            self.running.remove(attempt)
        else:
            self.outputs.remove(attempt)
            self.undone.update(attempt.units)

    @abstractmethod
    def plan(self, round_: Round) -> None: ...

    @abstractmethod
    def speculate(self, round_: Round) -> None: ...


class SourceWork(StageWork):
    """Of a stage that reads segments. Splits are treated as those are."""

    def __init__(self, weights: dict[int, float], inputs: list[list[int]]) -> None:
        super().__init__(weights, inputs)
        self._weights = weights
        self._rates: dict[int, float] = {}  # weight per second, for one worker of a node

    def accept(self, attempt: Attempt, seconds: float, now: float) -> list[Attempt]:
        self._rates[attempt.node] = self._weigh(attempt.units) / max(seconds, 1e-4)
        return super().accept(attempt, seconds, now)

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

    def plan(self, round_: Round) -> None:
        nodes, free, holders, now, start = round_
        if not (waiting := self.waiting):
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
                start(node, self._take(queue, share_s * rates[node] * _ROUNDING_MARGIN), False)

    def _backlogs(self, rates: dict[int, float], now: float) -> dict[int, float]:
        """The seconds of work that each node has left of what it is running."""
        backlog_s = dict.fromkeys(rates, 0.0)
        for attempt in self.running:
            expected_s = self._weigh(attempt.units) / rates[attempt.node]
            spent_s = now - attempt.began if self._rates else 0.0
            # One that is overdue is expected to take as long again.
            backlog_s[attempt.node] += abs(expected_s - spent_s)
        return backlog_s

    def speculate(self, round_: Round) -> None:
        _, free, holders, now, start = round_
        if not self._rates:
            return
        copies = Counter(segment for attempt in self.running for segment in attempt.units)
        for straggler in [a for a in self.running if now - a.began > _STRAGGLER_S]:
            weights = [self._weights[segment] for segment in straggler.units]
            for node in free:
                rate = self._rate(node)
                fair_s = min(sum(weights) / rate, SLICE_S + max(weights) / rate)
                if node == straggler.node or now - straggler.began < _STRAGGLER_FACTOR * fair_s:
                    continue
                queue = [s for s in straggler.units if copies[s] == 1 and node in holders[s]]
                if queue and free[node]:
                    segments = self._take(queue, SLICE_S * rate)
                    copies.update(segments)
                    start(node, segments, True)


class PartitionWork(StageWork):
    def __init__(self, homes: list[int], inputs: list[list[int]], stays_home: bool = False) -> None:
        """`homes` has each partition's node, or zero for any.

        With `stays_home`, no speculative attempt takes a partition elsewhere.
        """
        super().__init__(range(len(homes)), inputs)
        self._homes, self._stays_home = homes, stays_home
        self._unstarted: dict[int, list[int]] | None = None
        self._times: deque[float] = deque(maxlen=64)

    def outputs_in_order(self) -> list[Attempt]:
        return sorted(self.outputs, key=lambda attempt: attempt.units)

    def accept(self, attempt: Attempt, seconds: float, now: float) -> list[Attempt]:
        self._times.append(now - attempt.began)
        return super().accept(attempt, seconds, now)

    def void(self, attempt: Attempt) -> None:
        super().void(attempt)
        self._unstarted = None

    def _unstarted_partitions(self) -> dict[int, list[int]]:
        """By home, the next one last. Worked out anew only after a setback."""
        if self._unstarted is None:
            self._unstarted = {}
            for partition in sorted(self.waiting, reverse=True):
                self._unstarted.setdefault(self._homes[partition], []).append(partition)
        return self._unstarted

    def plan(self, round_: Round) -> None:
        nodes, free, _, _, start = round_
        for home, queue in self._unstarted_partitions().items():
            while queue:
                node = home if home in nodes else max(free, key=free.__getitem__)
                if not free.get(node):
                    break
                start(node, [queue.pop()], False)

    def speculate(self, round_: Round) -> None:
        _, free, _, now, start = round_
        if self._stays_home or not self._times:
            return
        patience_s = max(_STRAGGLER_S, 2 * statistics.median(self._times))
        copies = Counter(attempt.units[0] for attempt in self.running)
        for straggler in [a for a in self.running if now - a.began > patience_s]:
            idle = [node for node in free if free[node] and node != straggler.node]
            if idle and copies[straggler.units[0]] == 1:
                start(idle[0], straggler.units, True)
