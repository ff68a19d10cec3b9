"""The JSON API: the whole cluster, from whichever node is asked."""

from typing import Any

import msgspec

from ...membership.view import View
from ..status import ClusterStatus
from .monitored import Monitored

_JOBS_SHOWN = 30


async def is_ready(node: Monitored) -> bool:
    return node.is_ready()


async def cluster(node: Monitored) -> dict[str, Any]:
    status, view = await node.status(), node.view()
    return msgspec.to_builtins(status) | {
        "advice": _advice(view, status),
        "views": msgspec.to_builtins(node.recent_changes()),
        "layouts": _layouts(view) if view else [],
    }


def _advice(view: View | None, status: ClusterStatus) -> str:
    if view is None or not status.safe:
        return f"Do not stop a node now: {'; '.join(status.problems)}."
    if len(view.members) == 1:
        return "This is the only node. Stopping it discards all data."
    fewest = min(
        (len(view.placement.holders[s]) for c in view.caches.values() for s in view.slots_of(c)),
        default=2,
    )
    if fewest == 1:
        return "It is safe to stop any one node, which hands its data over. Killing one loses data."
    return "It is safe to stop any one node. Even killing one loses no data."


def _layouts(view: View) -> list[dict[str, Any]]:
    def names(nodes: tuple[int, ...]) -> list[str]:
        return [view.listed[node].name for node in nodes if node in view.listed]

    layouts = []
    for layout in view.settings.first_slots:
        caches = {
            name: c for name, c in view.caches.items() if c.layout == layout and not c.is_staging
        }
        lost = {segment for info in caches.values() for segment in info.lost}
        segments = [
            {
                "holders": names(view.placement.holders[slot]),
                "targets": names(view.placement.targets[slot]),
                "available": bool(view.primaries[slot]),
                "lost": segment in lost,
            }
            for segment, slot in enumerate(view.settings.slots_of(layout))
        ]
        if caches:
            layouts.append({"caches": sorted(caches), "segments": segments})
    return layouts


async def jobs(node: Monitored) -> list[dict[str, Any]]:
    reports = await node.jobs()
    reports.sort(key=lambda job: (job.state != "running", -job.started))
    return msgspec.to_builtins(reports[:_JOBS_SHOWN])
