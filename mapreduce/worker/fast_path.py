"""Decides whether a task's keys and values go into columns, and loads the libraries for that."""

import importlib
import sys

from ...transport.host.forks import between_forks
from .chunks import ARROW_MARK, Columns, load_chunk
from .task import Task

_MODULE = f"{__package__}.columns.mapping"
# To import numpy and pyarrow takes as long as Python does for the first number of pairs.
PAIRS_WORTH_IMPORTING, PAIRS_WORTH_COLUMNS = 300_000, 8192
LEAST_BUFFER_BYTES = 48 << 20  # beside a smaller budget, the libraries themselves are too large


def _has_room(task: Task) -> bool:
    return task.worker.watchdog.buffer_bytes >= LEAST_BUFFER_BYTES


def is_worthwhile(task: Task, pairs: int) -> bool:
    least = PAIRS_WORTH_COLUMNS if _MODULE in sys.modules else PAIRS_WORTH_IMPORTING
    return pairs >= least and _has_room(task)


def may_load(task: Task) -> bool:
    """If so, the libraries are loaded now."""
    if has_room := _has_room(task):
        load(task)
    return has_room


def load(task: Task, module: str = _MODULE) -> None:
    """Before any import of `columns`. What the libraries take is no part of the task's budget."""
    before = task.worker.watchdog.resident_bytes()
    with between_forks:  # or a child might find them half imported
        importlib.import_module(module)
    task.worker.note_libraries(max(0, task.worker.watchdog.resident_bytes() - before))


def columns_in(task: Task, chunk: bytes) -> Columns:
    """As lists, whichever path has made it."""
    if not chunk.startswith(ARROW_MARK):
        return load_chunk(chunk)
    load(task)
    from .columns.runs import from_chunk

    return from_chunk(chunk).as_lists()
