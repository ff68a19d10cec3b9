"""What a node says unasked, and when: heartbeats or requests to join, probes, and death notices."""

from collections.abc import Collection

from .effects import Broadcast, Effect, Send
from .history import History
from .liveness.deaths import Deaths
from .messages import DeathNotice, Heartbeat, Join, Probe
from .standing import Standing, is_ready_to_go
from .timing import TICK_S, Timing
from .view import Settings, View, is_same_topology


def _has_no_return(standing: Standing, view: View) -> bool:
    if view.ended == "stopped":
        return standing.me.id in view.by_id or standing.is_leaving
    return bool(view.ended) or (is_ready_to_go(standing) and standing.me.id not in view.listed)


class Announcer:
    def __init__(self, settings: Settings, timing: Timing) -> None:
        self.has_asked_to_join = False
        self._settings, self._timing = settings, timing
        self._sequence = 0
        self._said: object = None
        self._announced_at = self._probed_at = self._notified_at = float("-inf")

    def compose(
        self, standing: Standing, history: History, has_unfinished_ballot: bool
    ) -> Heartbeat | Join:
        me, view, discovery = standing.me, standing.view, standing.peers.discovery
        if view is None:
            sizes = discovery.working_clusters()
            open_to_it = [each for each in sizes if not history.was_in(each)]
            largest = max(open_to_it, key=lambda each: (sizes[each], -each), default=0)
            cluster, number = largest, 0
        elif standing.joined or _has_no_return(standing, view):
            return self.heartbeat(standing, view, has_unfinished_ballot)
        else:
            cluster, number = view.cluster, view.number
        self.has_asked_to_join |= bool(cluster)
        hears = tuple(sorted(discovery.heard()))
        return Join(
            cluster, number, me, hears, self._settings, standing.merging_from, standing.claim
        )

    def heartbeat(
        self, standing: Standing, view: View, has_unfinished_ballot: bool = False
    ) -> Heartbeat:
        condition, peers = standing.condition, standing.peers
        self._sequence += 1
        return Heartbeat(
            view.cluster,
            view.number,
            view.nonce,
            self._sequence,
            quorate=standing.is_quorate,
            leaving=is_ready_to_go(standing),
            gives_up=is_same_topology(condition.gives_up_in, view),
            merges_from=standing.merging_from.cluster if standing.merging_from else 0,
            moved=is_same_topology(condition.transfers_done_in, view),
            full=condition.is_full,
            cramped=condition.is_cramped,
            disk_full=condition.is_disk_full,
            folder_gone=condition.is_folder_gone,
            has_unfinished_ballot=has_unfinished_ballot,
            suspects=tuple(sorted(peers.detector.suspects)),
            damaged=condition.damaged,
            joiners=tuple(node for node in peers.discovery.joiners if node not in view.by_id),
        )

    def announce(self, message: Heartbeat | Join, now: float) -> list[Effect]:
        """At each interval, and at once when there is news."""
        interval_s = self._timing.heartbeat_s if isinstance(message, Heartbeat) else 2 * TICK_S
        if message.news == self._said and now - self._announced_at < interval_s - TICK_S / 2:
            return []
        self._said, self._announced_at = message.news, now
        return [Broadcast(message)]

    def probe(self, nodes: Collection[int], view: View, now: float) -> list[Effect]:
        if not nodes or now - self._probed_at < TICK_S:
            return []
        self._probed_at = now
        return [Send(node, Probe(view.cluster, view.number)) for node in nodes]

    def hasten_notices(self) -> None:
        self._notified_at = float("-inf")

    def notify_deaths(self, deaths: Deaths, view: View | None, now: float) -> list[Effect]:
        """Again and again, until a view is past them."""
        if not deaths.witnessed or now - self._notified_at < self._timing.heartbeat_s:
            return []
        self._notified_at = now
        news = {n: votes for n, votes in deaths.witnessed.items() if not view or n in view.watched}
        return [Broadcast(DeathNotice(news))] if news else []
