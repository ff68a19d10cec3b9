"""What the start and the end of a merge change in the view of the cluster that goes on."""

from msgspec.structs import replace

from ..catalog import Catalog
from ..view import Merges, Unmerged, View

CLUSTERS_KEPT = 64


def _merged_caches(view: View, source: View, catalog: Catalog) -> list[str]:
    view = replace(view, caches=catalog.caches)
    return [
        n for n, info in source.caches.items() if not info.is_staging and view.takes_in(source, n)
    ]


def begin_merge(view: View, source: View, catalog: Catalog) -> Merges:
    ours, theirs = view.merges, source.merges
    for name in _merged_caches(view, source, catalog):
        catalog.create(name)
        catalog.begin_filling(name)
        if not ours.was_broken_off(source.cluster):
            catalog.change(
                name,
                unmerged_from=catalog.caches[name].unmerged_from
                | source.caches[name].unmerged_from,
            )
    # The keys of a third cluster may have gone partly to each of these two.
    missing: dict[int, Unmerged] = {}
    for unmerged in (*ours.unmerged, *theirs.unmerged):
        slots = unmerged.slots & missing.get(unmerged.cluster, unmerged).slots
        missing[unmerged.cluster] = replace(unmerged, slots=slots)
    whole = [*ours.replaces, *theirs.replaces]
    whole += [cluster for cluster, unmerged in missing.items() if not unmerged.slots]
    return Merges(
        replaces=tuple(dict.fromkeys([*whole, source.cluster]))[-CLUSTERS_KEPT:],
        source=source,
        unmerged=tuple(each for cluster, each in missing.items() if cluster not in whole),
    )


def end_merge(view: View, source: View, dead: set[int], catalog: Catalog) -> Merges:
    """Keys that have not come must not look absent."""
    holders, replaces = source.placement.holders, view.merges.replaces
    unmerged = {u.cluster: u for u in view.merges.unmerged if u.cluster != source.cluster}
    lost = {slot for slot in view.unsent_slots if dead.issuperset(holders[slot])}
    # A holder that is merely out of reach keeps its data, and brings it when it is back.
    if away := view.unsent_slots - lost:
        nodes = source.names({node for slot in away for node in holders[slot]})
        unmerged[source.cluster] = Unmerged(source.cluster, nodes, frozenset(away), source)
        replaces = tuple(cluster for cluster in replaces if cluster != source.cluster)
    for name in _merged_caches(view, source, catalog):
        if name in catalog.caches:
            theirs = source.caches[name]
            slots = source.slots_of(theirs)
            catalog.mark_lost(name, {s - slots.start for s in slots if s in lost} | theirs.lost)
            catalog.change(
                name, unmerged_from=catalog.caches[name].unmerged_from | {source.cluster}
            )
    for name, info in catalog.caches.items():
        catalog.change(name, unmerged_from=info.unmerged_from.intersection(unmerged))
    return Merges(replaces, unmerged=tuple(unmerged.values())[-CLUSTERS_KEPT:])
