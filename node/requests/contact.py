"""Whether a node is cut off, so that its requests should fail now and not wait their time."""

from ...membership.effects import ViewChanged
from ...membership.standing import Standing
from .availability import is_rejoining

_GRACE_S = 0.5  # a death is often suspected a moment before it is proven


class Contact:
    def __init__(self, standing: Standing, now: float) -> None:
        self._standing = standing
        self._in_touch_at = self._rejoining_since = self._ticked_at = now

    def is_cut_off(self, now: float) -> bool:
        standing, patience_s = self._standing, _GRACE_S
        if standing.is_quorate:
            return False
        if standing.view is None:  # it takes this long to find a cluster, or to found one
            patience_s += 2 * standing.timing.discovery_s + 2 * standing.timing.heartbeat_s
        return now - self._in_touch_at > patience_s

    def on_view(self, change: ViewChanged, now: float) -> None:
        old, me = change.old, self._standing.me.id
        stays_excluded = old and change.new and me not in old.by_id and not change.is_member
        if not stays_excluded:
            self._in_touch_at = now

    def tick(self, now: float) -> None:
        standing, timing = self._standing, self._standing.timing
        was_paused, self._ticked_at = now - self._ticked_at > _GRACE_S, now
        may_rejoin = is_rejoining(standing)
        if was_paused or not may_rejoin:
            self._rejoining_since = now
        # A node that some member cannot reach hears its cluster, and yet is never let back in.
        limit_s = timing.operation_timeout_s
        if standing.view is not None:
            limit_s = min(timing.failure_timeout_s, limit_s / 4)
        is_hopeful = may_rejoin and now - self._rejoining_since < limit_s
        if standing.is_quorate or was_paused or is_hopeful:
            self._in_touch_at = now
