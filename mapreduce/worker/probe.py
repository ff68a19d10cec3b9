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
        self._task: Task | None = None
        self._call: object = None  # the latest that it has seen
        self._calls = 0
        os.set_inheritable(descriptor, False)
        self._socket, self._main = socket.socket(fileno=descriptor), threading.get_ident()
        self._pid = os.getpid()
        signal.signal(PROBE_SIGNAL, lambda _, frame: self._answer(frame))
        signal.siginterrupt(PROBE_SIGNAL, False)
        threading.Thread(target=self._serve, name="gridnode probe", daemon=True).start()

    def follow(self, task: Task | None) -> None:
        self._task, self._call = task, None

    def _serve(self) -> None:
        with contextlib.suppress(OSError):
            while self._socket.recv(64):
                self._answer(sys._current_frames().get(self._main))

    def _answer(self, frame: FrameType | None) -> None:
        # The task runs on meanwhile, and a record's `repr` is the user's code.
        with contextlib.suppress(Exception):
            sample = self._sample(task, frame) if (task := self._task) else TaskSample()
            if os.getpid() == self._pid:
                self._socket.sendall(msgspec.json.encode(sample) + b"\n")

    def _sample(self, task: Task, innermost: FrameType | None) -> TaskSample:
        frames = list(traceback.walk_stack(innermost))
        component, parts, call = _position(task, [frame for frame, _ in frames])
        # Its frame is held, so that no later call can have the same.
        if call != self._call:
            self._call, self._calls = call, self._calls + 1
        stack = users_frames(traceback.StackSummary.extract(reversed(frames)))
        stack = [each for each in stack if not each.file.startswith("<frozen")]
        record = ": ".join(map(_shown, parts))
        mark = "" if call is None else f"{self._calls} {record}"
        return TaskSample(component=component, record=record, mark=mark, stack=stack)


def _position(task: Task, frames: list[FrameType]) -> tuple[str, list[Any], object]:
    """The component, the parts of its record, and what stands for this one call of the user's code.

    The hot loops note nothing, so their variables are read, from the innermost frame outwards.
    """
    parts, call = [] if (key := task.key) is NO_KEY else [key], None
    folded: list[Any] = []
    for frame in frames:
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if not is_own_code(file):
            call = call if file.startswith("<frozen") else frame
        elif name == "_folded" and "element" in frame.f_locals:
            folded = [frame.f_locals["element"]]
        elif name == "_blaming":
            return frame.f_locals["component"], folded, call
        elif name == "_map_each" and parts:
            return task.component, [*parts, frame.f_locals.get("value")], call
        elif name in ("results_of", "_flat_map", "results") and "step" in frame.f_locals:
            variables = frame.f_locals
            if found := [variables[each] for each in ("element", "key") if each in variables]:
                if call is None and "_place" in variables:  # a built-in function has no frame
                    call = frame, variables["_place"]
                return variables["step"].label, found, call
    return task.component, parts, call


def _shown(value: Any) -> str:
    try:
        return printable(_short.repr(value)[:600])
    except ValueError:  # an int too long to print
        return f"<{type(value).__name__}>"
