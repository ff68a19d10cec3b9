"""Which restarted nodes take the seats of their predecessors, and what that changes in a view."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ..messages import Damage, Join
from ..standing import Standing
from ..view import Owners, Placement, View

Successors = Mapping[int, Join]  # by seat


def successors_among(joins: Iterable[Join], view: View) -> dict[int, Join]:
    """Of two for one seat: the original before a copy, and then the later start."""
    found: dict[int, Join] = {}
    for join in joins:
        seat = join.claim.seat_in(view)
        if not seat or join.cluster != view.cluster or join.member.id in view.listed:
            continue
        rival = found.get(seat)
        is_later = rival is None or rival.member.id in join.claim.predecessors
        if rival is None or (join.claim.is_copy, not is_later) < (rival.claim.is_copy, True):
            found[seat] = join
    return found


def successors_heard(standing: Standing, view: View) -> dict[int, Join]:
    """With this node, if it is one. A copy has no claim to a seat whose holder is alive."""
    peers, me = standing.peers, standing.me
    joins = [joiner.join for joiner in peers.discovery.joiners.values()]
    joins.append(Join(view.cluster, view.number, me, (), view.settings, claim=standing.claim))
    found = successors_among(joins, view)
    return {
        seat: join
        for seat, join in found.items()
        if not (join.claim.is_copy and peers.can_hear(seat)) and join.member.id not in peers.deaths
    }


def unfit_slots(view: View, successors: Successors) -> dict[int, Damage]:
    """For each successor, those that it must not hold. Only a whole cluster can be a backup's."""
    is_restored = all(n in successors and successors[n].claim.is_copy for n in view.ids)
    every_slot: Damage = dict.fromkeys(range(len(view.placement.holders)), ())
    unfit = {
        join.member.id: every_slot
        if join.claim.may_lack_writes and not is_restored
        else join.claim.damaged
        for join in successors.values()
    }
    return {node: slots for node, slots in unfit.items() if slots}


def with_successors(draft: View, successors: Successors) -> View:
    new_ids = {seat: join.member.id for seat, join in successors.items()}
    claims = {join.member.id: join.claim for join in successors.values()}

    def renamed(owners: Owners) -> Owners:
        return tuple(new_ids.get(node, node) for node in owners)

    def in_order(slot: int, owners: Owners) -> Owners:
        # The longest log leads, so that no other need be cut to match it.
        positions = {n: claims[n].positions.get(slot, 0) for n in owners if n in claims}
        longest_first = iter(sorted(positions, key=positions.__getitem__, reverse=True))
        return tuple(next(longest_first) if node in positions else node for node in owners)

    before = draft.placement
    holders = tuple(in_order(slot, renamed(each)) for slot, each in enumerate(before.holders))
    return replace(
        draft,
        members=tuple(successors[m.id].member if m.id in successors else m for m in draft.members),
        absent=tuple(successors[m.id].member if m.id in successors else m for m in draft.absent),
        leaving=draft.leaving.difference(successors),
        placement=Placement(holders, tuple(map(renamed, before.targets)), before.epochs),
    )
