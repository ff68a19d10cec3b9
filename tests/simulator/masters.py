"""Drives the shipped master on a simulated node, as `master/driver.py` does on a real one.

A job's fill is make-believe: a dict. `fills.py` has the real ones.
"""

import functools

from gridnode.mapreduce.fills import Staging
from gridnode.mapreduce.grid import SegmentSize
from gridnode.mapreduce.master import effects, events
from gridnode.mapreduce.master.job import JobMaster
from gridnode.mapreduce.messages.tasks import OutputLost, WorkerDied
from gridnode.membership.pins import Pin
from gridnode.node.operations import CountSegment, Request
from gridnode.transport.errors import GridError, LinkError
from gridnode.transport.wire.frames import Done

from .truth import can_reach
from .workers import Agent, await_view, grid_of

_STAGING = Staging("staging", 1, Pin(), 1)
_LATENCY_S = 0.005
_WATCH_S = 0.1


class MasterDriver:
    def __init__(self, node, job, tell_caller, on_end):
        """`on_end` gets the `JobDone`, or an error."""
        self.node, self.world = node, node.world
        self.stored = None  # what was committed
        self.workers_died = 0
        self._tell_caller, self._on_end = tell_caller, on_end
        self._grid = grid_of(node)
        self._master = JobMaster(job, self._grid.me, self._grid.patience_s, node.now())
        self._agents = {}  # by node
        self._requests = {}  # by attempt: the node, and the kind of event that its reply makes
        self._staged = {}
        self._timers = 0
        self._is_over = False
        self._soon(events.Began())
        self.world.after(0, None, self._watch)

    def _soon(self, event):
        self.world.after(0, self.node, self._handle, event)

    def _handle(self, event):
        if self._is_over:
            return
        try:
            for effect in self._master.handle(event, self.node.now()):
                self._perform(effect)
        except GridError as error:
            self._end(error)

    def _end(self, outcome):
        if not self._is_over:
            self._is_over = True
            self._on_end(outcome)

    def _perform(self, effect):
        match effect:
            case effects.AwaitView():
                await_view(self.node, lambda view: self._soon(events.CurrentView(view)), self._end)
            case effects.SetTimer(seconds):
                self._timers += 1
                self.world.after(seconds, self.node, self._tick, self._timers)
            case effects.CountEntries(_STAGING.cache):
                self._soon(events.EntriesCounted({0: SegmentSize(len(self._staged), 0)}))
            case effects.CountEntries():
                self._count(effect)
            case effects.RequireSegments(view, cache, segments):
                self._grid.check_segments(view, cache, segments)
            case effects.StartTask(node, order):
                self._request(node, order, self._run_task, events.TaskEnded)
            case effects.StartStaging(node, order):
                self._request(node, order, self._stage, events.OutputStaged)
            case effects.StopTask(attempt):
                self._requests.pop(attempt, None)
            case effects.TellNode(node, drop):
                if node in self._agents and self._reaches(node):
                    self._agents[node].outputs.pop(drop.attempt, None)
            case effects.TellCaller(message):
                self._tell_caller(message)
            case effects.ReleaseNodes():
                self._agents.clear()
                self._soon(events.NodesReleased([]))
            case effects.OpenFill() | effects.EmptyFill():
                self._staged = {}
                self._soon(events.FillReady(_STAGING))
            case effects.AskToCommit():
                self._soon(events.CommitAllowed())
            case effects.CommitResults():
                self.stored = self._staged
                self._soon(events.Committed())
            case effects.Succeed(outcome) | effects.Fail(outcome):
                self._end(outcome)
            case _:
                raise NotImplementedError(effect)

    def _tick(self, timer):
        if timer != self._timers:
            return  # a later one has replaced it
        try:
            event = events.Tick(self._grid.view())
        except GridError as error:
            event = events.CutOff(error)
        self._handle(event)

    def _count(self, count):
        def on_done(results):
            if isinstance(results, GridError):
                return self._soon(events.CountFailed(results))
            self._soon(
                events.EntriesCounted(
                    {s: SegmentSize(c.entries, c.size) for s, c in results.items()}
                )
            )

        segments = self.world.settings.layout_of(count.cache).segment_count
        operations = dict.fromkeys(count.segments, CountSegment(count.is_exact))
        self.node.submit(Request(count.cache, segments, operations, count.pin), on_done)

    # Links to the other nodes

    def _reaches(self, node):
        return can_reach(self.world, self.node, self.world.nodes[node])

    def _request(self, node, order, serve, as_event):
        request = self._requests[order.attempt] = node, as_event

        def reply(answer):
            if self._reaches(node):
                self.world.after(_LATENCY_S, self.node, on_reply, answer)
            else:
                self.world.after(_LATENCY_S, self.node, self._close_link, node)

        def on_reply(answer):
            if self._requests.get(order.attempt) is request:
                del self._requests[order.attempt]
                self.workers_died += isinstance(answer, WorkerDied)
                self._handle(as_event(order.attempt, answer))

        if self._reaches(node):
            target = self.world.nodes[node]
            self.world.after(_LATENCY_S, target, functools.partial(serve, target, order, reply))
        else:
            self.world.after(_LATENCY_S, self.node, self._close_link, node)

    def _close_link(self, node):
        """A job lives on a node only as long as the link from its master."""
        self._agents.pop(node, None)
        self._fail_requests_to(node, "the connection closed")

    def _fail_requests_to(self, node, why):
        for attempt, (asked, as_event) in list(self._requests.items()):
            if asked == node:
                del self._requests[attempt]
                self._soon(as_event(attempt, LinkError(why)))

    def _watch(self):
        if self._is_over:
            return
        if self.node.state != "running":
            return self._end(LinkError("the connection closed"))
        if self.node.paused_until <= self.world.time:
            for node in {node for node, _ in self._requests.values()}:
                if self.world.nodes[node].state != "running":
                    self._close_link(node)
                elif not self.node.standing.peers.can_hear(node):
                    self._fail_requests_to(node, "that node has gone silent")
        self.world.after(_WATCH_S, None, self._watch)

    # On the other nodes

    def _run_task(self, node, order, reply):
        if node.id not in self._agents:
            if order.plan is None:
                return reply(LinkError("this node has lost touch with the job"))
            self._agents[node.id] = Agent(node, order.plan, self._agents)
        self._agents[node.id].run(order, reply)

    def _stage(self, node, order, reply):
        agent = self._agents.get(node.id)
        if agent is None or order.attempt not in agent.outputs:
            return reply(OutputLost(order.attempt))
        self._staged.update(agent.outputs.pop(order.attempt))
        self.world.after(self.world.random.uniform(0, 0.3), node, reply, Done())
