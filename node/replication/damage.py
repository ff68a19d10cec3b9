"""A node's part in recalling a former holder: see `membership/planning/former_holders.py`."""

import itertools

from ...membership.messages import Damage
from ...membership.view import View
from ..storage.log import first_position, has_passed
from ..storage.store import Store


def damage_to_report(store: Store, view: View | None) -> Damage:
    report: Damage = {}
    for slot in sorted(store.damaged):
        former, positions = view and view.formers.get(slot), store.replicas[slot].alike
        is_unchanged = former and positions and positions[0] < first_position(former.number)
        report[slot] = positions if is_unchanged else ()
    return report


def check_recalled_copies(store: Store, view: View, me: int) -> None:
    """One must have all that the damaged copy had. What it has besides was never answered."""
    for slot, former in view.formers.items():
        if former.positions and me in view.placement.holders[slot]:
            replica = store.replicas[slot]
            has_taken_over = replica.position > first_position(former.number)
            # It may have logged empty changes alone, in views that it learnt of too late.
            pairs = itertools.product(replica.alike, former.positions)
            is_complete = any(has_passed(own, needed) for own, needed in pairs)
            if not (has_taken_over or is_complete):
                store.condemn_as_outdated(slot)
