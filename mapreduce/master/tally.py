"""Adds up the reports of the tasks that count."""

from collections import Counter
from collections.abc import Mapping

from ...transport.errors import JobError
from ..messages.caller import JobDone, Work
from ..messages.tasks import Skipped, TaskDone


class Tally:
    def __init__(self, skip_limit: int, counters: Mapping[str, int] | None = None) -> None:
        self._skip_limit = skip_limit
        self._counters = Counter(counters)
        self._skipped: list[Skipped] = []
        self._work: dict[str, Work] = {}

    def add(self, node: str, report: TaskDone) -> None:
        """Raises once too many records were skipped."""
        self._counters.update(report.counters)
        self._skipped += report.skipped
        self._counters["gridnode.skipped_records"] = len(self._skipped)
        mapped, reduced = self._work.get(node, Work())
        mapped += report.counters.get("gridnode.map_input_records", 0)
        reduced += report.counters.get("gridnode.reduce_output_records", 0)
        self._work[node] = Work(mapped, reduced)
        if len(self._skipped) > self._skip_limit:
            last = self._skipped[-1]
            raise JobError(
                f"more than {self._skip_limit} records are bad; "
                f"the last has the key {last.key}, on node {last.node}: {last.reason}"
            )

    def summary(self, attempts: list[int]) -> JobDone:
        return JobDone(attempts, dict(self._counters), self._skipped, self._work)
