"""Tells a worker's node what its task is doing: the record that it is on, and its stack."""

import contextlib
import os
import reprlib
import signal
import socket
import sys
import threading
import traceback
from types import FrameType
from typing import Any

import msgspec

from ...transport.errors import printable
from ..failures import is_own_code, users_frames
from ..messages.status import TaskSample
from .marks import PROBE_SIGNAL
from .task import NO_KEY, Task

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200
_short.maxdict = _short.maxtuple = _short.maxlist = 12
_short.maxlevel = 3


class Probe:
    """For each byte that comes, and each signal, a line of JSON goes back."""

    def __init__(self, descriptor: int) -> None:
        self.task: Task | None = None
        os.set_inheritable(descriptor, False)
        self._socket, self._main = socket.socket(fileno=descriptor), threading.get_ident()
        self._pid = os.getpid()
        signal.signal(PROBE_SIGNAL, lambda _, frame: self._answer(frame))
        signal.siginterrupt(PROBE_SIGNAL, False)
        threading.Thread(target=self._serve, name="gridnode probe", daemon=True).start()

    def _serve(self) -> None:
        with contextlib.suppress(OSError):
            while self._socket.recv(64):
                self._answer(sys._current_frames().get(self._main))

    def _answer(self, frame: FrameType | None) -> None:
        # The task runs on meanwhile, and a record's `repr` is the user's code.
        with contextlib.suppress(Exception):
            sample = _sample(task, frame) if (task := self.task) else TaskSample()
            if os.getpid() == self._pid:
                self._socket.sendall(msgspec.json.encode(sample) + b"\n")


def _sample(task: Task, innermost: FrameType | None) -> TaskSample:
    frames = list(traceback.walk_stack(innermost))
    component, parts = task.component, [] if (key := task.key) is NO_KEY else [key]
    # The hot loops note nothing, so their variables are read.
    for frame, _ in frames:
        name = frame.f_code.co_name if is_own_code(frame.f_code.co_filename) else ""
        if name in ("results_of", "_flat_map", "results") and frame is not innermost:
            variables = frame.f_locals
            found = [variables[each] for each in ("element", "key") if each in variables]
            if found and "step" in variables:
                component, parts = variables["step"].label, found
                break
        elif name == "_map_each" and parts:
            parts.append(frame.f_locals.get("value"))
            break
    stack = users_frames(traceback.StackSummary.extract(reversed(frames)))
    stack = [each for each in stack if not each.file.startswith("<frozen")]
    record = ": ".join(map(_shown, parts))
    progress = task.job.context.counts.get("gridnode.map_input_records")
    mark = f"{component} {record} {list(map(id, parts))} {progress}" if stack else ""
    return TaskSample(component=component, record=record, mark=mark, stack=stack)


def _shown(value: Any) -> str:
    try:
        return printable(_short.repr(value)[:600])
    except ValueError:  # an int too long to print
        return f"<{type(value).__name__}>"
