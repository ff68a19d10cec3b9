"""The collector that a mapper emits into. `emit` is the hottest code of most jobs."""

import os
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

from ...transport.encoding.keys import check_keys, encode_key
from ...transport.encoding.values import ATOMS, snapshot
from ...transport.errors import JobError
from ..api.functions import Collector

Groups = dict[Any, list[Any]]

_KEYS_TO_JUDGE_BY = 8192
_LOOSE_PAIRS_PER_FLUSH = 1 << 16
_TOO_LATE = (
    "a collector works only during the call that was given it, so nothing can be emitted later, "
    "as from cleanup; to gather values before they travel, use a combiner or map_batch"
)


_FORKED = "what a forked process emits would be lost; return it to the mapper, which can emit it"
_buffers: "weakref.WeakSet[Buffer]" = weakref.WeakSet()


def _close_inherited() -> None:
    for buffer in list(_buffers):
        buffer.refuse(_FORKED)


os.register_at_fork(after_in_child=_close_inherited)


class Buffer(Collector):
    """Groups values by key, unless keys hardly repeat. The commonest value, 1, is only counted."""

    def __init__(self, flush: Callable[["Buffer"], None], counts_values: bool) -> None:
        self.uncounted: list[Any] = []
        self.counts: Counter[Any] = Counter()
        self.groups: defaultdict[Any, list[Any]] = defaultdict(list)
        self.loose_keys: list[Any] = []
        self.loose_values: list[Any] = []
        self.is_full = False
        self.has_only_atoms = True
        self._why_closed = ""
        self._flush, self._counts_values = flush, counts_values
        self.is_grouping, self._has_judged = True, False
        groups, note, note_all = self.groups, self.uncounted.append, self.uncounted.extend
        add_key, add_value = self.loose_keys.append, self.loose_values.append
        one, grouped_types, loose_types = 1, ATOMS, ATOMS

        def emit(key: Any, value: Any) -> None:
            if value is one:
                note(key)
            elif type(value) in grouped_types:
                groups[key].append(value)
            elif type(value) in loose_types:
                add_key(key)
                add_value(value)
            else:
                self._emit_slowly(key, value)

        def emit_all(keys: Iterable[Any], value: Any) -> None:
            if value is one and type(keys) is list:
                note_all(keys)
            else:
                Buffer.emit_all(self, keys, value)

        def choose_paths() -> None:
            # So `emit` can be made to notice a full buffer without ever checking for one.
            nonlocal one, grouped_types, loose_types
            one = self if self.is_full else 1
            loose_types = frozenset() if self.is_full or counts_values else ATOMS
            grouped_types = loose_types if self.is_grouping else frozenset()

        choose_paths()
        self._choose_paths = choose_paths
        self.emit, self.emit_all = emit, emit_all
        _buffers.add(self)

    def emit(self, key: Any, value: Any) -> None:
        self._emit_slowly(key, value)

    def _emit_slowly(self, key: Any, value: Any) -> None:
        if self._why_closed:
            raise JobError(self._why_closed)
        if self.is_full:
            self.flush()
        if self._counts_values:
            self.uncounted.append(key)
        else:
            self.groups[key].append(snapshot(value))
            self.has_only_atoms = False

    def emit_all(self, keys: Iterable[Any], value: Any) -> None:
        is_one = self._counts_values or (type(value) is int and value == 1)
        if is_one and type(keys) in (list, tuple, set) and not self.is_full:
            self.uncounted.extend(keys)
        else:
            super().emit_all(keys, value)

    def mark_full(self) -> None:
        """From any thread: flush at the next emit."""
        self.is_full = True
        self._choose_paths()

    def close(self) -> None:
        self.flush()
        self.refuse(_TOO_LATE)

    def refuse(self, reason: str) -> None:
        self._why_closed = reason
        self.mark_full()

    def count(self) -> None:
        try:
            self.counts.update(self.uncounted)
        except TypeError:
            check_keys(self.uncounted)  # says which type, and what would do
            raise
        self.uncounted.clear()

    def keep_pairs_loose(self) -> None:
        """For them to be taken into columns."""
        self.is_grouping, self._has_judged = False, True
        self._choose_paths()

    def group_loose_pairs(self) -> None:
        try:
            lists = map(self.groups.__getitem__, self.loose_keys)
            deque(map(list.append, lists, self.loose_values), maxlen=0)
        except TypeError:
            check_keys(self.loose_keys)
            raise
        self.loose_keys.clear()
        self.loose_values.clear()

    def adapt(self) -> None:
        """For a job without a combiner, between records. Grouping unique keys is time lost."""
        if not self._has_judged and len(self.groups) > _KEYS_TO_JUDGE_BY:
            self._has_judged = True
            self.is_grouping = sum(map(len, self.groups.values())) > 1.05 * len(self.groups)
            self._choose_paths()
        elif len(self.loose_keys) > _LOOSE_PAIRS_PER_FLUSH:
            self.flush()  # while they are still in the processor's cache

    def flush(self) -> None:
        self._flush(self)
        for held in (self.counts, self.groups, self.loose_keys, self.loose_values):
            held.clear()
        self.is_full = False
        self._choose_paths()


class RecordBuffer(Collector):
    """Checks each key at once. With no `target` it holds the pairs, so that they can be skipped."""

    def __init__(self, target: Collector | None) -> None:
        self._target, self._pid = target, os.getpid()
        self._pairs: list[tuple[Any, Any]] | None = []

    def emit(self, key: Any, value: Any) -> None:
        encode_key(key)
        if self._pairs is None:
            raise JobError(_TOO_LATE)
        if self._pid != os.getpid():
            raise JobError(_FORKED)
        if self._target is None:
            self._pairs.append((key, snapshot(value)))
        else:
            self._target.emit(key, value)

    def close(self) -> list[tuple[Any, Any]]:
        pairs, self._pairs = self._pairs or [], None
        return pairs
