"""The state of the whole cluster, gathered by whichever node is asked."""

from ...membership.planning.successors import successors_heard
from ...membership.standing import Standing
from ...membership.view import CacheInfo, Member, View, sharers
from ..core import Core
from ..messages import AskUsage, Usage
from ..replication.merge import CONFLICTS
from ..replication.room import missing_folders
from ..requests.availability import (
    no_quorum_error,
    on_other_folders,
    short_of_disk,
)
from ..status import Awaited, CacheStatus, ClusterStatus, Holdings, MemberStatus, Shortage
from .advice import advice_for
from .driver import now
from .gauges import Gauges
from .holdings import holdings
from .peer_requests import PeerRequests
from .repairs import Repairs


def usage(
    core: Core, gauges: Gauges, repairs: Repairs, console_url: str | None, shares_room: bool
) -> Usage:
    me, view, store = core.standing.me.id, core.standing.joined, core.store
    led = [slot for slot in view.short if view.primaries[slot] == me] if view else []
    return Usage(
        view=view.number if view else 0,
        caches=holdings(me, view, store) if view else {},
        stored_bytes=store.used_bytes,
        lacking_bytes=sum(view.short[s] * store.replicas[s].size for s in led) if view else 0,
        console=console_url,
        footprint=gauges.footprint(),
        repairs=list(repairs.recent),
        limit_bytes=store.limit_bytes,
        shares_room=shares_room,
    )


async def cluster_status(cluster: str, core: Core, peers: PeerRequests) -> ClusterStatus:
    answers = await peers.ask_members(AskUsage())
    usages = {node: answer for node, answer in answers.items() if isinstance(answer, Usage)}
    standing, view = core.standing, core.standing.view
    problems = [] if standing.is_quorate else [str(no_quorum_error(standing, now()))]
    if view is None:
        advice, me = advice_for(None, False, problems, usages), standing.me.name
        return ClusterStatus(cluster=cluster, node=me, safe=False, problems=problems, advice=advice)
    if standing.joined:
        problems += _problems(view, usages)
    if shortage := _shortage(view, usages):
        problems.append(_describe(shortage, view.settings.is_persistent))
    if gone := missing_folders(standing, view):
        problems.append(gone)
    elif full := short_of_disk(standing):
        where = "on the disk" if view.settings.is_persistent else "in the state folder"
        problems.append(f"no room {where} of: {view.names(full)}")
    damaged = {n for n, beat in standing.peers.detector.heartbeats.items() if beat.damaged}
    if damaged := damaged | ({standing.me.id} if core.store.damaged else set()):
        problems.append(f"damage was found in the data of: {view.names(damaged)}")
    caches = {name: info for name, info in sorted(view.caches.items()) if not info.is_staging}
    is_serving = standing.is_quorate and standing.joined is not None
    return ClusterStatus(
        cluster=cluster,
        node=standing.me.name,
        view_id=view.shown_number,
        coordinator=view.members[0].name,
        members=[_member(view, member, usages.get(member.id)) for member in view.members],
        caches={name: _cache(view, name, info, usages) for name, info in caches.items()},
        shortage=shortage,
        safe=not problems,
        problems=problems,
        advice=advice_for(view, is_serving, problems, usages),
        is_member=standing.joined is not None,
        awaited=_awaited(standing, view),
    )


def _awaited(standing: Standing, view: View) -> list[Awaited]:
    """Those without whom some data, or all, is out of reach."""
    nodes = list(view.absent)
    if not standing.is_quorate and view.cluster not in standing.peers.discovery.working_clusters():
        here = {*successors_heard(standing, view), *filter(standing.peers.can_hear, view.ids)}
        nodes += [member for member in view.members if member.id not in here]
    return [Awaited(member.name, member.host) for member in nodes]


def _problems(view: View, usages: dict[int, Usage]) -> list[str]:
    silent = [node for node in view.ids if node not in usages or usages[node].view != view.number]
    absent = view.names([member.id for member in view.absent])
    unmerged = sorted({n for c in view.caches.values() for n in view.unmerged_segments(c).values()})
    replaced = view.names(on_other_folders(view, [member.id for member in view.absent]))
    findings = {
        f"no answer in this view from: {view.names(silent)}": silent,
        f"{len(view.moving)} segments are moving": view.moving,
        f"{view.primaries.count(0)} segments are unavailable without: {absent}": view.absent,
        f"back on a wiped or copied data folder: {replaced}": replaced,
        f"leaving: {view.names(view.leaving)}": view.leaving,
        f"only copies that fit nowhere else keep: {view.names(view.held_back)}": view.held_back,
        "another cluster is merging into this one": view.merges.source,
        f"a merge was broken off, and awaits the keys of: {', '.join(unmerged)}": unmerged,
    }
    return [text for text, holds in findings.items() if holds]


def _shortage(view: View, usages: dict[int, Usage]) -> Shortage | None:
    if not view.short:
        return None
    targets = [view.placement.targets[slot] for slot in view.short]
    full = [m.name for m in sharers(view.staying) if any(m.id not in each for each in targets)]
    is_whole = all(node in usages and usages[node].view == view.number for node in view.ids)
    lacking_bytes = sum(usage.lacking_bytes for usage in usages.values()) if is_whole else None
    return Shortage(len(view.short), lacking_bytes, sorted(full))


def _describe(shortage: Shortage, is_on_disk: bool) -> str:
    size = "" if shortage.bytes is None else f" (about {shortage.bytes / 1e6:,.1f} MB)"
    remedy = "free some disk space" if is_on_disk else "raise memory.maxSize"
    return (
        f"{shortage.segments} segments lack an owner{size}, as there is no room on "
        f"{', '.join(shortage.full_nodes)}: remove entries, add a node, or {remedy}"
    )


def _member(view: View, member: Member, usage: Usage | None) -> MemberStatus:
    return MemberStatus(
        name=member.name,
        address=f"{member.host}:{member.port}",
        pid=member.pid,
        workers=member.workers,
        console=usage.console if usage else None,
        entries=sum(held.entries for held in usage.caches.values()) if usage else None,
        stored_bytes=usage.stored_bytes if usage else None,
        primary_segments=view.primaries.count(member.id),
        segments=sum(member.id in owners for owners in view.placement.holders),
        memory_bytes=usage.footprint.memory if usage else None,
        disk_bytes=usage.footprint.disk if usage else None,
        disk_free_bytes=usage.footprint.disk_free if usage else None,
        repairs=usage.repairs if usage else [],
    )


def _cache(view: View, name: str, info: CacheInfo, usages: dict[int, Usage]) -> CacheStatus:
    held = {node: usage.caches.get(name, Holdings()) for node, usage in usages.items()}
    has_all = usages.keys() >= set(view.ids)
    unavailable = [n for n, slot in enumerate(view.slots_of(info)) if not view.primaries[slot]]
    # A member that is in another view may count a segment that another counts too.
    counted = [each for node, each in held.items() if usages[node].view == view.number]
    entries = sum(each.entries for each in counted)
    is_whole = len(counted) == len(view.members) and not (
        unavailable or info.lost or info.unmerged_from
    )
    return CacheStatus(
        entries=entries if is_whole else None,
        entries_at_least=entries,
        stored_bytes=sum(each.stored_bytes for each in held.values()) if has_all else None,
        nodes={member.name: held[member.id] for member in view.members if member.id in held},
        owners=info.layout.owners or len(view.members),
        lost_segments=sorted(info.lost),
        unavailable_segments=unavailable,
        unmerged_segments=sorted(view.unmerged_segments(info)),
        merge_conflicts=CONFLICTS in name,
    )
