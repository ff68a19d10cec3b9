"""Jobs in the simulator: the shipped scheduler and input code, with make-believe workers.

Each record emits its number under a random key, so a result that mixes two attempts of one
segment, or misses one, cannot equal the plain list of all numbers.
"""

from collections import defaultdict
from types import SimpleNamespace

from gridnode.mapreduce.agent.feeds import read_segments
from gridnode.mapreduce.master.scheduler import Scheduler
from gridnode.mapreduce.spec import FromCache, JobSpec, Pins
from gridnode.membership.pins import Pin
from gridnode.node.daemon.grid import NodeGrid
from gridnode.node.operations import Count, Request
from gridnode.node.requests.availability import segment_error
from gridnode.transport.encoding.entry import version_of
from gridnode.transport.errors import GridError

from .world import Violation

INPUT = "default"
FIRST_RECORD = 10**9  # above every value that the clients write
RECORDS = range(FIRST_RECORD, FIRST_RECORD + 24)
_PLAN_S = 0.1


class Job:
    """Ends with `outcome` set to "exact", or to the error that a caller would get."""

    def __init__(self, world, on_end):
        self.world, self.random, self._on_end = world, world.random, on_end
        self.master = self.random.choice(world.running())
        self.outcome = None
        self._scheduler = None
        self._outputs, self._results = {}, {}
        self._segments = world.settings.layout_of(INPUT).segments
        self._partitions = self.random.randint(1, 5)
        self._counts = {}
        operations = dict.fromkeys(range(self._segments), Count())
        self._pin = Pin()
        request = Request(INPUT, self._segments, operations, self._pin)
        world.after(0, self.master, self.master.submit, request, self._on_counts)
        self._watch()

    def _watch(self):
        if self.outcome is None and self.master.state != "running":
            self._end(GridError("the master is gone"))
        elif self.outcome is None:
            self.world.after(0.3, None, self._watch)

    def _end(self, outcome):
        if self.outcome is None:
            self.world.log(f"job at {self.master}: {outcome!r}")
            self.outcome = outcome
            self._on_end(outcome)

    def _on_counts(self, results, is_last=True):
        if isinstance(results, GridError):
            return self._end(results)
        self._counts.update(results)
        if is_last:
            view = self.master.standing.view
            job = JobSpec(
                input=FromCache(INPUT), pins=Pins(self._pin.lineage, {INPUT: self._pin.filling})
            )
            self._plan = SimpleNamespace(job=job, view=view.number)
            homes = [self.random.choice([0, *view.ids]) for _ in range(self._partitions)]
            self._scheduler = Scheduler(
                {s: c.entries for s, c in self._counts.items() if c.entries}, homes
            )
            self.world.after(0, self.master, self._tick)

    def _tick(self):
        self._schedule()
        if self.outcome is None:
            self.world.after(_PLAN_S, self.master, self._tick)

    def _schedule(self):
        scheduler, view = self._scheduler, self.master.standing.joined
        if self.outcome is not None:
            return
        if scheduler.is_done:
            return self._check()
        if self.master.core.is_cut_off(self.master.now()):
            return self._end(GridError("no quorum"))
        if view is None:
            return
        workers = dict.fromkeys(view.ids, 2)
        for attempt in scheduler.reconcile(workers):
            self._outputs.pop(attempt, None)
        if error := segment_error(view, INPUT, scheduler.unmapped):
            return self._end(error)
        for attempt in scheduler.plan(workers, view.placement.holders, self.master.now()):
            self.world.after(self.random.uniform(0, 0.02), None, self._run, attempt)

    def _reaches(self, a, b):
        pairs = {(a.machine, b.machine), (b.machine, a.machine)}
        return a.state == b.state == "running" and self.world.blocked.isdisjoint(pairs)

    def _run(self, attempt):
        node = self.world.nodes[attempt.node]
        straggles = self.random.random() < 0.04
        seconds = self.random.uniform(2, 6) if straggles else self.random.uniform(0.01, 0.3)
        if not self._reaches(self.master, node) or self.random.random() < 0.05:
            outcome = "failed", None
        elif attempt.phase == "map":
            outcome = "done", self._map(attempt, node)
        else:
            outcome = self._reduce(attempt, node)
        self.world.after(seconds, self.master, self._report, attempt, node, seconds, *outcome)

    def _map(self, attempt, node):
        view = node.standing.joined
        if view is None or view.number < self._plan.view:
            return []
        awaitable = SimpleNamespace(me=node.standing.me, patience_s=0, joined_view=lambda: view)
        grid = NodeGrid(node.core, awaitable, None, None)
        pairs, done = [], []
        try:
            for segment, entries in read_segments(grid, self._plan.job, attempt.segments, None):
                numbers = [n for n in map(version_of, entries.records) if n >= FIRST_RECORD]
                pairs += [(self.random.randrange(20), number) for number in numbers]
                done.append(segment)
                if self.random.random() < 0.3:
                    break  # its slice of time is up
        except GridError:
            return []
        self._outputs[attempt] = pairs
        return done

    def _reduce(self, attempt, node):
        groups = defaultdict(list)
        for source in attempt.sources:
            if source not in self._outputs or not self._reaches(
                node, self.world.nodes[source.node]
            ):
                return "lost", source.number
            for key, number in self._outputs[source]:
                if key % self._partitions == attempt.partition:
                    groups[key].append(number)
        self._results[attempt] = groups
        return "done", []

    def _report(self, attempt, node, seconds, kind, detail):
        scheduler, now = self._scheduler, self.master.now()
        if attempt not in scheduler.running:
            return
        if (
            kind == "done"
            and (detail or attempt.phase == "reduce")
            and self._reaches(self.master, node)
        ):
            scheduler.finished(attempt, detail, seconds, now)
        else:
            if kind == "lost":
                scheduler.output_lost(detail)
            scheduler.failed(attempt, now)
        self._schedule()

    def _check(self):
        parts = [self._results[attempt] for attempt in self._scheduler.results]
        numbers = sorted(n for groups in parts for values in groups.values() for n in values)
        if numbers != list(RECORDS):
            raise Violation(f"a job gave {[n - FIRST_RECORD for n in numbers]}")
        self._end("exact")
