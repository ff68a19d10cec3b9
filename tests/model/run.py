"""Rounds of one operation and one disturbance each, on three nodes."""

import contextlib
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from gridnode.node import NoClusterError
from gridnode.node.cli.operate import wait_for_nodes
from gridnode.node.client.dump import read_dump
from gridnode.transport.encoding.entry import keys_of, value_of
from harness.cluster import BRISK, Cluster
from harness.waiting import wait_until

from .caller import Caller, Failed
from .checker import fault_in
from .disturbances import DISTURBANCES
from .operations import KEYS, OPERATIONS, Given
from .steps import VARIABLE, Tripwire

NAMES = "ABC"
PAIRS = [
    (operation, disturbance)
    for operation in OPERATIONS
    for disturbance in DISTURBANCES
    if OPERATIONS[operation].kind in DISTURBANCES[disturbance].kinds
]


class Violation(AssertionError):
    pass


class Run:
    """The cluster, and the steps that each operation was seen to take."""

    def __init__(self, folder, sockets, is_persistent):
        self.wire, self.is_persistent = Path(sockets, "wire"), is_persistent
        # Few segments make a round quick, and these are still enough for three pages of a scan.
        self.cluster = Cluster(
            folder, jgroups=BRISK, cache={"segments": 96}, persistent=is_persistent
        )
        self.cluster.node_command = [sys.executable, "-P", "-m", "model.traced_node"]
        self.environment = {
            VARIABLE: str(self.wire),
            "GRIDNODE_CONFIG": str(self.cluster.config),
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }
        self.manager, self.addresses, self.steps = None, {}, {}

    def mend(self):
        """Start the nodes that are gone, and wait until all is safe."""
        for name in NAMES:
            if (
                name not in self.cluster.nodes
                or self.cluster.nodes[name].process.poll() is not None
            ):
                self.cluster.start(name, env=self.environment)
        wait_until(self._find_nodes, what="three safe nodes")

    def _find_nodes(self):
        with contextlib.suppress(NoClusterError):
            self.manager = self.manager or self.cluster.connect()
            members = wait_for_nodes(self.manager, len(NAMES), time.monotonic() + 30).members
            self.addresses = {member.name: member.address for member in members}
            return {m.pid for m in members} == {n.pid for n in self.cluster.nodes.values()}

    def cache(self, name):
        return self.manager.get_cache(None if name == "source" else name)

    def play(self, seed, operation, disturbance, aim=None):
        """Returns the round, whose aim may never have come."""
        if operation not in self.steps:
            self.steps[operation] = Round(self, seed, operation).play().seen
        random, steps = Random(seed), self.steps[operation]
        label = random.choice(sorted(steps))
        aim = aim or (label, random.randint(1, steps[label]))
        return Round(self, seed, operation, disturbance, aim).play()


