"""Keeps a worker near its memory budget."""

import gc
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable

_SHORTEST_SLEEP_S, _LONGEST_SLEEP_S = 0.001, 0.02
_MAX_STRIDE = 256
_FASTEST_BYTES_PER_S = 8e9
_BUFFER_SHARE = 0.5  # the rest is for combining, sorting and pickling


class Watchdog:
    """Measures the process rather than the emitted values, which costs `emit` nothing.

    A thread watches, since one record may emit any amount. On a busy host that thread is late, so
    a mapper also calls `check` between records.
    """

    def __init__(self) -> None:
        self.buffer_bytes = 0
        # Each system call costs this thread a wait for the GIL, during which the buffer grows.
        self._statm = os.open("/proc/self/statm", os.O_RDONLY) if sys.platform == "linux" else None
        sys.setswitchinterval(_SHORTEST_SLEEP_S)
        self._on_full: Callable[[], None] | None = None
        self._limit = 0
        self._checked_bytes = 0  # what the last check found
        self._stride = 0  # records between checks
        self._armed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()
        os.register_at_fork(after_in_child=gc.enable)  # a child has no thread to do that

    def set_budget(self, budget_bytes: int) -> None:
        """Before each task."""
        self.buffer_bytes = int(budget_bytes * _BUFFER_SHARE)

    def resident_bytes(self) -> int:
        if self._statm is not None:
            return int(os.pread(self._statm, 128, 0).split()[1]) * mmap.PAGESIZE
        import psutil

        return psutil.Process().memory_info().rss

    def arm(self, baseline_bytes: int, on_full: Callable[[], None] | None) -> None:
        """Until `disarm`, the cycle collector runs only when memory is short.

        It would otherwise spend much of a job on walking the buffered values again and again.
        """
        self._limit, self._on_full = baseline_bytes + self.buffer_bytes, on_full
        self._stride = 1
        gc.disable()
        self._armed.set()

    def allow(self, more_bytes: int) -> None:
        self._limit += more_bytes

    def check(self) -> int:
        """Returns how many records may pass until the next check."""
        resident, before = self.resident_bytes(), self._checked_bytes
        self._checked_bytes = resident
        # Only when it grew: what the allocator keeps must not cause a flush for each record.
        if resident > max(self._limit, before) and self._on_full:
            self._on_full()
        if abs(resident - before) < self.buffer_bytes // 32:
            self._stride = min(2 * self._stride, _MAX_STRIDE)
        else:
            self._stride = max(1, self._stride // 8)
        return self._stride

    def disarm(self) -> None:
        self._armed.clear()
        self._on_full = None
        gc.enable()

    def _watch(self) -> None:
        headroom = 0
        while self._armed.wait():
            # Large values can pass the whole budget within the longest sleep.
            soonest_full_s = headroom / _FASTEST_BYTES_PER_S
            time.sleep(min(max(soonest_full_s, _SHORTEST_SLEEP_S), _LONGEST_SLEEP_S))
            headroom = self._limit - self.resident_bytes()
            if self._armed.is_set() and headroom < 0:
                headroom = self.buffer_bytes // 4  # a flush is no quicker than that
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

    def allow(self, more_bytes: int) -> None:
        pass

    def check(self) -> int:
        return 1 << 62
