"""When each of a job's tasks ran, and where."""

from ..messages.status import TaskSpan
from ..spec import Stage
from .stages import Attempt

_USUAL_SPANS = 1000


class Timeline:
    def __init__(self, began: float) -> None:
        self._began = began
        self._spans: dict[int, TaskSpan] = {}  # by attempt, in the order of their starts
        self._running: dict[int, TaskSpan] = {}
        self._to_redo: set[tuple[int, int]] = set()
        self._thin_at = _USUAL_SPANS

    @staticmethod
    def _units(attempt: Attempt) -> set[tuple[int, int]]:
        return {(attempt.stage, unit) for unit in attempt.units}

    def start(self, attempt: Attempt, stage: Stage, node: str) -> None:
        start = attempt.began - self._began
        if len(self._spans) >= self._thin_at:
            self._thin_out(start)
        busy = {span.worker for span in self._running.values() if span.node == node}
        worker = min(set(range(len(busy) + 1)) - busy)
        phase, kind = "map" if stage.source else "reduce", self._kind_of(attempt)
        span = TaskSpan(node, worker, phase, stage.name, kind, "running", start, start)
        self._spans[attempt.number] = self._running[attempt.number] = span

    def _thin_out(self, elapsed_s: float) -> None:
        """Joins each worker's neighbours that are alike, into stretches that are still short."""
        lanes = len({(span.node, span.worker) for span in self._spans.values()})
        longest_s = elapsed_s * lanes * 4 / _USUAL_SPANS
        latest: dict[tuple[str, int], TaskSpan] = {}
        for number, span in list(self._spans.items()):
            last = latest.get(lane := (span.node, span.worker))
            if last and _is_alike(last, span) and span.end - last.start <= longest_s:
                last.end, last.tasks = span.end, last.tasks + span.tasks
                del self._spans[number]
            else:
                latest[lane] = span
        self._thin_at = len(self._spans) + _USUAL_SPANS // 2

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
        if span := self._running.pop(attempt.number, None):
            span.end, span.outcome = now - self._began, outcome
        elif (span := self._spans.get(attempt.number)) and span.outcome == "done":
            span.outcome = outcome

    def spans(self, now: float, is_over: bool) -> list[TaskSpan]:
        for span in self._running.values():
            span.end = now - self._began
            span.outcome = "stopped" if is_over else "running"
        return list(self._spans.values())


def _is_alike(one: TaskSpan, other: TaskSpan) -> bool:
    marks = [(span.stage, span.kind, span.outcome) for span in (one, other)]
    return marks[0] == marks[1] and one.outcome not in ("running", "stopped")
