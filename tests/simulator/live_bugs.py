"""Faults to plant in counters, watches and eviction."""

from unittest import mock

from gridnode.node.client.follower import Follower, _Cursor
from gridnode.node.replication import transfer
from gridnode.node.replication.bounded import BoundedCache
from gridnode.node.replication.replicator import Replicator
from gridnode.node.storage import history
from gridnode.node.storage.disk import NEVER
from gridnode.node.storage.replica import Replica
from gridnode.node.storage.segment import Segment


def increments_apply_again():
    return [mock.patch.object(Replica, "last_write", lambda *_: None)]


def watches_tell_what_is_unstable():
    return [mock.patch.object(Replicator, "stable_position", lambda *_: NEVER)]


def snapshots_leave_the_history_behind():
    return [
        mock.patch.object(
            transfer, "copy_of", lambda feed: history.FeedCopy(history.replace(feed.head), [])
        )
    ]


def refills_are_only_clears():
    frozen = Segment.frozen
    return [mock.patch.object(Segment, "frozen", lambda *_, **__: frozen(Segment()))]


def a_clear_waits_for_no_other_segment():
    def at_once(self):
        before, self._resets = self._resets, max(each.resets for each in self._cursors.values())
        for cursor in self._cursors.values():
            cursor.resets = self._resets
        return [("clear", b"", b"")] * (self._resets - before)

    return [mock.patch.object(Follower, "_clears", at_once)]


def initial_entries_come_twice():
    return [mock.patch.object(_Cursor, "has_read", lambda *_: False)]


def primaries_count_only_their_own():
    begin = BoundedCache.__init__

    def alone(self, *arguments):
        begin(self, *arguments)
        self._primaries = [self._me]

    return [mock.patch.object(BoundedCache, "__init__", alone)]


LIVE_BUGS = {
    bug.__name__: bug
    for bug in (
        *(increments_apply_again, watches_tell_what_is_unstable, refills_are_only_clears),
        *(snapshots_leave_the_history_behind, a_clear_waits_for_no_other_segment),
        *(initial_entries_come_twice, primaries_count_only_their_own),
    )
}
