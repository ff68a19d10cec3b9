"""What a master is told. Each but `Began` answers one of its effects."""

from dataclasses import dataclass

from ...membership.view import View
from ...transport.errors import GridError
from ...transport.wire.frames import Message
from ..fills import Staging
from ..grid import SegmentSize

TaskReply = Message | GridError  # a node's answer, or why there is none


@dataclass(frozen=True)
class Began:
    pass


@dataclass(frozen=True)
class CurrentView:
    """No later one has been acted on anywhere."""

    view: View


@dataclass(frozen=True)
class Tick:
    """The timer has run out."""

    view: View | None  # None while this node rejoins


@dataclass(frozen=True)
class CutOff:
    """The timer has run out, and this node has no quorum."""

    error: GridError


@dataclass(frozen=True)
class EntriesCounted:
    counts: dict[int, SegmentSize]


@dataclass(frozen=True)
class CountFailed:
    error: GridError


@dataclass(frozen=True)
class TaskEnded:
    attempt: int
    reply: TaskReply


@dataclass(frozen=True)
class NodesReleased:
    replies: list[Message]  # of those that could be reached


@dataclass(frozen=True)
class FillReady:
    """The staging cache is there, and empty."""

    staging: Staging


@dataclass(frozen=True)
class OutputStaged:
    attempt: int
    reply: TaskReply


@dataclass(frozen=True)
class CommitAllowed:
    pass


@dataclass(frozen=True)
class Committed:
    pass


Event = (
    Began
    | CurrentView
    | Tick
    | CutOff
    | EntriesCounted
    | CountFailed
    | TaskEnded
    | NodesReleased
    | FillReady
    | OutputStaged
    | CommitAllowed
    | Committed
)
