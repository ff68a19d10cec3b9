"""What a master asks its driver to do, in order.

If one fails, and has no event that tells of a failure, its error ends the job.
"""

from dataclasses import dataclass

from ...membership.pins import Pin
from ...membership.view import View
from ...transport.wire.frames import Message
from ..fills import FillSpec
from ..messages.caller import JobDone
from ..messages.tasks import DropOutput, RunTask, StageOutput


@dataclass(frozen=True)
class AwaitView:
    """Answered by `CurrentView`."""


@dataclass(frozen=True)
class SetTimer:
    """In place of any earlier one. Answered by `Tick` or `CutOff`."""

    seconds: float


@dataclass(frozen=True)
class CreateCache:
    name: str


@dataclass(frozen=True)
class CountEntries:
    """Answered by `EntriesCounted` or `CountFailed`."""

    cache: str
    segments: list[int]
    pin: Pin | None
    is_exact: bool = True  # if not, a count may be too high


@dataclass(frozen=True)
class RequireSegments:
    """Fails, with the grid's own account of why, if any is lost or unavailable in this view."""

    view: View
    cache: str
    segments: list[int]


@dataclass(frozen=True)
class StartTask:
    """Answered by `TaskEnded`, unless it is stopped first."""

    node: int
    order: RunTask


@dataclass(frozen=True)
class StopTask:
    attempt: int


@dataclass(frozen=True)
class TellNode:
    """It does no harm if the message is lost."""

    node: int
    message: DropOutput


@dataclass(frozen=True)
class TellCaller:
    message: Message


@dataclass(frozen=True)
class ReleaseNodes:
    """Have them run `cleanup` and forget the job. Answered by `NodesReleased`."""

    nodes: list[int]


@dataclass(frozen=True)
class OpenFill:
    """Answered by `FillReady`. The fill is aborted if the job ends without a commit."""

    spec: FillSpec


@dataclass(frozen=True)
class EmptyFill:
    """Drop all that is staged. Answered by `FillReady`."""


@dataclass(frozen=True)
class StartStaging:
    """Answered by `OutputStaged`."""

    node: int
    order: StageOutput


@dataclass(frozen=True)
class AskToCommit:
    """Answered by `CommitAllowed`, once the caller has agreed."""

    done: JobDone


@dataclass(frozen=True)
class CommitResults:
    """Answered by `Committed`."""


@dataclass(frozen=True)
class Succeed:
    done: JobDone


@dataclass(frozen=True)
class Fail:
    error: Exception  # a `GridError`, or a `TaskError` from the job's own code


Effect = (
    AwaitView
    | SetTimer
    | CreateCache
    | CountEntries
    | RequireSegments
    | StartTask
    | StopTask
    | TellNode
    | TellCaller
    | ReleaseNodes
    | OpenFill
    | EmptyFill
    | StartStaging
    | AskToCommit
    | CommitResults
    | Succeed
    | Fail
)
