"""What a job does when its workers die."""

from collections import Counter

from ...transport.errors import JobError
from ..messages.tasks import WorkerDied

MAX_TRIES = 3
_MAX_DEATHS = 100
_NO_RECORD = "outside any record (in an import, setup, a reader, a combiner or a partitioner)"


class Crashes:
    def __init__(self, skip_limit: int) -> None:
        # Noting each record costs time, so it begins with the first death.
        self.careful = skip_limit > 0
        self.skip: dict[str, dict[bytes, str]] = {"map": {}, "reduce": {}}
        self._skip_limit = skip_limit
        self._deaths: Counter[tuple[str, bytes | None]] = Counter()

    def note(self, phase: str, died: WorkerDied, was_careful: bool) -> None:
        """Raises once trying again is pointless."""
        self.careful = True
        if not was_careful or died.mark in self.skip[phase]:
            return
        self._deaths[phase, died.mark] += 1
        tries, total = self._deaths[phase, died.mark], self._deaths.total()
        where = f"on the record with key {died.key}" if died.key else _NO_RECORD
        story = f"a {phase} worker on node {died.node} {died.cause} {where}"
        if total >= _MAX_DEATHS:
            raise JobError(f"{story}; the job has lost {total} workers")
        if tries < (MAX_TRIES if died.mark else 3 * MAX_TRIES):
            return
        if died.mark is None or sum(map(len, self.skip.values())) >= self._skip_limit:
            limit = f"; more than {self._skip_limit} records are bad" if self._skip_limit else ""
            raise JobError(f"{story}, {tries} times{limit if died.mark else ''}")
        self.skip[phase][died.mark] = f"its worker {died.cause}"
        del self._deaths[phase, died.mark]
