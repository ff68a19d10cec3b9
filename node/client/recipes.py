"""The operations on one key, each as the steps that a blocking or an awaiting caller takes.

A recipe yields an operation on the key's segment, and is sent its result; or seconds to wait.
"""

import contextlib
import copy
import datetime
import math
import numbers
import random
import threading
import time
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from ...transport.encoding.entry import (
    encode_value,
    encoded_value,
    make_payload,
    value_of,
    version_of,
)
from ...transport.encoding.numbers import Number, decode_number
from ...transport.encoding.values import dump_value, snapshot
from ...transport.errors import UnavailableError, UnsupportedValueError
from ..operations import Get, Increment, Operation, Swap

T = TypeVar("T")
Recipe = Generator[Operation[Any] | float, Any, T]
Lifespan = float | datetime.timedelta | None

ABSENT: Any = object()
_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S = 0.0005, 0.05
_LEAST_TRIES, _LEAST_PATIENCE_S = 100, 60.0  # `compute` gives up once both are past
_jitter = random.SystemRandom()  # so as not to draw from a generator that the user has seeded


def seconds(lifespan: Lifespan) -> float | None:
    if lifespan is None:
        return None
    if not (length := _as_seconds(lifespan, "lifespan")) > 0:
        raise ValueError(f"a lifespan is a positive number of seconds, or None; not {lifespan!r}")
    return length


def timeout_seconds(timeout: Lifespan) -> float | None:
    """None for one that never comes."""
    if timeout is None:
        return None
    if math.isnan(length := _as_seconds(timeout, "timeout")):
        raise ValueError("a timeout is a number of seconds, or None; not NaN")
    return length if length < threading.TIMEOUT_MAX else None


def _as_seconds(given: Any, what: str) -> float:
    if isinstance(given, datetime.timedelta):
        return given.total_seconds()
    if not hasattr(given, "__float__"):
        raise TypeError(f"a {what} is a number of seconds, or a timedelta; not {given!r:.80}")
    try:
        return float(given)
    except OverflowError:
        return math.inf if given > 0 else -math.inf


def read(encoded: bytes) -> Recipe[bytes | None]:
    """Its payload."""
    found = yield Get([encoded])
    while not found.payloads:  # with some room to spare, in case the value is growing
        found = yield Get([encoded], found.next_bytes * 9 // 8)
    return found.payloads[0]


def put_if_absent(encoded: bytes, key: Any, value: Any, lifespan: Lifespan) -> Recipe[bool]:
    return (yield Swap(encoded, 0, make_payload(key, value), seconds(lifespan))).is_applied


def replace(encoded: bytes, key: Any, old: Any, new: Any, lifespan: Lifespan) -> Recipe[bool]:
    return _swap_if_equal(encoded, old, make_payload(key, new), seconds(lifespan))


def remove(encoded: bytes, value: Any) -> Recipe[bool]:
    if value is ABSENT:
        return (yield Swap(encoded, None, None)).is_applied
    return (yield from _swap_if_equal(encoded, value, None, None))


def _swap_if_equal(
    encoded: bytes, old: Any, payload: bytes | None, lifespan_s: float | None
) -> Recipe[bool]:
    # Each further round means that another caller's write succeeded.
    while (current := (yield from read(encoded))) is not None and _holds(current, old):
        if (yield Swap(encoded, version_of(current), payload, lifespan_s)).is_applied:
            return True
    return False


def _holds(payload: bytes, expected: Any) -> bool:
    """`==` alone would never match NaN, an array, or an object that has no `__eq__`."""
    stored = value_of(payload)
    with contextlib.suppress(Exception):  # arrays and tables each refuse in their own way
        if stored == expected:
            return True
    try:
        # A copy may pickle differently from its original, but not from another copy.
        is_same = encode_value(expected) == encoded_value(payload)
        return is_same or dump_value(stored) in map(dump_value, (expected, snapshot(expected)))
    except UnsupportedValueError:
        return False


def pop(encoded: bytes, key: Any, default: Any) -> Recipe[Any]:
    while (current := (yield from read(encoded))) is not None:
        value = value_of(current)  # first, so that a value unreadable here is not lost
        if (yield Swap(encoded, version_of(current), None)).is_applied:
            return value
    if default is ABSENT:
        raise KeyError(key)
    return default


def setdefault(encoded: bytes, key: Any, default: Any) -> Recipe[Any]:
    while (current := (yield from read(encoded))) is None:
        if (yield from put_if_absent(encoded, key, default, None)):
            return default
    return value_of(current)


def _plain_number(by: Any) -> Number:
    if type(by) is int or type(by) is float:
        return by
    if isinstance(by, numbers.Integral) and not isinstance(by, bool):  # such as numpy's
        return int(by)
    if isinstance(by, numbers.Real) and not isinstance(by, numbers.Rational):
        return float(by)
    raise UnsupportedValueError(f"increment adds an int or a float, not a {type(by).__name__}")


def increment(encoded: bytes, key: Any, by: Number, lifespan: Lifespan) -> Recipe[Number]:
    written = yield Increment(encoded, make_payload(key, _plain_number(by)), seconds(lifespan))
    if not written.is_applied or (total := decode_number(written.value)) is None:
        raise UnsupportedValueError(
            f"cannot increment {key!r:.80}: its value is not a plain int or float, "
            "or the sum would not fit one; use compute"
        )
    return total


def compute(encoded: bytes, key: Any, function: Callable[[Any], T], default: Any) -> Recipe[T]:
    deadline, tries, backoff_s = time.monotonic() + _LEAST_PATIENCE_S, 0, _FIRST_BACKOFF_S
    while tries < _LEAST_TRIES or time.monotonic() < deadline:
        if (current := (yield from read(encoded))) is not None:
            new, version = function(value_of(current)), version_of(current)
        else:  # the function may change it in place, and run again; a bare object is only a mark
            new = function(default if type(default) is object else copy.deepcopy(default))
            version = 0
        if (yield Swap(encoded, version, make_payload(key, new), keeps_lifespan=True)).is_applied:
            return new
        yield _jitter.uniform(0, backoff_s)
        tries, backoff_s = tries + 1, min(2 * backoff_s, _LONGEST_BACKOFF_S)
    raise UnavailableError(
        f"compute has changed nothing: {key!r:.80} was written anew each time that its function ran"
    )
