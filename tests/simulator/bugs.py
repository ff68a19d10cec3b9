"""Faults to plant in the shipped code, each of which the simulator must catch."""

from unittest import mock

from gridnode.mapreduce.master.scheduler import Scheduler
from gridnode.membership.protocol import Membership
from gridnode.node.replication.lease_wait import Fence
from gridnode.node.replication.primary import Primary
from gridnode.node.replication.replicator import Replicator
from gridnode.node.requests import router
from gridnode.node.storage.replica import Replica


def no_fencing():
    """A replaced primary goes on answering."""
    return [
        mock.patch.object(Fence, "blocks", lambda *_: False),
        mock.patch.object(Membership, "has_lease", lambda *_: True),
    ]


def ack_before_backup():
    commit = Replicator._commit

    def hasty(self, lead):
        commit(self, lead)
        lead.committed = lead.replica.stamp
        self._on_commit(lead)

    return [mock.patch.object(Replicator, "_commit", hasty)]


def no_retry_deduplication():
    apply = Replica.apply

    def forgetful(self, *arguments):
        growth = apply(self, *arguments)
        self.sessions.clear()
        return growth

    return [mock.patch.object(Replica, "apply", forgetful)]


def mixed_attempts():
    """Finished reducers are kept when a map output is made anew."""
    take_stock = Scheduler.take_stock

    def thrifty(self, nodes):
        results = self.results
        take_stock(self, nodes)
        self.results, self._unstarted = results, None

    return [mock.patch.object(Scheduler, "take_stock", thrifty)]


def appends_show_early():
    """A scan finds what was appended after it began."""
    return [mock.patch.object(router, "hidden_versions", lambda *_: ())]


def appends_are_not_moved_in():
    return [mock.patch.object(Primary, "_move_in", lambda *_: None)]


BUGS = {
    bug.__name__: bug
    for bug in (
        *(no_fencing, ack_before_backup, no_retry_deduplication, mixed_attempts),
        *(appends_show_early, appends_are_not_moved_in),
    )
}