class Round:
    def __init__(self, run, seed, operation, disturbance=None, aim=None):
        self.run, self.random = run, Random(f"round {seed}")
        self.title = f"seed {seed}: {operation}, with {disturbance} at {aim}"
        self.operation, self.disturbance = OPERATIONS[operation], DISTURBANCES.get(disturbance)
        self.given = Given(run.cluster.folder, self.random.randrange(10**9))
        self.master, self.other, _ = self.random.sample(list(run.cluster.nodes.values()), 3)
        self.victim = self.random.choice(self.operation.touches)
        self.must_fail = False
        self._names, self._aim = (operation, disturbance), aim

    def play(self):
        run, before = self.run, self._reset()
        is_awaited = self._names[1] == "cancel"
        address = run.addresses[self.master.name]
        self.caller = Caller(
            run.environment, address, self.operation.perform, self.given, is_awaited
        )
        with contextlib.closing(self.caller), Tripwire(run.wire, self._aim, self._strike) as wire:
            self.outcome = self.caller.outcome()
        self.seen, self.was_disturbed = wire.seen, wire.has_tripped
        self._settle()
        self.before, self.after = before, self._state()
        self._check(before, self.after)
        return self

    def _strike(self, pid, release):
        self.is_at_a_node = pid != self.caller.pid
        for node in self.run.cluster.nodes.values():
            if node.pid == pid and node is not self.master:
                self.other = node
        self.disturbance.strike(self, release)

    def _reset(self):
        output, value = self.given.folder / "output", self.random.randrange(10**9)
        shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
        state = {
            "source": {key: value + key for key in range(KEYS)},
            "target": {key: value - key for key in self.operation.target_keys},
        }
        for name, entries in (state | {"one": {0: 0}}).items():
            self.run.cache(name).clear()
            self.run.cache(name).put_all(entries)
        return state | {"output": None}

    def _settle(self):
        """Whatever the operation began must end by itself, and leave nothing behind."""
        run = self.run
        run.mend()
        with run.cluster.connect(run.addresses[self.master.name]) as manager:
            manager.get_cache("one").clear()  # behind all that the master was asked to do

            def is_tidy():
                return not any(
                    info.is_staging for info in manager.gateway.describe().caches.values()
                )

            wait_until(is_tidy, what=f"no staging cache, after {self.title}")

    def _state(self):
        state = {}
        for name in ("source", "target"):
            items = list(self.run.cache(name).items())
            state[name] = dict(items)
            if not len(items) == len(state[name]) == len(self.run.cache(name)):
                raise Violation(f"{self.title}: the length of {name} is not that of its items")
        return state | {"output": _output(self.given.folder / "output")}

    def _check(self, before, after):
        operation, disturbance = self.operation, self.disturbance if self.was_disturbed else None
        is_restart = self.was_disturbed and self._names[1] == "restart"
        explained = disturbance.explains(self._names[0], operation.kind) if disturbance else ()
        if is_restart and self.run.is_persistent:  # nothing is lost, but some may be awaited
            explained = {*explained, "UnavailableError"} - {"DataLostError"}
        fault = fault_in(
            self.outcome,
            after,
            before=before,
            kind=operation.kind,
            operate=lambda state: operation.model(state, self.given),
            disturb=lambda state: disturbance and disturbance.model(state, self),
            explained=explained,
            is_restart=is_restart and not self.run.is_persistent,
        )
        if self.must_fail and not isinstance(self.outcome, Failed):
            fault = "it was said to be cancelled, and yet succeeded"
        if fault:
            sizes = {name: entries and len(entries) for name, entries in after.items()}
            raise Violation(f"{self.title}: {fault}: {self.outcome!r:.500}, leaving {sizes}")


def _output(path):
    if path.is_dir():
        lines = [line for part in path.glob("part-*") for line in part.read_text().splitlines()]
        rows = dict(json.loads(line).values() for line in lines)
        return rows if (path / "_SUCCESS").exists() and len(rows) == len(lines) else {"bad": 0}
    if not path.exists():
        return None
    with path.open("rb") as file:
        batches = [(batch.keys, batch.payloads) for batch in read_dump(file, "it", 0)]
    return {
        key: value_of(record)
        for keys, records in batches
        for key, record in zip(keys_of(keys, records), records, strict=True)
    }


@contextlib.contextmanager
def started(folder, is_persistent=False):
    with tempfile.TemporaryDirectory() as sockets:  # as a socket's path must be short
        run = Run(folder, sockets, is_persistent)
        with run.cluster:
            run.mend()
            yield run


def rounds(run, count, seed, pairs=PAIRS, on_violation=None):
    """Every pair once, in a seeded order, before any comes again. Returns a tally."""
    random, tally, queue = Random(seed), Counter(), []
    for _ in range(4 * count):
        if tally["disturbances"] >= count:
            break
        queue = queue or random.sample(pairs, len(pairs))
        try:
            round_ = run.play(random.randrange(10**6), *queue[-1])
        except Violation as violation:
            if on_violation is None:
                raise
            on_violation(violation)
            tally.update(["disturbances", "violations"])
            queue.pop()
            continue
        if round_.was_disturbed:
            ending = round_.outcome.kind if isinstance(round_.outcome, Failed) else "success"
            tally.update(["disturbances", f"{queue.pop()[1]}: {ending}"])
    return tally
