"""Faults to plant in the shipped code, each of which the simulator must catch."""

import dataclasses
import sys
from unittest import mock

from gridnode.mapreduce.master import roster
from gridnode.mapreduce.master.scheduler import Scheduler
from gridnode.mapreduce.master.stalls import Stalls
from gridnode.membership.catalog import Catalog, Clear
from gridnode.membership.consensus.acceptor import Acceptor
from gridnode.membership.planning import next_view, refit
from gridnode.membership.planning.changes import Planner
from gridnode.membership.protocol import Membership
from gridnode.membership.view import View
from gridnode.node.core import Core
from gridnode.node.daemon.grid import NodeGrid
from gridnode.node.operations import Page, Put
from gridnode.node.replication import reads
from gridnode.node.replication.backup import Backup
from gridnode.node.replication.lease_wait import LeaseWaits
from gridnode.node.replication.merge import MergeSource
from gridnode.node.replication.performer import Performer
from gridnode.node.replication.primary import Primary
from gridnode.node.replication.replicator import Replicator
from gridnode.node.replication.segments import Segments
from gridnode.node.replication.transfer import Transfer
from gridnode.node.replication.write_room import WriteRoom
from gridnode.node.requests import commands, router
from gridnode.node.storage import blocks
from gridnode.node.storage.log import Removal
from gridnode.node.storage.replica import Replica
from gridnode.node.storage.segment import Segment
from gridnode.node.storage.store import Store
from gridnode.transport.encoding.block import HASH_END, Block, Rows
from gridnode.transport.encoding.overwrites import replaced_rows
from gridnode.transport.encoding.pages import page_of
from gridnode.transport.errors import UnavailableError


def no_wait_for_leases():
    """A new primary answers while the old one still may."""
    return [mock.patch.object(LeaseWaits, "blocks", lambda *_: False)]


def endless_leases():
    """A replaced primary goes on answering."""
    return [mock.patch.object(Membership, "has_lease", lambda *_: True)]


def ack_before_backup():
    def hasty(self, asker, slot, result):
        self._results_for[asker][slot] = result

    return [mock.patch.object(Replicator, "answer", hasty)]


def no_retry_deduplication():
    return [mock.patch.object(Replica, "last_write", lambda *_: None)]


def mixed_attempts():
    """Finished reducers are kept when a map output is made anew."""

    def void_running(scheduler, _):
        return scheduler._void([*scheduler.stages[1].running])

    return [mock.patch.object(Scheduler, "_void_after", void_running)]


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
    return [mock.patch.object(Segments, "_move_in", lambda *_: None)]


def votes_before_saving():
    on_question = Acceptor.on_question

    def hasty(self, proposer, question):
        effects = on_question(self, proposer, question)
        return [self._unsaved.answer, *effects] if self._unsaved else effects

    return [mock.patch.object(Acceptor, "on_question", hasty)]


def transfers_skip_a_part():
    on_ack = Transfer.on_ack

    def skipping(self, ack):
        if is_due := on_ack(self, ack):
            self._write = self._write if self._index != 2 else None
        return is_due

    return [mock.patch.object(Transfer, "on_ack", skipping)]


def pages_overlap():
    def from_start(batch, start, limit_bytes):
        page, stop = page_of(batch, start, limit_bytes)
        return (batch if start and stop == HASH_END else page), stop

    return [mock.patch.object(reads, "page_of", from_start)]


def compaction_revives_dead_rows():
    columns = Rows.columns

    def of_all_rows(self, start, stop):
        is_compacting = sys._getframe(1).f_code.co_name == "_merge"
        return columns(Rows(Block(self.data)) if is_compacting else self, start, stop)

    return [mock.patch.object(Rows, "columns", of_all_rows)]


def reads_at_once_what_is_unstable():
    return [mock.patch.object(Replicator, "is_stable", lambda self, slot: slot in self.slots)]


def older_blocks_win():
    return [mock.patch.object(blocks, "replaced_rows", lambda some: replaced_rows(some[::-1]))]


def blocks_leave_loose_entries():
    return [mock.patch.object(Rows, "keys", lambda self: [])]


def scans_end_early():
    """A page that the size of the reply cuts short counts as the last."""
    return [mock.patch.object(reads, "Page", lambda b, to: Page(b, to if len(b) > 1 else HASH_END))]


def expires_early():
    sweep, catch_up = Segments.sweep, Segments.catch_up
    return [
        mock.patch.object(Segments, "sweep", lambda s, now: sweep(s, now + 0.2)),
        mock.patch.object(Segments, "catch_up", lambda s, turn, now: catch_up(s, turn, now + 0.2)),
    ]


