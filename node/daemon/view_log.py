"""What a node's log says about each view."""

from __future__ import annotations

import logging
import time
from typing import TYPE_CHECKING, Any

from ...membership.view import View

if TYPE_CHECKING:
    from .node import Node

log = logging.getLogger("gridnode")


def log_view(node: Node, old: View | None, new: View) -> None:
    me = node.me.id
    if new.ended == "merged":
        log.warning("met another cluster of the same name; merging into it")
    elif new.ended:
        _log_discarded(node, new)
    elif me not in new.by_id:
        if old and me in old.by_id and not node.membership.leaving:
            log.warning("the others have excluded this node; it rejoins when all can hear it")
    elif old is None or old.shape != new.shape:
        names = ", ".join(member.name for member in new.members)
        state = f"; {len(new.moving)} segments to move" if new.moving else ""
        log.info("view %d: %s (coordinator %s)%s", new.shape, names, new.members[0].name, state)
    if old is None or me not in old.by_id or me not in new.by_id:
        return  # the rest would be old news
    if new.absent and new.absent != old.absent:
        log.warning(
            "segments are unavailable until %s returns", new.names([m.id for m in new.absent])
        )
    for name, info in new.caches.items():
        if name in old.caches and not info.owner and len(info.lost) > len(old.caches[name].lost):
            log.error("cache %r: every copy of %d segments is lost", name, len(info.lost))
    if old.absorbing and not new.absorbing:
        if old.absorbing.cluster in new.replaces:
            log.warning("the merge with another cluster of the same name is complete")
        else:
            missing = old.absorbing.names(set(old.absorbing.ids) - set(new.ids))
            log.warning("a merge is broken off; segments are unavailable until %s returns", missing)


def view_change(old: View | None, new: View) -> dict[str, Any]:
    before = old.by_id if old else {}
    return {
        "id": new.shape,
        "time": time.time(),
        "joined": [member.name for member in new.members if member.id not in before],
        "gone": [member.name for node, member in before.items() if node not in new.by_id],
    }


def _log_discarded(node: Node, view: View) -> None:
    counts = {name: entries for name, (entries, _) in caches_here(node, view).items()}
    if any(counts.values()):
        what = ", ".join(
            f"{count:,} entries of {name!r}" for name, count in counts.items() if count
        )
        level = logging.INFO if node.config.private_key else logging.WARNING
        log.log(level, "no node is staying, so this one discards %s", what)


def caches_here(node: Node, view: View) -> dict[str, tuple[int, int]]:
    """By cache: the entries that this node is primary for, and the bytes of all its copies."""
    replicas, usage = node.core.store.replicas, {}
    for name, info in view.caches.items():
        held = [
            (slot, bucket)
            for slot in (() if info.owner else view.slots_of(info))
            for generation in (info.generations if slot in replicas else ())
            if (bucket := replicas[slot].buckets.get(generation))
        ]
        entries = sum(len(b.entries) for slot, b in held if view.primaries[slot] == node.me.id)
        if not info.owner:
            usage[name] = entries, sum(bucket.size for _, bucket in held)
    return usage
