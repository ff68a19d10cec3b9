"""`Cache`: a mapping whose entries live on the cluster."""

from __future__ import annotations

import datetime
import functools
import itertools
from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any

from ...membership.catalog import Clear
from ...transport.keys import encode_key, encode_keys, segments_of
from ...transport.records import make_record, value_of, version_of
from ..data.messages import Put, Swap
from .reading import CacheReader

if TYPE_CHECKING:
    from .awaitable import AsyncCache
    from .connections import Connections

_BATCH_ENTRIES = 16_384
_BATCH_BYTES = 4 << 20
_ABSENT: Any = object()

Lifespan = float | datetime.timedelta | None


def _seconds(lifespan: Lifespan) -> float | None:
    if lifespan is None:
        return None
    seconds = lifespan.total_seconds() if isinstance(lifespan, datetime.timedelta) else lifespan
    if not seconds > 0:
        raise ValueError(f"a lifespan is a positive number of seconds, or None; not {lifespan!r}")
    return float(seconds)


class Cache(CacheReader, MutableMapping[Any, Any]):
    """Safe to share among threads. Each operation on one key is atomic."""

    def __init__(self, gateway: Connections, name: str, segments: int, generation: int = 0) -> None:
        super().__init__(
            name, segments, functools.partial(gateway.perform, name, segments, generation)
        )
        self.gateway = gateway

    @functools.cached_property
    def aio(self) -> AsyncCache:
        """The same operations, awaitable."""
        from .awaitable import AsyncCache

        return AsyncCache(self)

    def put(self, key: Any, value: Any, lifespan: Lifespan = None) -> None:
        """With a lifespan, in seconds, the entry removes itself."""
        encoded = encode_key(key)
        self._do(encoded, Put([encoded], [make_record(key, value)], _seconds(lifespan)))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.put(key, value)

    def put_all(self, entries: Any, lifespan: Lifespan = None) -> None:
        """From a mapping or from pairs, in batches. An error leaves the earlier entries stored."""
        lifespan_s = _seconds(lifespan)
        pairs = iter(entries.items() if hasattr(entries, "items") else entries)
        while True:
            keys, records, size = [], [], 0
            for key, value in itertools.islice(pairs, _BATCH_ENTRIES):
                record = make_record(key, value)
                keys.append(key)
                records.append(record)
                size += len(record)
                if size > _BATCH_BYTES:
                    break
            if not keys:
                return
            self.put_records(encode_keys(keys), records, lifespan_s)

    def put_records(
        self, keys: list[bytes], records: list[bytes], lifespan_s: float | None
    ) -> None:
        """Entries that are encoded already."""
        if sum(map(len, keys)) > _BATCH_BYTES:
            half = len(keys) // 2
            self.put_records(keys[:half], records[:half], lifespan_s)
            self.put_records(keys[half:], records[half:], lifespan_s)
            return
        puts: dict[int, Any] = {}
        for segment, key, record in zip(
            segments_of(keys, self._segments), keys, records, strict=True
        ):
            put = puts.get(segment) or puts.setdefault(segment, Put([], [], lifespan_s))
            put.keys.append(key)
            put.records.append(record)
        self._perform(puts)

    def update(self, other: Any = (), /, **more: Any) -> None:
        self.put_all(other)
        self.put_all(more)

    def _swap(
        self, key: bytes, version: int | None, record: bytes | None, lifespan: Lifespan = None
    ) -> bool:
        return self._do(key, Swap(key, version, record, _seconds(lifespan)))

    def put_if_absent(self, key: Any, value: Any, lifespan: Lifespan = None) -> bool:
        return self._swap(encode_key(key), 0, make_record(key, value), lifespan)

    def replace(self, key: Any, old: Any, new: Any, lifespan: Lifespan = None) -> bool:
        """Store `new` if the entry's value is `== old`."""
        return self._swap_if_equal(encode_key(key), old, make_record(key, new), lifespan)

    def remove(self, key: Any, value: Any = _ABSENT) -> bool:
        """Whether there was an entry to remove; given a value, one that is `==` to it."""
        if value is _ABSENT:
            return self._swap(encode_key(key), None, None)
        return self._swap_if_equal(encode_key(key), value, None, None)

    def _swap_if_equal(
        self, key: bytes, old: Any, record: bytes | None, lifespan: Lifespan
    ) -> bool:
        # Each further round means that another caller's write succeeded.
        while (current := self._record(key)) is not None and value_of(current) == old:
            if self._swap(key, version_of(current), record, lifespan):
                return True
        return False

    def __delitem__(self, key: Any) -> None:
        if not self.remove(key):
            raise KeyError(key)

    def pop(self, key: Any, default: Any = _ABSENT) -> Any:
        encoded = encode_key(key)
        while (current := self._record(encoded)) is not None:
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
        while (current := self._record(encoded)) is None:
            if self._swap(encoded, 0, make_record(key, default)):
                return default
        return value_of(current)

    def clear(self) -> None:
        """Empty the cache, on all nodes at once. This also ends the errors about lost segments."""
        self.gateway.command(Clear(self.name))
