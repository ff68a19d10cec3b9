"""A map task of an incremental job. Each split's pairs go into a memo, or come out of one."""

import dis
import inspect
from types import FunctionType
from typing import TYPE_CHECKING, Any

from ...transport.encoding.keys import check_keys
from ..api.shapes import callable_of, maps_batches
from ..formats.streams import OpenSplit
from .feeding import Piece
from .map_output import MergedOutput
from .map_task import MapTask
from .memos import Recording, memo_stage, replayed
from .outlets import CHUNK_BYTES, Form, Outlet, ToPartitions
from .task import NO_KEY, Task

if TYPE_CHECKING:
    from .columns.runs import Runs

# With these, code can see a variable that it does not name.
_PRYING = {"locals", "vars", "eval", "exec", "_getframe", "currentframe", "f_locals"}


def map_task(task: Task) -> MapTask:
    return _IncrementalMap(task) if memo_stage(task) else MapTask(task, ToPartitions(task))


class _ToMemo(Outlet):
    """A chunk goes on from here as it will in a replay, so that the two cannot differ."""

    recording: Recording

    def __init__(self, merged: MergedOutput) -> None:
        super().__init__()
        self._merged = merged

    def send(self, keys: list[Any], items: list[Any], form: Form) -> None:
        check_keys(keys)
        for chunk in self._chunks(keys, items, form):
            self._add(chunk)

    def send_runs(self, runs: "Runs") -> None:
        for chunk in runs.chunks(CHUNK_BYTES):
            self._add(chunk)

    def _add(self, chunk: bytes) -> None:
        self.recording.add(chunk)
        with self.recording.paused():
            self._merged.add(chunk)


class _IncrementalMap(MapTask):
    def __init__(self, task: Task) -> None:
        self._merged = MergedOutput(task, ToPartitions(task))
        self._outlet = _ToMemo(self._merged)
        super().__init__(task, self._outlet)
        self._sees_path = self._code.reader is not None or _may_use_key(self._code.mapper)

    def _mark_full(self) -> None:
        super()._mark_full()
        self._merged.buffer.mark_full()

    def _map_piece(self, piece: Piece) -> None:
        assert isinstance(piece, OpenSplit)
        task = self._task
        task.component, task.key = "reader", NO_KEY
        if piece.split.summary is not None:
            for chunk in replayed(task, piece):
                self._merged.add(chunk)
            return
        self._outlet.recording = recording = Recording(task, piece)
        super()._map_piece(recording.opened)
        task.component, task.key = "mapper", NO_KEY
        self._buffer.flush()
        recording.finish(self._sees_path)

    def _finish(self) -> None:
        super()._finish()
        self._merged.buffer.close()


def _may_use_key(mapper: Any) -> bool:
    """One that never looks at its first parameter cannot tell a log from its rotated self."""
    function, place = callable_of(mapper, "map_batch" if maps_batches(mapper) else "map", ""), 0
    if inspect.ismethod(function):
        function, place = function.__func__, 1
    if type(function) is not FunctionType or function.__code__.co_argcount <= place:
        return True
    code = function.__code__
    name = code.co_varnames[place]
    if name in code.co_cellvars or not _PRYING.isdisjoint(code.co_names):
        return True
    uses = (step.argval for step in dis.get_instructions(code) if "FAST" in step.opname)
    return any(name in use if type(use) is tuple else name == use for use in uses)
