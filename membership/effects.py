"""What the protocols ask of the world. A daemon does these in order, and so does the simulator."""

from msgspec import Struct

from ..transport.errors import GridError
from ..transport.wire.frames import Message
from .messages import Votes
from .past import Past
from .view import View


class Effect(Struct):
    pass


class Send(Effect):
    """The network may lose, repeat, delay and reorder it. One to this node must not be lost."""

    node: int
    message: Message


class Broadcast(Effect):
    """To every other node."""

    message: Message


class SaveVotes(Effect):
    """Make the votes outlive this process, after all earlier ones. Then call `saved`."""

    votes: Votes
    past: Past | None = None  # for its data folder, and then before any later effect


class Wake(Effect):
    """Tick soon, besides the tick every `TICK_S`."""

    at_once: bool = False  # as soon as the loop has looked at its sockets


class ViewChanged(Effect):
    old: View | None
    new: View | None  # None: this node belongs to no cluster
    is_member: bool = False  # of the new one, which may exclude it
    keeps_data: bool = False  # although it belongs to none: the old cluster has ended to merge


class MayProceed(Effect):
    """A lease has come, or a peer was seen in a later view. The core takes this one itself."""


class Halt(Effect):
    error: GridError
