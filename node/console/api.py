"""The JSON API: the whole cluster, from whichever node is asked."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from ...mapreduce.messages.status import JobReports, ListReports
from ...membership.view import View
from ..daemon.status import ask_members, status

if TYPE_CHECKING:
    from ..daemon.node import Node

_JOBS_SHOWN = 30


async def is_ready(node: Node) -> bool:
    membership, view = node.membership, node.membership.joined
    is_formed = view is not None and not view.absorbing
    return is_formed and membership.quorate and not membership.leaving


async def cluster(node: Node) -> dict[str, Any]:
    report, view = (await status(node)).report, node.membership.view
    return report | {
        "advice": _advice(view, report),
        "views": list(node.recent_views),
        "layouts": _layouts(view) if view else [],
    }


def _advice(view: View | None, report: dict[str, Any]) -> str:
    if view is None or not report["safe"]:
        return f"Do not stop a node now: {'; '.join(report['problems'])}."
    if len(view.members) == 1:
        return "This is the only node. Stopping it discards all data."
    fewest = min(
        (len(view.holders[s]) for c in view.caches.values() for s in view.slots_of(c)), default=2
    )
    if fewest == 1:
        return "It is safe to stop any one node, which hands its data over. Killing one loses data."
    return "It is safe to stop any one node. Even killing one loses no data."


def _layouts(view: View) -> list[dict[str, Any]]:
    def names(nodes: tuple[int, ...]) -> list[str]:
        return [view.listed[node].name for node in nodes if node in view.listed]

    layouts = []
    for layout in view.settings.first_slots:
        caches = {name: c for name, c in view.caches.items() if c.layout == layout and not c.owner}
        lost = {segment for info in caches.values() for segment in info.lost}
        segments = [
            {
                "holders": names(view.holders[slot]),
                "targets": names(view.targets[slot]),
                "available": bool(view.primaries[slot]),
                "lost": segment in lost,
            }
            for segment, slot in enumerate(view.settings.slots_of(layout))
        ]
        if caches:
            layouts.append({"caches": sorted(caches), "segments": segments})
    return layouts


async def jobs(node: Node) -> list[dict[str, Any]]:
    answers = (await ask_members(node, ListReports())).values()
    reports = [job for answer in answers if isinstance(answer, JobReports) for job in answer.jobs]
    reports.sort(key=lambda job: (job.state != "running", -job.started))
    return msgspec.to_builtins(reports[:_JOBS_SHOWN])
