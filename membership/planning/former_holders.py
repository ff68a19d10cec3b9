"""Falls back on a holder that was excluded, when the copy that went on without it is damaged.

Its copy is as good as that one if nothing has been written since. The damaged holder says at which
positions in the log that is so, and the recalled one checks its own against them.
"""

from collections.abc import Mapping, Set

from msgspec.structs import replace

from ..messages import Damage
from ..view import Former, Member, Placement, View


def recalled(draft: View, damaged: Mapping[int, Damage]) -> dict[int, Former]:
    """For the slots whose holders are all damaged."""
    found = {}
    for slot, former in draft.formers.items():
        reports = [damaged.get(node, {}).get(slot) for node in draft.placement.holders[slot]]
        positions = next(filter(None, reports), ())
        if positions and None not in reports and not former.positions:
            found[slot] = Former(former.member, draft.number, positions)
    return found


def with_current_members(draft: View, members: list[Member], going: Set[int]) -> View:
    """A former holder that comes back has a new id, but the name of its folder."""
    by_name, formers = {member.name: member for member in (*draft.absent, *members)}, {}
    for slot, former in draft.formers.items():
        member = by_name.get(former.member.name, former.member)
        if former.positions or member.id not in going:
            formers[slot] = replace(former, member=member)
    return replace(draft, formers=formers)


def formers_after(draft: View, placement: Placement, excluded: Set[int]) -> dict[int, Former]:
    """Each lasts until its slot has moved, and so was read whole, or has been given up."""
    before, formers = draft.placement, {}
    for slot, holders in enumerate(placement.holders):
        old, former = before.holders[slot], draft.formers.get(slot)
        is_recalled = former is not None and former.number == draft.number
        if placement.epochs[slot] != before.epochs[slot]:
            continue
        if not is_recalled and (dropped := [n for n in old if n in excluded and n not in holders]):
            formers[slot] = Former(draft.listed[dropped[0]], draft.number)
        elif former is not None and (is_recalled or set(holders) <= set(old)):
            formers[slot] = former
    return formers
