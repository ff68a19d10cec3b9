"""What a job does when its workers die."""

from collections import Counter, defaultdict

from ...transport.errors import JobError
from ..messages.tasks import WorkerDied

MAX_TRIES = 3
_MAX_TRIES_OUTSIDE_RECORDS = 3 * MAX_TRIES
_MAX_DEATHS = 100
_NO_RECORD = "outside any record (in an import, setup, a reader, a combiner or a partitioner)"


class Crashes:
    """A traced task notes each record before it runs, so that a death can be laid to one."""

    def __init__(self, skip_limit: int) -> None:
        self._skip_limit = skip_limit
        # Tracing costs time, so as a rule it begins with the first death.
        self._needs_tracing = skip_limit > 0
        self._skip: defaultdict[str, dict[bytes, str]] = defaultdict(dict)
        self._deaths: Counter[tuple[str, bytes | None]] = Counter()  # by stage and record

    @property
    def needs_tracing(self) -> bool:
        return self._needs_tracing

    def begin_tracing(self) -> None:
        self._needs_tracing = True

    def records_to_skip(self, stage: str) -> dict[bytes, str]:
        """The mark of each, with the reason."""
        return dict(self._skip[stage])

    def note(self, stage: str, died: WorkerDied, was_traced: bool) -> None:
        """Raises once trying again is pointless."""
        self.begin_tracing()
        # Such a task knew no better: it was started before the record was found out.
        if not was_traced or died.mark in self._skip[stage]:
            return
        self._deaths[stage, died.mark] += 1
        tries, total = self._deaths[stage, died.mark], self._deaths.total()
        worker, record = f"a {stage} worker", "the record with key"
        if stage[0].isdigit():  # a stream's
            worker, record = f"a worker of stage {stage}", "the element"
        where = f"on {record} {died.key}" if died.key else _NO_RECORD
        story = f"{worker} on node {died.node} {died.cause} {where}"
        if total >= _MAX_DEATHS:
            raise JobError(f"{story}; the job has lost {total} workers")
        if died.mark is None:
            if tries >= _MAX_TRIES_OUTSIDE_RECORDS:
                raise JobError(f"{story}, {tries} times")
        elif tries >= MAX_TRIES:
            self._check_may_skip(f"{story}, {tries} times")
            self._skip[stage][died.mark] = f"its worker {died.cause}"
            del self._deaths[stage, died.mark]

    def _check_may_skip(self, story: str) -> None:
        if not self._skip_limit:
            raise JobError(story)
        if sum(map(len, self._skip.values())) >= self._skip_limit:
            raise JobError(f"{story}; more than {self._skip_limit} records are bad")
