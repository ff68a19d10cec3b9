"""Has the C library hand freed memory back to the host. By itself it keeps that of small blocks."""

import asyncio

from ..storage.durable import DurableStore
from ..storage.store import Store

_WORTHWHILE_BYTES = 64 << 20


def _trim() -> None:
    import ctypes  # not in an idle node, which stays small

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
        trim(0)


class Trimmer:
    def __init__(self, store: Store) -> None:
        self._store, self._peak_bytes = store, 0
        self._evicted_bytes = 0  # at the last trim

    def tick(self) -> None:
        size = self._store.size
        self._peak_bytes = max(self._peak_bytes, size)
        has_shrunk = self._peak_bytes - size > max(_WORTHWHILE_BYTES, size // 4)
        if self._has_turned_over() or (has_shrunk and not self._store.is_freeing):
            self._peak_bytes = size
            asyncio.get_running_loop().run_in_executor(None, _trim)

    def _has_turned_over(self) -> bool:
        """Evicted blocks leave holes in the heap, which those that follow may not fit."""
        store = self._store
        if not isinstance(store, DurableStore):
            return False
        if store.evicted_bytes - self._evicted_bytes < store.memory_bytes // 2:
            return False
        self._evicted_bytes = store.evicted_bytes
        return True
