"""How the proposer learns of each member's room: only while it is tight, and only what is news."""

from .effects import Effect, Send
from .messages import AboutRoom, RoomNoted, RoomReport
from .planning.refit import refit
from .room import Room
from .standing import Standing
from .view import Owners, View, is_same_topology


class RoomReports:
    def __init__(self, standing: Standing) -> None:
        self._standing = standing
        self._view: View | None = None  # stands for the topology that all else here is of
        self._told: tuple[int, Room] | None = None  # whom, and what
        self._sequence = self._noted = 0
        self._reports: dict[int, RoomReport] = {}
        self._has_news = False
        self._targets: tuple[Owners, ...] | None = None
        self._told_at = self._planned_at = float("-inf")

    def better_targets(self, view: View) -> tuple[Owners, ...] | None:
        return self._targets if is_same_topology(self._view, view) else None

    def tick(self, proposer: int | None, now: float) -> list[Effect]:
        view, room = self._follow_topology(), self._standing.condition.room
        if view is None or room is None or proposer is None:
            return []
        effects = self._tell(proposer, view, room, now)
        if proposer == self._standing.me.id:
            self._plan(view, now)
        return effects

    def receive(self, sender: int, message: AboutRoom) -> list[Effect]:
        view = self._follow_topology()
        if view is None or (message.cluster, message.number) != (view.cluster, view.topology_id):
            return []
        if not isinstance(message, RoomReport):
            self._noted = max(self._noted, message.sequence)
            return []
        if sender not in self._reports or self._reports[sender].sequence < message.sequence:
            self._reports[sender], self._has_news = message, True
        return [Send(sender, RoomNoted(message.cluster, message.number, message.sequence))]

    def _follow_topology(self) -> View | None:
        view = self._standing.joined
        if not is_same_topology(self._view, view):
            self._view, self._told, self._reports, self._targets = view, None, {}, None
            self._told_at = self._planned_at = float("-inf")
        return view

    def _tell(self, proposer: int, view: View, room: Room, now: float) -> list[Effect]:
        if now - self._told_at < self._standing.timing.heartbeat_s:
            return []
        if self._told != (proposer, room):
            self._told = proposer, room
            self._sequence += 1
        if self._noted == self._sequence:
            return []
        self._told_at = now
        return [Send(proposer, RoomReport(view.cluster, view.topology_id, self._sequence, room))]

    def _plan(self, view: View, now: float) -> None:
        is_due = self._has_news and now - self._planned_at >= self._standing.timing.heartbeat_s
        if is_due and self._reports.keys() >= view.by_id.keys():
            self._has_news, self._planned_at = False, now
            self._targets = refit(view, {node: self._reports[node].room for node in view.ids})
