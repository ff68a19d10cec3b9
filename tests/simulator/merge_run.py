"""A run in which clusters that formed apart meet, under load and faults.

Each key is written once in a cluster. A read names the lineage in which the write was acknowledged,
so it must give the value or an error, even through a cluster that has yet to merge with that one.
"""

import itertools

from gridnode.membership.catalog import DeclareDead
from gridnode.membership.pins import Pin
from gridnode.membership.planning.declare_dead import nodes_named
from gridnode.node.operations import Get, Merge, Request
from gridnode.node.replication.merge import CONFLICTS
from gridnode.node.replication.messages import Forward
from gridnode.transport.encoding.entry import version_of
from gridnode.transport.encoding.keys import encode_key
from gridnode.transport.errors import DataLostError, UnavailableError

from .faults import Faults
from .invariants import check_copies_agree, watch_invariants
from .workload import Workload, is_error
from .world import MAX_DRIFT, Violation, World

_SHARED_KEYS = [f"shared{index}" for index in range(6)]


class Merging(Workload):
    def __init__(self, world, sides):
        super().__init__(world)
        self._acknowledged = []  # each a key, its value, and the lineage
        for side in sides:
            for key in [*_SHARED_KEYS, *[None] * 16]:
                self.drive(self._write(key, self.random.choice(side)))
        self.await_all()
        self._earlier_views = world.decided.keys() - {
            (side[0].standing.view.cluster, side[0].standing.view.number) for side in sides
        }
        self.repeat(self._write, 0.08)
        self.repeat(self._read, 0.05)

    def _write(self, key=None, node=None):
        value, pin = next(self.values), Pin()
        if (yield from self.perform("put", key or value, value, node, pin=pin)) is True:
            self._acknowledged.append((key or value, value, pin.lineage))

    def _read(self):
        key, value, lineage = self.random.choice(self._acknowledged)
        found = yield from self.perform("get", key, pin=Pin(lineage))
        if not is_error(found) and found != value and not (found and key in _SHARED_KEYS):
            raise Violation(f"amid merges, a get of {key} gives {found}, not {value}")

    def judge_error(self, error, segment, began):
        """Until the faults are over, a cluster may well lack what another has."""

    def read_back(self):
        caches = [name for name in self.any_node().standing.view.caches if CONFLICTS in name]
        for key, value, lineage in self._acknowledged:
            outcomes = []
            for cache in [self.cache, *caches]:
                if value not in outcomes:
                    outcomes.append((yield from self._get(cache, key, lineage)))
            if value in outcomes:
                where = "in their cache" if len(outcomes) == 1 else "among the conflicts"
                self.tally[f"merged keys found {where}"] += 1
            elif self.is_excused(key, outcomes):
                self.tally["merged keys that died with all their owners"] += 1
            else:
                raise Violation(f"after a merge, {key} is not {value} but {outcomes}")

    def _get(self, cache, key, lineage):
        segment = self.segment(key)
        gets = {segment: Get([encode_key(key)])}
        outcome = yield self.any_node(), Request(cache, self.segments, gets, Pin(lineage))
        if is_error(outcome):
            return outcome
        (found,) = outcome[segment].payloads
        return found and version_of(found)

    def is_excused(self, key, outcomes):
        if not any(isinstance(each, DataLostError | UnavailableError) for each in outcomes):
            return False
        world, slot = self.world, self.segment(key)
        views = [view for at, view in world.decided.items() if at not in self._earlier_views]
        return any(
            view.ended == "left"
            or all(world.nodes[node].state == "crashed" for node in view.placement.holders[slot])
            for view in views
        )


def form_apart(world, sizes):
    sides = [[world.start() for _ in range(size)] for size in sizes]
    for side in sides:
        world.isolate(*side)
    for side in sides:
        world.settle(side)
    return sides


def interrupt_a_sender(world):
    """Cut a node off while its keys are on their way, for long enough to break the merge off."""
    sends = itertools.count(-world.random.randrange(6))

    def on_forward(node, forward):
        if isinstance(next(iter(forward.operations.values())), Merge) and next(sends) == 0:
            world.isolate(*world.random.sample(world.running(), world.random.randint(0, 1)), node)
            world.after(world.random.uniform(2, 5), None, world.heal)

    world.watch(Forward, on_forward)


