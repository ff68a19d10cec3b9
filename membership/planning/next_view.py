"""Drafts the next view from the last one and what has changed."""

import dataclasses
from dataclasses import dataclass, field

from msgspec.structs import replace

from ...transport.wire.frames import Failure
from ..catalog import COMMITS_KEPT, Action, Catalog, DeclareDead, MergeSent, ResumeMerge, Shutdown
from ..messages import Damage, Join
from ..view import Member, Owners, Placement, Settings, View
from .former_holders import formers_after, recalled, with_current_members
from .merge import CLUSTERS_KEPT, begin_merge, end_merge
from .new_settings import with_settings
from .placement import assign
from .successors import unfit_slots, with_successors


@dataclass
class Changes:
    excluded: set[int] = field(default_factory=set)  # out of reach, but may come back
    dead: set[int] = field(default_factory=set)  # a data folder may still come back
    declared: set[int] = field(default_factory=set)  # dead for good, by the operator's word
    leaving: set[int] = field(default_factory=set)
    joiners: list[Member] = field(default_factory=list)
    successors: dict[int, Join] = field(default_factory=dict)  # by the seats that they take
    settings: Settings | None = None  # all of them were started with these
    damaged: dict[int, Damage] = field(default_factory=dict)  # by node
    kept: dict[int, set[int]] = field(default_factory=dict)  # the slots of which joiners have much
    commands: dict[int, Action] = field(default_factory=dict)
    moved: bool = False  # every primary reports that its targets hold everything
    targets: tuple[Owners, ...] | None = None  # that fit the members' room better
    begin_merge: View | None = None  # the last view of the other cluster
    break_off_merge: bool = False
    dead_in_source: set[int] = field(default_factory=set)  # members of that cluster
    merge_away: bool = False  # end this cluster, so that its members join another
    end: bool = False  # every member is leaving, and none waits for a node to hand over to

    @property
    def gone(self) -> set[int]:
        return self.excluded | self.dead | self.declared

    def __bool__(self) -> bool:
        return any(vars(self).values())


def first_view(founder: Member, settings: Settings, cluster: int, source: View | None) -> View:
    """`source` is an ended cluster whose data the founder has."""
    slots = sum(layout.segment_count for layout in settings.first_slots)
    owners = ((founder.id,),) * slots
    catalog = Catalog({}, settings, 1, cluster)
    for name in settings.layouts:
        catalog.create(name)
    view = View(
        cluster=cluster,
        lineage=cluster,
        number=1,
        nonce=cluster,
        shown_number=1,
        topology_id=1,
        settings=settings,
        members=(founder,),
        placement=Placement(owners, owners, (1,) * slots),
        caches=catalog.caches,
    )
    return replace(view, merges=begin_merge(view, source, catalog)) if source else view


def next_view(view: View, changes: Changes, nonce: int) -> View:
    draft = replace(view, number=view.number + 1, nonce=nonce, answers={}, ended="")
    if changes.merge_away:
        return replace(draft, ended="merged", topology_id=draft.number)
    catalog = Catalog(view.caches, view.settings, draft.number, nonce)
    changes = dataclasses.replace(changes, declared=set(changes.declared))  # commands add to it
    if changes.successors:
        draft = with_successors(draft, changes.successors)
        _note_successors(view, changes)
    if changes.settings and not draft.merges.source:
        holder = next(iter(changes.successors.values())).member.id
        draft, catalog = with_settings(draft, changes.settings, holder)
    draft = _with_commands(draft, changes, catalog)
    draft = _with_members(draft, changes, catalog, _shares(draft) != _shares(view))
    source = draft.merges.source
    if changes.begin_merge:
        draft = replace(draft, merges=begin_merge(draft, changes.begin_merge, catalog))
    elif source and (changes.break_off_merge or not draft.unsent_slots):
        draft = replace(draft, merges=end_merge(draft, source, changes.dead_in_source, catalog))
    commits = (*view.commits, *((fill, draft.number) for fill in catalog.committed))
    is_shown = (draft.members, draft.placement.holders) != (view.members, view.placement.holders)
    is_same_topology = _topology(draft) == _topology(view) and not changes.damaged
    return replace(
        draft,
        caches=catalog.finish(set(draft.ids)),
        commits=commits[-COMMITS_KEPT:],
        shown_number=view.shown_number + 1 if is_shown else view.shown_number,
        topology_id=view.topology_id if is_same_topology else draft.number,
    )


def _note_successors(view: View, changes: Changes) -> None:
    joins = changes.successors
    changes.joiners = [
        *changes.joiners,
        *(joins[m.id].member for m in view.absent if m.id in joins),
    ]
    changes.damaged = changes.damaged | unfit_slots(view, joins)


def _shares(view: View) -> tuple[object, ...]:
    """What the targets go by, of all that a restart may change."""
    return view.settings, [(m.capacity, m.id in view.leaving) for m in view.members]


def _topology(view: View) -> tuple[object, ...]:
    source = view.merges.source
    return view.members, view.leaving, view.placement, view.ended, source and source.cluster


