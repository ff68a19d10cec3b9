"""What would happen if one node were stopped, or died."""

from collections.abc import Iterator, Mapping

from ...membership.consensus.quorum import is_quorum
from ...membership.room import PLANNED_SHARE
from ...membership.view import Member, View, sharers
from ..messages import Usage
from ..requests.availability import segment_error
from ..status import Advice, is_internal

Usages = Mapping[int, Usage]


def advice_for(view: View | None, is_serving: bool, problems: list[str], usages: Usages) -> Advice:
    """`problems` begin with the reason why this node is not serving, if it is not."""
    if view is None or not is_serving:
        return Advice("bad", _sentence(problems[0] if problems else "this node is joining"))
    if missing := _missing_data(view):
        return Advice("bad", missing)
    if problems:
        return Advice("caution", f"Do not stop a node now: {'; '.join(problems)}.")
    if len(view.members) == 1:
        fate = "out of reach until it is back" if view.settings.is_persistent else "gone"
        return Advice("caution", f"This is the only node. If it stops, all data is {fate}.")
    stopping, dying = list(_on_stopping(view, usages)), list(_on_dying(view))
    level = "caution" if stopping or dying else "good"
    stopping = stopping or ["It is safe to stop any one node, which hands its data over."]
    return Advice(level, " ".join(stopping + (dying or ["Even killing one loses no data."])))


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _missing_data(view: View) -> str:
    caches = {name: info for name, info in sorted(view.caches.items()) if not info.is_staging}
    if lost := [name for name, info in caches.items() if info.lost and not is_internal(name)]:
        remedy = "Clear or reload those, or keep what is left with: gridnode accept-loss"
        return f"Data is lost in: {', '.join(lost)}. {remedy}"
    for name, info in sorted(caches.items(), key=lambda item: is_internal(item[0])):
        segments = range(info.layout.segment_count)
        if error := segment_error(view, name, segments, lost_too=not is_internal(name)):
            return f"Data is out of reach. {_sentence(str(error))[:-1]}"
    return ""


def _on_stopping(view: View, usages: Usages) -> Iterator[str]:
    worst = {member.id: _unplaced(view, usages, member) for member in view.members}
    if stuck := view.names([node for node, copies in worst.items() if copies == 1]):
        yield f"Stopping {_any_of(stuck)} would stall, as the others have no room for its data."
    if short := view.names([node for node, copies in worst.items() if copies and copies > 1]):
        yield f"Stopping {_any_of(short)} would leave data short of a copy, for lack of room."


def _any_of(names: str) -> str:
    return f"any of {names}" if "," in names else names


def _unplaced(view: View, usages: Usages, leaver: Member) -> int | None:
    """The fewest copies that a slot has whose copy here would fit nowhere else."""
    others, own = sharers([m for m in view.members if m is not leaver]), usages[leaver.id]
    room = {
        m.id: PLANNED_SHARE * usages[m.id].limit_bytes - usages[m.id].stored_bytes for m in others
    }
    heirs = [m.id for m in others if m.host == leaver.host and usages[m.id].shares_room]
    freed = own.limit_bytes - own.stored_bytes * view.settings.is_persistent
    for node in heirs:
        room[node] += PLANNED_SHARE * freed / len(heirs)
    if min(room.values()) >= own.stored_bytes:
        return None
    unplaced = []
    for layout in view.settings.first_slots:
        held = (view.placement.holders[slot] for slot in view.settings.slots_of(layout))
        slots = [holders for holders in held if leaver.id in holders]
        caches = (name for name, info in view.caches.items() if info.layout == layout)
        size = sum(own.caches[name].stored_bytes for name in caches if name in own.caches)
        for holders in slots if size else ():
            if len(holders) <= layout.copies_among(len(others)):
                taker = max(room.keys() - holders, key=room.__getitem__, default=None)
                if taker is None or room[taker] < size / len(slots):
                    unplaced.append(len(holders))
                else:
                    room[taker] -= size / len(slots)
    return min(unplaced, default=None)


def _on_dying(view: View) -> Iterator[str]:
    caches = [info for name, info in view.caches.items() if not is_internal(name)]
    slots = {
        slot for layout in {c.layout for c in caches} for slot in view.settings.slots_of(layout)
    }
    if any(len(view.placement.holders[slot]) == 1 for slot in slots):
        is_kept = view.settings.is_persistent
        fate = "puts its data out of reach until it is back" if is_kept else "loses its data"
        yield f"Killing one {fate}, as that has no second copy."
    by_host: dict[str, list[int]] = {}
    for member in view.members:
        by_host.setdefault(member.host, []).append(member.id)
    # The nodes of a host can prove each other's deaths. When it goes, nobody can.
    for host, nodes in by_host.items() if len(by_host) > 1 else ():
        if not is_quorum(view.ids, set(view.ids) - set(nodes)):
            what = f"{view.names(nodes)} dies" if len(nodes) == 1 else f"the host {host} fails"
            yield (
                f"If {what} or is cut off, the rest have no majority, and serve nothing until it "
                "is back or declared dead."
            )
