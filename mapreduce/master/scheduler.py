"""Decides what runs where, and which attempts count. Events go in, attempts come out; no I/O.

A stage starts once all that it reads is done. A second run of a task may give other output, so when
one output is made anew, all that was made from its stage is too.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from .stages import Attempt, Holders, Round, StageWork, Workers

_REST_S = 0.1  # for a node on which a task has failed


class Scheduler:
    def __init__(self, stages: Sequence[StageWork], speculates: bool = True) -> None:
        """Each stage comes after those that it reads."""
        self.stages, self._speculates = stages, speculates
        self._consumers: list[list[int]] = [[] for _ in stages]
        for number, stage in enumerate(stages):
            for earlier in itertools.chain(*stage.inputs):
                self._consumers[earlier].append(number)
        self._lost: set[Attempt] = set()  # outputs that still count, but cannot be fetched
        self._numbers = itertools.count(1)
        self._resting_until: dict[int, float] = {}

    # Questions

    @property
    def is_done(self) -> bool:
        return not any(stage.undone for stage in self.stages)

    @property
    def running(self) -> list[Attempt]:
        return [attempt for stage in self.stages for attempt in stage.running]

    @property
    def outputs(self) -> list[Attempt]:
        """All the attempts that count."""
        return [attempt for stage in self.stages for attempt in stage.outputs]

    @property
    def results(self) -> list[Attempt]:
        """Those of the final stages, in the order of their partitions."""
        final = [stage for number, stage in enumerate(self.stages) if not self._consumers[number]]
        return [attempt for stage in final for attempt in stage.outputs_in_order()]

    def running_attempt(self, number: int) -> Attempt | None:
        return next((attempt for attempt in self.running if attempt.number == number), None)

    def ready_stages(self) -> list[int]:
        """Those with work left, and none left upstream."""
        ready, unfinished = [], set[int]()
        for number, stage in enumerate(self.stages):
            if not unfinished.isdisjoint(itertools.chain(*stage.inputs)):
                unfinished.add(number)
            elif stage.undone:
                unfinished.add(number)
                ready.append(number)
        return ready

    def _inputs_of(self, stage: StageWork) -> list[list[Attempt]]:
        return [
            [output for earlier in exchange for output in self.stages[earlier].outputs_in_order()]
            for exchange in stage.inputs
        ]

    # Events. Those that void attempts return them: they are to be stopped, and forgotten.

    def finished(
        self, attempt: Attempt, units: list[int], seconds: float, now: float
    ) -> list[Attempt]:
        """Its rivals are voided at once, so what is running never overlaps what is done."""
        stage, attempt.units = self.stages[attempt.stage], units
        assert attempt.inputs == self._inputs_of(stage), "tasks would see different outputs"
        return self._void(stage.accept(attempt, seconds, now))

    def failed(self, attempt: Attempt, now: float) -> list[Attempt]:
        assert attempt in self.running
        self._resting_until[attempt.node] = now + _REST_S
        return self._void([attempt])

    def output_lost(self, number: int) -> None:
        """It is voided by the next `reconcile`, if it is still needed."""
        self._lost.update(output for output in self.outputs if output.number == number)

    def results_lost(self, numbers: Collection[int]) -> list[Attempt]:
        return self._void([attempt for attempt in self.results if attempt.number in numbers])

    def reconcile(self, nodes: Collection[int]) -> list[Attempt]:
        """Give up what nodes that are gone were running, and what of theirs is still needed."""
        voided = self._void([attempt for attempt in self.running if attempt.node not in nodes])
        self._lost.update(output for output in self.outputs if output.node not in nodes)
        while (number := self._stage_to_mend()) is not None:
            voided += self._void([a for a in self.stages[number].outputs if a in self._lost])
            voided += self._void_after(number)
        return voided

    def _stage_to_mend(self) -> int | None:
        """Tasks under way may have fetched a lost output already, so wait until one needs it."""
        for number in sorted({output.stage for output in self._lost}):
            if any(self.stages[consumer].waiting for consumer in self._consumers[number]):
                return number
        return None

    def _void_after(self, first: int) -> list[Attempt]:
        voided, later = [], set(self._consumers[first])
        for number, stage in enumerate(self.stages):
            if number in later:
                voided += self._void([*stage.running, *stage.outputs_in_order()])
                later.update(self._consumers[number])
        return voided

    def _void(self, attempts: list[Attempt]) -> list[Attempt]:
        for attempt in attempts:
            self.stages[attempt.stage].void(attempt)
            self._lost.discard(attempt)
        return attempts

    # Decisions

    def plan(self, nodes: Workers, holders: Mapping[int, Holders], now: float) -> list[Attempt]:
        """The attempts to start now. `holders` are by stage, for those that have a source."""
        busy = Counter(attempt.node for attempt in self.running)
        free = {
            node: workers - busy[node]
            for node, workers in nodes.items()
            if workers > busy[node] and now >= self._resting_until.get(node, now)
        }
        started: list[Attempt] = []

        def start(number: int, node: int, units: list[int], is_speculative: bool) -> None:
            assert free[node] > 0
            free[node] -= 1
            stage = self.stages[number]
            inputs = self._inputs_of(stage)
            attempt = Attempt(next(self._numbers), node, number, now, units, inputs, is_speculative)
            stage.running.append(attempt)
            started.append(attempt)

        rounds = {
            n: Round(nodes, free, holders.get(n, {}), now, functools.partial(start, n))
            for n in (self.ready_stages() if free else ())
        }
        for number, round_ in rounds.items():
            self.stages[number].plan(round_)
        for number, round_ in rounds.items():
            # A rival would need every output, and the straggler may have the lost ones already.
            lacks_input = any(number in self._consumers[output.stage] for output in self._lost)
            if self._speculates and not lacks_input:
                self.stages[number].speculate(round_)
        return started
