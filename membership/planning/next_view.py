"""Drafts the next view from the last one and what has changed."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from ...transport.wire.frames import Failure
from ..catalog import COMMITS_KEPT, Action, Catalog, DeclareDead, MergeSent, ResumeMerge
from ..view import Member, Owners, Settings, View
from .merge import CLUSTERS_KEPT, begin_merge, end_merge
from .placement import assign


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
    end: bool = False  # every member is leaving, and none waits for a node to hand over to

    def __bool__(self) -> bool:
        return any(vars(self).values())


def first_view(founder: Member, settings: Settings, cluster: int, absorb: View | None) -> View:
    slots = sum(layout.segments for layout in settings.first_slots)
    catalog = Catalog({}, settings, 1, cluster)
    for name in settings.layouts:
        catalog.create(name)
    view = View(
        cluster=cluster,
        lineage=cluster,
        number=1,
        nonce=cluster,
        shape=1,
        topology=1,
        settings=settings,
        members=(founder,),
        holders=((founder.id,),) * slots,
        targets=((founder.id,),) * slots,
        born=(1,) * slots,
        caches=catalog.caches,
    )
    return begin_merge(view, absorb, catalog) if absorb else view


def next_view(view: View, changes: Changes, nonce: int) -> View:
    draft = replace(view, number=view.number + 1, nonce=nonce, answers={})
    if changes.merge_away:
        return replace(draft, ended="merged", topology=draft.number)
    catalog = Catalog(view.caches, view.settings, draft.number, nonce)
    dead, poured, answers = set(changes.dead), set(view.poured), {}
    absorb = changes.absorb
    for token, action in changes.commands.items():
        error = None
        if isinstance(action, DeclareDead):
            dead.update(action.nodes)
        elif isinstance(action, ResumeMerge):
            if not (absorb or view.absorbing or action.ended.cluster in view.replaces):
                absorb = action.ended
        elif isinstance(action, MergeSent):
            if view.absorbing and view.absorbing.cluster == action.cluster:
                poured.add(action.node)
        else:
            error = catalog.apply(action)
        answers[token] = Failure.of(error) if error else None
    draft = replace(draft, answers=answers, poured=frozenset(poured))
    draft = _with_members(draft, changes, dead, catalog)
    if absorb:
        draft = begin_merge(draft, absorb, catalog)
    elif draft.absorbing and (changes.stop_absorbing or not draft.unpoured_slots):
        draft = end_merge(draft, changes.dead_pourers, catalog)
    commits = (*view.commits, *((fill, draft.number) for fill in catalog.committed))
    reshaped = (draft.members, draft.holders) != (view.members, view.holders)
    return replace(
        draft,
        caches=catalog.finish(set(draft.ids)),
        commits=commits[-COMMITS_KEPT:],
        shape=view.shape + reshaped,
        topology=view.topology if _topology(draft) == _topology(view) else draft.number,
    )


def _topology(view: View) -> tuple[object, ...]:
    merging = view.absorbing and view.absorbing.cluster
    return view.members, view.holders, view.targets, view.born, view.ended, merging


def successor_view(view: View, changes: Changes, cluster: int) -> View:
    """Go on without a quorum, on the operator's word. The new id keeps each line of views whole."""
    replaces = (*view.replaces, view.cluster)[-CLUSTERS_KEPT:]
    draft = next_view(view, changes, cluster)
    return replace(
        draft, cluster=cluster, forked_at=view.number, replaces=replaces, topology=draft.number
    )


def _with_members(view: View, changes: Changes, dead: set[int], catalog: Catalog) -> View:
    gone = changes.excluded | dead
    members = [m for m in view.members if m.id not in gone] + changes.joiners
    present = {member.id for member in members}
    leaving = (view.leaving | changes.leaving) & present
    staying = [member for member in members if member.id not in leaving]
    if changes.end or not members:
        return replace(view, ended="left")
    if not staying:  # there is nobody to hand over to, so they keep their data until there is
        leaving, staying = frozenset[int](), members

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
