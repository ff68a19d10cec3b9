"""Why a node, or a segment, cannot serve."""

from collections.abc import Iterable

from ...membership.founding import obstacle_to_founding
from ...membership.protocol import Membership
from ...membership.view import View
from ...transport.errors import DataLostError, GridError, NoQuorumError, UnavailableError

_SEGMENTS_NAMED = 8


def _listed(segments: list[int]) -> str:
    shown = ", ".join(map(str, segments[:_SEGMENTS_NAMED]))
    rest = len(segments) - _SEGMENTS_NAMED
    return f"segment{'s' * (len(segments) > 1)} {shown}" + f" and {rest} more" * (rest > 0)


def segment_error(
    view: View, cache: str, segments: Iterable[int], lost_too: bool = True
) -> GridError | None:
    info = view.caches[cache]
    if not view.absent and not info.lost:
        return None
    first, wanted = view.slots_of(info).start, sorted(segments)
    if lost_too and (lost := [segment for segment in wanted if segment in info.lost]):
        return DataLostError(
            f"cache {cache!r}: every copy of {_listed(lost)} is lost; "
            "clear the cache, or keep the rest with: gridnode accept-loss"
        )
    if away := [segment for segment in wanted if not view.primaries[first + segment]]:
        names = view.names({node for segment in away for node in view.holders[first + segment]})
        return UnavailableError(
            f"cache {cache!r}: {_listed(away)} unavailable, as every owner ({names}) is out of "
            "reach; if they are gone for good, run: gridnode declare-dead NAME"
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
    if not missing:
        return NoQuorumError(f"node {me} is not in touch with a majority of its cluster")
    return NoQuorumError(
        f"node {me} cannot reach a majority of its cluster (out of reach: {view.names(missing)}); "
        "if those are dead for good, and not just cut off, run: gridnode declare-dead NAME"
    )
