"""Keeps a worker near its memory budget."""

import gc
import threading
import time
from collections.abc import Callable

_INTERVAL_S = 0.02
_BUFFER_SHARE = 0.6  # the rest is for combining, sorting and pickling


class Watchdog:
    """Measures the process rather than the emitted values, which costs `emit` nothing."""

    def __init__(self, budget_bytes: int) -> None:
        import psutil  # here, as callers import this module and have no use for it

        self.buffer_bytes = int(budget_bytes * _BUFFER_SHARE)
        self._process = psutil.Process()
        self._on_full: Callable[[], None] | None = None
        self._limit = 0
        self._armed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def resident_bytes(self) -> int:
        return self._process.memory_info().rss

    def arm(self, baseline_bytes: int, on_full: Callable[[], None] | None) -> None:
        """Until `disarm`, the cycle collector runs only when memory is short.

        It would otherwise spend much of a job on walking the buffered values again and again.
        """
        self._limit, self._on_full = baseline_bytes + self.buffer_bytes, on_full
        gc.disable()
        self._armed.set()

    def disarm(self) -> None:
        self._armed.clear()
        self._on_full = None
        gc.enable()

    def _watch(self) -> None:
        while self._armed.wait():
            time.sleep(_INTERVAL_S)
            if self._armed.is_set() and self.resident_bytes() > self._limit:
                gc.enable()
                if on_full := self._on_full:
                    on_full()


class NoBudget:
    """For a process that is not ours to manage."""

    buffer_bytes = 1 << 62

    def resident_bytes(self) -> int:
        return 0

    def arm(self, baseline_bytes: int, on_full: Callable[[], None] | None) -> None:
        pass
