"""One seeded run: a cluster under load and faults, then its recovery."""

import itertools
from collections import Counter

from gridnode.membership.catalog import Create
from gridnode.transport.errors import DataLostError

from .clients import Client, Session
from .fills import Fills, check_copies_agree
from .history import UNKNOWN, Event, is_linearizable
from .jobs import Job
from .truth import Truth
from .workers import RECORDS
from .world import MAX_DRIFT, NEVER_FOUND, Violation, World

MAX_NODES = 9


class Faults:
    def __init__(self, world):
        self.world, self.random = world, world.random
        self.is_active = True
        self.count = 0
        self._restarted = set()
        kinds = [self.crash, self.restart, self.join, self.leave, self.pause, self.create_cache]
        kinds += [self.split, self.cut_one_way, self.cut_pair, world.heal, world.heal]
        self._kinds = self.random.sample(kinds, self.random.randint(3, len(kinds)))
        self._mean_gap_s = self.random.choice([0.3, 0.8, 1.5])
        world.loss = self.random.choice([0, 0, 0.02, 0.1, 0.3])
        world.duplication = self.random.choice([0, 0.05, 0.2])
        world.delay_s = self.random.choice([0.001, 0.01, 0.04])
        self._next()

    def _next(self):
        self.world.after(self.random.expovariate(1 / self._mean_gap_s), None, self._strike)

    def _strike(self):
        if self.is_active and self.world.running():
            self.random.choice(self._kinds)()
            self.count += 1
            self._next()

    def _any(self):
        return self.random.choice(self.world.running())

    def _dispensable(self):
        node = self._any()
        others = [n for n in self.world.running() if n is not node and not n.standing.is_leaving]
        return node if any(other.standing.view for other in others) else None

    def crash(self):
        if node := self._dispensable():
            self.world.stop(node)

    def leave(self):
        if node := self._dispensable():
            self.world.log(f"{node} begins to leave")
            node.leave()

    def restart(self):
        for node in list(self.world.nodes.values()):
            if node.state == "crashed" and node.id not in self._restarted:
                self._restarted.add(node.id)
                self.world.restart(node, NEVER_FOUND)

    def join(self):
        if len(self.world.running()) < MAX_NODES:
            machine = self._any().machine if self.random.random() < 0.4 else None
            capacity = self.random.choice([1, 1, 1, 0, 2])
            self.world.start(machine=machine, initial_size=NEVER_FOUND, capacity=capacity)

    def pause(self):
        self.world.pause(self._any(), self.random.uniform(0.1, 4))

    def create_cache(self):
        node = self._any()
        self.world.after(0, node, node.submit, Create(f"c{self.count}"))

    def _sides(self):
        nodes = self.world.running()
        some = self.random.sample(nodes, self.random.randint(1, max(1, len(nodes) // 2)))
        return some, [node for node in nodes if node not in some]

    def split(self):
        self.world.cut(*self._sides())

    def cut_one_way(self):
        self.world.cut(*self.random.sample(self._sides(), 2), both_ways=False)

    def cut_pair(self):
        self.world.cut([self._any()], [self._any()])

    def end(self):
        """Mend the world. Returns False if every member left, which ends a cluster by design."""
        world = self.world
        self.is_active = False
        world.heal()
        world.loss = world.duplication = 0
        world.delay_s = 0.002
        self._keep_hosts_running()

        def latest():
            return max(world.decided.values(), key=lambda view: view.number)

        def has_live_member():
            return any(world.nodes[node].state == "running" for node in latest().ids)

        world.run(30, lambda: latest().ended or not has_live_member() or world.is_settled())
        if not latest().ended and not has_live_member():
            self._declare_dead(latest())
        if latest().ended or not has_live_member():
            return False
        world.run(30, lambda: latest().ended or (world.is_settled() and not latest().absent))
        return not latest().ended

    def _keep_hosts_running(self):
        """Only a node on the same host can vouch for a death."""
        for node in list(self.world.nodes.values()):
            attended = any(other.machine == node.machine for other in self.world.running())
            if node.state == "crashed" and not attended:
                self.world.restart(node, NEVER_FOUND)
        self.world.after(1, None, self._keep_hosts_running)

    def _declare_dead(self, view):
        self.world.run(8)
        for node in self.world.running():
            if node.standing.view and not node.standing.is_leaving:
                self.world.log(f"the operator declares {view.names(view.ids)} dead at {node}")
                names = [member.name for member in view.members]
                if obstacle := node.declare_dead(*names):
                    raise Violation(obstacle)
                return


def start_cluster(seed, trace):
    chooser = World(seed).random
    owners = chooser.choice([1, 2, 2, 2, 3, 0])
    world = World(seed, owners=owners, drift=MAX_DRIFT, trace=trace)
    size = chooser.choice([2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 8, 9])
    machines = chooser.choice([size, size, max(2, size // 2)])
    for index in range(size):
        world.start(machine=f"host{index % machines}", initial_size=size)
    world.settle()
    for node in world.running():
        node.never_found()
    session = Session(world)
    for number in RECORDS:
        session.do(world.running()[0], "put", number, number)
    return world


def run_grid(seed, trace=None):
    """Raises `Violation`, or returns counts of what happened."""
    world = start_cluster(seed, trace)
    histories = {f"k{index}": [] for index in range(4)}
    values = itertools.count(1)
    clients = [Client(world, histories, values) for _ in range(5)]
    faults, tally = Faults(world), Counter()
    fills = Fills(world, tally)
    fills.is_active = seed % 2 == 0  # they make many views, and a quiet catalog has its own races

    truth, jobs = Truth(world), []

    def next_job():
        if faults.is_active:
            world.after(0.2, None, lambda: jobs.append(Job(truth, tally, next_job)))

    next_job()
    world.run(8)
    for client in [*clients, fills]:
        client.is_active = False
    tally["faults"] = faults.count
    if faults.end():
        view = world.settle()
        if view.absent:
            raise Violation(f"segments still wait for {view.absent}")
        tally += _read_everything(world, histories)
        last = Job(truth, tally)
        if not world.run(60, lambda: all(job.outcome for job in [*jobs, last])):
            raise Violation("after the faults, a job hangs")
        if last.outcome != "exact" and not isinstance(last.outcome, DataLostError):
            raise Violation(f"after the faults, a job ends with {last.outcome!r}")
        fills.drive(world.running()[0], fills.scan)
        world.run(1)
        check_copies_agree(world)
    else:
        tally["clusters that every member left"] += 1
    for key, history in histories.items():
        if not is_linearizable(history):
            raise Violation(f"the history of {key} is not linearizable")
        tally["operations"] += sum(event.result is not UNKNOWN for event in history)
    tally["views"] = len(world.decided)
    return tally


def _read_everything(world, histories):
    tally, session = Counter(), Session(world)
    for key, history in histories.items():
        event = Event("get", world.time)
        try:
            event.result = session.do(world.random.choice(world.running()), "get", key)
        except DataLostError:  # `check_view` has made sure that every holder crashed
            tally["keys that died with all their owners"] += 1
        else:
            event.ended = world.time
            history.append(event)
    return tally
