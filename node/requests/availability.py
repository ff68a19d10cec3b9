"""Why a node, or a segment, cannot serve."""

from collections.abc import Iterable

from ...membership.catalog import staged_entries_lost
from ...membership.liveness.bootstrap import obstacle_to_founding
from ...membership.protocol import Membership
from ...membership.view import View, is_quorum
from ...transport.errors import (
    DataLostError,
    DiskFullError,
    GridError,
    NoQuorumError,
    UnavailableError,
)

_SEGMENTS_NAMED = 8


def _listed(segments: list[int]) -> str:
    shown = ", ".join(map(str, segments[:_SEGMENTS_NAMED]))
    rest = len(segments) - _SEGMENTS_NAMED
    return f"segment{'s' * (len(segments) > 1)} {shown}" + f" and {rest} more" * (rest > 0)


def segment_error(
    view: View, cache: str, segments: Iterable[int], lost_too: bool = True
) -> GridError | None:
    info = view.caches[cache]
    if not (view.absent or info.lost or info.awaits):
        return None
    first, wanted = view.slots_of(info).start, sorted(segments)
    if lost_too and (lost := [segment for segment in wanted if segment in info.lost]):
        if info.owner:
            return staged_entries_lost()
        return DataLostError(
            f"cache {cache!r}: every copy of {_listed(lost)} is lost; "
            "clear the cache, or keep the rest with: gridnode accept-loss"
        )
    unmerged = view.unmerged_segments(info) if lost_too else {}
    if missing := [segment for segment in wanted if segment in unmerged]:
        return UnavailableError(
            f"cache {cache!r}: a merge was broken off before {unmerged[missing[0]]} had brought "
            f"the keys of {_listed(missing)}; if they are gone for good, run: gridnode accept-loss"
        )
    if away := [segment for segment in wanted if not view.primaries[first + segment]]:
        names = view.names({node for segment in away for node in view.holders[first + segment]})
        return UnavailableError(
            f"{'the cache to fill' if info.owner else f'cache {cache!r}'}: {_listed(away)} "
            f"unavailable, as every owner ({names}) is out of reach; "
            "if they are gone for good, run: gridnode declare-dead NAME"
        )
    return None


def is_rejoining(membership: Membership) -> bool:
    """Outside the view, but hearing a cluster that will take it in."""
    return membership.joined is None and bool(membership.lobby.working_clusters())


def no_quorum_error(membership: Membership, now: float) -> NoQuorumError:
    me, view = membership.me.name, membership.view
    if view is None:
        reason = obstacle_to_founding(membership, now) or "it is starting"
        return NoQuorumError(f"node {me} is in no cluster yet: {reason}")
    unheard = [node for node in view.ids if not membership.can_hear(node)]
    missing = [node for node in unheard if node not in membership.deaths.last_votes(view)]
    if unheard and not missing and membership.joined is None:
        names = view.names(unheard)
        return NoQuorumError(
            f"the cluster went on without node {me}, whose data is stale, and then its members "
            f"({names}) died; to start again, run: gridnode declare-dead {names.replace(',', '')}"
        )
    if membership.joined is None and is_rejoining(membership):
        return NoQuorumError(
            f"node {me} is excluded from its cluster, and stays out until it and all the members "
            "can reach each other; mend the network, or use another node"
        )
    if not missing:
        return NoQuorumError(f"node {me} is not in touch with a majority of its cluster")
    return NoQuorumError(
        f"node {me} cannot reach a majority of its cluster (out of reach: {view.names(missing)}); "
        "if those are dead for good, and not just cut off, run: gridnode declare-dead NAME"
    )


def long_merge_error(membership: Membership) -> UnavailableError:
    limit = f"{membership.timing.operation_timeout_s:g} s"
    return UnavailableError(f"two clusters are merging, and that has taken more than {limit}")


def short_of_disk(membership: Membership) -> set[int]:
    full = {node for node, beat in membership.detector.reports.items() if beat.disk_full}
    return full | {membership.me.id} if membership.disk_full else full


def disk_full_error(membership: Membership) -> DiskFullError | None:
    """If too few members can be counted on to record a vote."""
    view, full = membership.joined, short_of_disk(membership)
    if view is None or not full:
        return None
    electorate = [node for node in view.ids if node not in membership.deaths.last_votes(view)]
    if is_quorum(electorate, {node for node in electorate if membership.can_hear(node)} - full):
        return None
    return DiskFullError(
        f"there is no room in the state folder of {view.names(full)} to record a change of the "
        "caches; free some disk space there"
    )
