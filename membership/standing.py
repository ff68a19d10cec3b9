"""A node's standing in its cluster: what may be asked of `Membership`, without changing it."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from .liveness.knowledge import KnownPeers
from .messages import Claim, Damage
from .room import Room
from .timing import Timing
from .view import Member, View


class Condition(NamedTuple):
    """What the rest of a node has to say in its heartbeats. A view stands for its topology."""

    is_full: bool = False
    is_disk_full: bool = False
    is_folder_gone: bool = False
    transfers_done_in: View | None = None  # the targets of the slots that it leads hold everything
    gives_up_in: View | None = None  # it is leaving, and awaits nobody to hand over to
    is_cramped: bool = False
    room: Room | None = None  # for the proposer alone, and only while some member's is tight
    damaged: Damage = {}
    positions: Mapping[int, int] = {}  # of its replicas, while it is no member

    def after(self, old: View | None, view: View, me: int) -> "Condition":
        """A damaged copy that this view takes away or gives up must not be reported again."""
        epochs, placement = old.placement.epochs if old else (), view.placement
        damaged = {
            slot: self.damaged[slot]
            for slot, epoch in enumerate(epochs)
            if slot in self.damaged
            and placement.epochs[slot] == epoch
            and me in placement.holders[slot]
        }
        return self._replace(damaged=damaged)


class Standing(Protocol):
    me: Member
    timing: Timing

    @property
    def peers(self) -> KnownPeers: ...

    @property
    def view(self) -> View | None:
        """The latest one known, even if it excludes this node."""
        ...

    @property
    def joined(self) -> View | None:
        """That view, if this node is a member."""
        ...

    @property
    def merging_from(self) -> View | None:
        """The last view of a cluster that ended in order to merge, and whose data it still has."""
        ...

    @property
    def claim(self) -> Claim: ...

    @property
    def is_quorate(self) -> bool: ...

    @property
    def is_leaving(self) -> bool: ...

    @property
    def condition(self) -> Condition: ...

    def has_lease(self, now: float) -> bool:
        """If so, no later view has been acted on anywhere."""
        ...

    def obstacle_to_founding(self, now: float) -> str | None: ...


def is_ready_to_go(standing: Standing) -> bool:
    """A leaving node acts as one that stays until it has brought its keys into a merge."""
    return standing.is_leaving and standing.merging_from is None


def believed_staying(standing: Standing, view: View) -> list[int]:
    """The members that are not known to be leaving or dead."""
    going = standing.peers.leaving(view) | set(standing.peers.deaths)
    if standing.is_leaving:
        going.add(standing.me.id)
    return [node for node in view.ids if node not in going]
