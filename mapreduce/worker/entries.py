"""A task's results as the entries of a fill."""

from typing import Any

from ...transport.encoding import bulk
from ...transport.encoding.entry import make_contents
from ...transport.encoding.gathering import Gathering
from ...transport.encoding.keys import encode_keys
from ...transport.wire.frames import encode
from . import fast_path
from .task import Task

_CHUNK_BYTES = 1 << 20
_GATHERED_BYTES = 32 << 20


class EntryOutput:
    def __init__(self, task: Task) -> None:
        self._task, self._plan = task, task.job.plan
        self._gathering = Gathering(lambda: fast_path.may_load(task))

    def add(self, keys: list[Any], values: list[Any]) -> int:
        """Returns their size."""
        size = self._gathering.add(encode_keys(keys), make_contents(keys, values)) if keys else 0
        budget_bytes = self._task.worker.watchdog.buffer_bytes
        if self._gathering.size >= min(_GATHERED_BYTES, budget_bytes // 6):
            self.flush()
        return size

    def flush(self) -> None:
        """Each chunk has a batch for some segments, so the node has no work for each entry."""
        if self._gathering:
            batches = self._gathering.take(self._plan.store_version, self._plan.store_segment_count)
            for some in bulk.in_messages(batches, _CHUNK_BYTES):
                self._task.send(0, encode(some))
