"""Leases: how a node knows, without asking each time, that it has not been replaced.

A member grants a lease on a view only until it accepts a proposal for the next. So once the next is
decided no lease can be renewed, and all old ones run out within `LEASE_S`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .quorum import is_quorum

LEASE_S = 1.0
# Safe while no clock runs more than 4% fast or slow.
LEASE_WAIT_S = 1.1
RENEW_AHEAD_S = LEASE_S / 2  # so that a busy node never goes without
_ASK_INTERVAL_S = 0.05


class _Ask(NamedTuple):
    at: float
    granters: set[int]


class Lease:
    """Asked for only when needed, so an idle cluster sends nothing for it."""

    def __init__(self) -> None:
        self._until = float("-inf")
        self._last_ask_id = 0
        self._asked_at = float("-inf")
        self._asks: dict[int, _Ask] = {}  # by ask_id

    def is_held(self, now: float) -> bool:
        return now < self._until

    def is_due(self, now: float) -> bool:
        return not self.is_held(now + RENEW_AHEAD_S) and now - self._asked_at >= _ASK_INTERVAL_S

    def ask(self, now: float) -> int:
        """Returns the ask_id that grants must name."""
        self._asks = {ask_id: ask for ask_id, ask in self._asks.items() if ask.at + LEASE_S > now}
        self._last_ask_id += 1
        self._asked_at = now
        self._asks[self._last_ask_id] = _Ask(now, set())
        return self._last_ask_id

    def on_grant(self, ask_id: int, node: int, electorate: Sequence[int]) -> bool:
        """True if that has extended the lease."""
        ask = self._asks.get(ask_id)
        if ask is None:
            return False
        ask.granters.add(node)
        if not is_quorum(electorate, ask.granters):
            return False
        del self._asks[ask_id]
        # From the ask, which came before every grant: a grant may have been long on its way.
        self._until = max(self._until, ask.at + LEASE_S)
        return True
