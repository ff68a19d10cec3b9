"""The collector that a mapper emits into. `emit` is the hottest code of most jobs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from ...transport.keys import check_keys, encode_key
from ...transport.pickling import ATOMS, snapshot
from ..api import Collector

Groups = dict[Any, list[Any]]


class Buffer(Collector):
    """Groups values by key. The commonest value, 1, is only counted, which C code can do."""

    def __init__(self, flush: Callable[[Counter[Any], Groups], None], counts_values: bool) -> None:
        self.uncounted: list[Any] = []
        self._counts: Counter[Any] = Counter()
        self._groups: defaultdict[Any, list[Any]] = defaultdict(list)
        self._flush, self._counts_values = flush, counts_values
        self._is_full = False
        groups, note, one, atoms = self._groups, self.uncounted.append, 1, ATOMS

        def emit(key: Any, value: Any) -> None:
            if value is one:
                note(key)
            elif type(value) in atoms:
                groups[key].append(value)
            else:
                self._emit_slowly(key, value)

        def take_fast_path(enabled: bool) -> None:
            # So `emit` can be made to notice a full buffer without ever checking for one.
            nonlocal one, atoms
            one = 1 if enabled else self
            atoms = ATOMS if enabled and not counts_values else frozenset()

        take_fast_path(True)
        self._take_fast_path = take_fast_path
        self.emit = emit

    def emit(self, key: Any, value: Any) -> None:
        self._emit_slowly(key, value)

    def _emit_slowly(self, key: Any, value: Any) -> None:
        if self._is_full:
            self.flush()
        if self._counts_values:
            self.uncounted.append(key)
        else:
            self._groups[key].append(snapshot(value))

    def emit_all(self, keys: Iterable[Any], value: Any) -> None:
        is_one = self._counts_values or (type(value) is int and value == 1)
        if is_one and type(keys) in (list, tuple, set) and not self._is_full:
            self.uncounted.extend(keys)
        else:
            super().emit_all(keys, value)

    def mark_full(self) -> None:
        """From any thread: flush at the next emit."""
        self._is_full = True
        self._take_fast_path(False)

    def count(self) -> None:
        try:
            self._counts.update(self.uncounted)
        except TypeError:
            check_keys(self.uncounted)  # says which type, and what would do
            raise
        self.uncounted.clear()

    def flush(self) -> None:
        self.count()
        self._flush(self._counts, self._groups)
        self._counts.clear()
        self._groups.clear()
        self._take_fast_path(True)
        self._is_full = False


class RecordBuffer(Collector):
    """Holds one record's output back until the mapper has returned, so that it can be skipped."""

    def __init__(self) -> None:
        self.pairs: list[tuple[Any, Any]] = []

    def emit(self, key: Any, value: Any) -> None:
        encode_key(key)
        self.pairs.append((key, snapshot(value)))