def expiries_keep_the_primarys_clock():
    apply = Store.apply
    return [mock.patch.object(Store, "apply", lambda s, change, now, *_: apply(s, change, now))]


def expiry_is_not_logged():
    """The backups keep the entry, and may bring it back."""

    def quietly(self, slot, generation, turn, now):
        replica = self._store.replicas[slot]
        if expired := self._store.take_expired(replica.segment(generation), now, 1000):
            self._store.size += replica.edit(Removal(generation, expired), 0)
        return True

    return [mock.patch.object(Segments, "_expire", quietly)]


def no_sweep():
    return [mock.patch.object(Primary, "sweep", lambda *_: None)]


def commands_await_no_laggards():
    """A clear is acknowledged while some node still answers from the view before it."""

    class NoWait(commands.LeaseWait):
        def is_over(self, *_):
            return True

    return [mock.patch.object(commands, "LeaseWait", NoWait)]


def overwriting_only_adds():
    take_in = Segment.take_in
    return [mock.patch.object(Segment, "take_in", lambda s, other, _: take_in(s, other, False))]


def losses_look_empty():
    """But for the input of jobs, which would notice it first."""
    mark_lost = Catalog.mark_lost

    def forgetful(self, name, segments):
        mark_lost(self, name, segments if name == "default" else set())

    return [mock.patch.object(Catalog, "mark_lost", forgetful)]


def clears_keep_entries():
    apply = Catalog.apply

    def lazy(self, action):
        return None if isinstance(action, Clear) else apply(self, action)

    return [mock.patch.object(Catalog, "apply", lazy)]


def declaring_dead_does_nothing():
    with_commands = next_view._with_commands

    def deaf(draft, changes, catalog):
        return with_commands(draft, dataclasses.replace(changes, declared=set()), catalog)

    return [mock.patch.object(next_view, "_with_commands", deaf)]


def _latched(field):
    """Once a node has said that it is full, it goes on saying so."""
    condition = Core._condition

    def latched(self, host, now):
        new = condition(self, host, now)
        return new._replace(**{field: True}) if getattr(self.standing.condition, field) else new

    return [mock.patch.object(Core, "_condition", latched)]


def memory_stays_full():
    return _latched("is_full")


def disks_stay_full():
    return _latched("is_disk_full")


def stores_what_it_refuses():
    write, check = Performer._write, WriteRoom.check

    def checks_afterwards(self, slot, segment, operation, work):
        written = write(self, slot, segment, operation, work)
        if isinstance(operation, Put):
            check(self._room, work.view, self._replicator.backups_of(slot), 0, work.turn, work.now)
        return written

    return [
        mock.patch.object(WriteRoom, "check", lambda *_: None),
        mock.patch.object(Performer, "_write", checks_afterwards),
    ]


def takes_what_does_not_fit():
    return [mock.patch.object(Backup, "_has_room", lambda *_: True)]


def room_that_comes_is_not_used():
    return [mock.patch.object(refit, "_flaws", lambda *_: ())]


def conflicts_are_dropped():
    return [mock.patch.object(MergeSource, "_set_aside", lambda *_: None)]


def unmerged_keys_look_absent():
    return [mock.patch.object(View, "unmerged_segments", lambda *_: {})]


def suspects_are_never_excluded():
    """Nothing goes on until the fault is mended."""

    def only_the_dead(self, _):
        self.changes.dead = {node for node in self._peers.deaths if node in self._view.listed}

    return [mock.patch.object(Planner, "_plan_failures", only_the_dead)]


BUGS = {
    bug.__name__: bug
    for bug in (
        *(ack_before_backup, no_retry_deduplication, mixed_attempts),
        *(first_setback_ends_job, plan_is_never_sent_again, one_lost_holder_ends_job),
        *(appends_show_early, appends_are_not_moved_in),
        *(no_wait_for_leases, endless_leases, votes_before_saving, transfers_skip_a_part),
        *(pages_overlap, scans_end_early, reads_at_once_what_is_unstable),
        *(compaction_revives_dead_rows, older_blocks_win, blocks_leave_loose_entries),
        *(expires_early, expiries_keep_the_primarys_clock, expiry_is_not_logged, no_sweep),
        *(
            commands_await_no_laggards,
            overwriting_only_adds,
            losses_look_empty,
            clears_keep_entries,
        ),
        *(declaring_dead_does_nothing, memory_stays_full, disks_stay_full, stores_what_it_refuses),
        *(takes_what_does_not_fit, room_that_comes_is_not_used),
        *(conflicts_are_dropped, unmerged_keys_look_absent, suspects_are_never_excluded),
    )
}
