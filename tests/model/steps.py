"""Stops real processes at a chosen step, which is a message that is about to be sent or was read.

While a `Tripwire` is armed, each traced process reports each step to it, and waits for the answer.
"""

import contextlib
import os
import socket
import threading
from collections import Counter

VARIABLE = "TRIPWIRE"
_ROUTINE = {"Heartbeat", "Probe", "Join", "Hello", "LeaseAsk", "LeaseGrant", "NoneType"}


def step(what, message):
    name, path = type(message).__name__, os.environ[VARIABLE]
    if name in _ROUTINE or not os.path.exists(path):
        return
    if action := getattr(message, "action", None):
        name += f" {type(action).__name__}"
    with socket.socket(socket.AF_UNIX) as wire, contextlib.suppress(OSError):
        wire.connect(path)
        wire.sendall(f"{os.getpid()} {what} {name}".encode())
        wire.recv(1)


class Tripwire:
    """`on_trip(pid, release)` runs at the aim, a label and its count. Others wait at their next."""

    def __init__(self, path, aim=None, on_trip=None):
        self.seen = Counter()
        self.has_tripped = False
        self._path, self._aim, self._on_trip = path, aim, on_trip
        self._failure = None
        self._listener = socket.socket(socket.AF_UNIX)
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self):
        self._listener.bind(str(self._path))
        self._listener.listen(128)
        self._thread.start()
        return self

    def __exit__(self, *_):
        with socket.socket(socket.AF_UNIX) as wire, contextlib.suppress(OSError):
            wire.connect(str(self._path))  # to say nothing, which ends the watch
        self._thread.join()
        if self._failure:
            raise self._failure

    def _watch(self):
        try:
            while not self.has_tripped:
                with self._listener.accept()[0] as wire:
                    if not (report := wire.recv(256).decode()):
                        return
                    self._on_step(wire, *report.split(" ", 1))
        except BaseException as error:
            self._failure = error
        finally:
            self._disarm()

    def _on_step(self, wire, pid, label):
        def release(this_one_too=True):
            self._disarm()
            if this_one_too:
                wire.close()

        self.seen[label] += 1
        if (label, self.seen[label]) == self._aim:
            self.has_tripped = True
            self._on_trip(int(pid), release)

    def _disarm(self):
        self._path.unlink(missing_ok=True)
        self._listener.close()
