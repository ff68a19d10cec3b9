"""What the reading operations find in one segment of a cache."""

import heapq
from collections.abc import Collection
from typing import Any

from ...transport.encoding.entry import version_of, without_value, without_versions
from ..replication.messages import Get, Overlap, Scan
from .replica import Bucket

_REPLY_BYTES = 8 << 20
_SCAN_KEYS = 50_000


class Reading:
    """For one request, whose reply stops early once it is long."""

    def __init__(self, hidden: Collection[int]) -> None:
        self._hidden = hidden
        self._reply_bytes = 0

    def get(self, bucket: Bucket, get: Get) -> list[bytes | None]:
        records = []
        for key in get.keys:
            if self._reply_bytes > _REPLY_BYTES:
                break
            record = bucket.entries.get(key)
            if record is None or (self._hidden and version_of(record) in self._hidden):
                records.append(None)
            else:
                records.append(record)
                self._reply_bytes += len(record)
        return records

    def count(self, bucket: Bucket) -> tuple[int, int]:
        return len(without_versions(bucket.entries, self._hidden)), bucket.size

    def scan(self, bucket: Bucket, scan: Scan, now: float) -> tuple[Any, ...]:
        if self._reply_bytes > _REPLY_BYTES:
            return [], [], {}, bool(bucket.entries)
        entries = without_versions(bucket.entries, self._hidden)
        later = [key for key in entries if key > scan.after]
        keys, records = [], []
        for key in heapq.nsmallest(_SCAN_KEYS, later):
            keys.append(key)
            records.append(entries[key] if scan.with_values else without_value(entries[key]))
            self._reply_bytes += len(key) + len(records[-1])
            if self._reply_bytes > _REPLY_BYTES:
                break
        lifespans = {key: bucket.expiries[key] - now for key in keys if key in bucket.expiries}
        return keys, records, lifespans, len(keys) < len(later)

    def compare(self, bucket: Bucket, staged: Bucket) -> Overlap:
        duplicates = bucket.entries.keys() & staged.entries.keys()
        key = stub = None
        if duplicates and not self._reply_bytes:  # one example will do
            key = min(duplicates)
            stub = without_value(staged.entries[key])
            self._reply_bytes += len(key) + len(stub)
        file = min(bucket.files & staged.files, default=None)
        return Overlap(len(bucket.entries), len(duplicates), key, stub, file)
