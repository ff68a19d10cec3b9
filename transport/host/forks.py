"""A fork copies one thread, and every lock as it is. Those that other threads held stay held."""

import os
import threading


class _BetweenForks:
    """For short work that no fork may interrupt, such as OpenSSL's under its own locks."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        os.register_at_fork(
            before=self._lock.acquire,
            after_in_parent=self._lock.release,
            after_in_child=self._lock.release,
        )

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


between_forks = _BetweenForks()
