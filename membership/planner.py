"""Drafts the next view from the last one and what has changed."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from ..transport.frames import Failure
from .catalog import Action, Bring, Bury, Catalog, Poured
from .ownership import assign
from .view import Member, Owners, Settings, View

_REPLACED_CLUSTERS_KEPT = 64


@dataclass
class Changes:
    excluded: set[int] = field(default_factory=set)  # out of reach, but may come back
    dead: set[int] = field(default_factory=set)
    leaving: set[int] = field(default_factory=set)
    joiners: list[Member] = field(default_factory=list)
    commands: dict[int, Action] = field(default_factory=dict)
    moved: bool = False  # every primary reports that its targets hold everything
    absorb: View | None = None
    stop_absorbing: bool = False
    dead_pourers: set[int] = field(default_factory=set)  # members of the absorbed cluster
    merge_away: bool = False

    def __bool__(self) -> bool:
        return any(vars(self).values())


def first_view(founder: Member, settings: Settings, cluster: int, absorb: View | None) -> View:
    slots = sum(layout.segments for layout in settings.first_slots)
    catalog = Catalog({}, settings, 1)
    for name in [*settings.layouts, *(_lasting_caches(absorb) if absorb else ())]:
        catalog.create(name)
    return View(
        cluster=cluster,
        lineage=cluster,
        number=1,
        nonce=cluster,
        shape=1,
        settings=settings,
        members=(founder,),
        holders=((founder.id,),) * slots,
        targets=((founder.id,),) * slots,
        born=(1,) * slots,
        caches=catalog.caches,
        absorbing=absorb,
        replaces=(*absorb.replaces, absorb.cluster) if absorb else (),
    )


def next_view(view: View, changes: Changes, nonce: int) -> View:
    draft = replace(view, number=view.number + 1, nonce=nonce, answers={})
    if changes.merge_away:
        return replace(draft, ended="merged")
    catalog = Catalog(view.caches, view.settings, draft.number)
    dead, poured, answers = set(changes.dead), set(view.poured), {}
    absorb = changes.absorb
    for token, action in changes.commands.items():
        error = None
        if isinstance(action, Bury):
            dead.update(action.nodes)
        elif isinstance(action, Bring):
            if not (absorb or view.absorbing or action.ended.cluster in view.replaces):
                absorb = action.ended
        elif isinstance(action, Poured):
            if view.absorbing and view.absorbing.cluster == action.cluster:
                poured.add(action.node)
        else:
            error = catalog.apply(action)
        answers[token] = Failure.of(error) if error else None
    draft = replace(draft, answers=answers, poured=frozenset(poured))
    draft = _with_members(draft, changes, dead, catalog)
    draft = _absorbing(draft, absorb, catalog) if absorb else _with_merge(draft, changes, catalog)
    caches = {
        name: info
        for name, info in catalog.caches.items()
        if not info.owner or info.owner in draft.by_id
    }
    reshaped = (draft.members, draft.holders) != (view.members, view.holders)
    return replace(draft, caches=caches, shape=view.shape + reshaped)


def successor_view(view: View, changes: Changes, cluster: int) -> View:
    """Go on without a quorum, on the operator's word. The new id keeps each line of views whole."""
    replaces = (*view.replaces, view.cluster)[-_REPLACED_CLUSTERS_KEPT:]
    draft = next_view(view, changes, cluster)
    return replace(draft, cluster=cluster, forked_at=view.number, replaces=replaces)


def _with_members(view: View, changes: Changes, dead: set[int], catalog: Catalog) -> View:
    gone = changes.excluded | dead
    members = [m for m in view.members if m.id not in gone] + changes.joiners
    present = {member.id for member in members}
    leaving = (view.leaving | changes.leaving) & present
    staying = [member for member in members if member.id not in leaving]
    if not staying:
        return replace(view, ended="left")

    targets = list(view.targets)
    if present != set(view.ids) or leaving != view.leaving:
        for layout in view.settings.first_slots:
            slots = view.settings.slots_of(layout)
            span = slice(slots.start, slots.stop)
            targets[span] = assign(targets[span], staying, layout.owners)

    holders, born = list(view.holders), list(view.born)
    # The targets of a move may be among those who just went, so then the old holders stay.
    if changes.moved and not gone:
        for slot in view.moving:
            holders[slot] = view.targets[slot]
    for slot, owners in enumerate(holders):
        holders[slot] = _surviving(owners, present, dead)
        if not holders[slot]:
            holders[slot], born[slot] = targets[slot], view.number
    _mark_lost(view, born, catalog)

    holding = {node for owners in holders for node in owners}
    members = [member for member in members if member.id not in leaving - holding]
    return replace(
        view,
        members=tuple(members),
        leaving=frozenset(leaving & holding),
        absent=tuple(m for node, m in view.listed.items() if node in holding - present),
        holders=tuple(holders),
        targets=tuple(targets),
        born=tuple(born),
    )


def _surviving(owners: Owners, present: set[int], dead: set[int]) -> Owners:
    alive = tuple(node for node in owners if node not in dead)
    # With a holder present, writes go on and the others fall behind. With none, nothing is
    # written, so all of them stay up to date and any one of them can revive the segment.
    return tuple(node for node in alive if node in present) or alive


def _mark_lost(view: View, born: list[int], catalog: Catalog) -> None:
    if view.number not in born:
        return
    for name, info in catalog.caches.items():
        if info.generation >> 24 != view.number:  # one that starts in this view has lost nothing
            slots = view.slots_of(info)
            catalog.mark_lost(name, {s - slots.start for s in slots if born[s] == view.number})


def _lasting_caches(view: View) -> list[str]:
    return [name for name, info in view.caches.items() if not info.owner]


def _absorbing(view: View, other: View, catalog: Catalog) -> View:
    for name in _lasting_caches(other):
        catalog.create(name)
    replaces = (*view.replaces, *other.replaces, other.cluster)[-_REPLACED_CLUSTERS_KEPT:]
    return replace(view, absorbing=other, poured=frozenset(), replaces=replaces)


def _with_merge(view: View, changes: Changes, catalog: Catalog) -> View:
    other = view.absorbing
    if other is None:
        return view
    missed = {slot for slot, held in enumerate(other.holders) if view.poured.isdisjoint(held)}
    if missed and not changes.stop_absorbing:
        return view
    # A holder that is merely out of reach keeps its data, and brings it when it is back.
    lost = {slot for slot in missed if changes.dead_pourers.issuperset(other.holders[slot])}
    for name in _lasting_caches(other):
        if name in catalog.caches:
            theirs, slots = other.caches[name], other.slots_of(other.caches[name])
            catalog.mark_lost(name, {s - slots.start for s in slots if s in lost} | theirs.lost)
            ours = catalog.caches[name]
            files = tuple(dict.fromkeys(ours.files + theirs.files))
            loading = ours.loading or theirs.loading
            catalog.caches[name] = replace(ours, files=files, loading=loading)
    replaces = tuple(c for c in view.replaces if c != other.cluster or missed == lost)
    return replace(view, absorbing=None, poured=frozenset(), replaces=replaces)
