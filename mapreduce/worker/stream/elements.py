"""The steps on each element."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy
import pyarrow

from ....transport.encoding.values import dump_value
from ....transport.errors import JobError
from ....transport.host.lazy_names import is_instance
from ...api.naming import nearest_name
from ...api.steps import (
    HIDDEN,
    Compute,
    Expression,
    Filter,
    FlatMap,
    Head,
    Keep,
    Map,
    MapBatches,
    Step,
)
from ...tabular import columns as one
from ...tabular.copies import copied
from ...tabular.row_batch import RowBatch, batched, gathered
from ...tabular.tables import as_arrays, from_pandas, to_pandas
from ..task import Task
from .spool import Batches

_BATCH_BYTES = 1 << 20  # for `map_batches`
SKIPPED: Any = object()


def results_of(
    task: Task, step: Step, function: Callable[[Any], Any], elements: Iterable[Any]
) -> Iterator[Any]:
    """One for each element: `SKIPPED` if it is bad, and may be left out."""
    is_guarded = task.is_guarded
    for _place, element in enumerate(elements):  # by which a probe tells equal ones apart
        try:
            if is_guarded:
                yield guarded(task, step, element, functools.partial(function, element))
            else:
                yield function(element)
        except (Exception, SystemExit):
            task.blame(step.label, element, step=step)
            raise


def guarded(task: Task, step: Step, element: Any, work: Callable[[], Any]) -> Any:
    results: list[Any] = []
    try:
        mark = dump_value((step.label, element))
    except TypeError:  # it need not be picklable until it travels
        mark = ascii((step.label, element)).encode()
    task.guard(element, mark, lambda: results.append(work()), step)
    return results[0] if results else SKIPPED


def _kept(results: Iterator[Any], task: Task) -> Iterator[Any]:
    return (each for each in results if each is not SKIPPED) if task.is_guarded else results


def _pieces(batches: Batches) -> Batches:
    return itertools.chain.from_iterable(batch.pieces() for batch in batches)


def elements_in(batches: Batches) -> Iterator[list[Any]]:
    return (piece.elements() for piece in _pieces(batches))


def is_on_objects(step: Step) -> bool:
    return isinstance(step, Map | FlatMap) or (
        isinstance(step, Filter) and callable(step.condition)
    )


def on_objects(task: Task, steps: list[Step], pieces: Iterable[Iterable[Any]]) -> Batches:
    """One element passes through all of these before the next, as through Python's generators."""
    elements = itertools.chain.from_iterable(pieces)
    for step in steps:
        match step:
            case Map():
                elements = _kept(results_of(task, step, step.function, elements), task)
            case FlatMap():
                elements = _flat_map(task, step, elements)
            case Filter():
                elements = _filter(task, step, elements)
    return batched(elements)


def several(result: Any) -> Iterable[Any]:
    if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
        raise JobError(
            f"its function must give several elements, as a list does, not {result!r:.80}"
        )
    return result


def _flat_map(task: Task, step: FlatMap, elements: Iterator[Any]) -> Iterator[Any]:
    function = step.function
    if task.is_guarded:
        lists = results_of(task, step, lambda each: all_of(several(function(each))), elements)
        yield from itertools.chain.from_iterable(_kept(lists, task))
        return
    for element in elements:
        try:
            result = function(element)
            yield from result if type(result) is list else several(result)
        except (Exception, SystemExit):
            task.blame(step.label, element, step=step)
            raise


def all_of(results: Iterable[Any]) -> list[Any]:
    """So that none counts unless all come."""
    return list(map(copied, results))


def _filter(task: Task, step: Filter, elements: Iterator[Any]) -> Iterator[Any]:
    condition: Any = step.condition
    results = results_of(task, step, lambda each: each if condition(each) else SKIPPED, elements)
    return (each for each in results if each is not SKIPPED)


def where(task: Task, step: Filter, batches: Batches) -> Batches:
    from ...tabular.expressions import truths

    assert isinstance(step.condition, Expression)
    for batch in batches:
        yield batch.where(truths(step.condition, batch)) if len(batch) else batch


def compute(task: Task, step: Compute, batches: Batches) -> Batches:
    functions = {name: value for name, value in step.values.items() if callable(value)}
    for batch in _pieces(batches) if functions else batches:
        if not len(batch) and (
            batch.has_objects or not set(map(type, step.values.values())) <= {str}
        ):
            continue  # otherwise it goes on, for the sake of its columns' types
        columns, elements = {}, batch.elements() if functions else []
        for name, value in step.values.items():
            if isinstance(value, Expression):
                from ...tabular.expressions import evaluated

                columns[name] = evaluated(value, batch)
            elif isinstance(value, str):
                columns[name] = batch.column(value)
            else:
                results = results_of(task, step, value, elements)
                columns[name] = [each if each is SKIPPED else copied(each) for each in results]
        result = batch.adding(columns) if step.keeps_element else RowBatch(columns, len(batch))
        if task.is_guarded and functions:
            rows = zip(*(columns[name] for name in functions), strict=True)
            result = result.where(numpy.array([all(v is not SKIPPED for v in row) for row in rows]))
        yield result


@functools.lru_cache(64)
def _worth_keeping(names: tuple[str, ...], wanted: frozenset[str]) -> list[str]:
    """With any that an error might suggest."""
    near = {nearest_name(name, names) for name in wanted.difference(names)}
    return [name for name in names if name in wanted or name in near]


def keep(task: Task, step: Keep, batches: Batches) -> Batches:
    for batch in batches:
        names = _common_names(batch.elements()) if batch.has_objects else tuple(batch.visible)
        if names is None:
            yield batch
        else:
            kept = {name: batch.column(name) for name in _worth_keeping(names, step.columns)}
            yield RowBatch(kept | batch.hidden, len(batch))


def _common_names(rows: list[Any]) -> tuple[str, ...] | None:
    if set(map(type, rows)) != {dict} or len(shapes := set(map(tuple, rows))) > 1:
        return None
    names = shapes.pop()
    return names if all(type(n) is str and not n.startswith(HIDDEN) for n in names) else None


def head(task: Task, step: Head, batches: Batches) -> Batches:
    left = step.count
    for batch in batches if left else ():
        yield batch.slice(0, left)
        if (left := left - len(batch)) <= 0:
            return


def map_batches(task: Task, step: MapBatches, batches: Batches) -> Batches:
    if step.format == "list":
        for piece in _pieces(batches):
            yield from _given_back(step.function(piece.elements()))
        return
    for batch in gathered(batches, _BATCH_BYTES):
        table = pyarrow.table(as_arrays(batch).columns)
        yield from _given_back(step.function(table if step.format == "arrow" else to_pandas(table)))


def _given_back(result: Any) -> Batches:
    if isinstance(result, pyarrow.Table | pyarrow.RecordBatch):
        yield RowBatch.from_arrow(result)
    elif is_instance(result, "pandas", "DataFrame"):
        yield from_pandas(result)
    elif isinstance(result, pyarrow.Array | pyarrow.ChunkedArray):
        yield RowBatch.of(one.to_list(result))
    else:
        yield from batched(iter(several(result)))
