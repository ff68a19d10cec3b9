"""One seeded run: a cluster under load and faults, then its recovery."""

import itertools
from collections import Counter

from gridnode.transport.errors import DataLostError

from .catalog import Commands
from .clients import Client, Session
from .expiry import Expiry
from .faults import Faults
from .fills import Fills
from .history import UNKNOWN, Event, is_linearizable
from .invariants import check_copies_agree, watch_invariants
from .jobs import Job
from .scans import Scans
from .truth import Truth
from .workers import RECORDS
from .world import MAX_DRIFT, Violation, World

# Each seed has few of them: fills and commands make many views, and a quiet catalog has its races.
_WORKLOADS = [Fills], [Scans], [Commands], [Expiry], [Fills, Scans], [], [Commands, Expiry]


def start_cluster(seed, trace):
    chooser = World(seed).random
    owners = chooser.choice([1, 2, 2, 2, 3, 0])
    world = World(seed, owners=owners, drift=MAX_DRIFT, trace=trace)
    watch_invariants(world)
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
    workloads = [kind(world) for kind in _WORKLOADS[seed % len(_WORKLOADS)]]
    histories = {f"k{index}": [] for index in range(4)}
    values = itertools.count(1)
    clients = [Client(world, histories, values) for _ in range(5)]
    faults, tally = Faults(world), world.tally

    truth, jobs = Truth(world), []

    def next_job():
        if faults.is_active:
            world.after(0.2, None, lambda: jobs.append(Job(truth, tally, next_job)))

    next_job()
    world.run(8)
    for client in [*clients, *workloads]:
        client.is_active = False
    if faults.end():
        view = world.settle()
        if view.absent:
            raise Violation(f"segments still wait for {view.absent}")
        tally += read_everything(world, histories)
        last = Job(truth, tally)
        if not world.run(60, lambda: all(job.outcome for job in [*jobs, last])):
            raise Violation("after the faults, a job hangs")
        if last.outcome != "exact" and not isinstance(last.outcome, DataLostError):
            raise Violation(f"after the faults, a job ends with {last.outcome!r}")
        for workload in workloads:
            workload.finish()
        check_copies_agree(world)
    else:
        tally["clusters that every member left"] += 1
    tally["operations"] += check_records(workloads, histories)
    tally["views"] = len(world.decided)
    return tally


def check_records(workloads, histories):
    """Returns how many operations had a known outcome."""
    for workload in workloads:
        workload.check()
    for key, history in histories.items():
        if not is_linearizable(history):
            raise Violation(f"the history of {key} is not linearizable")
    return sum(event.result is not UNKNOWN for events in histories.values() for event in events)


def read_everything(world, histories):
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
