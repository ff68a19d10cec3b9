"""Many entries into a cache, in blocks."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Any

from ...membership.pins import Pin
from ...transport.encoding import bulk
from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import (
    all_with_version,
    contents_of,
    make_content,
    make_contents,
    new_version,
)
from ...transport.encoding.gathering import Gathering
from ...transport.encoding.keys import encode_key, encode_keys, keys_by_segment
from ..operations import Put
from .reading import Perform

# Every segment gets a block of what is gathered, so the more, the larger the blocks.
_GATHERED_ENTRIES, _GATHERED_BYTES = 1 << 17, 16 << 20
_REQUEST_ENTRIES, _REQUEST_BYTES = 8192, 2 << 20  # the entries are the loose ones
_STRIDE_ENTRIES, _STRIDE_BYTES = 1024, 1 << 20


class BulkWriter:
    """The pin keeps later requests from going to a cluster that has lost the earlier ones."""

    def __init__(self, perform: Perform, segment_count: int, pin: Pin, version: int = 0) -> None:
        """The entries of a fill have its version."""
        self.version = version
        self._perform, self._segment_count, self._pin = perform, segment_count, pin
        self._gathering, self._expiring = Gathering(), Batch()  # what expires stays loose
        self._bytes = 0

    def put_dict(self, entries: dict[Any, Any], lifespan_s: float | None) -> None:
        """Quicker than `put_all`, as nothing changes its values while they are read."""
        keys, values, stride = iter(entries), iter(entries.values()), 1
        while some := list(itertools.islice(keys, stride)):
            contents = make_contents(some, list(itertools.islice(values, stride)))
            size = self._add(encode_keys(some), contents, lifespan_s)
            stride = max(1, min(8 * stride, _STRIDE_ENTRIES, stride * _STRIDE_BYTES // size))
        self._flush(lifespan_s)

    def put_all(self, entries: Iterable[tuple[Any, Any]], lifespan_s: float | None) -> None:
        pairs = iter(entries)
        while True:
            keys, contents, size = [], [], 0
            # Each at once: a generator may yield one object again and again.
            for key, value in itertools.islice(pairs, _STRIDE_ENTRIES):
                keys.append(encode_key(key))
                contents.append(make_content(key, value))
                size += len(contents[-1])
                if size > _STRIDE_BYTES:
                    break
            if not keys:
                break
            self._add(keys, contents, lifespan_s)
        self._flush(lifespan_s)

    def put_dumped(self, batches: Iterable[Batch]) -> int:
        """Loose entries, with expiries in Unix time. Returns how many had not yet expired."""
        count = 0
        for batch in _gathered(batches):
            if batch and not batch.expiries:
                self._add(batch.keys, contents_of(batch.payloads), None)
            else:
                self._flush(None)  # so that of two entries with one key, the later counts
                batch = batch.shifted(-time.time())
                seconds_left = enumerate(batch.expiries or ())
                batch = batch.take(n for n, left in seconds_left if left is None or left > 0)
                self._send(batch.by_segment(self._segment_count))
            count += len(batch)
        self._flush(None)
        return count

    def _add(self, keys: list[bytes], contents: list[bytes], lifespan_s: float | None) -> int:
        """Returns their size."""
        if lifespan_s is not None:
            payloads = all_with_version(contents, self.version or new_version())
            self._expiring.keys += keys
            self._expiring.payloads += payloads
            size = Batch(keys, payloads).size
        else:
            size = self._gathering.add(keys, contents)
        self._bytes += size
        count = len(self._gathering) + len(self._expiring)
        if count >= _GATHERED_ENTRIES or self._bytes >= _GATHERED_BYTES:
            self._flush(lifespan_s)
        return size

    def _flush(self, lifespan_s: float | None) -> None:
        expiring, self._expiring, self._bytes = self._expiring, Batch(), 0
        self._send(self._gathering.take(self.version or new_version(), self._segment_count))
        lasting = Batch.lasting(expiring.keys, expiring.payloads, lifespan_s)
        self._send(lasting.by_segment(self._segment_count))

    def _send(self, batches: dict[int, Batch]) -> None:
        for some in bulk.in_messages(batches, _REQUEST_BYTES):
            self._perform({segment: Put(batch) for segment, batch in some.items()}, self._pin)

    def note_files(self, files: list[bytes]) -> None:
        for start in range(0, len(files), _REQUEST_ENTRIES):
            groups = keys_by_segment(files[start : start + _REQUEST_ENTRIES], self._segment_count)
            puts = {segment: Put(Batch(), some) for segment, some in groups.items()}
            self._perform(puts, self._pin)


def _gathered(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Each about a request's worth."""
    keys, payloads, expiries, size = [], [], [], 0
    for batch in batches:
        keys += batch.keys
        payloads += batch.payloads
        expiries += batch.expiries or [None] * len(batch)
        size += batch.size
        if len(keys) >= _REQUEST_ENTRIES or size >= _REQUEST_BYTES:
            yield Batch(keys, payloads, expiries if any(expiries) else None)
            keys, payloads, expiries, size = [], [], [], 0
    yield Batch(keys, payloads, expiries if any(expiries) else None)
