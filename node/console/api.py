"""The JSON API: the whole cluster, from whichever node is asked."""

from collections.abc import Mapping
from typing import Any

import msgspec

from ...membership.view import View
from ..status import is_internal, is_shown
from .monitored import Monitored


async def is_ready(node: Monitored) -> bool:
    return node.is_ready()


async def cluster(node: Monitored) -> dict[str, Any]:
    status, view = await node.status(), node.view()
    status.caches = {name: each for name, each in status.caches.items() if is_shown(name, each)}
    return msgspec.to_builtins(status) | {
        "advice": status.advice.text,
        "level": status.advice.level,
        "views": msgspec.to_builtins(node.recent_changes()),
        "layouts": _layouts(view) if view else [],
    }


def _layouts(view: View) -> list[dict[str, Any]]:
    def names(nodes: tuple[int, ...]) -> list[str]:
        return [view.listed[node].name for node in nodes if node in view.listed]

    layouts = []
    for layout in view.settings.first_slots:
        caches = {
            name: c
            for name, c in view.caches.items()
            if c.layout == layout and not c.is_staging and not is_internal(name)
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


async def jobs(node: Monitored, query: Mapping[str, str]) -> list[dict[str, Any]]:
    """`q` are words that its id, title, input, submitter, master or error must hold."""
    words, state, limit = (
        query.get("q", "").lower().split(),
        query.get("state"),
        query.get("limit", ""),
    )
    fitting = []
    for job in await node.jobs():
        text = " ".join(
            [job.id, job.title, job.input, job.submitter, job.master, job.error]
        ).lower()
        states = [job.state, "running"] if job.state == "delivering" else [job.state]
        if state in (None, *states) and all(word in text for word in words):
            fitting.append(job)
    return msgspec.to_builtins(fitting[: int(limit[:9]) if limit.isdecimal() else None])


async def job(node: Monitored, beginning: str) -> dict[str, Any]:
    return msgspec.to_builtins(await node.job(beginning))


async def charts(node: Monitored) -> dict[str, Any]:
    return msgspec.to_builtins(await node.readings())
