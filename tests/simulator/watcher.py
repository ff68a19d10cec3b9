"""A watch of another workload's cache, through any node, on the shipped `Follower`.

Its events must be one of the orders in which the writes could have happened, with none left out,
and must add up to what the cache holds in the end.
"""

import math
from collections import defaultdict

from gridnode.membership.catalog import KeepHistory
from gridnode.membership.pins import Pin
from gridnode.node.client.follower import Follower
from gridnode.node.operations import ReadFeed, Request
from gridnode.transport.encoding.entry import version_of
from gridnode.transport.encoding.keys import encode_key
from gridnode.transport.errors import NoSuchCacheError, WatchError

from .history import UNKNOWN
from .workload import Workload, is_error
from .world import Violation

_WRITES = "put", "swap", "add", "increment"


class _Life:
    """Of one watch."""

    def __init__(self, follower, cluster):
        self.follower, self.cluster, self.is_broken = follower, cluster, False
        self.read_at = math.inf  # when it had all that was there
        self.mirror, self.values = {}, defaultdict(list)  # both by key
        self.is_complete = False  # it has lasted to the end
        self.polled = set()  # groups


class Watcher(Workload):
    def __init__(self, watched, may_fall_behind):
        self.cache, self._watched = watched.cache, watched
        super().__init__(watched.world)
        self._may_fall_behind, self._lives, self._is_open = may_fall_behind, [], True
        self.drive(self._begin())

    def _ask(self, operations):
        return (yield self.any_node(), Request(self.cache, self.segments, operations))

    def _begin(self):
        while self._is_open:
            yield self.random.uniform(0, 0.5)
            if not (yield self.any_node(), KeepHistory(self.cache)):
                states = yield from self._ask(dict.fromkeys(range(self.segments), ReadFeed()))
                if (
                    not is_error(states)
                    and len({(s.cluster, s.head.id) for s in states.values()}) == 1
                ):
                    self._lives.append(
                        life := _Life(Follower(states, None, True), states[0].cluster)
                    )
                    self._poll_new_groups(life)
                    yield from self._read(life)
                    return

    def _read(self, life):
        while self._is_open and not life.is_broken and life.follower.has_unread:
            if reads := life.follower.next_reads():
                self._take(life, life.follower.on_reads, (yield from self._ask(reads)))
            yield self.random.uniform(0, 0.05)
        life.read_at = self.world.time

    def _poll_new_groups(self, life):
        for group in sorted(life.follower.groups.keys() - life.polled):
            life.polled.add(group)
            self.drive(self._poll(life, group))

    def _poll(self, life, group):
        def on_poll(results):
            return life.follower.on_poll(group, *results.values())

        while self._is_open and not life.is_broken and group in life.follower.groups:
            poll = life.follower.next_poll(group)
            outcome = poll and (yield from self._ask({poll.segments[0]: poll}))
            if outcome:
                self._take(life, on_poll, outcome)
                self._poll_new_groups(life)
            pause_s = self.random.choice([0, 0, 0.02, 0.3]) if self.is_active else 0
            yield pause_s if poll and not is_error(outcome) else 0.1
        life.polled.remove(group)

    def _take(self, life, on_results, outcome):
        try:
            if isinstance(outcome, WatchError | NoSuchCacheError):
                raise outcome
            for change in () if is_error(outcome) or life.is_broken else on_results(outcome):
                self._apply(life, *change)
        except (WatchError, NoSuchCacheError) as error:
            if not life.is_broken:
                self._break_off(life, error)

    def _apply(self, life, kind, key, payload):
        self.tally[f"watched: {kind}"] += 1
        self.world.log(f"the watch of {self.cache} gets {kind} {key} {version_of(payload)}")
        if kind == "clear":
            life.mirror.clear()
        elif kind == "put":
            life.mirror[key] = version_of(payload)
            life.values[key].append(version_of(payload))
        elif life.mirror.pop(key, None) is None:
            raise Violation(f"a watch of {self.cache} tells of the end of a key that was not there")

    def _break_off(self, life, error):
        world, life.is_broken = self.world, True
        is_same_cluster = all(view.cluster == life.cluster for view in world.decided.values())
        was_removed = (
            self.tally["commands: Remove"] or "removed" in str(error) or "no cache" in str(error)
        )
        is_excused = was_removed and self.cache == "changed"
        if is_same_cluster and not (
            is_excused or self._may_fall_behind or any(world.losses.values())
        ):
            raise Violation(f"nothing explains that a watch of {self.cache} ends with {error!r}")
        self.tally["watches that could not be resumed"] += 1
        self.drive(self._begin())

    def finish(self):
        self.world.run(4)
        self._is_open = False
        self.complete(self._compare())

    def _compare(self):
        found = yield from self.scan(range(self.segments), Pin())
        life = self._lives[-1] if self._lives else None
        if is_error(found) or life is None or life.is_broken:
            return
        if life.mirror != dict(found):
            raise Violation(f"a watch's mirror of {self.cache} differs from it")
        life.is_complete = True
        self.tally["mirrors that equal their caches"] += 1

    def check(self):
        for life in self._lives:
            self._check_life(life)

    def _check_life(self, life):
        for key, history in self._watched.histories.items():
            writes = {e.value: e for e in history if e.kind in _WRITES and e.value is not None}
            seen = life.values[encode_key(key)]
            if len(set(seen)) < len(seen):
                raise Violation(f"a watch tells twice of a write of {key} in {self.cache}")
            if not writes.keys() >= set(seen):
                raise Violation(f"a watch tells of a write of {key} that was refused")
            told = [writes[value] for value in seen]
            if any(b.ended < a.began for n, a in enumerate(told) for b in told[n + 1 :]):
                raise Violation(f"a watch has the writes of {key} in {self.cache} out of order")
            until = math.inf if life.is_complete else max((e.began for e in told), default=0)
            for write in writes.values():
                is_made = write.kind != "add" and write.result not in (UNKNOWN, False)
                is_due = is_made and life.read_at < write.began and write.ended < until
                if is_due and write.value not in seen:
                    raise Violation(f"a watch has missed a write of {key} in {self.cache}")
