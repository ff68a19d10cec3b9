"""What all jobs in a worker share."""

from collections.abc import Callable, Mapping
from typing import Any

from ...transport.wire.frames import Message
from ..spec import JobSpec
from .isolation.leftovers import Leftovers
from .marks import Marks
from .memory import NoBudget, Watchdog

OpenCache = Callable[[JobSpec, str], Mapping[Any, Any]]


class WorkerEnvironment:
    def __init__(
        self,
        node_name: str,
        marks: Marks,
        watchdog: Watchdog | NoBudget,
        spill_folder: str,
        ask_node: Callable[[Message], Message],
        open_cache: OpenCache,
    ) -> None:
        self.node_name = node_name
        self.marks = marks
        self.watchdog = watchdog
        self.spill_folder = spill_folder
        self.ask_node = ask_node
        self.open_cache = open_cache
        self.resting_bytes = watchdog.resident_bytes()  # before any job
        self.leftovers = Leftovers()

    def note_libraries(self, size: int) -> None:
        """So many bytes will stay in the process."""
        self.resting_bytes += size
        self.watchdog.allow(size)
