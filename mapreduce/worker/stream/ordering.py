"""Sorts, and what builds on them. Past a step's room, ranges of keys go to files of their own."""

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow

from ...api.steps import MapGroups, Order, Sort, Top, hidden
from ...tabular.columns import to_list
from ...tabular.keys import Codes
from ...tabular.row_batch import RowBatch, batched, concatenated
from ...tabular.sorting import Key, Sampler, in_order, pivots_of, place_of
from ..task import Task
from .elements import SKIPPED, all_of, guarded
from .spool import FAN_OUT, Batches, Spool, in_bulk, room_of

SAMPLES = 1024
_MOST_RANGES = 4 * FAN_OUT


def sort(task: Task, step: Sort, batches: Batches) -> Batches:
    return (batch.without_hidden() for batch in _sorted(task, step.order, batches))


def _sorted(task: Task, order: Order, batches: Iterable[RowBatch]) -> Batches:
    room, sampler = room_of(task), Sampler(order.keys, SAMPLES)
    spool = Spool(task, room)
    for batch in batches:
        spool.add(batch)
        sampler.add(batch)
    if spool.size <= room:
        if spool.size:
            whole, spool = concatenated(list(spool)), None
            whole = in_order(whole, order)
            yield whole
        return
    pivots = pivots_of(sampler.samples, order, min(2 * spool.size // room + 1, _MOST_RANGES))
    ranges = _in_ranges(task, order, spool, [key for key, _ in itertools.groupby(pivots)])
    del spool
    while ranges:
        # Every other one is of a pivot's equals. So no key is too common, and the rest shrinks.
        yield from _sorted(task, order, ranges.pop(0)) if len(ranges) % 2 else ranges.pop(0)


def _in_ranges(task: Task, order: Order, spool: Spool, pivots: list[Key]) -> list[Spool]:
    ranges = [Spool(task, 0) for _ in range(2 * len(pivots) + 1)]
    for batch in in_bulk(task, spool):
        ordered = in_order(batch, order)
        cuts = [place_of(ordered, order, key, after) for key in pivots for after in (False, True)]
        for each, (start, stop) in zip(
            ranges, itertools.pairwise([0, *cuts, len(batch)]), strict=True
        ):
            each.add(ordered.slice(start, stop))
    return ranges


def top(task: Task, step: Top, batches: Batches) -> Batches:
    best: list[RowBatch] = []
    for batch in in_bulk(task, batches) if step.count else ():
        best = [in_order(concatenated([*best, batch]), step.order, step.count)]
    yield from best


def _with_encodings(batch: RowBatch, keys: list[str], names: list[str]) -> RowBatch:
    """Keys of any kinds can be sorted by these."""
    columns = {}
    for key, name in zip(keys, names, strict=True):
        codes = Codes(batch.columns[key])
        columns[name] = pyarrow.array(list(codes.encodings()), pyarrow.binary()).take(codes.ids)
    return batch.adding(columns)


def _entries(batches: Batches, keys: list[str], encodings: list[str]) -> Iterator[tuple[Any, ...]]:
    """For each element: its key's encodings, the key, and the element."""
    for batch in batches:
        for piece in batch.pieces():
            codes = [to_list(piece.columns[name]) for name in encodings]
            values = [to_list(piece.columns[name]) for name in keys]
            if not keys:
                codes = values = [[None] * len(piece)]
            own = values[0] if len(values) == 1 else zip(*values, strict=True)
            yield from zip(zip(*codes, strict=True), own, piece.elements(), strict=True)


def _key_and_elements(group: Iterator[tuple[Any, ...]]) -> tuple[Any, Iterator[Any]]:
    _, key, first = next(group)
    return key, itertools.chain([first], map(operator.itemgetter(2), group))


def map_groups(task: Task, step: MapGroups, batches: Batches) -> Batches:
    encodings = hidden("encoding", len(step.keys))
    batches = (_with_encodings(each, step.keys, encodings) for each in in_bulk(task, batches))
    if keys := encodings + step.order_keys:
        batches = _sorted(task, Order(keys, [False] * len(keys)), batches)

    def results_for(key: Any, elements: Iterator[Any]) -> Iterable[Any]:
        result = step.function(key, elements)
        return result if inspect.isgenerator(result) else [result]

    def results() -> Iterator[Any]:
        entries = _noting_errors(_entries(batches, step.keys, encodings), errors)
        for _, group in itertools.groupby(entries, operator.itemgetter(0)):
            key, elements = _key_and_elements(group)
            try:
                if not task.is_guarded:
                    yield from results_for(key, elements)
                    continue
                work = functools.partial(_listed, results_for, key, elements)
                if (result := guarded(task, step, key, work)) is not SKIPPED:
                    yield from result
            except (Exception, SystemExit):
                task.blame(step.label, key, "key")
                raise
        if errors:  # the function has caught it, or it was taken for a bad record
            raise errors[0]

    errors: list[Exception] = []
    return batched(results())


def _noting_errors(entries: Iterator[Any], errors: list[Exception]) -> Iterator[Any]:
    try:
        yield from entries
    except Exception as error:
        errors.append(error)
        raise


def _listed(function: Callable[..., Iterable[Any]], *arguments: Any) -> list[Any]:
    return all_of(function(*arguments))
