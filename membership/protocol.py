"""The membership protocol of one node. Messages and ticks go in; views come out."""

import logging
from collections import deque
from typing import Protocol

from ..transport.errors import GridError, RefusedError
from ..transport.wire.frames import Message
from .catalog import Action
from .consensus.agreement import Agreement
from .liveness.bootstrap import changes_without_quorum, obstacle_to_founding
from .liveness.deaths import Deaths
from .liveness.detector import Detector
from .liveness.discovery import Discovery
from .messages import (
    Command,
    DeathNotice,
    Fetch,
    Heartbeat,
    InView,
    Join,
    Probe,
    Refuse,
    Views,
    VoteRecord,
)
from .planning.next_view import first_view, successor_view
from .ports import TICK_S, Ports, Timing
from .view import Member, Settings, View, is_quorum, is_same_topology

log = logging.getLogger("gridnode")

_VIEWS_KEPT = 32
_MAX_COMMANDS = 10_000


class Listener(Protocol):
    def view_changed(self, old: View | None, new: View | None) -> None:
        """`new` may exclude this node. None: it belongs to no cluster, and its data is void."""

    def may_proceed(self) -> None:
        """A lease came, or a peer was seen in the current view."""

    def halt(self, error: GridError) -> None: ...


class Membership:
    def __init__(
        self,
        me: Member,
        settings: Settings,
        timing: Timing,
        ports: Ports,
        listener: Listener,
        initial_size: int = 1,
    ) -> None:
        self.me, self.settings, self.timing = me, settings, timing
        self.ports, self.listener, self.initial_size = ports, listener, initial_size
        now = ports.now()
        self.view: View | None = None  # the latest one known, even if it excludes this node
        self.brings: View | None = None  # the last view of its cluster, if that ended to merge
        self.agreement: Agreement | None = None  # None unless it is a member
        self.detector = Detector(timing, now)
        self.lobby = Discovery(timing)
        self.deaths = Deaths()
        self.declared: set[int] = set()
        self.commands: dict[int, Action] = {}
        self.seen_in: dict[int, int] = {}  # the latest view that each node is known to have
        self.leader = 0
        self.quorate = False
        self.quorate_since = self.installed_at = self._ticked_at = now
        self.found_after = now + timing.discovery_s
        self.leaving = self.moved = self.full = self.disk_full = self.has_asked_to_join = False
        self.gives_up_in = 0  # the topology in which this leaving node awaits no successor
        self._history: deque[View] = deque(maxlen=_VIEWS_KEPT)
        self._serial = 0
        self._said: object = None
        self._announced_at = self._probed_at = self._gossiped_at = float("-inf")
        self._fetched: dict[int, tuple[int, float]] = {}

    @property
    def joined(self) -> View | None:
        return self.view if self.agreement else None

    def has_lease(self, now: float) -> bool:
        return self.agreement is not None and self.agreement.has_lease(now)

    def can_hear(self, node: int) -> bool:
        if node == self.me.id or node in self.lobby.seekers or node in self.lobby.outsiders:
            return node not in self.deaths
        view = self.joined
        suspect = node in self.detector.suspects or node in self.deaths
        return view is not None and node in view.by_id and not suspect

    # What the host tells it

    def leave(self) -> None:
        self.leaving = True
        self.ports.wake()

    def peer_sighted(self) -> None:
        """Some node is out there, though not yet linked."""
        self.found_after = max(self.found_after, self.ports.now() + 2 * self.timing.heartbeat_s)

    def peer_linked(self, node: int) -> None:
        self.ports.send(node, self._announcement())
        if self.deaths.witnessed:
            self.ports.send(node, DeathNotice(self.deaths.witnessed))
        self.found_after = min(self.found_after, self.ports.now() + self.timing.discovery_s)

    def peer_refuses_connections(self, node: int) -> None:
        self.detector.refused(node, self.ports.now())
        self.lobby.forget(node)

    def witness_death(self, node: int, record: VoteRecord) -> None:
        if node not in self.deaths.witnessed:
            self.deaths.witnessed[node] = record
            self._gossiped_at = float("-inf")
            self._on_death(node, record)

    def declare_dead(self, nodes: set[int]) -> str | None:
        """For a node without a quorum. Returns what still stands in the way, if anything."""
        self.declared |= nodes
        self.ports.wake()
        if self.view is None:
            for node in nodes:
                self.deaths.add(node, None)
            return None
        changes = changes_without_quorum(self, self.view)
        if isinstance(changes, str):
            return changes
        self._install(successor_view(self.view, changes, self._random_id()))
        return None

    def submit(self, command: Command) -> None:
        if self.leader == self.me.id:
            self.receive(self.me.id, command)
        elif self.leader:
            self.ports.send(self.leader, command)

    # Messages

    def receive(self, sender: int, message: Message) -> None:
        match message:
            case Views():
                for view in message.views:
                    self.learn(view)
            case Fetch():
                self._on_fetch(sender, message)
            case InView():
                self._on_in_view(sender, message)
            case DeathNotice():
                for node, record in message.records.items():
                    self._on_death(node, record)
            case Refuse() if self.view is None and self.brings is None:
                self.listener.halt(RefusedError(f"the cluster refuses this node: {message.reason}"))

    def _on_in_view(self, sender: int, message: InView) -> None:
        now = self.ports.now()
        if isinstance(message, Heartbeat):
            accepted = self.agreement and self.agreement.accepted
            if accepted and (accepted.nonce, accepted.number) == (message.nonce, message.number):
                self.learn(accepted)
            self._on_heartbeat(sender, message, now)
        elif isinstance(message, Join):
            self._on_join(sender, message, now)
        view = self.view
        if view is None or message.cluster != view.cluster or not message.number:
            return
        if self.seen_in.get(sender, 0) < message.number:
            self.seen_in[sender] = message.number
            self.listener.may_proceed()
        if message.number > view.number:
            self._fetch(sender, view.cluster, view.number, now)
        if self.agreement is None or sender not in view.by_id or isinstance(message, Join):
            return
        self.detector.heard(sender, now)
        if isinstance(message, Probe):
            self.ports.send(sender, self._announcement())
        elif message.number != view.number:
            return
        elif isinstance(message, Command):
            if len(self.commands) < _MAX_COMMANDS:
                self.commands[message.token] = message.action
                self.ports.wake()
        elif not isinstance(message, Heartbeat):
            self.agreement.receive(sender, message)

    def _on_heartbeat(self, sender: int, beat: Heartbeat, now: float) -> None:
        view = self.view
        ours = view is not None and beat.cluster == view.cluster
        if view is not None and ours and self.agreement:
            last = self.detector.reports.get(sender)
            self.detector.report(sender, beat, now)
            if sender in view.by_id:
                self.lobby.seekers.pop(sender, None)
            if self.leader == self.me.id and (last is None or last.news != beat.news):
                self.ports.wake()
            return
        if beat.leaving and not beat.quorate:
            self.lobby.forget(sender)  # on its way out, and no sign of a cluster
        elif self.lobby.on_heartbeat(sender, beat, now):
            self.ports.wake()
        if ending := [
            v for v in self._history if v.cluster == beat.cluster and v.ended == "merged"
        ]:
            self.ports.send(sender, Views(ending))  # it has missed the end of its cluster
        elif view and not ours and sender not in self.detector.reports:
            self.detector.refused(sender, now)  # if it was admitted here, it has gone elsewhere
        known = self.lobby.clusters.get(beat.cluster)
        if view is None:
            if self.me.id not in beat.greets and beat.quorate:
                self._fetch(sender, beat.cluster, 0, now)  # it may have been admitted unawares
        elif not ours and (known is None or known.number < beat.number):
            self._fetch(sender, beat.cluster, 0, now)

    def _on_join(self, sender: int, join: Join, now: float) -> None:
        if join.brings is not None and self.view and join.brings.cluster == self.view.cluster:
            self.learn(join.brings)
        if self.lobby.on_join(join, now):
            self.ports.wake()
        view = self.joined
        if view is None or sender in view.by_id:
            return
        # A new identity at an address proves the old one dead. It must have gone silent as well,
        # or a delayed Join from the old one would condemn the new.
        for other in view.listed.values():
            same_address = (other.host, other.port) == (join.member.host, join.member.port)
            waited_s = now - self.lobby.seekers[sender].first_heard_at
            if same_address and not self.can_hear(other.id) and waited_s > self.timing.heartbeat_s:
                self._on_death(other.id, None)

    def _on_death(self, node: int, record: VoteRecord | None) -> None:
        if node != self.me.id and self.deaths.add(node, record):
            self.lobby.forget(node)
            if record and record.view:
                self.learn(record.view)
            self.ports.wake()

    def _fetch(self, sender: int, cluster: int, after: int, now: float) -> None:
        last_after, last_at = self._fetched.get(cluster, (-1, 0.0))
        if after != last_after or now - last_at >= TICK_S:
            self._fetched[cluster] = after, now
            self.ports.send(sender, Fetch(cluster, after))

    def _on_fetch(self, sender: int, fetch: Fetch) -> None:
        views = [v for v in self._history if v.cluster == fetch.cluster and v.number > fetch.number]
        if views:
            self.ports.send(sender, Views(views if fetch.number else views[-1:]))

    # Views

    def learn(self, view: View) -> None:
        """Take note of a view that was decided, here or in another cluster."""
        own = self.view
        if own is None:
            is_past = any(
                v.cluster == view.cluster or view.cluster in v.replaces for v in self._history
            )
            if self.me.id in view.by_id and not view.ended and not is_past:
                self._install(view)
        elif view.cluster == own.cluster:
            if view.number > own.number:
                self._install(view)
        elif own.cluster not in view.replaces:
            self.lobby.clusters[view.cluster] = view
        elif view.absorbing is not None and view.absorbing.cluster == own.cluster:
            self._install(view.absorbing)
        elif view.lineage != own.lineage or self.me.id not in view.listed:
            log.warning("the cluster went on without this node, which now discards its data")
            self._become_seeker(None)
        elif view.forked_at == own.number:
            self._install(view)
        else:
            self.listener.halt(RefusedError("declare-dead overtook this node; start it again"))

    def _install(self, view: View) -> None:
        old, now = self.view, self.ports.now()
        # Should this fail, the older record is still true: it shows no vote in this view.
        self.ports.save(VoteRecord(view))
        self._history.append(view)
        if old is None or old.cluster != view.cluster:
            self.seen_in, self.declared = {}, set()
            self.detector = Detector(self.timing, now)
        else:
            self.seen_in = {n: v for n, v in self.seen_in.items() if n in old.listed}
        is_member = self.me.id in view.by_id and not view.ended
        self.moved = self.moved and old is not None and is_same_topology(old, view)
        self.view, self.installed_at, self.commands = view, now, {}
        self.agreement = Agreement(self, view) if is_member else None
        self.deaths.keep_only(old, view)
        self.detector.watch([n for n in view.ids if n != self.me.id and is_member], now)
        for node in view.ids if is_member else ():
            self.lobby.forget(node)
        self._elect(now)
        self.listener.view_changed(old, view)
        self._announce(now)
        self.ports.wake()
        if view.ended == "merged" and self.me.id in view.by_id:
            self._become_seeker(view)
        elif view.ended and not self.leaving:
            self._become_seeker(None)

    def _become_seeker(self, brings: View | None) -> None:
        old, now = self.view, self.ports.now()
        self.view = self.agreement = None
        self.brings = brings or self.brings
        self.found_after = now + self.timing.failure_timeout_s
        self._elect(now)
        self.listener.view_changed(old, None)

    def _random_id(self) -> int:
        return self.ports.random.getrandbits(63) | 1

    # Time

    def tick(self) -> None:
        now = self.ports.now()
        if now - self._ticked_at > 2 * TICK_S:  # it was too busy to listen, so listen now
            self.found_after = max(self.found_after, now + self.timing.discovery_s)
        self._ticked_at = now
        self.lobby.expire(now)
        quiet = self.detector.check(now)
        self._elect(now)
        if self.view is None and not self.leaving and not obstacle_to_founding(self, now):
            self._install(first_view(self.me, self.settings, self._random_id(), self.brings))
        if (view := self.joined) and quiet and now - self._probed_at >= TICK_S:
            self._probed_at = now
            for node in quiet:
                self.ports.send(node, Probe(view.cluster, view.number))
        if self.deaths.witnessed and now - self._gossiped_at >= self.timing.heartbeat_s:
            self._gossiped_at = now
            news = {n: r for n, r in self.deaths.witnessed.items() if self._awaits(n)}
            if news:
                self.ports.broadcast(DeathNotice(news))
        self._announce(now)
        if self.agreement and self.leader == self.me.id:
            self.agreement.lead(now)
        elif self.agreement:
            self.agreement.follow()

    def _awaits(self, node: int) -> bool:
        return self.view is None or node in self.view.awaited

    def _elect(self, now: float) -> None:
        """The leader is the most senior member who is heard here, and in touch with a quorum."""
        view, me, was_quorate = self.joined, self.me.id, self.quorate
        if view is None:
            self.leader, self.quorate = 0, False
            return
        dead, reports = self.deaths.last_votes(view), self.detector.reports
        heard = set(view.ids) - self.detector.suspects - self.deaths.known.keys()
        electorate = [node for node in view.ids if node not in dead]
        self.quorate = is_quorum(electorate, heard - self.detector.deaf_to(me))
        if self.quorate and not was_quorate:
            self.quorate_since = now
        self.leader = 0
        for node in view.ids if self.quorate else ():
            if node == me or (node in heard and (node not in reports or reports[node].quorate)):
                self.leader = node
                break

    def own_report(self, view: View) -> Heartbeat:
        self._serial += 1
        return Heartbeat(
            view.cluster,
            view.number,
            view.nonce,
            self._serial,
            quorate=self.quorate,
            leaving=self.leaving and self.brings is None,
            gives_up=self.gives_up_in == view.topology,
            brings_data=self.brings is not None,
            moved=self.moved,
            full=self.full,
            disk_full=self.disk_full,
            stalled=self.agreement is not None and self.agreement.is_stalled(self.ports.now()),
            deaf_to=tuple(sorted(self.detector.suspects)),
            greets=tuple(node for node in self.lobby.seekers if node not in view.by_id),
        )

    def _announcement(self) -> Heartbeat | Join:
        view = self.view
        has_left = view is not None and self.leaving and self.me.id not in view.listed
        if view is not None and (self.agreement or has_left or view.ended):
            return self.own_report(view)
        clusters = self.lobby.working_clusters()
        for past in self._history:
            clusters.pop(past.cluster, None)
        best = max(clusters, key=lambda cluster: (clusters[cluster], -cluster), default=0)
        where = (view.cluster, view.number) if view else (best, 0)
        self.has_asked_to_join |= bool(where[0])
        hears = tuple(sorted(self.lobby.heard()))
        return Join(*where, self.me, hears, self.settings, self.brings)

    def _announce(self, now: float) -> None:
        """Speak at each interval, and at once when there is news."""
        message = self._announcement()
        if isinstance(message, Heartbeat):
            said, interval_s = message.news, self.timing.heartbeat_s
        else:
            said, interval_s = (message.cluster, message.number, message.hears), 2 * TICK_S
        if said != self._said or now - self._announced_at >= interval_s - TICK_S / 2:
            self._said, self._announced_at = said, now
            self.ports.broadcast(message)
