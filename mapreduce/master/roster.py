"""Which nodes have a job's plan, and which must be told when the job is over."""

from msgspec.structs import replace

from ...transport.errors import LinkError, NoQuorumError
from ..messages.tasks import RunTask
from ..spec import Plan
from .effects import StartTask
from .events import TaskReply


def is_out_of_touch(reply: TaskReply) -> bool:
    """Whether the trouble is with the node that was asked, so that another may do better."""
    return isinstance(reply, LinkError | NoQuorumError)


class Roster:
    """The plan holds the job's code, so it goes to a node only with its first task."""

    def __init__(self) -> None:
        self._enlisted: set[int] = set()  # taken to have the plan
        self._involved: set[int] = set()  # ever sent it
        self._carriers: set[int] = set()  # the attempts under way that took it along

    def start(self, node: int, order: RunTask, plan: Plan) -> StartTask:
        if node not in self._enlisted:
            order = replace(order, plan=plan)
            self._enlisted.add(node)
            self._involved.add(node)
            self._carriers.add(order.attempt)
        return StartTask(node, order)

    def note_reply(self, node: int, attempt: int, reply: TaskReply) -> None:
        self._carriers.discard(attempt)
        # A node forgets a job when the link from its master closes.
        if is_out_of_touch(reply):
            self._enlisted.discard(node)

    def note_stopped(self, node: int, attempt: int) -> None:
        # The node may never have looked at the order.
        if attempt in self._carriers:
            self._carriers.remove(attempt)
            self._enlisted.discard(node)

    def dismiss(self) -> list[int]:
        """The nodes that may still hold something of the job. Each is returned only once."""
        nodes = sorted(self._involved)
        self._involved.clear()
        self._enlisted.clear()
        return nodes
