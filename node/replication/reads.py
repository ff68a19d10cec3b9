"""What the reading operations find in a segment."""

from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import without_value
from ...transport.encoding.pages import page_of, without_values
from .. import operations
from ..operations import Counted, CountSegment, Found, Get, Overlap, Page, Scan
from ..storage.recency import weights_of
from ..storage.segment import Hidden, Segment

_KEYS_PER_GET = 4096


class Reading:
    """For one request, whose reply stops early once it is long."""

    def __init__(self, hidden: Hidden) -> None:
        self._hidden = hidden
        self._reply_bytes = 0

    def get(self, segment: Segment, get: Get) -> Found:
        payloads, room = [], max(get.reply_bytes, operations.SHORT_REPLY_BYTES)
        for key in get.keys[:_KEYS_PER_GET]:
            payload = segment.get(key, self._hidden)
            if payload is not None:
                if self._reply_bytes + len(payload) > room:
                    return Found(payloads, len(payload))
                self._reply_bytes += len(payload)
            payloads.append(payload)
        return Found(payloads)

    def count(self, segment: Segment, count: CountSegment) -> Counted:
        entries = segment.count(self._hidden) if count.is_exact else segment.most_entries
        return Counted(entries, segment.size)

    def scan(
        self, segment: Segment, scan: Scan, now: float, keys: list[bytes] | None = None
    ) -> Page:
        if self._reply_bytes > operations.LONG_REPLY_BYTES // 2:
            return Page(Batch(), scan.from_hash)
        entries = segment.read(self._hidden, keys)
        page, next_hash = page_of(entries, scan.from_hash, operations.LONG_REPLY_BYTES)
        if not scan.with_values:
            page = without_values(page)
        self._reply_bytes += page.size
        return Page(page.shifted(-now), next_hash)

    def weigh(self, segment: Segment, staged: Segment, overwrites: bool) -> Counted:
        old, new = (weights_of(each.read(), is_in_bytes=True) for each in (segment, staged))
        weights = old | new if overwrites else new | old
        return Counted(len(weights), sum(weights.values()))

    def compare(self, segment: Segment, staged: Segment) -> Overlap:
        duplicates = segment.common_keys(staged)
        key = stub = None
        if duplicates and not self._reply_bytes:  # one example will do
            key = min(duplicates)
            stub = without_value(staged.read(keys=[key]).payloads[0])
            self._reply_bytes += len(key) + len(stub)
        file = min(segment.files & staged.files, default=None)
        return Overlap(segment.count(), len(duplicates), key, stub, file)
