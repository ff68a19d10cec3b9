"""Many entries into a cache, in batches."""

import itertools
from collections.abc import Iterable
from typing import Any

from ...membership.pins import Pin
from ...transport.encoding.entry import make_record
from ...transport.encoding.keys import encode_keys, segment_of, segments_of
from ..replication.messages import NoteFiles, Put
from .reading import Perform

_BATCH_ENTRIES = 16_384
_BATCH_BYTES = 4 << 20


class BulkWriter:
    """The pin keeps later batches from going to a cluster that has lost the earlier ones."""

    def __init__(self, perform: Perform, segments: int, pin: Pin, version: int = 0) -> None:
        self.version = version
        self._perform, self._segments, self._pin = perform, segments, pin

    def put_all(self, entries: Iterable[tuple[Any, Any]], lifespan_s: float | None) -> None:
        pairs, version = iter(entries), self.version
        while True:
            keys, records, size = [], [], 0
            for key, value in itertools.islice(pairs, _BATCH_ENTRIES):
                record = make_record(key, value, version)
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
        self._perform(puts, self._pin)

    def note_files(self, files: list[bytes]) -> None:
        for start in range(0, len(files), _BATCH_ENTRIES):
            notes: dict[int, Any] = {}
            for file in files[start : start + _BATCH_ENTRIES]:
                notes.setdefault(segment_of(file, self._segments), NoteFiles([])).files.append(file)
            self._perform(notes, self._pin)
