"""Ends a job that keeps starting again, or has nothing that it can start."""

from ...transport.errors import JobError


class Stalls:
    """Counts the seconds in which something went wrong, since the job last got further than ever.

    Time alone would not do: a task may take any time, and so may the work that a death undoes.
    """

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._furthest = 0
        self._bad_seconds: set[int] = set()

    def note_progress(self, units_done: int) -> None:
        if units_done > self._furthest:
            self._furthest = units_done
            self._bad_seconds.clear()

    def note_trouble(self, trouble: str, now: float) -> None:
        self._bad_seconds.add(int(now))
        if len(self._bad_seconds) > self._limit_s:
            limit = f"{self._limit_s:g} s (remoteTimeout)"
            raise JobError(f"the job has got no further for {limit}: {trouble}")
