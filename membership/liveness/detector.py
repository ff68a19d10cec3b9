"""The failure detector. It only suspects: a suspicion grants nothing until a view says so."""

from collections.abc import Iterable

from ..messages import Heartbeat
from ..timing import TICK_S, Timing

_PAUSE_S = 10 * TICK_S


class Detector:
    def __init__(self, timing: Timing, now: float) -> None:
        self.suspects: set[int] = set()
        self.heartbeats: dict[int, Heartbeat] = {}  # each other member's latest
        self.latest_leaving_at = float("-inf")  # when a member last began to leave
        self._timing = timing
        self._heard_at: dict[int, float] = {}
        self._refused_at: dict[int, float] = {}
        self._suspected_since: dict[int, dict[int, float]] = {}  # by who says so, and of whom
        self._checked_at = self._latest_suspicion_at = now

    def watch(self, nodes: Iterable[int], now: float) -> None:
        self._heard_at = {node: self._heard_at.get(node, now) for node in nodes}
        self.suspects &= self._heard_at.keys()
        for table in (self.heartbeats, self._refused_at, self._suspected_since):
            for node in table.keys() - self._heard_at.keys():
                del table[node]

    def heard(self, node: int, now: float) -> None:
        if node in self._heard_at:
            self._heard_at[node] = now
            self._refused_at.pop(node, None)

    def heard_at(self, node: int) -> float:
        return self._heard_at[node]

    def on_heartbeat(self, node: int, beat: Heartbeat, now: float) -> None:
        last = self.heartbeats.get(node)
        if node in self._heard_at and (last is None or last.sequence < beat.sequence):
            if beat.leaving and not (last and last.leaving):
                self.latest_leaving_at = now
            self.heartbeats[node] = beat
            before = self._suspected_since.pop(node, {})
            if beat.suspects:
                self._suspected_since[node] = {
                    other: before.get(other, now) for other in beat.suspects
                }

    def refused(self, node: int, now: float) -> None:
        """Its link closed and its port is shut, so do not wait for the timeout."""
        if node in self._heard_at:
            self._refused_at.setdefault(node, now)

    def check(self, now: float) -> list[int]:
        """Update the suspects, and return the quiet members that should be asked directly."""
        gap, self._checked_at = now - self._checked_at, now
        if gap > _PAUSE_S:
            # It was this node that stood still; the silence says nothing about the others.
            self._heard_at = {node: min(now, at + gap) for node, at in self._heard_at.items()}
        timeout_s, verify_s = self._timing.failure_timeout_s, self._timing.verify_s
        quiet = [node for node, at in self._heard_at.items() if now - at > timeout_s / 2]
        suspects = {node for node in quiet if now - self._heard_at[node] > timeout_s + verify_s}
        suspects.update(node for node, at in self._refused_at.items() if now - at > verify_s)
        if suspects - self.suspects:
            self._latest_suspicion_at = now
        self.suspects = suspects
        return [node for node in {*quiet, *self.unconfirmed()} if node not in suspects]

    def unconfirmed(self) -> list[int]:
        """The members that have not been heard since the latest suspicion arose."""
        heard = self._heard_at.items() if self.suspects else ()
        return [n for n, at in heard if at < self._latest_suspicion_at and n not in self.suspects]

    def suspecters_of(self, node: int) -> set[int]:
        """The members who say that they cannot hear `node`."""
        return {other for other, suspected in self._suspected_since.items() if node in suspected}

    def to_exclude(self, members: list[int], me: int) -> set[int]:
        """Whom to exclude so that all the others hear each other: the worst placed, then juniors.

        Nobody, until both nodes of each report were heard well after it. It may just be the first
        news of a crash, or of a fault that others are about to report, and its sender be blamed.
        """
        present, margin_s = set(members), 2 * self._timing.heartbeat_s
        heartbeats = [
            (frozenset((node, other)), since)
            for node, suspected in self._suspected_since.items()
            for other, since in suspected.items()
            if {node, other} <= present
        ]
        for pair, since in heartbeats:
            if any(self._heard_at[node] <= since + margin_s for node in pair - {me}):
                return set()
        pairs, excluded = {pair for pair, _ in heartbeats}, set()
        while pairs:
            juniors_first = [node for node in reversed(members) if node != me]
            worst = max(juniors_first, key=lambda node: sum(node in pair for pair in pairs))
            excluded.add(worst)
            pairs = {pair for pair in pairs if worst not in pair}
        return excluded
