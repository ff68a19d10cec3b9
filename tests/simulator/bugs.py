"""Faults to plant in the shipped code, each of which the simulator must catch."""

from unittest import mock

from gridnode.mapreduce.master import roster
from gridnode.mapreduce.master.scheduler import Scheduler
from gridnode.mapreduce.master.stalls import Stalls
from gridnode.membership.protocol import Membership
from gridnode.node.daemon.grid import NodeGrid
from gridnode.node.replication.lease_wait import LeaseWaits
from gridnode.node.replication.primary import Primary
from gridnode.node.replication.replicator import Replicator
from gridnode.node.requests import router
from gridnode.node.storage.replica import Replica
from gridnode.transport.errors import UnavailableError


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


def first_setback_ends_job():
    """It is called a stall, though it has lasted no time."""
    note_trouble = Stalls.note_trouble

    def impatient(self, trouble, now):
        self._limit_s = 0
        note_trouble(self, trouble, now)

    return [mock.patch.object(Stalls, "note_trouble", impatient)]


def plan_is_never_sent_again():
    """A node that has lost touch with a job fails its tasks for good."""
    return [mock.patch.object(roster, "is_out_of_touch", lambda *_: False)]


def one_lost_holder_ends_job():
    """A segment is called unavailable, though another of its holders is in reach."""
    check_segments = NodeGrid.check_segments

    def hasty(self, view, cache, segments):
        check_segments(self, view, cache, segments)
        for segment in segments:
            if len(view.placement.holders[segment]) < view.caches[cache].layout.owners:
                raise UnavailableError(f"segment {segment} unavailable")

    return [mock.patch.object(NodeGrid, "check_segments", hasty)]


def appends_show_early():
    """A scan finds what was appended after it began."""
    return [mock.patch.object(router, "hidden_versions", lambda *_: ())]


def appends_are_not_moved_in():
    return [mock.patch.object(Primary, "_move_in", lambda *_: None)]


BUGS = {
    bug.__name__: bug
    for bug in (
        *(no_leases, ack_before_backup, no_retry_deduplication, mixed_attempts),
        *(first_setback_ends_job, plan_is_never_sent_again, one_lost_holder_ends_job),
        *(appends_show_early, appends_are_not_moved_in),
    )
}
