"""The read-only half of a cache, which is all that tasks get."""

from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any

from ...mapreduce.api import several_keys
from ...transport.errors import GridError
from ...transport.keys import encode_key, encode_keys, segment_of, segments_of
from ...transport.records import keys_of, value_of
from ..data.messages import Count, Get, Operation, Scan

_KEYS_PER_REQUEST = 10_000
_KEY_BYTES_PER_REQUEST = 8 << 20
_SEGMENTS_PER_SCAN = 32

_Page = tuple[list[bytes], list[bytes], dict[bytes, float]]
Perform = Callable[[dict[int, Operation]], dict[int, Any]]


class CacheReader(Mapping[Any, Any]):
    def __init__(self, name: str, segments: int, perform: Perform) -> None:
        self.name = name
        self._segments, self._perform = segments, perform

    def __repr__(self) -> str:
        try:
            state = f"{len(self):,} entries"
        except GridError as error:
            state = type(error).__name__
        return f"<{type(self).__name__} {self.name!r}: {state}>"

    def __reduce__(self) -> Any:
        raise TypeError("a cache cannot travel; in a job, use current_task().get_cache(name)")

    def _do(self, encoded_key: bytes, operation: Operation) -> Any:
        segment = segment_of(encoded_key, self._segments)
        return self._perform({segment: operation})[segment]

    def _record(self, encoded_key: bytes) -> bytes | None:
        return self._do(encoded_key, Get([encoded_key]))[0]

    def __getitem__(self, key: Any) -> Any:
        record = self._record(encode_key(key))
        if record is None:
            raise KeyError(key)
        return value_of(record)

    def get(self, key: Any, default: Any = None) -> Any:
        record = self._record(encode_key(key))
        return default if record is None else value_of(record)

    def __contains__(self, key: object) -> bool:
        return self._record(encode_key(key)) is not None

    def __len__(self) -> int:
        counts = self._perform(dict.fromkeys(range(self._segments), Count()))
        return sum(entries for entries, _ in counts.values())

    def get_all(self, keys: Iterable[Any]) -> dict[Any, Any]:
        """The entries of those keys that are present."""
        keys = list(several_keys(keys, "get_all"))
        encoded = encode_keys(keys)
        records = dict(self._records(list(dict.fromkeys(encoded))))
        return {k: value_of(records[e]) for k, e in zip(keys, encoded, strict=True) if e in records}

    def _records(self, encoded: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        step = min(_KEYS_PER_REQUEST, _KEY_BYTES_PER_REQUEST // max(map(len, encoded), default=1))
        for start in range(0, len(encoded), step):
            some = encoded[start : start + step]
            wanted: dict[int, list[bytes]] = {}
            for segment, key in zip(segments_of(some, self._segments), some, strict=True):
                wanted.setdefault(segment, []).append(key)
            while wanted:
                results = self._perform({segment: Get(keys) for segment, keys in wanted.items()})
                for segment, records in results.items():
                    keys = wanted.pop(segment)
                    yield from (pair for pair in zip(keys, records, strict=False) if pair[1])
                    if len(records) < len(keys):
                        wanted[segment] = keys[len(records) :]

    def _pages(self) -> Iterator[_Page]:
        """Keys go by in byte order, so a scan holds no state on a node and survives a failover."""
        for first in range(0, self._segments, _SEGMENTS_PER_SCAN):
            after = dict.fromkeys(
                range(first, min(first + _SEGMENTS_PER_SCAN, self._segments)), b""
            )
            while after:
                results = self._perform({segment: Scan(key) for segment, key in after.items()})
                page: _Page = [], [], {}
                for segment, (keys, stubs, expiries, has_more) in results.items():
                    page[0].extend(keys)
                    page[1].extend(stubs)
                    page[2].update(expiries)
                    if not has_more:
                        del after[segment]
                    elif keys:
                        after[segment] = keys[-1]
                yield page

    def __iter__(self) -> Iterator[Any]:
        for keys, stubs, _ in self._pages():
            yield from keys_of(keys, stubs)

    def _entries(self) -> Iterator[tuple[Any, Any]]:
        for keys, stubs, _ in self._pages():
            originals = dict(zip(keys, keys_of(keys, stubs), strict=True))
            for key, record in self._records(keys):
                yield originals[key], value_of(record)

    def raw_keys(self) -> Iterator[bytes]:
        return (key for keys, _, _ in self._pages() for key in keys)

    def raw_entries(self) -> Iterator[tuple[bytes, bytes, float | None]]:
        """Keys, records and expiries as the nodes hold them. Nothing is unpickled."""
        for keys, _, expiries in self._pages():
            for key, record in self._records(keys):
                yield key, record, expiries.get(key)

    def items(self) -> ItemsView[Any, Any]:
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)


class _Items(ItemsView[Any, Any]):
    _mapping: CacheReader

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return self._mapping._entries()


class _Values(ValuesView[Any]):
    _mapping: CacheReader

    def __iter__(self) -> Iterator[Any]:
        return (value for _, value in self._mapping._entries())
