"""Faults to plant in the shipped code of persistence, each of which the simulator must catch."""

from unittest import mock

from msgspec.structs import replace

from gridnode.membership.messages import Votes
from gridnode.membership.planning.changes import Planner
from gridnode.membership.protocol import Membership
from gridnode.membership.stand_in import StandIn
from gridnode.membership.standing import Condition
from gridnode.node.durability import Durability
from gridnode.node.replication import damage
from gridnode.node.replication.progress import SlotProgress
from gridnode.node.storage import disk_blocks, records
from gridnode.node.storage.disk import NEVER
from gridnode.node.storage.journal import Journal

from .disk import Folder


def backups_ack_before_the_sync():
    return [mock.patch.object(Durability, "when_synced", lambda self, send: [send])]


def primaries_answer_before_the_sync():
    stabilise = SlotProgress._stabilise

    def hasty(self):
        self.synced = NEVER
        stabilise(self)

    return [mock.patch.object(SlotProgress, "_stabilise", hasty)]


def a_stale_node_founds():
    """It takes a view that does not list it for no view."""
    restore = Membership._restore

    def forgetful(self, past, now):
        is_stale = past.view is not None and past.view.listed.keys().isdisjoint(past.nodes)
        restore(self, replace(past, votes=Votes()) if is_stale else past, now)

    return [mock.patch.object(Membership, "_restore", forgetful)]


def a_restarted_node_votes_twice():
    """Although its predecessor's votes were taken to be final."""
    past = Folder.past.fget

    def forgetful(self):
        stored = past(self)
        is_starting = not hasattr(self.node, "core")
        return (
            replace(stored, votes=replace(stored.votes, final_until={})) if is_starting else stored
        )

    return [mock.patch.object(Folder, "past", property(forgetful))]


def a_restarted_node_forgets_its_vote():
    init = StandIn.__init__

    def blank(self, standing, settings, past, *rest):
        votes = Votes(past.votes.view, final_until=past.votes.final_until)
        init(self, standing, settings, replace(past, votes=votes), *rest)

    return [mock.patch.object(StandIn, "__init__", blank)]


def copies_count_as_originals():
    return [mock.patch("gridnode.membership.past.Past.as_copy", lambda self, _: self)]


def a_short_log_is_trusted():
    return [mock.patch.object(Folder, "traced", lambda self: {})]


def damaged_blocks_are_served():
    return [
        mock.patch.object(disk_blocks, "check", lambda block: None),
        mock.patch.object(records, "_digest", lambda *_: bytes(8)),
    ]


def damage_is_never_reported():
    return [mock.patch.object(Planner, "_plan_repairs", lambda self: None)]


def damage_is_reported_twice():
    return [mock.patch.object(Condition, "after", lambda self, *_: self)]


def any_former_holder_will_do():
    return [
        mock.patch.object(damage, "first_position", lambda number: NEVER),
        mock.patch.object(damage, "has_passed", lambda *_: True),
    ]


def checkpoints_let_their_blocks_go():
    checkpoint = Journal.checkpoint

    def careless(self, place, *rest, **named):
        size = checkpoint(self, place, *rest, **named)
        self.footprints[place].blocks = []
        return size

    return [mock.patch.object(Journal, "checkpoint", careless)]


DURABLE_BUGS = {
    bug.__name__: bug
    for bug in (
        *(backups_ack_before_the_sync, primaries_answer_before_the_sync),
        *(a_stale_node_founds, a_restarted_node_votes_twice, a_restarted_node_forgets_its_vote),
        *(copies_count_as_originals, a_short_log_is_trusted, damaged_blocks_are_served),
        *(damage_is_never_reported, damage_is_reported_twice, checkpoints_let_their_blocks_go),
        any_former_holder_will_do,
    )
}
