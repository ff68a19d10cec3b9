"""What the start and the end of a merge change in the view of the cluster that goes on."""

from msgspec.structs import replace

from ..catalog import Catalog
from ..view import Unmerged, View

CLUSTERS_KEPT = 64


def _merged_caches(view: View, other: View, catalog: Catalog) -> list[str]:
    view = replace(view, caches=catalog.caches)
    return [n for n, info in other.caches.items() if not info.owner and view.takes_in(other, n)]


def begin_merge(view: View, other: View, catalog: Catalog) -> View:
    is_resumed = any(unmerged.cluster == other.cluster for unmerged in view.unmerged)
    for name in _merged_caches(view, other, catalog):
        catalog.create(name)
        catalog.unsettle(name)
        if not is_resumed:
            catalog.change(name, awaits=catalog.caches[name].awaits | other.caches[name].awaits)
    # The keys of a third cluster may have gone partly to each of these two.
    whole, missing = [*view.replaces, *other.replaces], dict[int, Unmerged]()
    for unmerged in (*view.unmerged, *other.unmerged):
        slots = unmerged.slots & missing.get(unmerged.cluster, unmerged).slots
        missing[unmerged.cluster] = replace(unmerged, slots=slots)
    whole += [cluster for cluster, unmerged in missing.items() if not unmerged.slots]
    return replace(
        view,
        absorbing=other,
        poured=frozenset(),
        replaces=(*dict.fromkeys([*whole, other.cluster]),)[-CLUSTERS_KEPT:],
        unmerged=tuple(each for cluster, each in missing.items() if cluster not in whole),
    )


def end_merge(view: View, dead: set[int], catalog: Catalog) -> View:
    """Keys that have not come must not look absent."""
    other, unmerged = view.absorbing, {each.cluster: each for each in view.unmerged}
    assert other is not None
    unmerged.pop(other.cluster, None)
    missed = view.unpoured_slots
    lost = {slot for slot in missed if dead.issuperset(other.holders[slot])}
    # A holder that is merely out of reach keeps its data, and brings it when it is back.
    if away := missed - lost:
        nodes = other.names({node for slot in away for node in other.holders[slot]})
        unmerged[other.cluster] = Unmerged(other.cluster, nodes, frozenset(away))
    for name in _merged_caches(view, other, catalog):
        if name in catalog.caches:
            theirs, slots = other.caches[name], other.slots_of(other.caches[name])
            catalog.mark_lost(name, {s - slots.start for s in slots if s in lost} | theirs.lost)
            catalog.change(name, awaits=catalog.caches[name].awaits | {other.cluster})
    for name, info in catalog.caches.items():
        catalog.change(name, awaits=info.awaits.intersection(unmerged))
    return replace(
        view,
        absorbing=None,
        poured=frozenset(),
        replaces=tuple(c for c in view.replaces if c != other.cluster or not away),
        unmerged=tuple(unmerged.values())[-CLUSTERS_KEPT:],
    )
