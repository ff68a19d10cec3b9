"""The damage that a node has found in its folder, and what has become of it."""

import logging
import time
from collections import deque

from ...membership.view import View
from ..core import Core
from ..status import Repair, show_segments

log = logging.getLogger("gridnode")

_REPAIRS_KEPT = 5
_ONE_REPAIR_S = 60.0  # a scan meets one harm segment by segment


class Repairs:
    def __init__(self, core: Core) -> None:
        self.recent = deque[Repair](maxlen=_REPAIRS_KEPT)
        self._core, self._found_at = core, 0.0
        self._epochs: dict[int, int] = {}  # of the latest repair's slots, when they were found
        self.tick()

    def tick(self) -> None:
        store, view = self._core.store, self._core.standing.joined
        if found := store.take_damage():
            self._note(found)
        if self.recent and not (repair := self.recent[-1]).is_over and view and not store.damaged:
            before = repair.state
            _update(repair, self._epochs, view)
            if repair.state != before:
                log.warning("the damage in %s: %s", show_segments(repair.segments), repair.state)

    def _note(self, found: dict[int, int]) -> None:
        is_apart = time.monotonic() - self._found_at > _ONE_REPAIR_S
        if not self.recent or (self.recent[-1].is_over and is_apart):
            self.recent.append(Repair(time.time(), 0, is_over=False))
            self._epochs = {}
        self._epochs, self._found_at = found | self._epochs, time.monotonic()
        last = self.recent[-1]
        self.recent[-1] = Repair(last.time, len(self._epochs), is_over=False, lost=last.lost)
        log.warning("found damage in %s of its folder", show_segments(len(found)))


def _update(repair: Repair, epochs: dict[int, int], view: View) -> None:
    current = dict(enumerate(view.placement.epochs))
    lost = {slot for slot, epoch in epochs.items() if current.get(slot) != epoch}
    kept = epochs.keys() - lost
    away = {slot for slot in kept if not view.primaries[slot]}
    short, moving = kept.intersection(view.short), kept.intersection(view.moving)
    parts = {
        "lost, as no copy was sound": lost,
        "waiting for a node that is out of reach": away,
        "without room for a new copy": short - moving - away,
        "being copied": moving,
        "replaced": kept - away - short - moving,
    }
    repair.is_over, repair.lost = not (away or short or moving), len(lost)
    repair.state = ", and ".join(f"{len(some)} {text}" for text, some in parts.items() if some)
