"""What a node's log, and its console, say about each view."""

import logging
import time
from collections import deque

from ...membership.view import View, is_successor
from ..core import Core
from ..status import MembersChange, show_segments
from .holdings import holdings

log = logging.getLogger("gridnode")

_CHANGES_KEPT = 20


class ViewLog:
    def __init__(self, core: Core, is_private: bool) -> None:
        self.recent: deque[MembersChange] = deque(maxlen=_CHANGES_KEPT)
        self.changes = 0
        self._core, self._me, self._is_private = core, core.standing.me.id, is_private

    def note(self, old: View | None, new: View) -> None:
        was_member, is_member = old is not None and self._me in old.by_id, self._me in new.by_id
        is_shown = old is None or old.shown_number != new.shown_number
        if is_shown:
            self.changes += 1
        if is_shown and (old or is_member):  # or else it is the last before a restart
            self.recent.append(_members_change(old, new))
        if new.number == 1 and is_member and new.settings.is_persistent and not new.merges.source:
            log.info("this node has no stored cluster and hears none, so it starts an empty one")
        if new.ended == "merged":
            log.warning("met another cluster of the same name; merging into it")
        elif new.ended == "left":
            self._log_discarded(new)
        elif is_member and is_shown:
            _log_members(new)
        elif was_member and not is_member and not self._core.standing.is_leaving:
            log.warning("the others have excluded this node; it rejoins when all can hear it")
        # To a node that has missed views, they would be old news.
        if old is not None and is_member and (was_member or is_successor(old, new)):
            _log_troubles(old, new)

    def _log_discarded(self, view: View) -> None:
        held = holdings(self._me, view, self._core.store).items()
        if what := [f"{each.entries:,} entries of {name!r}" for name, each in held if each.entries]:
            level = logging.INFO if self._is_private else logging.WARNING
            log.log(level, "no node is staying, so this one discards %s", ", ".join(what))


def _members_change(old: View | None, new: View) -> MembersChange:
    before = old.by_id if old else {}
    joined = [member.name for member in new.members if member.id not in before]
    gone = [member.name for node, member in before.items() if node not in new.by_id]
    return MembersChange(new.shown_number, time.time(), joined, gone)


def _log_members(view: View) -> None:
    names = [member.name for member in view.members]
    moving = f"; {show_segments(len(view.moving))} to move" if view.moving else ""
    log.info(
        "view %d: %s (coordinator %s)%s", view.shown_number, ", ".join(names), names[0], moving
    )


def _log_troubles(old: View, new: View) -> None:
    if new.absent and new.absent != old.absent:
        absent = new.names([member.id for member in new.absent])
        log.warning("segments are unavailable until %s returns", absent)
    if new.short and not old.short:
        log.warning("%d segments lack an owner for want of room; see the status", len(new.short))
    for name, info in new.caches.items():
        if (
            name in old.caches
            and not info.is_staging
            and len(info.lost) > len(old.caches[name].lost)
        ):
            log.error("cache %r: every copy of %s is lost", name, show_segments(len(info.lost)))
    source = old.merges.source
    if source is None or new.merges.source:
        return
    if source.cluster in new.merges.replaces:
        log.warning("the merge with another cluster of the same name is complete")
    else:
        missing = source.names(set(source.ids) - set(new.ids))
        log.warning("a merge is broken off; segments are unavailable until %s returns", missing)
