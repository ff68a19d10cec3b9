"""Adds up the reports of the tasks that count."""

from collections import Counter

from ...transport.errors import JobError
from ..messages.caller import JobDone
from ..messages.tasks import TaskDone


class Tally:
    def __init__(self, skip_limit: int) -> None:
        self.done = JobDone([], Counter(), [], {})
        self._skip_limit = skip_limit

    def add(self, node: str, report: TaskDone) -> None:
        done, counters = self.done, report.counters
        for name, count in counters.items():
            done.counters[name] += count
        done.skipped += report.skipped
        done.counters["gridnode.skipped_records"] = len(done.skipped)
        mapped, reduced = done.work.get(node, (0, 0))
        mapped += counters.get("gridnode.map_input_records", 0)
        done.work[node] = mapped, reduced + counters.get("gridnode.reduce_output_records", 0)
        if report.skipped and len(done.skipped) > self._skip_limit:
            last = done.skipped[-1]
            raise JobError(
                f"more than {self._skip_limit} records are bad; "
                f"the last has the key {last.key}, on node {last.node}: {last.reason}"
            )
