"""The commonest request, answered without the router where it need wait for nothing."""

from ...membership.consensus.lease import RENEW_AHEAD_S
from ...membership.standing import Standing
from ..operations import Get, Request, Results
from ..replication.primary import Primary


def read_at_once(
    standing: Standing, primary: Primary, request: Request, now: float
) -> Results | None:
    view = standing.joined
    if view is None or view.merges.source or request.pin is not None:
        return None
    info = view.caches.get(request.cache)
    if info is None or info.lost or info.unmerged_from or len(request.operations) != 1:
        return None
    ((segment, get),) = request.operations.items()
    if type(get) is not Get or len(get.keys) != 1:
        return None
    # One whose lease is due for renewal takes the long way, which renews it.
    is_leased = standing.has_lease(now + RENEW_AHEAD_S)
    if not is_leased or info.layout.segment_count != request.segment_count:
        return None
    slot = view.settings.first_slots[info.layout] + segment
    found = primary.read_at_once(info, slot, get, now)
    return None if found is None else Results({segment: found})