def _give_up_on_strays(world, node, view):
    """As its error advises, if members that were admitted have gone to another cluster instead."""
    members = [world.nodes[member] for member in view.ids]
    strays = [
        member.name
        for member in members
        if member.state == "running"
        and member.views
        and all(seen.cluster != view.cluster for seen in member.views)
    ]
    if strays:
        world.tally["clusters that needed declare-dead for members that never came"] += 1
        node.declare_dead(*strays)


def _give_up_on_absent_strays(world, node, view):
    """They were made the only holders of empty slots, and never knew."""
    views = {member: world.nodes[member.id].standing.view for member in view.absent}
    names = [m.name for m, own in views.items() if own and own.cluster != view.cluster]
    if names and all(world.nodes[member.id].state == "running" for member in views):
        world.tally["clusters that needed declare-dead for a holder in another"] += 1
        node.submit(DeclareDead(tuple(nodes_named(node.standing, names))))


def _is_last_of(world, node, view):
    has_gone_on = (view.cluster, view.number + 1) in world.decided
    others = [world.nodes[member] for member in view.ids if member != node.id]
    return has_gone_on and all(other.state == "crashed" for other in others)


def _unproven(world, node, view):
    """The dead whose hosts' nodes are all in other clusters, and so no longer vouch for them."""
    ours = [each for each in world.running() if each.standing.view and each.id in view.listed]
    hosts = {each.machine for each in ours if each.standing.view.cluster == view.cluster}
    listed = (world.nodes[member] for member in view.listed)
    return [
        member.id
        for member in listed
        if member.state == "crashed"
        and member.machine not in hosts
        and member.id not in node.standing.peers.deaths.final_votes(view)
    ]


def _declare_unproven_dead(world, node, dead):
    world.tally["clusters that needed declare-dead as the proof went to another"] += 1
    if node.standing.is_quorate:
        node.submit(DeclareDead(tuple(dead)))
    else:
        node.handle(node.core.declare_dead, set(dead))


def _recover(world, faults):
    """False if no cluster is left."""
    faults.mend()

    def is_over():
        if any(view.ended == "left" for view in world.decided.values()) and not is_whole():
            return True  # a node that it had excluded may never hear of that
        return not any(n.standing.view or n.standing.merging_from for n in world.running())

    def is_whole():
        return world.is_settled() and not world.running()[0].standing.view.absent

    if not world.run(20, is_whole):
        if not any(node.standing.view for node in world.running()) and not is_over():
            for node in world.running():  # the keys of an ended cluster need one to go to
                node.may_found()
        for node in world.running():
            view = node.standing.view
            if view and all(world.nodes[member].state != "running" for member in view.ids):
                faults.declare_dead(view)
                world.run(2)  # for the other survivors to follow
            elif view and not node.standing.is_quorate and _is_last_of(world, node, view):
                world.stop(node)  # it never heard that it was excluded, and its data is stale
            elif view and node.standing.joined and (dead := _unproven(world, node, view)):
                _declare_unproven_dead(world, node, dead)
            elif view and node.standing.joined and not node.standing.is_quorate:
                _give_up_on_strays(world, node, view)
            elif view and node.standing.joined and view.absent:
                _give_up_on_absent_strays(world, node, view)
        world.run(20, is_whole)
    world.run(1)  # a merge that was broken off may be about to resume
    return not is_over() and world.settle()


def run_merge(seed, trace=None):
    chooser = World(seed).random
    world = World(seed, owners=chooser.choice([1, 2, 2, 3]), drift=MAX_DRIFT, trace=trace)
    watch_invariants(world)
    sizes = [chooser.randint(1, 3) for _ in range(chooser.choice([2, 2, 3]))]
    merging = Merging(world, form_apart(world, sizes))
    world.heal()
    if chooser.random() < 0.6:
        interrupt_a_sender(world)
    if chooser.random() < 0.7:  # else faults mostly put the merge off until they are over
        world.run(3, lambda: any(node.standing.merging_from for node in world.running()))
    faults = Faults(world)
    world.run(6)
    merging.is_active = False
    views = world.decided.values()
    world.tally["merges among faults"] += sum(view.ended == "merged" for view in views)
    world.tally["runs with a merge broken off"] += any(view.merges.unmerged for view in views)
    if _recover(world, faults):
        merging.finish()
        check_copies_agree(world)
    return world.tally
