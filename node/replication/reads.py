"""What the reading operations find in a segment."""

from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import without_value
from ..operations import Counted, Found, Get, Overlap, Page, Scan
from ..storage.segment import Hidden, Segment

_REPLY_BYTES = 8 << 20
_SCAN_KEYS = 50_000


class Reading:
    """For one request, whose reply stops early once it is long."""

    def __init__(self, hidden: Hidden) -> None:
        self._hidden = hidden
        self._reply_bytes = 0

    def get(self, segment: Segment, get: Get) -> Found:
        payloads = []
        for key in get.keys:
            if self._reply_bytes > _REPLY_BYTES:
                break
            payload = segment.get(key, self._hidden)
            payloads.append(payload)
            if payload is not None:
                self._reply_bytes += len(payload)
        return Found(payloads)

    def count(self, segment: Segment) -> Counted:
        return Counted(segment.count(self._hidden), segment.size)

    def scan(self, segment: Segment, scan: Scan, now: float) -> Page:
        if self._reply_bytes > _REPLY_BYTES:
            return Page(Batch(), segment.count() > 0)
        keys = segment.keys_after(scan.after, _SCAN_KEYS + 1, self._hidden)
        batch, taken = segment.read(keys=keys[:_SCAN_KEYS]), 0
        if not scan.with_values:
            batch.payloads = list(map(without_value, batch.payloads))
        for key, payload in zip(batch.keys, batch.payloads, strict=True):
            taken += 1
            self._reply_bytes += len(key) + len(payload)
            if self._reply_bytes > _REPLY_BYTES:
                break
        return Page(batch.slice(slice(taken)).shifted(-now), taken < len(keys))

    def compare(self, segment: Segment, staged: Segment) -> Overlap:
        duplicates = segment.common_keys(staged)
        key = stub = None
        if duplicates and not self._reply_bytes:  # one example will do
            key = min(duplicates)
            stub = without_value(staged.read(keys=[key]).payloads[0])
            self._reply_bytes += len(key) + len(stub)
        file = min(segment.files & staged.files, default=None)
        return Overlap(segment.count(), len(duplicates), key, stub, file)
