"""The state of the whole cluster, gathered by whichever node is asked."""

from __future__ import annotations

import asyncio
import contextlib
from typing import TYPE_CHECKING, Any

from ...membership.view import View
from ...transport.errors import GridError
from ...transport.wire.frames import Message
from ..messages import AskUsage, Status, Usage
from ..requests.availability import no_quorum_error, short_of_disk
from ..requests.merge import CONFLICTS
from .view_log import caches_here

if TYPE_CHECKING:
    from .node import Node

_ANSWER_TIMEOUT_S = 2.0
_UNKNOWN = {"entries": None, "stored_bytes": None}


async def ask_members(node: Node, question: Message) -> dict[int, Message]:
    """The answers of those members that answer in good time."""
    answers: dict[int, Message] = {}

    async def ask(member: int) -> None:
        with contextlib.suppress(GridError, TimeoutError):
            async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                answers[member] = await node.request(member, question)

    view = node.membership.view
    members = {node.me.id, *(view.ids if view else ())}
    await asyncio.gather(*(ask(member) for member in members if node.membership.can_hear(member)))
    return answers


def usage(node: Node) -> Usage:
    view = node.membership.joined
    caches, url = caches_here(node, view) if view else {}, node.console and node.console.url
    return Usage(view.number if view else 0, caches, node.core.store.size, url)


async def status(node: Node) -> Status:
    usages = {
        n: a for n, a in (await ask_members(node, AskUsage())).items() if isinstance(a, Usage)
    }
    membership, view = node.membership, node.membership.view
    problems = [] if membership.quorate else [str(no_quorum_error(membership, node.now()))]
    report: dict[str, Any] = {"cluster": node.config.cluster, "node": node.me.name}
    if view is None:
        report |= {"view_id": 0, "coordinator": None, "members": [], "caches": {}}
    else:
        problems += _problems(view, usages)
        if full := short_of_disk(membership):
            problems.append(f"no room in the state folder of: {view.names(full)}")
        report |= {
            "view_id": view.shape,
            "coordinator": view.members[0].name,
            "members": _members(view, usages),
            "caches": _caches(view, usages),
        }
    return Status(report | {"safe": not problems, "problems": problems})


def _problems(view: View, usages: dict[int, Usage]) -> list[str]:
    silent = [node for node in view.ids if node not in usages or usages[node].view != view.number]
    absent = view.names([member.id for member in view.absent])
    unmerged = sorted({n for c in view.caches.values() for n in view.unmerged_segments(c).values()})
    findings = {
        f"no answer in this view from: {view.names(silent)}": silent,
        f"{len(view.moving)} segments are moving": view.moving,
        f"{view.primaries.count(0)} segments are unavailable without: {absent}": view.absent,
        f"leaving: {view.names(view.leaving)}": view.leaving,
        "another cluster is merging into this one": view.absorbing,
        f"a merge was broken off, and awaits the keys of: {', '.join(unmerged)}": unmerged,
    }
    return [text for text, holds in findings.items() if holds]


def _members(view: View, usages: dict[int, Usage]) -> list[dict[str, Any]]:
    return [
        {
            "name": member.name,
            "address": f"{member.host}:{member.port}",
            "pid": member.pid,
            "workers": member.workers,
            "console": usages[member.id].console if member.id in usages else None,
            "entries": sum(entries for entries, _ in usages[member.id].caches.values())
            if member.id in usages
            else None,
            "stored_bytes": usages[member.id].stored_bytes if member.id in usages else None,
            "primary_segments": view.primaries.count(member.id),
            "segments": sum(member.id in owners for owners in view.holders),
        }
        for member in view.members
    ]


def _holdings(parts: list[tuple[int, int]]) -> dict[str, int]:
    return {"entries": sum(n for n, _ in parts), "stored_bytes": sum(size for _, size in parts)}


def _caches(view: View, usages: dict[int, Usage]) -> dict[str, dict[str, Any]]:
    return {
        name: {
            **_holdings([usage.caches.get(name, (0, 0)) for usage in usages.values()]),
            **({} if usages.keys() >= set(view.ids) else _UNKNOWN),  # not a smaller count
            "nodes": {
                member.name: _holdings([usages[member.id].caches.get(name, (0, 0))])
                for member in view.members
                if member.id in usages
            },
            "owners": info.layout.owners or len(view.members),
            "lost_segments": sorted(info.lost),
            "unmerged_segments": sorted(view.unmerged_segments(info)),
            "merge_conflicts": CONFLICTS in name,
        }
        for name, info in sorted(view.caches.items())
        if not info.owner
    }
