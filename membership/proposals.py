"""What a member proposes, and when, while it is the one who should."""

from random import Random

from .announcer import Announcer
from .catalog import Action
from .consensus.agreement import Agreement
from .effects import Effect, Send, Wake
from .liveness.election import elect_proposer
from .messages import Command, Refuse
from .planning.changes import Planner
from .planning.next_view import Changes, next_view
from .room_reports import RoomReports
from .standing import Standing
from .view import View

_MAX_COMMANDS = 10_000


class Proposals:
    def __init__(
        self, standing: Standing, announcer: Announcer, random: Random, now: float
    ) -> None:
        self.proposer: int | None = None  # None unless this node is in touch with a quorum
        self.rooms = RoomReports(standing)
        self.installed_at = self._quorate_since = now
        self._standing, self._announcer, self._random = standing, announcer, random
        self._commands: dict[int, Action] = {}  # for the next view, by their ids

    def on_view(self, now: float) -> None:
        self.installed_at, self._commands = now, {}
        self.elect(now)

    def elect(self, now: float) -> None:
        standing, was_quorate = self._standing, self.proposer is not None
        view = standing.joined
        self.proposer = elect_proposer(standing.me.id, view, standing.peers) if view else None
        if self.proposer is not None and not was_quorate:
            self._quorate_since = now

    def on_command(self, command: Command) -> list[Effect]:
        if len(self._commands) >= _MAX_COMMANDS:
            return []
        self._commands[command.command_id] = command.action
        return [Wake()]

    def tick(self, view: View, agreement: Agreement, now: float) -> list[Effect]:
        if self.proposer != self._standing.me.id:
            agreement.drop_ballot()
            return []
        if not agreement.may_begin_ballot(now):
            return agreement.ask_again(now)
        changes, refusals = self._plan(view, now)
        is_unfinished = agreement.has_unfinished_ballot(now) or any(
            beat.has_unfinished_ballot and beat.number == view.number
            for beat in self._standing.peers.detector.heartbeats.values()
        )
        return refusals + agreement.begin_ballot(now) if changes or is_unfinished else refusals

    def on_prepared(self, view: View, agreement: Agreement, now: float) -> list[Effect]:
        changes, refusals = self._plan(view, now)
        draft = next_view(view, changes, self._random.getrandbits(63))
        return refusals + agreement.propose(draft, now)

    def _plan(self, view: View, now: float) -> tuple[Changes, list[Effect]]:
        standing = self._standing
        planner = Planner(standing, view, self._announcer.heartbeat(standing, view), now)
        planner.plan(self._commands, now - self._quorate_since, now - self.installed_at)
        planner.changes.targets = self.rooms.better_targets(view)
        return planner.changes, [Send(node, Refuse(why)) for node, why in planner.refusals.items()]
