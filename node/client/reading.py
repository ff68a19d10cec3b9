"""The read-only half of a cache, which is all that tasks get."""

import time
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any, Protocol, TypeVar

from ...mapreduce.api.functions import several_keys
from ...membership.pins import Pin
from ...transport.encoding.batch import Batch
from ...transport.encoding.block import HASH_END
from ...transport.encoding.bulk import decoded
from ...transport.encoding.entry import keys_of, value_of
from ...transport.encoding.keys import encode_key, encode_keys, keys_by_segment, segment_of
from ...transport.errors import CacheChangedError, GridError
from ..operations import LONG_REPLY_BYTES, CountSegment, Get, Operation, R, Scan
from .recipes import Recipe, read

_KEYS_PER_REQUEST = 10_000
_KEY_BYTES_PER_REQUEST = 8 << 20
_KEYS_PER_SHORT_REPLY = 256
_SEGMENTS_PER_SCAN = 32
_TRIES = 4

T = TypeVar("T")


class Perform(Protocol):
    def __call__(self, operations: Mapping[int, Operation[R]], pin: Pin | None) -> dict[int, R]:
        """On the segments of one cache. It fills in what the pin leaves blank."""
        ...


class CacheReader(Mapping[Any, Any]):
    """Each read of many entries stays with one filling. With a `pin`, all its reads do."""

    def __init__(
        self, name: str, segment_count: int, perform: Perform, pin: Pin | None = None
    ) -> None:
        self.name = name
        self._segment_count, self._perform, self._pin = segment_count, perform, pin

    def pinned(self) -> "CacheReader":
        """A reader that stays with the filling that its first read finds."""
        return CacheReader(self.name, self._segment_count, self._perform, self._pin or Pin())

    def _in_one_filling(self, read: Callable[[Pin], T]) -> T:
        """For a read that has shown nothing before it ends, and so may begin again."""
        pin = self._pin or Pin()
        for _ in range(0 if self._pin else _TRIES - 1):
            try:
                return read(pin)
            except CacheChangedError:
                pin = Pin(pin.lineage)
        return read(pin)

    def __repr__(self) -> str:
        try:
            state = f"{len(self):,} entries"
        except GridError as error:
            state = type(error).__name__
        return f"<{type(self).__name__} {self.name!r}: {state}>"

    def __reduce__(self) -> Any:
        raise TypeError("a cache cannot travel; in a job, use current_task().get_cache(name)")

    def _do(self, encoded_key: bytes, operation: Operation[R]) -> R:
        segment = segment_of(encoded_key, self._segment_count)
        return self._perform({segment: operation}, self._pin)[segment]

    def _follow(self, encoded_key: bytes, recipe: Recipe[T]) -> T:
        result = None
        while True:
            try:
                step = recipe.send(result)
            except StopIteration as end:
                return end.value
            result = (
                self._do(encoded_key, step) if isinstance(step, Operation) else time.sleep(step)
            )

    def _payload(self, encoded_key: bytes) -> bytes | None:
        return self._follow(encoded_key, read(encoded_key))

    def __getitem__(self, key: Any) -> Any:
        payload = self._payload(encode_key(key))
        if payload is None:
            raise KeyError(key)
        return value_of(payload)

    def get(self, key: Any, default: Any = None) -> Any:
        payload = self._payload(encode_key(key))
        return default if payload is None else value_of(payload)

    def __contains__(self, key: object) -> bool:
        return self._payload(encode_key(key)) is not None

    def __len__(self) -> int:
        operations = dict.fromkeys(range(self._segment_count), CountSegment())
        counts = self._in_one_filling(lambda pin: self._perform(operations, pin))
        return sum(counted.entries for counted in counts.values())

    def rough_size(self) -> int:
        """In bytes. It may be too high."""
        operations = dict.fromkeys(range(self._segment_count), CountSegment(is_exact=False))
        return sum(counted.size for counted in self._perform(operations, None).values())

    def get_all(self, keys: Iterable[Any]) -> dict[Any, Any]:
        """The entries of those keys that are present."""
        keys = list(several_keys(keys, "get_all"))
        encoded = encode_keys(keys)
        distinct = list(dict.fromkeys(encoded))
        payloads = self._in_one_filling(lambda pin: dict(self._payloads(distinct, pin)))
        return {
            k: value_of(payloads[e]) for k, e in zip(keys, encoded, strict=True) if e in payloads
        }

    def _payloads(self, encoded: list[bytes], pin: Pin) -> Iterator[tuple[bytes, bytes]]:
        step = min(_KEYS_PER_REQUEST, _KEY_BYTES_PER_REQUEST // max(map(len, encoded), default=1))
        for start in range(0, len(encoded), step):
            wanted = keys_by_segment(encoded[start : start + step], self._segment_count)
            room = LONG_REPLY_BYTES if len(encoded) > _KEYS_PER_SHORT_REPLY else 0
            while wanted:
                gets = {segment: Get(keys, room) for segment, keys in wanted.items()}
                for segment, found in self._perform(gets, pin).items():
                    keys = wanted.pop(segment)
                    for key, payload in zip(keys, found.payloads, strict=False):
                        if payload is not None:
                            yield key, payload
                    if unanswered := keys[len(found.payloads) :]:
                        wanted[segment] = unanswered
                        room = max(room, LONG_REPLY_BYTES, found.next_bytes * 9 // 8)

    def _pages(self, with_values: bool) -> Iterator[Batch]:
        """With expiries in Unix time."""
        # Keys go by in the order of their hashes, so a scan holds no state on a node.
        pin = self._pin or Pin()
        for first in range(0, self._segment_count, _SEGMENTS_PER_SCAN):
            segments = range(self._segment_count)[first : first + _SEGMENTS_PER_SCAN]
            scans = dict.fromkeys(segments, Scan(0, with_values))
            while scans:
                pages, now = self._perform(scans, pin), time.time()
                for segment, page in pages.items():
                    if page.next_hash == HASH_END:
                        del scans[segment]
                    else:
                        scans[segment] = Scan(page.next_hash, with_values)
                    if page.batch:
                        yield page.batch.shifted(now)

    def batches(self) -> Iterator[Batch]:
        """All entries, loose, and with expiries in Unix time. Nothing is unpickled."""
        return (page.unpacked() for page in self._pages(with_values=True))

    def __iter__(self) -> Iterator[Any]:
        return (key for key, _ in self._entries(with_values=False))

    def _entries(self, with_values: bool = True) -> Iterator[tuple[Any, Any]]:
        for page in self._pages(with_values):
            for some in decoded(page):
                if isinstance(some, Batch):
                    keys = keys_of(some.keys, some.payloads)
                    yield from zip(keys, map(value_of, some.payloads), strict=True)
                else:
                    yield from zip(some.keys, some.values, strict=True)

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

    def __contains__(self, value: object) -> bool:
        return any(each == value for each in self)
