"""What must hold in every run, whatever its callers do, and the tally of what its nodes reach."""

import contextlib
from collections import defaultdict

from gridnode.membership.messages import Accepted, Heartbeat, Prepare, Promise
from gridnode.node.replication.messages import Outcome, SnapshotPart
from gridnode.node.storage.disk_blocks import UnreadableError

from .node import SAVING
from .world import Violation


def watch_invariants(world):
    proposers, transfers = defaultdict(set), set()

    def count_proposer(node, prepare):
        rivals = proposers[prepare.cluster, prepare.number]
        world.tally["views with two proposers"] += len(rivals) == 1 and node not in rivals
        rivals.add(node)

    def count_transfer(node, part):
        transfer = node, part.slot, part.position
        if part.index and part.retries is not None and transfer not in transfers:
            transfers.add(transfer)
            replica = node.core.store.replicas.get(part.slot)
            is_outrun = replica is not None and replica.position > part.position
            world.tally["transfers of several parts"] += 1
            world.tally["transfers of several parts, with writes meanwhile"] += is_outrun

    world.watch(Outcome, _check_no_older_lease)
    world.watch(SAVING, _check_votes_go_forwards)
    world.watch(Promise, _check_vote_is_saved)
    world.watch(Accepted, _check_vote_is_saved)
    world.watch(Heartbeat, _check_damage_is_real)
    world.watch(Prepare, count_proposer)
    world.watch(SnapshotPart, count_transfer)


def _check_no_older_lease(node, outcome):
    """When a primary answers for a slot, no earlier one could."""
    view = node.standing.joined
    for other in node.world.running() if view else ():
        older = other.standing.joined
        if older is None or older.cluster != view.cluster or older.number >= view.number:
            continue
        for slot in outcome.results:
            is_replaced = older.primaries[slot] == other.id and view.primaries[slot] == node.id
            if is_replaced and other.standing.has_lease(other.now()):
                raise Violation(f"{node} answers for slot {slot} while {other} has a lease on it")


def _check_vote_is_saved(node, vote):
    """Should the node crash now, its record stands in for it."""
    votes = node.final_votes()
    if votes.view and (votes.view.cluster, votes.view.number) == (vote.cluster, vote.number):
        saved = votes.accepted_ballot if isinstance(vote, Accepted) else votes.promised
        if saved >= vote.ballot:
            return
    raise Violation(f"{node} sent a vote that it has not saved")


def _check_damage_is_real(node, beat):
    """The next view takes such a copy away, with whatever has been written to it."""
    view = node.standing.joined
    if not beat.damaged or view is None or beat.number < view.topology_id:
        return
    for slot in set(beat.damaged) - node.core.store.damaged:
        if node.id in view.placement.holders[slot]:
            raise Violation(f"{node} reports damage to its whole copy of slot {slot}")


def _check_votes_go_forwards(node, votes):
    """Within a data folder, from one node to the next."""
    last = node.folder and node.folder.past.votes
    if not last or last.view != votes.view:
        return
    if votes.promised < last.promised or votes.accepted_ballot < last.accepted_ballot:
        raise Violation(f"{node} takes back a vote of its folder")


def columns(batch):
    batch = batch.unpacked()
    return zip(batch.keys, batch.payloads, batch.expiries or [None] * len(batch), strict=True)


def _entries(replica):
    return {
        (generation, key): (payload, expiry is None)
        for generation in replica.generations
        for key, payload, expiry in columns(replica.segment(generation).read())
    }


def check_copies_agree(world):
    """Once all is quiet, each slot's holders have the same entries, and none of a dead cache."""
    for node in world.running():  # so that rot which no read has met is mended first
        for replica in node.core.store.replicas.values():
            with contextlib.suppress(UnreadableError):
                _entries(replica)
    world.run(0.5)
    view = world.settle()
    live = {generation for info in view.caches.values() for generation in info.generations}
    for slot, holders in enumerate(view.placement.holders):
        copies = [_entries(world.nodes[node].core.store.replicas[slot]) for node in holders]
        if any(copy != copies[0] for copy in copies) or any(g not in live for g, _ in copies[0]):
            raise Violation(f"the copies of slot {slot} differ, or keep what no cache has")
    for node in world.running():
        store = node.core.store
        segments = [r.segment(each) for r in store.replicas.values() for each in r.generations]
        if (size := sum(segment.size for segment in segments)) != store.size:
            raise Violation(f"{node} counts {store.size} bytes, and its segments {size}")
        for segment in segments:
            if segment.count() != len(segment.read().unpacked()):
                raise Violation(f"{node} miscounts a segment's entries")
