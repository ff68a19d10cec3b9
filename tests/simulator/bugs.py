"""Faults to plant in the shipped code, each of which the simulator must catch."""

from unittest import mock

from gridnode.mapreduce.master.scheduler import Scheduler
from gridnode.membership.protocol import Membership
from gridnode.node.replication.lease_wait import LeaseWaits
from gridnode.node.replication.primary import Primary
from gridnode.node.replication.replicator import Replicator
from gridnode.node.requests import router
from gridnode.node.storage.replica import Replica


def no_leases():
    """A replaced primary goes on answering."""
    return [
        mock.patch.object(LeaseWaits, "blocks", lambda *_: False),
        mock.patch.object(Membership, "has_lease", lambda *_: True),
    ]


def ack_before_backup():
    def hasty(self, asker, slot, result):
        self._results_for[asker][slot] = result

    return [mock.patch.object(Replicator, "answer", hasty)]


def no_retry_deduplication():
    return [mock.patch.object(Replica, "last_write", lambda *_: None)]


def mixed_attempts():
    """Finished reducers are kept when a map output is made anew."""
    return [mock.patch.object(Scheduler, "_void_results", lambda *_: [])]


def appends_show_early():
    """A scan finds what was appended after it began."""
    return [mock.patch.object(router, "hidden_versions", lambda *_: ())]


def appends_are_not_moved_in():
    return [mock.patch.object(Primary, "_move_in", lambda *_: None)]


BUGS = {
    bug.__name__: bug
    for bug in (
        *(no_leases, ack_before_backup, no_retry_deduplication, mixed_attempts),
        *(appends_show_early, appends_are_not_moved_in),
    )
}
