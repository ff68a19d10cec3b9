"""A view: everything that the members of a cluster have agreed on."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct

from ..transport.wire.frames import Failure

Owners = tuple[int, ...]  # node ids; the first is the primary


class Member(Struct, frozen=True, array_like=True):
    id: int  # random, and new at each start
    name: str
    host: str = "127.0.0.1"
    port: int = 0
    pid: int = 0
    workers: int = 1
    capacity: float = 1.0
    merges_as: int = 0  # its id in a merging cluster, if it was restarted since


def sharers(members: Sequence[Member]) -> Sequence[Member]:
    """Members of no capacity own data only when there is nobody else to keep it."""
    return [member for member in members if member.capacity > 0] or members


class Layout(Struct, frozen=True, order=True, array_like=True):
    segment_count: int = 256
    owners: int = 2  # zero: every member
    twin: int = 0  # tells it from one that became the same when `owners` was changed

    def copies_among(self, nodes: int) -> int:
        return min(self.owners or nodes, nodes)


class Bound(Struct, frozen=True, array_like=True):
    """What one cache may hold, as a whole."""

    limit: int
    is_in_bytes: bool  # or else in entries
    evicts: bool  # when it is full; or else it refuses writes

    @property
    def setting(self) -> str:
        if self.is_in_bytes:
            return f"maxSize of {self.limit:,} bytes"
        return f"maxCount of {self.limit:,}"

    def __str__(self) -> str:
        return f"a {self.setting} with {'REMOVE' if self.evicts else 'EXCEPTION'}"


class Settings(Struct, frozen=True, dict=True):
    """What must be configured alike on every member."""

    default_cache: str
    layouts: dict[str, Layout]
    is_persistent: bool = False
    in_use: tuple[Layout, ...] = ()  # in the order of their slots, if the settings were changed
    bounds: dict[str, Bound] = {}  # by cache

    @cached_property
    def first_slots(self) -> dict[Layout, int]:
        """Caches of one layout share owners. The segments of all layouts are numbered as slots."""
        firsts, count = {}, 0
        for layout in self.in_use or sorted(set(self.layouts.values())):
            firsts[layout] = count
            count += layout.segment_count
        return firsts

    def layout_of(self, cache: str) -> Layout:
        return self.layouts.get(cache, self.layouts[self.default_cache])

    def slots_of(self, layout: Layout) -> range:
        return range(self.first_slots[layout], self.first_slots[layout] + layout.segment_count)

    def agree_with(self, cluster: "Settings") -> bool:
        return not any(self.differences(cluster))

    def differences(self, cluster: "Settings") -> Iterator[str]:
        if self.is_persistent != cluster.is_persistent:
            ours, theirs = ("on", "off") if self.is_persistent else ("off", "on")
            yield f"persistence is {ours} here but {theirs} in the cluster"
        if self.default_cache != cluster.default_cache:
            ours, theirs = self.default_cache, cluster.default_cache
            yield f"defaultCache is {ours!r} here but {theirs!r} in the cluster"
        for name in sorted(self.layouts.keys() | cluster.layouts.keys()):
            here, there = self.layouts.get(name), cluster.layouts.get(name)
            if here is None or there is None:
                where = "in the cluster but not here" if there else "here but not in the cluster"
                yield f"the cache {name!r} is configured {where}"
                continue
            for setting, ours, theirs in (
                ("owners", here.owners or "replicated", there.owners or "replicated"),
                ("segments", here.segment_count, there.segment_count),
                ("memory", self.bounds.get(name, "unset"), cluster.bounds.get(name, "unset")),
            ):
                if ours != theirs:
                    yield f"cache {name!r}: {setting} is {ours} here but {theirs} in the cluster"


class Unmerged(Struct, frozen=True, array_like=True):
    """What had not arrived from another cluster when the merge with it was broken off."""

    cluster: int
    nodes: str  # the names of those who have the keys
    slots: frozenset[int]
    ended: "View | None" = None  # its last view, which those nodes may have missed


class Appended(Struct, frozen=True, array_like=True):
    """Staged entries that now belong to a cache. Each primary moves its own in."""

    generation: int
    overwrites: bool


class Reset(Struct, frozen=True, array_like=True):
    """A clear or a refill."""

    number: int  # since the cache was first watched
    generation: int  # that it begins
    appended: Appended | None = None  # the last append before it


class Watched(Struct, frozen=True, array_like=True):
    """The holders of a cache keep a history of its changes."""

    id: int
    resets: tuple[Reset, ...]  # the latest, for a primary that has missed views


class CacheInfo(Struct, frozen=True, array_like=True):
    generation: int  # entries are stored under this number; clearing the cache changes it
    layout: Layout
    fillings: tuple[int, ...]  # the states that a long read can still get, oldest first
    changed_in: int = 0  # the view in which any of this last changed
    lost: frozenset[int] = frozenset()  # segments whose every copy is gone
    unmerged_from: frozenset[int] = frozenset()  # the clusters that have yet to bring keys of it
    filled_by: int = 0  # set for a staging cache, which goes when this node does
    sealed_by: int = 0  # writes wait while this fill compares its keys with the cache's
    appended: Appended | None = None
    watched: Watched | None = None

    @property
    def is_staging(self) -> bool:
        return bool(self.filled_by)

    @property
    def generations(self) -> tuple[int, ...]:
        """All that its entries may be stored under."""
        return (self.generation, self.appended.generation) if self.appended else (self.generation,)


class Placement(Struct, frozen=True, array_like=True):
    """Each by slot."""

    holders: tuple[Owners, ...]  # who has every acknowledged write
    targets: tuple[Owners, ...]  # who should, once the data has moved
    epochs: tuple[int, ...]  # the number of the view in which it last started empty


class Former(Struct, frozen=True, array_like=True):
    """The holder that a slot last went on without."""

    member: Member
    number: int  # of the view that excluded it, or else that recalled it
    positions: tuple[int, ...] = ()  # once it is recalled: its log must have passed one of these


class Merges(Struct, frozen=True, array_like=True):
    """The other clusters that have gone into this one, or are on their way."""

    replaces: tuple[int, ...] = ()  # earlier clusters, whose stragglers must join this one
    source: "View | None" = None  # the last view of the cluster that is merging now
    sent_by: frozenset[int] = frozenset()  # its members who have sent all their data
    unmerged: tuple[Unmerged, ...] = ()

    def last_view_of(self, cluster: int) -> "View | None":
        """If that cluster has ended, and some of its keys are yet to come."""
        views = [self.source, *(unmerged.ended for unmerged in self.unmerged)]
        return next((view for view in views if view and view.cluster == cluster), None)

    def was_broken_off(self, cluster: int) -> bool:
        return any(unmerged.cluster == cluster for unmerged in self.unmerged)


class View(Struct, frozen=True, kw_only=True, dict=True):
    cluster: int  # random, and new for each line of views
    number: int
    nonce: int  # tells this proposal from any other for the same number
    shown_number: int  # counts only the views that changed members or holders: users see this
    topology_id: int  # the number of the latest view that changed more than the caches
    settings: Settings
    members: tuple[Member, ...]  # by seniority; the first is the coordinator
    leaving: frozenset[int] = frozenset()
    absent: tuple[Member, ...] = ()  # excluded, yet the last to hold some segment
    placement: Placement
    caches: dict[str, CacheInfo]
    commits: tuple[tuple[int, int], ...] = ()  # the latest fills, each with the view it took effect
    answers: dict[int, Failure | None] = {}  # to the commands that it carries out, by their ids
    ended: Literal["", "left", "merged", "stopped"] = ""  # a restart goes on from "stopped"
    lineage: int  # the cluster in which this data began; `declare-dead` changes the id, not this
    forked_at: int = 0  # the view from which `declare-dead` went on under a new id
    merges: Merges = Merges()
    formers: dict[int, Former] = {}  # by slot

    @cached_property
    def ids(self) -> tuple[int, ...]:
        return tuple(member.id for member in self.members)

    @cached_property
    def by_id(self) -> dict[int, Member]:
        return {member.id: member for member in self.members}

    @cached_property
    def listed(self) -> dict[int, Member]:
        """The members, and the absent."""
        return self.by_id | {member.id: member for member in self.absent}

    @cached_property
    def watched(self) -> set[int]:
        """All whose death would matter."""
        source = self.merges.source
        return {*self.listed, *(source.ids if source else ())}

    @cached_property
    def primaries(self) -> list[int]:
        """By slot; zero where every holder is absent."""
        return [owners[0] if owners[0] in self.by_id else 0 for owners in self.placement.holders]

    @cached_property
    def moving(self) -> list[int]:
        holders, targets = self.placement.holders, self.placement.targets
        return [
            slot
            for slot, primary in enumerate(self.primaries)
            if primary and holders[slot] != targets[slot]
        ]

    @cached_property
    def staying(self) -> list[Member]:
        return [member for member in self.members if member.id not in self.leaving]

    @cached_property
    def short(self) -> dict[int, int]:
        """The slots that lack owners for want of room, each with how many."""
        return self.copies_lacking(self.placement.targets)

    @cached_property
    def held_back(self) -> set[int]:
        """The leaving members whose only copies fit nowhere else."""
        return {n for slot in self.short for n in self.placement.targets[slot]} & self.leaving

    @cached_property
    def lacks_copies(self) -> bool:
        return bool(self.short or self.machines_lacking(self.placement.targets))

    @cached_property
    def unsent_slots(self) -> set[int]:
        """Those of the merging cluster that no holder has sent, now or in an earlier try."""
        merges, source = self.merges, self.merges.source
        if source is None:
            return set()
        holders = enumerate(source.placement.holders)
        slots = {slot for slot, nodes in holders if merges.sent_by.isdisjoint(nodes)}
        earlier = (each.slots for each in merges.unmerged if each.cluster == source.cluster)
        return slots.intersection(*earlier)

    @cached_property
    def lineages(self) -> tuple[int, ...]:
        """Its own, and then those of the clusters whose data has gone into it."""
        merges = self.merges
        return self.lineage, *merges.replaces, *(each.cluster for each in merges.unmerged)

    def is_only_on_leavers(self, slot: int) -> bool:
        return self.leaving.issuperset(self.placement.holders[slot])

    def copies_lacking(self, targets: Sequence[Owners]) -> dict[int, int]:
        nodes, lacking = {member.id for member in sharers(self.staying)}, {}
        for layout in self.settings.first_slots:
            wanted = layout.copies_among(len(nodes))
            for slot in self.settings.slots_of(layout):
                if (count := wanted - len(nodes.intersection(targets[slot]))) > 0:
                    lacking[slot] = count
        return lacking

    def machines_lacking(self, targets: Sequence[Owners]) -> int:
        """How many more machines the copies could span, summed over the slots."""
        hosts, lacking = {member.id: member.host for member in sharers(self.staying)}, 0
        for layout in self.settings.first_slots:
            wanted = layout.copies_among(len(set(hosts.values())))
            for slot in self.settings.slots_of(layout) if wanted > 1 else ():
                lacking += max(0, wanted - len({hosts[n] for n in targets[slot] if n in hosts}))
        return lacking

    def takes_in(self, source: "View", name: str) -> bool:
        """Whether a merging cluster's keys belong in this cache.

        Not if it was cleared or removed, or their loss accepted, after an earlier try.
        """
        if not self.merges.was_broken_off(source.cluster):
            return True
        return name in self.caches and source.cluster in self.caches[name].unmerged_from

    def unmerged_segments(self, cache: CacheInfo) -> dict[int, str]:
        """Each with the names of the nodes that have its missing keys."""
        slots = self.slots_of(cache)
        return {
            slot - slots.start: unmerged.nodes
            for unmerged in self.merges.unmerged
            if unmerged.cluster in cache.unmerged_from
            for slot in unmerged.slots
            if slot in slots
        }

    def slots_of(self, cache: CacheInfo) -> range:
        return self.settings.slots_of(cache.layout)

    def honours(self, number: int, cache: CacheInfo) -> bool:
        """Whether an operation that was routed in an earlier view means the same in this one."""
        return number >= self.topology_id and number >= cache.changed_in

    def names(self, ids: Collection[int]) -> str:
        return ", ".join(sorted(self.listed[node].name for node in ids if node in self.listed))


def is_same_topology(one: View | None, other: View | None) -> bool:
    if one is None or other is None:
        return False
    return (one.cluster, one.topology_id) == (other.cluster, other.topology_id)


def is_successor(old: View | None, new: View | None) -> bool:
    """With no view between them."""
    if old is None or new is None:
        return False
    return (old.cluster, old.number + 1) == (new.cluster, new.number)
