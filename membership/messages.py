"""What nodes say to each other about membership."""

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from ..transport.wire.frames import Message
from .catalog import Action
from .room import Room
from .view import Member, Settings, View

Ballot = tuple[int, int]  # a round, and the proposer's id
NO_BALLOT: Ballot = (0, 0)
# By slot: where in its log a former holder must have been, to stand in for the damaged copy.
Damage = dict[int, tuple[int, ...]]


class Votes(Struct, array_like=True):
    """A node's latest view, and its votes on the next. Saved on its host before it votes."""

    view: View | None = None
    promised: Ballot = NO_BALLOT
    accepted_ballot: Ballot = NO_BALLOT
    accepted: View | None = None
    # By cluster: the last view in which no later node of its data folder may vote.
    final_until: dict[int, int] = {}

    def are_final_in(self, view: View) -> bool:
        return self.final_until.get(view.cluster, 0) >= view.number


class Claim(Struct, array_like=True):
    """What a node with a data folder brings when it asks to join."""

    predecessors: tuple[int, ...] = ()  # the nodes that have run in the folder, the latest last
    is_copy: bool = False  # so it may lack their votes, and one of them may be alive
    may_lack_writes: bool = False  # it was copied from a folder that had not been closed
    positions: dict[int, int] = {}  # in the log of each slot that it has whole
    damaged: Damage = {}
    is_outdated: bool = False  # it is a copy, and has heard of a view that came after it was made

    def seat_in(self, view: View) -> int:
        """The predecessor that the view lists, or zero."""
        return next((node for node in reversed(self.predecessors) if node in view.listed), 0)


class InView(Message):
    """Says which view the sender had, so that either side can notice that it is behind."""

    cluster: int
    number: int


class Heartbeat(InView):
    """A member's sign of life, its answer to a joiner, and the announcement of a view."""

    nonce: int  # of its view, so that one who has accepted that proposal knows it decided
    sequence: int  # tells a late heartbeat from a new one
    quorate: bool = False  # it is in touch with a quorum
    leaving: bool = False
    gives_up: bool = False  # it is leaving, and would discard its data if nobody stays
    moved: bool = False  # the targets of the slots that it leads hold everything
    full: bool = False  # its memory
    cramped: bool = False  # it is nearly full, or has refused a copy
    disk_full: bool = False  # it may be unable to record a vote
    folder_gone: bool = False  # so its disk counts as full
    merges_from: int = 0  # the cluster that ended in order to merge, and whose data it has
    has_unfinished_ballot: bool = False  # it accepted a proposal that nobody has finished
    suspects: tuple[int, ...] = ()
    joiners: tuple[int, ...] = ()  # those that it hears
    damaged: Damage = {}

    @property
    def news(self) -> tuple[object, ...]:
        """All that it says, but for its sequence."""
        return astuple(replace(self, sequence=0))


class Probe(InView):
    """The second check of a silent member: asks for a heartbeat, directly."""


class Join(InView):
    """Asks to be let in. An excluded member gives its latest view, a new node number zero."""

    member: Member
    hears: tuple[int, ...]
    settings: Settings
    merging_from: View | None = None  # the last view of its cluster, which ended in order to merge
    claim: Claim = field(default_factory=Claim)

    @property
    def news(self) -> tuple[object, ...]:
        """What may change while it asks."""
        return self.cluster, self.number, self.hears


class Refuse(Message):
    reason: str


class Fetch(InView):
    """Asks for the views after `number`."""


class Views(Message):
    views: list[View]


class DeathNotice(Message):
    """Proof of deaths, from the dead nodes' own host."""

    final_votes: dict[int, Votes]


class Prepare(InView):
    ballot: Ballot
    needs_all: bool = False  # every member is a copy of its folder, and so may vote


class Promise(InView):
    ballot: Ballot
    accepted_ballot: Ballot
    accepted: View | None


class Accept(InView):
    ballot: Ballot
    view: View
    needs_all: bool = False


class Accepted(InView):
    ballot: Ballot


class Reject(InView):
    promised: Ballot


class Command(InView):
    """Counts for the next view only, so a late duplicate cannot be carried out again."""

    command_id: int
    action: Action


class AboutRoom(InView):
    """Its number is that of a topology."""

    sequence: int


class RoomReport(AboutRoom):
    """To the proposer, until that has noted it."""

    room: Room


class RoomNoted(AboutRoom):
    pass


class LeaseAsk(InView):
    ask_id: int


class LeaseGrant(InView):
    ask_id: int
