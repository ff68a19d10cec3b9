"""Hash joins. The smaller side is indexed, and the other passes by it.

If neither fits, both are dealt out to files by their keys. If that does not help, as with one very
common key on both sides, the smaller is indexed a part at a time.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy

from ....transport.encoding.arrays import Numbers
from ...api.steps import NOTHING, Join, Shape
from ...tabular.integers import ABSENT
from ...tabular.keys import KeyIndex, lacks_a_part
from ...tabular.row_batch import RowBatch, concatenated, gathered
from ..task import Task
from .exchange import input_batches, told_shape
from .pairing import matched, shape_of, unmatched
from .spool import MAX_DEPTH, Batches, Spool, dealt_out, room_of

_OUTPUT_BYTES = 4 << 20
_LEAST_PROBE_BYTES = 1 << 20


class _Indexed:
    """Some rows of one side, by key."""

    def __init__(self, batch: RowBatch, keys: list[str]) -> None:
        self.batch, self._keys = batch, keys
        self.index = KeyIndex([batch.columns[key] for key in keys])
        groups = self.index.groups
        self._counts = self._starts = None
        self.has_unique_keys = groups.total == len(batch)
        if self.has_unique_keys:
            self._rows = groups.members()
        else:
            self._rows = numpy.argsort(groups.ids, kind="stable")
            self._counts = numpy.bincount(groups.ids, minlength=groups.total)
            self._starts = self._counts.cumsum() - self._counts

    def find(self, probe: RowBatch) -> Numbers:
        keys = [probe.columns[key] for key in self._keys]
        ids = self.index.find(keys)
        return ids if (lacking := lacks_a_part(keys)) is None else numpy.where(lacking, ABSENT, ids)

    def pairs(self, ids: Numbers, most: int) -> Iterator[tuple[Numbers, Numbers]]:
        """For keys that it has: their places among `ids`, and its own rows. So many at a time."""
        if self._counts is None or self._starts is None:
            for start in range(0, len(ids), most):
                some = ids[start : start + most]
                yield numpy.arange(start, start + len(some)), self._rows.take(some)
            return
        counts = self._counts.take(ids)
        ends = counts.cumsum()
        for start in range(0, int(ends[-1]) if len(ends) else 0, most):
            numbers = numpy.arange(start, min(start + most, ends[-1]))
            places = numpy.searchsorted(ends, numbers, side="right")
            within = numbers - (ends[places] - counts[places])
            yield places, self._rows.take(self._starts.take(ids[places]) + within)


class _Side(NamedTuple):
    is_left: bool
    wants_matched: bool  # its own rows, once each, if they have a partner
    wants_unmatched: bool
    other_shape: Shape | None


class _Joiner:
    def __init__(self, task: Task, step: Join, shapes: list[Shape | None]) -> None:
        self._task, self._step, how = task, step, step.how
        self.left = _Side(True, how == "semi", how in ("left", "outer", "anti"), shapes[1])
        self.right = _Side(False, False, how == "outer", shapes[0])

    def _other(self, side: _Side) -> _Side:
        return self.right if side.is_left else self.left

    def passing_by(
        self, indexed: _Indexed | None, probes: Iterable[RowBatch], side: _Side
    ) -> Batches:
        """Where the indexed side is whole, and needed only for pairs. `side` is the other."""
        for probe in self._in_bulk(probes, indexed):
            ids = numpy.full(len(probe), ABSENT) if indexed is None else indexed.find(probe)
            yield from self._pairs(indexed, probe, ids, side) if indexed else ()
            yield from self._alone(probe, ids != ABSENT, side)

    def _in_bulk(self, probes: Iterable[RowBatch], indexed: _Indexed | None) -> Batches:
        """Arrow hashes the index's keys anew for each batch."""
        size = indexed.index.cost_bytes if indexed else 0
        return gathered(probes, min(max(_LEAST_PROBE_BYTES, 2 * size), room_of(self._task)))

    def _pairs(self, indexed: _Indexed, probe: RowBatch, ids: Numbers, side: _Side) -> Batches:
        if self._step.how in ("semi", "anti"):
            return
        found, own = ids != ABSENT, indexed.batch.without_hidden()
        probe, ids = probe.without_hidden().where(found), ids[found]
        row_bytes = probe.size // max(len(probe), 1) + indexed.batch.size // len(own) + 16
        for places, rows in indexed.pairs(ids, max(1, _OUTPUT_BYTES // row_bytes)):
            is_run = indexed.has_unique_keys
            one = probe.slice(int(places[0]), int(places[-1]) + 1) if is_run else probe.take(places)
            # A row may be in several pairs, and a later step may change each.
            one, other = one if is_run else one.copy(), own.take(rows).copy()
            left, right = (one, other) if side.is_left else (other, one)
            yield matched(self._step, left, right)

    def _alone(self, batch: RowBatch, has_partner: Numbers, side: _Side) -> Batches:
        if side.wants_matched:
            yield batch.without_hidden().where(has_partner)
        elif side.wants_unmatched and not has_partner.all():
            rest, shape = batch.without_hidden().where(~has_partner), side.other_shape
            yield rest if shape is None else unmatched(self._step, rest, side.is_left, shape)

    def whole(self, left: Spool, right: Spool, depth: int = 0) -> Batches:
        room, keys = room_of(self._task), self._step.keys
        if min(left.size, right.size) <= room or depth == MAX_DEPTH:
            is_left = left.size < right.size
            spools = (left, right) if is_left else (right, left)
            yield from self._by_parts(*spools, self.right if is_left else self.left)
            return
        size = left.size + right.size
        lefts, rights = (dealt_out(self._task, each, keys, depth) for each in (left, right))
        del left, right
        while lefts:
            is_one_key = lefts[-1].size + rights[-1].size > 0.9 * size
            yield from self.whole(lefts.pop(), rights.pop(), MAX_DEPTH if is_one_key else depth + 1)

    def _by_parts(self, smaller: Spool, larger: Spool, side: _Side) -> Batches:
        """`side` is that of the larger."""
        step, room, size = self._step, room_of(self._task), _LEAST_PROBE_BYTES
        has_partners: dict[int, Numbers] = {}  # of the larger, by batch
        for number, part in enumerate(gathered(smaller, room + 1)):
            indexed = _Indexed(part, step.keys)
            size = size if number else min(max(size, 2 * indexed.index.cost_bytes), room)
            was_found = numpy.zeros(indexed.index.groups.total + 1, bool)  # the last for `ABSENT`
            for place, probe in enumerate(gathered(larger, size)):
                was_found[ids := indexed.find(probe)] = True
                yield from self._pairs(indexed, probe, ids, side)
                if side.wants_matched or side.wants_unmatched:
                    has_partners[place] = has_partners.get(place, False) | (ids != ABSENT)
            yield from self._alone(part, was_found[indexed.index.groups.ids], self._other(side))
        if side.wants_matched or side.wants_unmatched:
            for place, probe in enumerate(gathered(larger, size)):
                yield from self._alone(
                    probe, has_partners.get(place, numpy.zeros(len(probe), bool)), side
                )


class _Broadcast(NamedTuple):
    spool: Spool
    indexed: _Indexed | None  # None if it is empty, or does not fit
    shape: Shape


def _broadcast(task: Task, step: Join) -> _Broadcast:
    spool, shape = Spool(task, room_of(task), input_batches(task, step.other)), NOTHING
    for batch in spool if step.how == "left" else ():
        shape = shape_of(batch, shape)
    if not 0 < spool.size <= room_of(task):
        return _Broadcast(spool, None, shape)
    return _Broadcast(Spool(task, 0), _Indexed(concatenated(list(spool)), step.keys), shape)


def join(task: Task, step: Join, batches: Batches) -> Batches:
    room, small = room_of(task), None
    if task.stage.inputs[step.other].is_broadcast:
        small = task.once_for_the_stage(step.other, lambda: _broadcast(task, step))
    shapes = [
        (small.shape if small else told_shape(task, each)) if isinstance(each, int) else each
        for each in step.shapes
    ]
    joiner = _Joiner(task, step, shapes)
    if small and not small.spool.size:
        side = joiner.right if step.is_other_left else joiner.left
        yield from joiner.passing_by(small.indexed, batches, side)
        return
    sides = [Spool(task, room, batches)]
    sides.append(small.spool if small else Spool(task, room, input_batches(task, step.other)))
    if not step.is_other_left:
        sides.reverse()
    yield from joiner.whole(sides.pop(), sides.pop())
