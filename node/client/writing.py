"""Many entries into a cache, in batches."""

import itertools
from collections.abc import Iterable
from typing import Any

from ...membership.pins import Pin
from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import make_payload
from ...transport.encoding.keys import encode_keys, keys_by_segment
from ..operations import Put
from .reading import Perform

_BATCH_ENTRIES = 16_384
_BATCH_BYTES = 4 << 20


class BulkWriter:
    """The pin keeps later batches from going to a cluster that has lost the earlier ones."""

    def __init__(self, perform: Perform, segment_count: int, pin: Pin, version: int = 0) -> None:
        self.version = version
        self._perform, self._segment_count, self._pin = perform, segment_count, pin

    def put_all(self, entries: Iterable[tuple[Any, Any]], lifespan_s: float | None) -> None:
        pairs, version = iter(entries), self.version
        while True:
            keys, payloads, size = [], [], 0
            for key, value in itertools.islice(pairs, _BATCH_ENTRIES):
                payload = make_payload(key, value, version)
                keys.append(key)
                payloads.append(payload)
                size += len(payload)
                if size > _BATCH_BYTES:
                    break
            if not keys:
                return
            self.put_batch(Batch.lasting(encode_keys(keys), payloads, lifespan_s))

    def put_batch(self, batch: Batch) -> None:
        # Twice the usual size: only long keys should make it take more than one request.
        for some in batch.split(2 * _BATCH_BYTES):
            puts = {
                segment: Put(part) for segment, part in some.by_segment(self._segment_count).items()
            }
            self._perform(puts, self._pin)

    def note_files(self, files: list[bytes]) -> None:
        for start in range(0, len(files), _BATCH_ENTRIES):
            groups = keys_by_segment(files[start : start + _BATCH_ENTRIES], self._segment_count)
            puts = {segment: Put(Batch(), some) for segment, some in groups.items()}
            self._perform(puts, self._pin)
