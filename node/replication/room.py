"""A node's room: what it takes of the copies that are sent to it, and what it says of that."""

from collections.abc import Set

from ...membership.room import ACCEPTED_SHARE, PLANNED_SHARE, Room
from ...membership.standing import Standing
from ...membership.view import View
from ..storage.replica import Replica
from ..storage.store import Store


def room_taken_by(replica: Replica) -> int:
    return replica.size + replica.retry_bytes


def keep_own_slots(store: Store, view: View, me: int) -> None:
    """A copy that it neither holds nor is to hold would go stale."""
    holders, targets, epochs = view.placement.holders, view.placement.targets, view.placement.epochs
    if store.has_what_was_given_up(epochs):
        store.set_aside()
    held = {slot for slot, owners in enumerate(holders) if me in owners}
    kept = {slot: epoch for slot, epoch in enumerate(epochs) if slot in held or me in targets[slot]}
    store.keep_only(kept, held)


def may_grow(store: Store, view: View, slot: int, by_bytes: int) -> bool:
    """For the sake of a slot that this node is only a target of."""
    share = 1.0 if view.is_only_on_leavers(slot) else ACCEPTED_SHARE
    return store.used_bytes + by_bytes <= share * store.limit_bytes


def is_cramped(store: Store, refused: Set[int]) -> bool:
    return bool(refused) or store.used_bytes > PLANNED_SHARE * store.limit_bytes


def room_to_report(standing: Standing, store: Store, refused: Set[int]) -> Room | None:
    """None while room is tight nowhere in the cluster."""
    view, me, beats = standing.joined, standing.me.id, standing.peers.detector.heartbeats.values()
    if view is None:
        return None
    if not (view.lacks_copies or is_cramped(store, refused) or any(b.cramped for b in beats)):
        return None
    sizes, held_bytes = {}, 0
    for slot, replica in store.replicas.items():
        size, is_held = room_taken_by(replica), me in view.placement.holders[slot]
        held_bytes += size if is_held else 0
        if size and (view.primaries[slot] == me or not is_held):
            sizes[slot] = size
    return Room(store.limit_bytes, held_bytes, sizes, frozenset(refused))


def missing_folders(standing: Standing, view: View) -> str | None:
    """A data folder that is gone counts as a full one, but has another remedy."""
    gone = {node for node, beat in standing.peers.detector.heartbeats.items() if beat.folder_gone}
    if standing.condition.is_folder_gone:
        gone.add(standing.me.id)
    if not (names := view.names(gone)):
        return None
    return (
        f"the data folder of {names} was deleted or unmounted, or a part of it was; stop that node "
        "with SIGTERM while another runs to take its data, or first save all with "
        "`gridnode dump --all FILE`, to `load` after the restart"
    )
