"""The threads that fetch a watch's changes ahead of its reader, up to a limit."""

import os
import threading
from collections import deque
from collections.abc import Callable

from ...transport.errors import WatchError
from ..operations import Events, Poll, Regrouped
from .follower import Change, Follower
from .reading import Perform

MAX_BYTES = 32 << 20
_CHANGE_BYTES = 200  # Python's objects
READER = -1  # stands for the thread that reads entries, among those of the groups


def _size_of(change: Change) -> int:
    return _CHANGE_BYTES + len(change[1]) + len(change[2])


class Pump:
    """One thread for each primary, as a poll blocks."""

    def __init__(self, follower: Follower, perform: Perform) -> None:
        self.is_closed = False
        self._follower, self._perform, self._pid = follower, perform, os.getpid()
        self._changes, self._size = deque[Change](), 0
        self._error: Exception | None = None
        self._lock = threading.RLock()  # the cycle collector may close it anywhere
        self._may_ask, self._has_news = (threading.Condition(self._lock) for _ in range(2))
        self._wakers: set[Callable[[], object]] = set()
        self._running: set[int] = set()

    def start(self) -> None:
        """What fits is read before it returns, so that no later change is mixed into that."""
        while self._size < MAX_BYTES and (reads := self._follower.next_reads()):
            changes = self._follower.on_reads(self._perform(reads, None))
            with self._lock:
                self._add(changes)
        with self._lock:
            self._start_all([READER] * self._follower.has_unread + [*self._follower.groups])

    def _start_all(self, groups: list[int]) -> None:
        for group in set(groups) - self._running:
            self._running.add(group)
            self._start(group)

    def _start(self, group: int) -> None:
        threading.Thread(target=self._run, args=[group], name="gridnode watch", daemon=True).start()

    def _run(self, group: int) -> None:
        try:
            while self._read() if group == READER else self._poll(group):
                pass
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        with self._lock:
            self._error = self._error or error
            self._tell_askers()
            self._tell_readers()

    @property
    def _has_ended(self) -> bool:
        return self.is_closed or self._error is not None

    def _read(self) -> bool:
        with self._lock:
            while not self._has_ended and self._follower.has_unread:
                if self._size < MAX_BYTES and (reads := self._follower.next_reads()):
                    break
                self._may_ask.wait()
            else:
                return False
        states = self._perform(reads, None)
        with self._lock:
            self._add(self._follower.on_reads(states))
        return True

    def _poll(self, group: int) -> bool:
        with self._lock:
            while self._goes_on(group):
                if poll := self._next_poll(group):
                    break
                self._may_ask.wait()
            else:
                return False
        (result,) = self._perform({poll.segments[0]: poll}, None).values()
        self._on_poll(group, result)
        return True

    def _goes_on(self, group: int) -> bool:
        if self._has_ended or group not in self._follower.groups:
            self._running.remove(group)
        return group in self._running

    def _next_poll(self, group: int) -> Poll | None:
        """None if it must wait."""
        return self._follower.next_poll(group) if self._size < MAX_BYTES else None

    def _on_poll(self, group: int, result: Events | Regrouped) -> None:
        with self._lock:
            self._add(self._follower.on_poll(group, result))
            self._start_all(list(self._follower.groups))

    def _add(self, changes: list[Change]) -> None:
        if changes and not self._has_ended:
            self._changes += changes
            self._size += sum(map(_size_of, changes))
            self._tell_readers()
        self._tell_askers()

    def _tell_askers(self) -> None:
        self._may_ask.notify_all()

    def _tell_readers(self) -> None:
        self._has_news.notify_all()
        while self._wakers:
            self._wakers.pop()()

    def take(
        self, timeout_s: float | None, waker: Callable[[], object] | None = None
    ) -> Change | None:
        """None if it is closed, or nothing came in time. The waker is then called at any news."""
        if os.getpid() != self._pid:
            raise WatchError("this watch belongs to the process that forked this one")
        with self._lock:
            self._has_news.wait_for(lambda: self._changes or self._has_ended, timeout_s)
            if self._changes:
                was_full, change = self._size >= MAX_BYTES, self._changes.popleft()
                self._size -= _size_of(change)
                if was_full and self._size < MAX_BYTES:
                    self._tell_askers()
                return change
            if self._error is not None and not self.is_closed:
                raise self._error
            if waker is not None and not self.is_closed:
                self._wakers.add(waker)
            return None

    def forget(self, waker: Callable[[], object]) -> None:
        with self._lock:
            self._wakers.discard(waker)

    def close(self) -> None:
        """Its threads end with their polls."""
        if os.getpid() == self._pid:
            with self._lock:
                self.is_closed = True
                self._changes.clear()
                self._tell_askers()
                self._tell_readers()
