"""Futures whose work is done by a thread of this process."""

import os
from concurrent.futures import Future
from typing import Any, TypeVar

from ...transport.errors import JobError

F = TypeVar("F", bound=Future[Any])

_pending: set[Future[Any]] = set()


def fail_in_forks(future: F) -> F:
    """A forked child has no such thread, and would wait for ever."""
    _pending.add(future)
    future.add_done_callback(_pending.discard)
    return future


def _fail_inherited() -> None:
    while _pending:
        future = _pending.pop()
        Future.__init__(future)  # anew, as another thread may have held its lock
        future.set_exception(JobError("this job belongs to the process that forked this one"))


os.register_at_fork(after_in_child=_fail_inherited)
