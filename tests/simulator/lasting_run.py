"""A run with one fault that is never mended, which the rest of the cluster must get over.

After a bound, every operation through an unharmed node must succeed at once, if its key had an
unharmed holder. So must a command, unless most disks are full.
"""

from gridnode.membership.catalog import Create
from gridnode.transport.errors import DiskFullError

from .invariants import watch_invariants
from .workload import Workload, is_error
from .world import MAX_DRIFT, Violation, World

_KEYS = range(12)
# To suspect takes 1.3 s, to be sure of who is to blame 0.6 s, and to outwait a lease 1.1 s.
_RECOVERY_S = 4.0
_OPERATION_S = 1.5
_LOSSY_OPERATION_S = 3.8  # a request, its outcome or a lease may be lost several times
_FOREVER_S = 1000


def _patience_s(world):
    return _LOSSY_OPERATION_S if world.loss else _OPERATION_S


class Survivors(Workload):
    def __init__(self, world):
        super().__init__(world)
        self._unharmed, self._owed_keys = world.running(), _KEYS
        self._owed_from = world.time + _FOREVER_S
        self._fault, self._has_room = None, True
        self.repeat(self._operate, 0.05)
        self.repeat(self._create, 0.6)

    def strike(self, fault):
        world, nodes = self.world, self.world.running()
        self._fault = fault
        minority = self.random.sample(nodes, self.random.randint(1, (len(nodes) - 1) // 2))
        world.log(f"for good: {self._fault}")
        harmed = LASTING_FAULTS[self._fault](
            world, minority, [n for n in nodes if n not in minority]
        )
        self._has_room = not all(node.is_disk_full for node in nodes)
        self._unharmed = [node for node in nodes if node not in harmed]
        holders = nodes[0].standing.view.placement.holders
        self._owed_keys = [
            key for key in _KEYS if any(n.id in holders[self.segment(key)] for n in self._unharmed)
        ]
        self._owed_from = world.time + _RECOVERY_S

    def _operate(self):
        node, key, began = self.any_node(), self.random.choice(_KEYS), self.world.time
        kind, value = self.random.choice([("get", None), ("put", next(self.values))])
        steps = self.perform(kind, key, value, node)
        if key in self._owed_keys and node in self._unharmed and began >= self._owed_from:
            steps = self._promptly(node, steps)
        return steps

    def _create(self):
        node = self.random.choice(self._unharmed)
        steps = self._command(node, Create(f"c{next(self.values)}"))
        return self._promptly(node, steps) if self.world.time >= self._owed_from else steps

    def _command(self, node, action):
        error = yield node, action
        return None if isinstance(error, DiskFullError) and not self._has_room else error

    def _promptly(self, node, steps):
        outcomes = []

        def judge():
            if not outcomes or is_error(outcomes[0]):
                raise Violation(f"no progress at {node} despite {self._fault}: {outcomes}")
            self.tally[f"progress despite {self._fault}"] += 1

        self.world.after(_patience_s(self.world), None, judge)
        outcomes.append((yield from steps))


# Each gets a minority and the rest, and returns the nodes that need not serve any more.


def _crash(world, some, _):
    for node in some:
        world.stop(node)
    return some


def _freeze(world, some, _):
    for node in some:
        world.pause(node, _FOREVER_S)
    return some


def _split(world, some, rest):
    world.cut(some, rest)
    return some


def _cut_one_way(world, some, rest):
    world.cut(*world.random.sample([some, rest], 2), both_ways=False)
    return some


def _cut_pair(world, some, rest):
    world.cut(some[:1], rest[:1], both_ways=world.random.random() < 0.5)
    return [some[0], rest[0]]  # either may have to go


def _fill_disks(world, some, rest):
    for node in world.random.choice([some, some + rest]):
        node.is_disk_full = node.is_disk_short = True
    return []


LASTING_FAULTS = {
    "crashes": _crash,
    "frozen nodes": _freeze,
    "a split": _split,
    "a one-way cut": _cut_one_way,
    "a cut between two": _cut_pair,
    "full disks": _fill_disks,
}


def run_lasting(seed, trace=None):
    chooser = World(seed).random
    world = World(seed, owners=chooser.choice([1, 2, 2, 3, 0]), drift=MAX_DRIFT, trace=trace)
    watch_invariants(world)
    for node in world.cluster(chooser.randint(3, 7)):
        node.never_found()
    world.loss, world.duplication = chooser.choice([0, 0, 0.01]), chooser.choice([0, 0.1])
    world.delay_s = chooser.choice([0.001, 0.01])
    survivors = Survivors(world)
    world.run(chooser.uniform(0.5, 1.5))
    # In turn, as few seeds are of this kind.
    survivors.strike(list(LASTING_FAULTS)[seed // 10 % len(LASTING_FAULTS)])
    world.run(_RECOVERY_S + 1.5)
    survivors.is_active = False
    world.run(_patience_s(world))
    survivors.check()
    return world.tally
