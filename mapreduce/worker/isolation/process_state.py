"""The settings of a process that code may change, and that can be put back."""

import calendar
import csv
import decimal
import locale
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

_SIGNALS = signal.SIGALRM, signal.SIGCHLD, signal.SIGINT, signal.SIGPIPE, signal.SIGTERM

State = list[Any]


def set_environment(wanted: dict[bytes, bytes]) -> None:
    current = dict(os.environb)
    changed = {name for name, _ in current.items() ^ wanted.items()}
    for name in changed:
        if name in wanted:
            os.environb[name] = wanted[name]
        else:
            del os.environb[name]
    if b"TZ" in changed:
        time.tzset()
    if b"TMPDIR" in changed:
        tempfile.tempdir = None  # which is where it is remembered


def _folder() -> bytes:
    try:
        return os.getcwdb()
    except FileNotFoundError:
        return b"/"


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _set_path(path: list[str]) -> None:
    sys.path[:] = path


def _set_streams(streams: tuple[Any, Any, Any]) -> None:
    sys.stdin, sys.stdout, sys.stderr = streams


def _set_warnings(filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters  # pyright: ignore[reportIndexIssue]


def _logging() -> tuple[Any, ...]:
    return logging.root.level, logging.root.handlers.copy(), logging.root.manager.disable


def _set_logging(state: tuple[Any, ...]) -> None:
    level, logging.root.handlers[:], disabled = state
    logging.root.setLevel(level)
    logging.disable(disabled)


def _loggers() -> dict[str, Any]:
    return {
        name: (each.level, each.handlers.copy(), each.propagate, each.disabled)
        for name, each in logging.root.manager.loggerDict.copy().items()
        if isinstance(each, logging.Logger)
    }


def _set_loggers(wanted: dict[str, Any]) -> None:
    for name in _loggers():
        # A library that a job has imported stays, with the logger as it has set it up.
        if name in wanted or name.partition(".")[0] not in sys.modules:
            logger = logging.getLogger(name)
            state = wanted.get(name, (logging.NOTSET, [], True, False))
            level, logger.handlers[:], logger.propagate, logger.disabled = state
            logger.setLevel(level)


def _decimal_defaults() -> dict[str, Any]:
    return {name: getattr(decimal.DefaultContext, name) for name in ("prec", "rounding")}


def _set_decimal_defaults(defaults: dict[str, Any]) -> None:
    for name, value in defaults.items():
        setattr(decimal.DefaultContext, name, value)


def _set_arguments(arguments: list[str]) -> None:
    sys.argv[:] = arguments


def _start_method() -> str | None:
    module = sys.modules.get("multiprocessing")
    return module.get_start_method(allow_none=True) if module else None


def _set_start_method(method: str | None) -> None:
    sys.modules["multiprocessing"].set_start_method(method, force=True)


def _signals() -> list[Any]:
    is_main = threading.current_thread() is threading.main_thread()
    return list(map(signal.getsignal, _SIGNALS)) if is_main else []


def _set_signals(handlers: list[Any]) -> None:
    signal.alarm(0)  # one that is pending was meant for the handler that goes
    for number, handler in zip(_SIGNALS, handlers, strict=False):
        signal.signal(number, handler)


_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], object]]] = [
    (lambda: dict(os.environb), set_environment),
    (_folder, os.chdir),
    (_umask, os.umask),
    (lambda: sys.path.copy(), _set_path),
    (sys.getrecursionlimit, sys.setrecursionlimit),
    (sys.get_int_max_str_digits, sys.set_int_max_str_digits),
    (lambda: (sys.stdin, sys.stdout, sys.stderr), _set_streams),
    (lambda: locale.setlocale(locale.LC_ALL), lambda name: locale.setlocale(locale.LC_ALL, name)),
    (socket.getdefaulttimeout, socket.setdefaulttimeout),
    (lambda: list(warnings.filters), _set_warnings),
    (_logging, _set_logging),
    (_loggers, _set_loggers),
    (_decimal_defaults, _set_decimal_defaults),
    (lambda: sys.argv.copy(), _set_arguments),
    (csv.field_size_limit, csv.field_size_limit),
    (calendar.firstweekday, calendar.setfirstweekday),
    (_start_method, _set_start_method),
    (_signals, _set_signals),
]


def capture() -> State:
    return [get() for get, _ in _SETTINGS]


def switch(current: State, wanted: State) -> None:
    for (_, put), old, new in zip(_SETTINGS, current, wanted, strict=True):
        if old != new:
            try:
                put(new)
            except FileNotFoundError:  # the folder is gone, and no other may stand in for it
                os.chdir("/")
