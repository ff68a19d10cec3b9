"""Why a node, or a segment, cannot serve."""

from collections.abc import Iterable

from ...membership.catalog import staged_entries_lost
from ...membership.consensus.quorum import is_quorum
from ...membership.planning.successors import successors_heard
from ...membership.standing import Standing
from ...membership.view import View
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
    if rest > 0:
        shown += f" and {rest} more"
    return f"segments {shown}" if len(segments) > 1 else f"segment {shown}"


def segment_error(
    view: View, cache: str, segments: Iterable[int], lost_too: bool = True
) -> GridError | None:
    info = view.caches[cache]
    if not (view.absent or info.lost or info.unmerged_from):
        return None
    first, wanted = view.slots_of(info).start, sorted(segments)
    if lost_too and (lost := [segment for segment in wanted if segment in info.lost]):
        if info.is_staging:
            return staged_entries_lost()
        in_all = f" ({len(info.lost)} segments in all)" if len(info.lost) > len(lost) else ""
        return DataLostError(
            f"cache {cache!r}: every copy of {_listed(lost)} is lost{in_all}; "
            "clear the cache, or keep the rest with: gridnode accept-loss"
        )
    unmerged = view.unmerged_segments(info) if lost_too else {}
    if missing := [segment for segment in wanted if segment in unmerged]:
        return UnavailableError(
            f"cache {cache!r}: a merge was broken off before {unmerged[missing[0]]} had brought "
            f"the keys of {_listed(missing)}; if they are gone for good, run: gridnode accept-loss"
        )
    if away := [segment for segment in wanted if not view.primaries[first + segment]]:
        owners = {node for segment in away for node in view.placement.holders[first + segment]}
        return UnavailableError(
            f"{'the cache to fill' if info.is_staging else f'cache {cache!r}'}: {_listed(away)} "
            f"unavailable, as {_why_away(view, owners)}"
        )
    return None


def _why_away(view: View, owners: set[int]) -> str:
    names, replaced = view.names(owners), on_other_folders(view, owners)
    if replaced == owners:
        return (
            f"every owner ({names}) has come back on a wiped or copied data folder; start them on "
            f"their own folders, or if those are gone for good, run: {_declaration(names)}"
        )
    start = "start them, or " if view.settings.is_persistent else ""
    remedy = f"{start}if they are gone for good, run: gridnode declare-dead NAME"
    if replaced:
        return (
            f"of the owners, {view.names(replaced)} came back on a wiped or copied data folder, "
            f"and the others ({view.names(owners - replaced)}) are out of reach; {remedy}"
        )
    return f"every owner ({names}) is out of reach; {remedy}"


def on_other_folders(view: View, absent: Iterable[int]) -> set[int]:
    """Those whose names are back in the cluster, without their data."""
    running = {member.name for member in view.members if view.settings.is_persistent}
    return {node for node in absent if view.listed[node].name in running}


def _declaration(names: str) -> str:
    return f"gridnode declare-dead {names.replace(',', '')}"


def is_rejoining(standing: Standing) -> bool:
    """Outside the view, but hearing a cluster that will take it in."""
    return standing.joined is None and bool(standing.peers.discovery.working_clusters())


def no_quorum_error(standing: Standing, now: float) -> NoQuorumError:
    me, view = standing.me.name, standing.view
    if view is None:
        reason = standing.obstacle_to_founding(now) or "it is starting"
        return NoQuorumError(f"node {me} is in no cluster yet: {reason}")
    may_await = (
        view.settings.is_persistent
        and view.cluster not in standing.peers.discovery.working_clusters()
    )
    if may_await and (error := _awaiting_error(standing, view)):
        return error
    restarted = successors_heard(standing, view) if may_await else {}
    unheard = [n for n in view.ids if not standing.peers.can_hear(n) and n not in restarted]
    missing = [node for node in unheard if node not in standing.peers.deaths.final_votes(view)]
    if unheard and not missing and standing.joined is None:
        names = view.names(unheard)
        return NoQuorumError(
            f"the cluster went on without node {me}, whose data is stale, and then its members "
            f"({names}) died; to start again, run: {_declaration(names)}"
        )
    if standing.joined is None and is_rejoining(standing):
        return NoQuorumError(
            f"node {me} is excluded from its cluster, and stays out until it and all the members "
            "can reach each other; mend the network, or use another node"
        )
    if not missing and (names := view.names(standing.peers.gone_elsewhere(view))):
        return NoQuorumError(
            f"node {me} has no majority, as some members ({names}) are in another cluster; "
            f"if that lasts, run on {me}: {_declaration(names)}"
        )
    if not missing:
        cause = ", which is restarting" if restarted else ""
        return NoQuorumError(f"node {me} is not in touch with a majority of its cluster{cause}")
    return NoQuorumError(
        f"node {me} cannot reach a majority of its cluster (out of reach: {view.names(missing)}); "
        "if those are dead for good, and not just cut off, run: gridnode declare-dead NAME"
    )


def _awaited(view: View, nodes: Iterable[int]) -> str:
    members = sorted((view.listed[node] for node in nodes), key=lambda member: member.name)
    return ", ".join(f"{member.name} (last on {member.host})" for member in members)


def _awaiting_error(standing: Standing, view: View) -> NoQuorumError | None:
    successors, discovery = successors_heard(standing, view), standing.peers.discovery
    copies = [seat for seat in view.ids if seat in successors and successors[seat].claim.is_copy]
    missing = [n for n in view.ids if n not in successors and not standing.peers.can_hear(n)]
    if not missing and not copies:
        return None
    joining = {joiner.join.member.name for joiner in discovery.joiners.values()}
    wiped = [node for node in missing if view.by_id[node].name in joining]
    away = [node for node in missing if node not in wiped]
    lacks = [f"it awaits {_awaited(view, away)}"] if away else []
    lacks += [f"the folder of {view.names(wiped)} is wiped, or another"] if wiped else []
    lacks += [f"the folder of {view.names(copies)} is a copy, and may be old"] if copies else []
    if discovery.working_clusters():
        lacks.append(
            "it hears only another cluster of this name, which it could join after: gridnode wipe"
        )
    start = "mend the network if those are running, or else start them"
    if wiped or copies:
        start = "start those nodes on their own folders"
    return NoQuorumError(
        f"node {standing.me.name} cannot tell that it has the latest data: {', and '.join(lacks)}; "
        f"{start}; to go on without them and any writes that only they have, "
        f"run: {_declaration(view.names([*missing, *copies]))}"
    )


def long_merge_error(standing: Standing) -> UnavailableError:
    limit = f"{standing.timing.operation_timeout_s:g} s"
    return UnavailableError(f"two clusters are merging, and that has taken more than {limit}")


def short_of_disk(standing: Standing) -> set[int]:
    full = {node for node, beat in standing.peers.detector.heartbeats.items() if beat.disk_full}
    return full | {standing.me.id} if standing.condition.is_disk_full else full


def disk_full_error(standing: Standing) -> DiskFullError | None:
    """If too few members can be counted on to save a vote."""
    view, full = standing.joined, short_of_disk(standing)
    if view is None or not full:
        return None
    electorate = standing.peers.deaths.electorate(view)
    if is_quorum(electorate, {node for node in electorate if standing.peers.can_hear(node)} - full):
        return None
    where = "on the disk" if view.settings.is_persistent else "in the state folder"
    return DiskFullError(
        f"there is no room {where} of {view.names(full)} to save a change of the "
        "caches; free some disk space there"
    )
