"""Aggregates: partial states before the shuffle, and their merging after it."""

import itertools
from collections.abc import Iterable

from ....transport.errors import JobError
from ...api.steps import Combine, Finish, Unique, hidden
from ...tabular import aggregating
from ...tabular.columns import Column, decoded, take, to_list
from ...tabular.keys import Groups, groups_of
from ...tabular.row_batch import RowBatch, concatenated
from ..columns.mapping import release_memory
from ..task import Task
from .exchange import counted
from .spool import MAX_DEPTH, Batches, dealt_out, in_bulk, room_of

_BYTES_WORTH_MERGING = 1 << 20


def _state_names(step: Combine | Finish) -> list[list[str]]:
    counts = map(aggregating.state_count, step.aggregates)
    return [hidden(f"state {number}", count) for number, count in enumerate(counts)]


def _of_groups(
    step: Combine | Finish, batch: RowBatch, groups: Groups, states: list[list[Column]]
) -> RowBatch:
    rows = groups.members() if step.keys else None
    columns = {
        key: decoded(take(batch.columns[key], rows)) for key in step.keys if rows is not None
    }
    names = itertools.chain(*_state_names(step))
    return RowBatch(columns | dict(zip(names, itertools.chain(*states), strict=True)), groups.total)


def _started(step: Combine, batch: RowBatch) -> RowBatch:
    groups = groups_of([batch.columns[key] for key in step.keys], len(batch))
    states = [
        aggregating.start(aggregate, name and batch.columns[name], groups)
        for aggregate, name in zip(step.aggregates, step.values, strict=True)
    ]
    return _of_groups(step, batch, groups, states)


def _merged(step: Combine | Finish, parts: list[RowBatch]) -> RowBatch:
    batch = concatenated(parts)
    groups = groups_of([batch.columns[key] for key in step.keys], len(batch))
    states = [
        aggregating.merge(aggregate, [batch.columns[name] for name in names], groups)
        for aggregate, names in zip(step.aggregates, _state_names(step), strict=True)
    ]
    return _of_groups(step, batch, groups, states)


def merging(task: Task, step: Combine | Finish, states: Iterable[RowBatch]) -> Batches:
    """One batch with each key once; or several, if that would not fit."""
    held, held_bytes, merge_at = list[RowBatch](), 0, _BYTES_WORTH_MERGING
    room = room_of(task) // 2  # a merge holds its keys several times over
    for part in states:
        held.append(part)
        if (held_bytes := held_bytes + part.size) > min(merge_at, room):
            held = [_merged(step, held)]
            held_bytes = held[0].size
            merge_at = max(8 * held_bytes, _BYTES_WORTH_MERGING)
            if held_bytes > room // 2:
                yield held.pop()
                release_memory()  # else Arrow keeps as much again
                held_bytes = 0
    if held:
        yield _merged(step, held)


def combine(task: Task, step: Combine, batches: Batches) -> Batches:
    return merging(
        task, step, (_started(step, batch) for batch in counted(task, in_bulk(task, batches)))
    )


def _whole_groups(task: Task, step: Finish, states: Iterable[RowBatch], depth: int) -> Batches:
    parts = merging(task, step, states)
    first = list(itertools.islice(parts, 2))
    if len(first) < 2:
        yield from first
    elif not step.keys or depth == MAX_DEPTH:  # one group's state is that large
        yield _merged(step, [*first, *parts])
    else:
        spools = dealt_out(task, itertools.chain(_emptying(first), parts), step.keys, depth)
        while spools:
            yield from _whole_groups(task, step, spools.pop(), depth + 1)


def _emptying(batches: list[RowBatch]) -> Batches:
    while batches:
        yield batches.pop()


def finish(task: Task, step: Finish, batches: Batches) -> Batches:
    is_empty = True
    for batch in _whole_groups(task, step, batches, 0):
        is_empty, columns = False, [batch.columns[key] for key in step.keys]
        for aggregate, names in zip(step.aggregates, _state_names(step), strict=True):
            columns.append(aggregating.finish(aggregate, [batch.columns[name] for name in names]))
        yield RowBatch(dict(zip(step.names, columns, strict=True)), len(batch))
    if is_empty and not step.keys:
        columns = list(map(aggregating.of_nothing, step.aggregates))
        yield RowBatch(dict(zip(step.names, columns, strict=True)), 1)


def unique(task: Task, step: Unique, batches: Batches) -> Batches:
    for batch in batches:
        counts = to_list(batch.columns["count"])
        if (most := max(counts, default=0)) > 1:
            key = to_list(batch.columns["key"])[counts.index(most)]
            raise JobError(
                f"the key {key!r:.80} comes {most:,} times; use distinct or group_by first"
            )
        yield batch
