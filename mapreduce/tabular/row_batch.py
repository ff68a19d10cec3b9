"""Some elements of a stream: rows in their columns, or any objects in the one column `ELEMENT`."""

import functools
import itertools
import operator
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy

from ...transport.encoding.arrays import Numbers
from ...transport.errors import JobError
from ..api.naming import no_such_column
from ..api.steps import ELEMENT, HIDDEN
from . import columns as one
from .columns import Column, to_list
from .copies import copied

_OBJECT_BYTES, _MAX_OBJECTS = 4 << 20, 8192  # that are made, or gathered, at a time
_BYTES_PER_CELL = 80  # in a dict, beside its own


class RowBatch:
    """It never changes. Either kind may have hidden columns too."""

    def __init__(self, columns: dict[str, Column], length: int) -> None:
        self.columns, self._length = columns, length

    @classmethod
    def of(cls, elements: list[Any]) -> "RowBatch":
        return cls({ELEMENT: elements}, len(elements))

    @classmethod
    def from_arrow(cls, table: Any) -> "RowBatch":
        names = table.schema.names
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise JobError(f"the table has the column {twice!r} twice")
        return cls(dict(zip(names, map(one.normalised, table.columns), strict=True)), len(table))

    def __len__(self) -> int:
        return self._length

    @property
    def has_objects(self) -> bool:
        return ELEMENT in self.columns

    @property
    def visible(self) -> dict[str, Column]:
        return {name: each for name, each in self.columns.items() if not name.startswith(HIDDEN)}

    @property
    def hidden(self) -> dict[str, Column]:
        """But for `ELEMENT`."""
        items = self.columns.items()
        return {name: each for name, each in items if name.startswith(HIDDEN) and name != ELEMENT}

    @functools.cached_property
    def size(self) -> int:
        """In bytes. Zero only if it is empty, though a column of None takes no memory."""
        distinct = {id(each): each for each in self.columns.values()}.values()
        return len(self) and len(self) + sum(map(one.size_of, distinct))

    def column(self, name: str) -> Column:
        if name in self.columns:
            return self.columns[name]
        if name == ELEMENT:
            return self.elements()
        if not self.has_objects:
            raise JobError(no_such_column(name, self.visible))
        rows = self.elements()
        if set(map(type, rows)) - {dict} or not all(
            map(operator.contains, rows, itertools.repeat(name))
        ):
            for row in rows:
                _check_has(row, name)
        return list(map(operator.itemgetter(name), rows))

    def elements(self) -> list[Any]:
        if self.has_objects:
            return to_list(self.columns[ELEMENT])
        rows: list[Any] = [{} for _ in range(len(self))]
        for name, column in self.visible.items():
            values = to_list(column, name)
            deque(map(operator.setitem, rows, itertools.repeat(name), values), maxlen=0)
        return rows

    def pieces(self) -> Iterator["RowBatch"]:
        """Each is small enough to be made into objects."""
        size = self.size + _BYTES_PER_CELL * len(self) * len(self.columns)
        return self.slices(min(_MAX_OBJECTS, _OBJECT_BYTES * len(self) // max(size, 1)))

    def slices(self, length: int) -> Iterator["RowBatch"]:
        length = max(1, length)
        return (self.slice(at, at + length) for at in range(0, len(self), length))

    def slice(self, start: int, stop: int) -> "RowBatch":
        if start == 0 and stop >= len(self):
            return self
        return self._each(lambda column: column[start:stop], min(stop, len(self)) - start)

    def take(self, indexes: Numbers) -> "RowBatch":
        return self._each(lambda column: one.take(column, indexes), len(indexes))

    def copy(self) -> "RowBatch":
        """Whose objects are its own."""
        return self._each(lambda c: c if one.is_arrow(c) else list(map(copied, c)), len(self))

    def where(self, mask: Numbers) -> "RowBatch":
        return self if mask.all() else self.take(numpy.flatnonzero(mask))

    def _each(self, change: Any, length: int) -> "RowBatch":
        """A key is often the very column that it was named after, and stays so."""
        changed: dict[int, Column] = {}
        for column in self.columns.values():
            if id(column) not in changed:
                changed[id(column)] = change(column)
        return RowBatch({name: changed[id(each)] for name, each in self.columns.items()}, length)

    def adding(self, columns: dict[str, Column]) -> "RowBatch":
        return RowBatch(self.columns | columns, len(self))

    def only(self, names: Iterable[str]) -> "RowBatch":
        return RowBatch({name: self.columns[name] for name in names}, len(self))

    def without_hidden(self) -> "RowBatch":
        return self.only([ELEMENT] if self.has_objects else self.visible)

    def as_objects(self) -> "RowBatch":
        return RowBatch({ELEMENT: self.column(ELEMENT), **self.hidden}, len(self))


def _check_has(row: Any, name: str) -> None:
    if not isinstance(row, dict):
        hint = "; for lines of JSON or CSV, name the format" if isinstance(row, str) else ""
        raise JobError(
            f"the column {name!r} needs rows, which are dicts, and not {row!r:.80}{hint}"
        )
    if name not in row:
        raise JobError(
            f"in the row {row!r:.80}, {no_such_column(name, row)} "
            "(if only some rows have it, give it in types=, or use a function with row.get)"
        )


def concatenated(batches: Sequence[RowBatch]) -> RowBatch:
    """They have the same hidden columns."""
    if len(batches) == 1:
        return batches[0]
    if any(each.columns.keys() != batches[0].columns.keys() for each in batches):
        batches = [each.as_objects() for each in batches]
    joined: dict[tuple[int, ...], Column] = {}  # by the parts' ids
    columns = {}
    for name in batches[0].columns:
        parts = [each.columns[name] for each in batches]
        if (ids := tuple(map(id, parts))) not in joined:
            joined[ids] = one.concatenated(parts)
        columns[name] = joined[ids]
    return RowBatch(columns, sum(map(len, batches)))


def gathered(batches: Iterable[RowBatch], size: int) -> Iterator[RowBatch]:
    """Into ones of about so many bytes. Those that are empty are left out."""

    def cut(batch: RowBatch) -> Iterable[RowBatch]:
        return batch.slices(size * len(batch) // batch.size) if batch.size > 2 * size else [batch]

    held, held_bytes = list[RowBatch](), 0
    for batch in itertools.chain.from_iterable(map(cut, filter(len, batches))):
        held.append(batch)
        held_bytes += batch.size
        if held_bytes >= size:
            whole, held, held_bytes = concatenated(held), [], 0
            yield whole
    if held:
        yield concatenated(held)


def batched(elements: Iterator[Any]) -> Iterator[RowBatch]:
    """The first are short, in case the elements are large, or only a few are wanted.

    Each is copied as it comes, since a generator may change it to make the next.
    """
    length, elements = 1, map(copied, elements)
    while some := list(itertools.islice(elements, length)):
        batch = RowBatch.of(some)
        length = max(1, min(8 * length, _MAX_OBJECTS, _OBJECT_BYTES * len(some) // batch.size))
        yield batch
