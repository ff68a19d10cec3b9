"""The way into `stream`, which imports numpy and pyarrow."""

from typing import TYPE_CHECKING

from . import fast_path
from .task import Task

if TYPE_CHECKING:
    from .stream.task import StreamTask


def stream_task(task: Task) -> "StreamTask":
    fast_path.load(task, f"{__package__}.stream.task")
    from .stream.task import StreamTask

    return StreamTask(task)
