"""Leases: how a node knows, without asking each time, that it has not been replaced.

A member grants a lease on a view only until it accepts a proposal for the next. So once the next is
decided no lease can be renewed, and all old ones run out within `LEASE_S`.
"""

from collections.abc import Sequence

from ..view import is_quorum

LEASE_S = 1.0
# Safe while no clock runs more than 4% fast or slow.
LEASE_WAIT_S = 1.1
_ASK_INTERVAL_S = 0.05


class Lease:
    """Asked for only when needed, so an idle cluster sends nothing for it."""

    def __init__(self) -> None:
        self.until = float("-inf")
        self._serial = 0
        self._asked_at = float("-inf")
        self._open: dict[int, tuple[float, set[int]]] = {}

    def ask(self, now: float) -> int | None:
        """The serial of a request to send, if one is due."""
        if now - self._asked_at < _ASK_INTERVAL_S:
            return None
        self._open = {s: ask for s, ask in self._open.items() if ask[0] + LEASE_S > now}
        self._serial += 1
        self._asked_at = now
        self._open[self._serial] = now, set()
        return self._serial

    def granted(self, serial: int, node: int, electorate: Sequence[int]) -> bool:
        """True if that extended the lease, which counts from when it was asked for."""
        if serial not in self._open:
            return False
        asked_at, granters = self._open[serial]
        granters.add(node)
        if not is_quorum(electorate, granters):
            return False
        del self._open[serial]
        self.until = max(self.until, asked_at + LEASE_S)
        return True
