"""What must hold where copies may not fit."""

from gridnode.membership.room import PLANNED_SHARE

from .node import HANDLED
from .world import Violation

_QUIET_S = 2  # ten heartbeats
_PATIENCE_S = 60


def watch_room(world):
    """No copy that a node is sent as a mere target takes it past its limit."""
    before = {}

    def look(node, _):
        store, view = node.core.store, node.standing.joined
        count, size, replicas = before.get(node, (0, 0, {}))
        before[node] = store.snapshots_received, store.size, dict(store.replicas)
        if view and store.snapshots_received == count + 1 and store.size > size:
            new = [slot for slot, each in store.replicas.items() if each is not replicas.get(slot)]
            is_held = any(node.id in view.placement.holders[slot] for slot in new)
            if store.size > store.limit_bytes and not is_held:
                raise Violation(f"a copy took {node} past its limit, to {store.size} bytes")

    world.watch(HANDLED, look)


def come_to_rest(world):
    """Returns the view that all have, once no more follow and nothing moves."""
    for _ in range(_PATIENCE_S // _QUIET_S):
        count = len(world.decided)
        world.run(_QUIET_S)
        nodes = world.running()
        view = nodes[0].standing.joined
        is_shared = view and all(node.standing.joined == view for node in nodes)
        if is_shared and len(view.ids) == len(nodes) and len(world.decided) == count:
            is_paused = any(node.paused_until > world.time - _QUIET_S for node in nodes)
            if not view.moving and not is_paused:
                return view
    raise Violation(f"the cluster has not come to rest after {_PATIENCE_S} s")


def _gaps(world, view):
    """Each slot that lacks a copy, with the nodes that could hold one. Not by the view's count."""
    staying = [m for m in view.members if not world.nodes[m.id].standing.is_leaving]
    nodes = {m.id for m in staying if m.capacity} or {m.id for m in staying}
    for layout in view.settings.first_slots:
        for slot in view.settings.slots_of(layout):
            holders = nodes.intersection(view.placement.holders[slot])
            if len(holders) < min(layout.owners or len(nodes), len(nodes)):
                yield slot, [world.nodes[node] for node in nodes - holders]


def check_rest(world):
    """A copy is lacking only if it fits nowhere, and only an only copy keeps a node from going."""
    view = come_to_rest(world)
    gaps = dict(_gaps(world, view))
    if gaps.keys() != view.short.keys():
        raise Violation(f"slots {list(gaps)} lack a copy, but the view says {list(view.short)}")
    needed = set()
    for slot, others in gaps.items():
        replica = world.nodes[view.primaries[slot]].core.store.replicas[slot]
        size = replica.size + replica.retry_bytes
        for node in others:
            if node.core.store.used_bytes + size <= PLANNED_SHARE * node.core.store.limit_bytes:
                raise Violation(f"slot {slot} lacks a copy, though {node} has room")
        if size and view.leaving.issuperset(view.placement.holders[slot]):
            needed.update(view.placement.holders[slot])
    if idle := [n for n in world.running() if n.standing.is_leaving and n.id not in needed]:
        raise Violation(f"no only copy keeps {idle} from leaving")
    world.tally["rests with copies that fit nowhere"] += bool(gaps)
    world.tally["rests with a node that cannot leave"] += bool(needed)
    return view


def check_nothing_is_short(world):
    """For when there is room for everything."""
    come_to_rest(world)
    if gaps := dict(_gaps(world, world.settle())):
        raise Violation(f"slots {list(gaps)} lack a copy, though every node has room")
