"""What a job does when its workers die."""

from collections import Counter, defaultdict

from ...transport.errors import JobError
from ..failures import TaskError
from ..messages.tasks import Raised, TaskRaised, WorkerDied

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
        """The digest of each, with the reason."""
        return dict(self._skip[stage])

    def note(self, stage: str, died: WorkerDied, was_traced: bool) -> None:
        """Raises once trying again is pointless."""
        self.begin_tracing()
        digest = died.mark.digest if died.mark else None
        # Such a task knew no better: it was started before the record was found out.
        if not was_traced or digest in self._skip[stage]:
            return
        self._deaths[stage, digest] += 1
        tries, total = self._deaths[stage, digest], self._deaths.total()
        if total >= _MAX_DEATHS:
            raise _failure(stage, died, f"; the job has lost {total} workers")
        if digest is None:
            if tries >= _MAX_TRIES_OUTSIDE_RECORDS:
                raise _failure(stage, died, f", {tries} times")
        elif tries >= MAX_TRIES:
            if sum(map(len, self._skip.values())) >= (limit := self._skip_limit):
                too_many = f"; more than {limit} records are bad" if limit else ""
                raise _failure(stage, died, f", {tries} times{too_many}")
            self._skip[stage][digest] = f"its worker {died.cause}"
            del self._deaths[stage, digest]


def _failure(stage: str, died: WorkerDied, ending: str) -> Exception:
    node, cause, mark = died.node, died.cause, died.mark
    if mark is None:
        return JobError(f"a worker of stage {stage} on node {node} {cause} {_NO_RECORD}{ending}")
    chain = [Raised("", f"its worker {cause}{ending}", [], None)]
    return TaskError(
        TaskRaised(node, mark.component, mark.key, chain, key_is=mark.key_is, place=mark.place)
    )