def forked_view(view: View, changes: Changes, cluster: int) -> View:
    """Go on without a quorum, on the operator's word. The new id keeps each line of views whole."""
    draft = next_view(view, changes, cluster)
    replaces = (*view.merges.replaces, view.cluster)[-CLUSTERS_KEPT:]
    return replace(
        draft,
        cluster=cluster,
        forked_at=view.number,
        merges=replace(draft.merges, replaces=replaces),
        topology_id=draft.number,
        # Those who are not listed set their data aside.
        formers={slot: former for slot, former in draft.formers.items() if former.positions},
    )


def _with_commands(draft: View, changes: Changes, catalog: Catalog) -> View:
    """Commands about members are added to `changes`, for the later steps to carry out."""
    merges, answers = draft.merges, {}
    for command_id, action in changes.commands.items():
        error = None
        if isinstance(action, DeclareDead):
            changes.declared.update(action.nodes)
        elif isinstance(action, Shutdown):
            changes.end = True
        elif isinstance(action, ResumeMerge):
            is_busy = changes.begin_merge or merges.source
            if not is_busy and action.ended.cluster not in merges.replaces:
                changes.begin_merge = action.ended
        elif isinstance(action, MergeSent):
            if merges.source and merges.source.cluster == action.cluster:
                merges = replace(merges, sent_by=merges.sent_by | {action.node})
        else:
            error = catalog.apply(action)
        answers[command_id] = Failure.of(error) if error else None
    return replace(draft, answers=answers, merges=merges)


def _with_members(draft: View, changes: Changes, catalog: Catalog, has_new_shares: bool) -> View:
    gone = changes.gone
    if changes.end and draft.settings.is_persistent:
        return replace(draft, ended="stopped")
    members = [member for member in draft.members if member.id not in gone] + changes.joiners
    if changes.end or not members:
        return replace(draft, ended="left")
    present = {member.id for member in members}
    leaving = (draft.leaving | changes.leaving) & present
    if (
        leaving == present
    ):  # there is nobody to hand over to, so they keep their data until there is
        leaving = frozenset[int]()

    targets = draft.placement.targets
    if present != set(draft.ids) or leaving != draft.leaving or has_new_shares:
        targets = _rebalanced(draft, [m for m in members if m.id not in leaving], changes.kept)
    elif changes.targets and not (changes.moved or changes.successors):  # who have new ids
        targets = changes.targets
    draft = with_current_members(draft, members, leaving | changes.declared)
    draft = replace(draft, formers=draft.formers | recalled(draft, changes.damaged))
    placement = _placement(draft, changes, present, targets)
    _mark_lost(draft, placement.epochs, catalog)

    excluded = gone - changes.declared if draft.settings.is_persistent else set[int]()
    known = {former.member.id: former.member for former in draft.formers.values()} | draft.listed
    holding = {node for owners in placement.holders for node in owners}
    return replace(
        draft,
        members=tuple(member for member in members if member.id not in leaving - holding),
        leaving=leaving & holding,
        absent=tuple(member for node, member in known.items() if node in holding - present),
        placement=placement,
        formers=formers_after(draft, placement, excluded),
    )


def _rebalanced(
    draft: View, staying: list[Member], kept: dict[int, set[int]]
) -> tuple[Owners, ...]:
    """Into even shares. Should one not fit, its node refuses it, and a `refit` follows."""
    targets = list(draft.placement.targets)
    for layout in draft.settings.first_slots:
        slots = draft.settings.slots_of(layout)
        span = slice(slots.start, slots.stop)
        targets[span] = assign(targets[span], staying, layout.owners, None, slots.start, kept)
    return tuple(targets)


def _placement(
    draft: View, changes: Changes, present: set[int], targets: tuple[Owners, ...]
) -> Placement:
    before = draft.placement
    holders, epochs = list(before.holders), list(before.epochs)
    # The targets of a move may be among those who just went, so then the old holders stay.
    if changes.moved and not (changes.gone or changes.damaged):
        for slot in draft.moving:
            holders[slot] = before.targets[slot]
    for node, slots in changes.damaged.items():
        for slot in filter(range(len(holders)).__contains__, slots):
            holders[slot] = tuple(holder for holder in holders[slot] if holder != node)
    for slot, former in draft.formers.items():
        if former.number == draft.number:  # it has just been recalled
            holders[slot] = (former.member.id,)
    lost = changes.declared if draft.settings.is_persistent else changes.declared | changes.dead
    for slot, owners in enumerate(holders):
        holders[slot] = _surviving(owners, present, lost)
        if not holders[slot]:
            holders[slot], epochs[slot] = targets[slot], draft.number
    return Placement(tuple(holders), targets, tuple(epochs))


def _surviving(owners: Owners, present: set[int], dead: set[int]) -> Owners:
    alive = tuple(node for node in owners if node not in dead)
    # With a holder present, writes go on and the others fall behind. With none, nothing is
    # written, so all of them stay up to date and any one of them can revive the segment.
    return tuple(node for node in alive if node in present) or alive


def _mark_lost(draft: View, epochs: tuple[int, ...], catalog: Catalog) -> None:
    if draft.number not in epochs:
        return
    for name, info in catalog.caches.items():
        if not catalog.is_new(name):
            slots = draft.slots_of(info)
            catalog.mark_lost(name, {s - slots.start for s in slots if epochs[s] == draft.number})
