"""Which record of its file an element came from."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

from ...api.steps import Filter, Keep, Step
from ...tabular.row_batch import RowBatch
from .elements import is_on_objects
from .spool import Batches


class Origin:
    """It costs nothing for each element, and so knows only what the first steps were given."""

    def __init__(self, steps: list[Step]) -> None:
        # By their ids: the steps that take one element at a time, and those that get it unchanged.
        self._in_turn = set(map(id, itertools.takewhile(is_on_objects, steps)))
        choosing = list(itertools.takewhile(lambda step: isinstance(step, Filter | Keep), steps))
        self._unchanged = set(map(id, steps[: len(choosing) + 1]))
        self._batch: RowBatch | None = None  # the last that was read
        self._before = 0  # the split's records before that batch
        self._count: int | None = None  # and before the end of `_left`
        self._left: Iterator[Any] = iter(())
        self._rows: list[Any] | None = None  # of the batch, once they are searched
        self._found = -1  # the last of those that was asked for

    def watching(self, batches: Batches) -> Batches:
        """Those of one split."""
        self._before = 0
        for self._batch in batches:
            self._rows, self._found = None, -1
            yield self._batch
            self._before += len(self._batch)
        self._batch = None

    def elements(self, batches: Batches) -> Iterator[Iterator[Any]]:
        """Of each piece. If the batches are as they were read, it then knows each one's place."""
        for batch in batches:
            count = self._before
            for piece in batch.pieces():
                count += len(piece)
                self._count, self._left = (
                    count if batch is self._batch else None,
                    iter(piece.elements()),
                )
                yield self._left
        self._count = None

    def count_before(self, step: Step, element: Any) -> int | None:
        """How many records of the split come before the one that the step is on."""
        if id(step) in self._in_turn:
            return self._current()
        return self._find(element) if id(step) in self._unchanged else None

    def _current(self) -> int | None:
        if self._batch is None or self._count is None:
            return None
        return self._count - operator.length_hint(self._left) - 1

    def _find(self, element: Any) -> int | None:
        """Elements are asked for in order."""
        if self._batch is None:
            return None
        if self._rows is None:
            self._rows = self._batch.elements()
        for start in (self._found + 1, 0):  # a step's next function goes over them again
            try:
                self._found = self._rows.index(element, start)
                return self._before + self._found
            except Exception:  # it is not there, or cannot be compared
                continue
        self._rows = []  # each search in vain would take as long
        return None
