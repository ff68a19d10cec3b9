"""The state of the whole cluster, gathered by whichever node is asked."""

from ...membership.view import CacheInfo, Member, View
from ..core import Core
from ..messages import AskUsage, Usage
from ..replication.merge import CONFLICTS
from ..requests.availability import no_quorum_error, short_of_disk
from ..status import CacheStatus, ClusterStatus, Holdings, MemberStatus
from .driver import now
from .holdings import holdings
from .peer_requests import PeerRequests


def usage(core: Core, console_url: str | None) -> Usage:
    view = core.standing.joined
    caches = holdings(core.standing.me.id, view, core.store) if view else {}
    return Usage(view.number if view else 0, caches, core.store.used_bytes, console_url)


async def cluster_status(cluster: str, core: Core, peers: PeerRequests) -> ClusterStatus:
    answers = await peers.ask_members(AskUsage())
    usages = {node: answer for node, answer in answers.items() if isinstance(answer, Usage)}
    standing, view = core.standing, core.standing.view
    problems = [] if standing.is_quorate else [str(no_quorum_error(standing, now()))]
    if view is None:
        return ClusterStatus(cluster=cluster, node=standing.me.name, safe=False, problems=problems)
    problems += _problems(view, usages)
    if full := short_of_disk(standing):
        problems.append(f"no room in the state folder of: {view.names(full)}")
    caches = {name: info for name, info in sorted(view.caches.items()) if not info.owner}
    return ClusterStatus(
        cluster=cluster,
        node=standing.me.name,
        view_id=view.shown_number,
        coordinator=view.members[0].name,
        members=[_member(view, member, usages.get(member.id)) for member in view.members],
        caches={name: _cache(view, name, info, usages) for name, info in caches.items()},
        safe=not problems,
        problems=problems,
    )


def _problems(view: View, usages: dict[int, Usage]) -> list[str]:
    silent = [node for node in view.ids if node not in usages or usages[node].view != view.number]
    absent = view.names([member.id for member in view.absent])
    unmerged = sorted({n for c in view.caches.values() for n in view.unmerged_segments(c).values()})
    findings = {
        f"no answer in this view from: {view.names(silent)}": silent,
        f"{len(view.moving)} segments are moving": view.moving,
        f"{view.primaries.count(0)} segments are unavailable without: {absent}": view.absent,
        f"leaving: {view.names(view.leaving)}": view.leaving,
        "another cluster is merging into this one": view.merges.source,
        f"a merge was broken off, and awaits the keys of: {', '.join(unmerged)}": unmerged,
    }
    return [text for text, holds in findings.items() if holds]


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
    )


def _cache(view: View, name: str, info: CacheInfo, usages: dict[int, Usage]) -> CacheStatus:
    held = {node: usage.caches.get(name, Holdings()) for node, usage in usages.items()}
    is_whole = usages.keys() >= set(view.ids)
    return CacheStatus(
        entries=sum(each.entries for each in held.values()) if is_whole else None,
        stored_bytes=sum(each.stored_bytes for each in held.values()) if is_whole else None,
        nodes={member.name: held[member.id] for member in view.members if member.id in held},
        owners=info.layout.owners or len(view.members),
        lost_segments=sorted(info.lost),
        unmerged_segments=sorted(view.unmerged_segments(info)),
        merge_conflicts=CONFLICTS in name,
    )
