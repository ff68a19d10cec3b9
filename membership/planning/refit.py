"""Targets that fit the members' room, for when even shares do not."""

from collections.abc import Mapping, Sequence

from ..room import PLANNED_SHARE, Room
from ..view import Owners, View
from .ledger import Ledger
from .placement import assign

Targets = tuple[Owners, ...]


def refit(view: View, rooms: Mapping[int, Room]) -> Targets | None:
    """None if the view's targets should stand.

    A move is planned anew only when a target refuses it. At rest, a plan must lessen the flaws, and
    as none adds to the worse kinds, the moving ends.
    """
    if view.moving and not any(room.refused for room in rooms.values()):
        return None
    ledger, heirs = _rescue(view, rooms)
    targets: list[Owners] = []
    for layout in view.settings.first_slots:
        slots = view.settings.slots_of(layout)
        previous = [heirs.get(slot) or _worth_keeping(view, rooms, slot) for slot in slots]
        assigned = assign(previous, view.staying, layout.owners, ledger, slots.start)
        for slot, owners in zip(slots, assigned, strict=True):
            targets.append(owners or heirs.get(slot) or _last_resort(view, slot))
    if view.moving or _flaws(view, targets, ledger) < _flaws(view, view.placement.targets, ledger):
        return tuple(targets)
    return None


def _worth_keeping(view: View, rooms: Mapping[int, Room], slot: int) -> Owners:
    """The holders, and then the targets that have been sent a copy."""
    holders, targets = view.placement.holders[slot], view.placement.targets[slot]
    if not view.primaries[slot]:
        return targets
    return *holders, *(n for n in targets if n not in holders and slot in rooms[n].sizes)


def _last_resort(view: View, slot: int) -> Owners:
    """No member that takes a share has room for it, so it remains where it is."""
    if not view.primaries[slot]:
        return view.placement.targets[slot]
    holders = view.placement.holders[slot]
    return tuple(node for node in holders if node not in view.leaving) or holders


def _rescue(view: View, rooms: Mapping[int, Room]) -> tuple[Ledger, dict[int, Owners]]:
    """Only copies come first. They get the room that is kept for writes, if that saves them all."""
    slots = [slot for slot in range(len(view.primaries)) if view.is_only_on_leavers(slot)]
    tries = []
    for share in (PLANNED_SHARE, 1.0):
        ledger = Ledger(view, rooms)
        heirs = _find_heirs(view, slots, ledger, share)
        if len(heirs) == len(slots):
            return ledger, heirs
        tries.append((ledger, heirs))
    return tries[0]


def _find_heirs(view: View, slots: list[int], ledger: Ledger, share: float) -> dict[int, Owners]:
    heirs: dict[int, Owners] = {}
    for slot in sorted(slots, key=ledger.sizes.__getitem__, reverse=True):
        fitting = [m for m in view.staying if ledger.fits(m.id, slot, share)]
        if not fitting and not ledger.sizes[slot]:  # an empty one must not hold its node back
            fitting = [m for m in view.staying if not ledger.has_refused(m.id, slot)]
        if fitting:
            heir = max(fitting, key=lambda m: (m.capacity > 0, ledger.free_bytes(m.id, share)))
            ledger.book(heir.id, slot)
            heirs[slot] = (heir.id,)
    return heirs


def _flaws(view: View, targets: Sequence[Owners], ledger: Ledger) -> tuple[int, int, int, int]:
    """The worst kind first."""
    return (
        sum(view.leaving.issuperset(owners) for owners in targets),
        sum(view.copies_lacking(targets).values()),
        ledger.excess_bytes(targets),
        view.machines_lacking(targets),
    )
