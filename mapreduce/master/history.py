"""What the console shows of a job, while it runs and for a time after."""

from collections import Counter, deque

from ..messages.status import JobReport, TaskSpan
from ..spec import Stage
from .stages import Attempt

_MAX_SPANS = 1000
_JOBS_KEPT = 20


class Timeline:
    def __init__(self, began: float) -> None:
        self._began = began
        self._spans: dict[Attempt, TaskSpan] = {}
        self._running: dict[Attempt, TaskSpan] = {}
        self._to_redo: set[tuple[int, int]] = set()

    @staticmethod
    def _units(attempt: Attempt) -> set[tuple[int, int]]:
        return {(attempt.stage, unit) for unit in attempt.units}

    def start(self, attempt: Attempt, stage: Stage, node: str) -> None:
        if len(self._spans) >= _MAX_SPANS:
            return
        busy = {span.worker for span in self._running.values() if span.node == node}
        worker = min(set(range(len(busy) + 1)) - busy)
        start = attempt.began - self._began
        phase, kind = "map" if stage.source else "reduce", self._kind_of(attempt)
        span = TaskSpan(node, worker, phase, stage.name, kind, "running", start, start)
        self._spans[attempt] = self._running[attempt] = span

    def _kind_of(self, attempt: Attempt) -> str:
        if attempt.is_speculative:
            return "backup"
        if self._to_redo and not self._to_redo.isdisjoint(self._units(attempt)):
            return "retry"
        return "first"

    def end(self, attempt: Attempt, outcome: str, now: float) -> None:
        """Also for one that was done, and whose output is then lost."""
        if outcome != "done":
            self._to_redo |= self._units(attempt)
        if span := self._running.pop(attempt, None):
            span.end, span.outcome = now - self._began, outcome
        elif (span := self._spans.get(attempt)) and span.outcome == "done":
            span.outcome = outcome

    def spans(self, now: float, is_over: bool) -> list[TaskSpan]:
        for span in self._running.values():
            span.end = now - self._began
            span.outcome = "stopped" if is_over else "running"
        return list(self._spans.values())


def skew(amounts: list[int]) -> float:
    """The largest, as a multiple of the mean."""
    return max(amounts) * len(amounts) / sum(amounts)


class JobLog:
    def __init__(self) -> None:
        self.outcomes = Counter(succeeded=0, failed=0, cancelled=0)
        self.recent: deque[JobReport] = deque(maxlen=_JOBS_KEPT)

    def add(self, report: JobReport) -> None:
        self.outcomes[report.state] += 1
        self.recent.append(report)
