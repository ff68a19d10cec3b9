"""What requests and commands add to the effects of membership."""

from ...membership.effects import Effect
from ...membership.messages import Command
from ...transport.wire.frames import Message


class Reply(Effect):
    """`Results` or `Done`, or a `Failure`. Ignore it if nobody awaits the ticket."""

    ticket: int
    message: Message
    is_last: bool = True


class Propose(Effect):
    """The core hands this one to membership itself."""

    command: Command
