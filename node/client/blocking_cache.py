"""The operations of a `Cache`, each of which blocks until the cluster has answered."""

import contextlib
import datetime
import functools
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

from ...membership.catalog import Clear
from ...membership.pins import Pin
from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import (
    encode_value,
    encoded_value,
    make_payload,
    value_of,
    version_of,
)
from ...transport.encoding.keys import encode_key
from ...transport.encoding.values import dump_value, snapshot
from ...transport.errors import UnsupportedValueError
from ..operations import Put, Swap
from .connections import Connections
from .reading import CacheReader
from .writing import BulkWriter

_ABSENT: Any = object()

Lifespan = float | datetime.timedelta | None


def _seconds(lifespan: Lifespan) -> float | None:
    if lifespan is None:
        return None
    seconds = lifespan.total_seconds() if isinstance(lifespan, datetime.timedelta) else lifespan
    if not seconds > 0:
        raise ValueError(f"a lifespan is a positive number of seconds, or None; not {lifespan!r}")
    return float(seconds)


def _pairs(entries: Any) -> Iterable[tuple[Any, Any]]:
    """What a dict would take from them."""
    if hasattr(entries, "keys") and not isinstance(entries, Mapping):
        return ((key, entries[key]) for key in entries.keys())  # noqa: SIM118 (it may have no more)
    return entries.items() if hasattr(entries, "items") else entries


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


class BlockingCache(CacheReader, MutableMapping[Any, Any]):
    def __init__(self, gateway: Connections, name: str, segment_count: int) -> None:
        super().__init__(
            name, segment_count, functools.partial(gateway.perform, name, segment_count)
        )
        self.gateway = gateway

    def put(self, key: Any, value: Any, lifespan: Lifespan = None) -> None:
        """With a lifespan, in seconds, the entry removes itself."""
        encoded = encode_key(key)
        self._do(
            encoded, Put(Batch.lasting([encoded], [make_payload(key, value)], _seconds(lifespan)))
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        self.put(key, value)

    def put_all(self, entries: Any, lifespan: Lifespan = None) -> None:
        """From a mapping or from pairs, in batches. An error leaves some of them stored."""
        writer = BulkWriter(self._perform, self._segment_count, Pin())
        if type(entries) is dict:
            writer.put_dict(entries, _seconds(lifespan))
        else:
            writer.put_all(_pairs(entries), _seconds(lifespan))

    def update(self, other: Any = (), /, **more: Any) -> None:
        self.put_all(other)
        self.put_all(more)

    def _swap(
        self, key: bytes, version: int | None, payload: bytes | None, lifespan: Lifespan = None
    ) -> bool:
        return self._do(key, Swap(key, version, payload, _seconds(lifespan))).is_applied

    def put_if_absent(self, key: Any, value: Any, lifespan: Lifespan = None) -> bool:
        return self._swap(encode_key(key), 0, make_payload(key, value), lifespan)

    def replace(self, key: Any, old: Any, new: Any, lifespan: Lifespan = None) -> bool:
        """Store `new` if the entry's value is `== old`, or pickles as it does."""
        return self._swap_if_equal(encode_key(key), old, make_payload(key, new), lifespan)

    def remove(self, key: Any, value: Any = _ABSENT) -> bool:
        """Whether there was an entry to remove; given a value, one that is `==` to it."""
        if value is _ABSENT:
            return self._swap(encode_key(key), None, None)
        return self._swap_if_equal(encode_key(key), value, None, None)

    def _swap_if_equal(
        self, key: bytes, old: Any, payload: bytes | None, lifespan: Lifespan
    ) -> bool:
        # Each further round means that another caller's write succeeded.
        while (current := self._payload(key)) is not None and _holds(current, old):
            if self._swap(key, version_of(current), payload, lifespan):
                return True
        return False

    def __delitem__(self, key: Any) -> None:
        if not self.remove(key):
            raise KeyError(key)

    def pop(self, key: Any, default: Any = _ABSENT) -> Any:
        encoded = encode_key(key)
        while (current := self._payload(encoded)) is not None:
            value = value_of(current)  # first, so that a value unreadable here is not lost
            if self._swap(encoded, version_of(current), None):
                return value
        if default is _ABSENT:
            raise KeyError(key)
        return default

    def popitem(self) -> tuple[Any, Any]:
        missing = object()
        for key in self:
            if (value := self.pop(key, missing)) is not missing:
                return key, value
        raise KeyError("the cache is empty")

    def setdefault(self, key: Any, default: Any = None) -> Any:
        encoded = encode_key(key)
        while (current := self._payload(encoded)) is None:
            if self._swap(encoded, 0, make_payload(key, default)):
                return default
        return value_of(current)

    def clear(self) -> None:
        """Empty the cache, on all nodes at once. This also ends the errors about lost segments."""
        self.gateway.command(Clear(self.name))
