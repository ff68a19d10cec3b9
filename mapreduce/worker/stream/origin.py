"""Which record of its file an element that has failed came from."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

from ...tabular.row_batch import RowBatch
from .spool import Batches


class Origin:
    """It costs nothing for each element, and so knows only what the first steps were given."""

    def __init__(self) -> None:
        self._batch: RowBatch | None = None  # the last that was read
        self._before = 0  # the split's records before that batch
        self._count: int | None = None  # and before the end of `_left`
        self._left: Iterator[Any] = iter(())

    def watching(self, batches: Batches) -> Batches:
        """Those of one split."""
        self._before = 0
        for self._batch in batches:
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

    def current(self) -> int | None:
        """How many records of the split come before the one that the first steps are on."""
        if self._batch is None or self._count is None:
            return None
        return self._count - operator.length_hint(self._left) - 1

    def find(self, element: Any) -> int | None:
        """The same for an element that no step has changed."""
        with contextlib.suppress(Exception):  # it is not there, or cannot be compared
            if self._batch is not None:
                return self._before + self._batch.elements().index(element)
        return None
