"""A run with persistence: restarts of all nodes, and disks that lose, rot, fill up and fail.

Nothing that was acknowledged may be lost, unless every holder's folder was harmed.
"""

import itertools

from gridnode.membership.catalog import DeclareDead, Shutdown
from gridnode.node.replication.transfer import CatchUp

from .clients import Client
from .disk import Folder
from .expiry import Expiry
from .faults import Faults
from .fills import Fills
from .grid_run import check_records, read_everything
from .invariants import check_copies_agree, watch_invariants
from .merge_run import Merging, form_apart, interrupt_a_sender
from .node import HANDLED, SAVING
from .scans import Scans
from .world import MAX_DRIFT, NEVER_FOUND, Violation, World

_RESTORES = "votes to restore a whole cluster from copies"
_WORKLOADS = [Fills], [Scans], [], [Expiry], [Fills, Scans], [], [Expiry, Scans]


class DiskFaults(Faults):
    def __init__(self, world, harms_folders=True):
        super().__init__(world)
        self.has_begun_anew = False
        self._copies = {}  # by folder
        ours = [self.cut_power, self.cut_power, self.shut_down, self.stop_one_by_one, self.restart]
        harms = [self.rot, self.wipe, self.copy, self.fill_disk]
        self._kinds += [self.restart, *self.random.sample(ours, self.random.randint(1, len(ours)))]
        self._kinds += self.random.sample(harms, self.random.choice([0, 1, 2]) * harms_folders) * 2
        world.sync_s = self.random.choice([0.001, 0.01, 0.08])
        world.sync_failures = self.random.choice([0, 0, 0.002])
        self._keep_one_running()

    def _may_go(self, node):
        return len(self.world.running()) > 1

    def _down(self):
        nodes = self.world.nodes.values()
        return [
            n for n in nodes if n.state != "running" and n.folder.node is n and not n.folder.is_gone
        ]

    def _keep_one_running(self):
        """Callers need some node to ask. Any will do, even one that has handed over."""
        stop = self.world.stop

        def stopping(node, state="crashed"):
            stop(node, state)
            if not self.world.running():
                self.world.tally["restarts of all nodes"] += 1
                self._restart(self.random.choice(self._down()))

        self.world.stop = stopping

    def _restart(self, node):
        if node in self._down():
            self.world.restart(node, self._initial_size(node))

    def _initial_size(self, node):
        """One that has a cluster in its folder must know by itself not to found another."""
        return 1 if node.folder.past.votes.view else NEVER_FOUND

    def restart(self):
        for node in self._down():
            if self.random.random() < (0.7 if node.state == "crashed" else 0.2):
                self.world.after(self.random.uniform(0, 0.5), None, self._restart, node)

    def cut_power(self):
        world, machine = self.world, self._any().machine
        is_everywhere = self.random.random() < 0.7
        nodes = [node for node in world.running() if is_everywhere or node.machine == machine]
        world.log(f"the power of {nodes} is cut")
        for node in nodes:
            world.stop(node)
            world.after(self.random.choice([0.01, 0.1, 0.5, 3]), None, self._restart, node)

    def shut_down(self):
        node = self._any()
        # A node that is paused until after the faults must not end the checks that follow.
        self.world.after(0, node, lambda: self.is_active and node.submit(Shutdown()))
        self.world.after(0.7, None, self.restart)

    def stop_one_by_one(self):
        def stop(node):
            if node.state == "running" and self.is_active:
                node.leave() if self.random.random() < 0.5 else self.world.stop(node)

        for node in self.world.running():
            self.world.after(self.random.uniform(0, 1), None, stop, node)

    def rot(self):
        node = self.random.choice([*self._down(), *self._down(), *self.world.running()])
        self.world.log(f"the folder of {node} has damage in a {node.folder.rot(self.random)}")
        self.world.tally["damaged folders"] += 1

    def aim_at_last_holders(self):
        self.world.evicts = True
        self._kinds += [self.rot_behind_a_failure] * (len(self._kinds) // 2)

    def rot_behind_a_failure(self):
        """The others find it only once they have gone on without a holder."""
        world, node = self.world, self._any()

        def rot(_, __):
            view = node.standing.joined
            if is_due and self.is_active and view and view.formers:
                is_due.clear()
                world.log(f"the folder of {node} has damage in every block")
                node.folder.rot_blocks()

        is_due = [True]
        world.watch(HANDLED, rot)
        self.random.choice([self.crash, self.crash, self.split, self.pause])()

    def _replace(self, node, folder):
        node.folder.is_gone, folder.room_bytes = True, 1 << 40
        self.world.start(node.name, node.machine, None, NEVER_FOUND, folder=folder)

    def wipe(self):
        if down := self._down():
            self.world.log(f"the folder of {(node := self.random.choice(down))} is wiped")
            self.world.tally["wiped folders"] += 1
            self._replace(node, Folder())

    def copy(self):
        """Takes one now, or puts an earlier one in the place of its original."""
        for node in self._down():
            if (twin := self._copies.pop(node.folder, None)) is not None:
                self.world.log(f"the folder of {node} is replaced by an earlier copy")
                self.world.tally["copied folders"] += 1
                twin.harmed.add("any")
                return self._replace(node, twin)
        node = self.random.choice([*self._down(), *self.world.running()])
        self._copies[node.folder] = node.folder.copy()

    def fill_disk(self):
        folder = self._any().folder
        folder.room_bytes = 0
        self.world.after(self.random.uniform(0.5, 2), None, setattr, folder, "room_bytes", 1 << 40)

    def _keep_hosts_running(self):
        self.world.sync_s, self.world.sync_failures = 0.001, 0
        for node in self._down():
            if node.state != "left":
                self._restart(node)
        self.world.after(1, None, self._keep_hosts_running)

    def end(self):
        """False if the operator had to go on without a folder, and perhaps the latest data."""
        world = self.world

        def is_whole():
            return world.is_settled() and not world.running()[0].standing.view.absent

        self.mend()
        world.run(2)
        if world.run(30, is_whole):
            return True
        if not any(node.folder.is_gone for node in world.nodes.values()):
            raise Violation("every folder is back, and yet no stable view follows")
        world.tally["runs that needed declare-dead for a lost folder"] += 1
        for _ in range(4):
            self._give_up_on_lost_folders()
            if world.run(10, is_whole):
                return False
        raise Violation("after declare-dead, no stable view follows")

    def _give_up_on_lost_folders(self):
        world = self.world
        knowing = [node for node in world.running() if node.standing.view]
        if not knowing:
            for node in world.running():  # as after `gridnode wipe`
                node.may_found()
            self.has_begun_anew = True
            return
        node = max(knowing, key=lambda n: (n.standing.is_quorate, n.standing.view.number))
        # A node that crashed as it was let in has no record of that, and so no claim to its seat.
        folders = {each: world.nodes[each].folder for each in node.standing.view.listed}
        lost = {each for each, f in folders.items() if f.is_gone or not f.past.votes.view}
        world.log(f"the operator declares {node.standing.view.names(lost)} dead at {node}")
        if node.standing.is_quorate:
            node.submit(DeclareDead(tuple(lost)))
        else:
            node.handle(node.core.declare_dead, lost)


def _watch_transfers(world):
    seen = set()

    def look(node, _):
        primary = node.core._primary
        for transfer in primary._replicator._transfers.values() if primary else ():
            if isinstance(transfer, CatchUp) and transfer not in seen:
                seen.add(transfer)
                world.tally["slots caught up from a log on disk"] += 1

    world.watch(HANDLED, look)


def _watch_restores(world):
    def look(node, _):
        stand_in = node.core._membership._stand_in
        world.tally[_RESTORES] += bool(stand_in and stand_in._needs_all)

    world.watch(SAVING, look)


def _check_one_lineage(world):
    if len({view.lineage for view in world.decided.values()}) > 1:
        raise Violation("a node that had stored a cluster founded another")


def run_durable(seed, trace=None):
    chooser = World(seed).random
    world = World(
        seed,
        owners=chooser.choice([1, 2, 2, 2, 3, 0]),
        drift=MAX_DRIFT,
        trace=trace,
        persistent=True,
    )
    world.evicts = chooser.random() < 0.5
    watch_invariants(world)
    _watch_transfers(world)
    _watch_restores(world)
    size = chooser.choice([1, 2, 2, 2, 3, 3, 3, 4, 5, 6])
    machines = chooser.choice([size, size, 1, max(1, size // 2)])
    for index in range(size):
        world.start(machine=f"host{index % machines}", initial_size=size)
    world.settle()
    workloads = [kind(world) for kind in _WORKLOADS[seed % len(_WORKLOADS)]]
    histories, values = {f"k{index}": [] for index in range(4)}, itertools.count(1)
    clients = [Client(world, histories, values) for _ in range(5)]
    faults, tally = DiskFaults(world), world.tally
    if seed % 10 == 4:
        faults.aim_at_last_holders()
    world.run(8)
    for client in [*clients, *workloads]:
        client.is_active = False
    if faults.end():
        tally += read_everything(world, histories)
        for workload in workloads:
            workload.finish()
        check_copies_agree(world)
    if not faults.has_begun_anew:
        _check_one_lineage(world)
    if not tally[_RESTORES]:  # a restore goes back in time
        tally["durable operations"] += check_records(workloads, histories)
    return tally


def run_durable_merge(seed, trace=None):
    """With no folder harmed, every acknowledged key must be found in the end."""
    chooser = World(seed).random
    world = World(
        seed, owners=chooser.choice([1, 2, 2, 3]), drift=MAX_DRIFT, trace=trace, persistent=True
    )
    watch_invariants(world)
    sizes = [chooser.randint(1, 3) for _ in range(chooser.choice([2, 2, 3]))]
    merging = Merging(world, form_apart(world, sizes))
    merging.is_excused = lambda *_: False
    world.heal()
    if chooser.random() < 0.3:
        interrupt_a_sender(world)
    world.run(3, lambda: any(node.standing.merging_from for node in world.running()))
    world.run(chooser.choice([0, 0.1, 0.3, 0.6]))
    faults = DiskFaults(world, harms_folders=False)
    world.tally["power cuts in a merge"] += any(n.standing.merging_from for n in world.running())
    faults.cut_power()
    world.run(6)
    merging.is_active = False
    faults.end()
    world.run(2)  # a merge that was broken off may be about to resume
    world.settle()
    merging.finish()
    check_copies_agree(world)
    return world.tally
