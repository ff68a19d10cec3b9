"""The entries of one cache in one slot. Nothing outside this folder knows how they are held.

Most are in blocks. Over those lie the loose ones: recent writes, which upkeep packs into blocks,
and the entries that are large or expire, which stay loose. A loose key is alive in no block.
"""

import itertools
from collections.abc import Collection, Iterable, Sequence

from ...transport.encoding import block
from ...transport.encoding.batch import Batch
from ...transport.encoding.block import Columns, Rows, hashes_of
from ...transport.encoding.entry import contents_of, version_of, without_versions
from .blocks import Blocks, Work
from .expiries import Expiries

# What Python spends on a loose entry beyond its bytes: two objects and a place in a dict.
LOOSE_OVERHEAD_BYTES = 130
_LEAST_TO_PACK, _ROWS_PER_RECENT_WRITE = 128, 16

Hidden = Collection[int]  # a read passes over the payloads of these versions


class Segment:
    __slots__ = (
        *("_blocks", "_expiries", "_files", "_loose", "_loose_bytes"),
        *("_packable", "_upkeep"),
    )

    def __init__(self) -> None:
        self._loose: dict[bytes, bytes] = {}
        self._loose_bytes = 0  # with those of the files
        self._packable = 0  # at most so many of the loose entries could go into a block
        self._blocks, self._expiries = Blocks(), Expiries()
        self._files: set[bytes] = set()
        self._upkeep: Work | None = None

    @property
    def size(self) -> int:
        """In bytes. It leaves out dead rows, which upkeep holds to an eighth of it."""
        return self._loose_bytes + self._blocks.size + self._expiries.size

    @property
    def files(self) -> frozenset[bytes]:
        """Of the files that were loaded into the cache, those whose names hash to here."""
        return frozenset(self._files)

    @property
    def is_resolved(self) -> bool:
        """If not, its size may count some keys twice, and to count them takes work."""
        return self._blocks.is_resolved

    @property
    def most_entries(self) -> int:
        """Exact if it is resolved, and zero only if it is empty."""
        return len(self._loose) + self._blocks.rows

    @property
    def loose_entries(self) -> int:
        return len(self._loose)

    def search_units(self, keys: int) -> int:
        """The work of reading or writing so many keys."""
        return keys + min(keys * len(self._blocks), len(self._blocks) + self._blocks.rows // 16)

    # Reading

    def count(self, hidden: Hidden = ()) -> int:
        if self.is_resolved and not hidden:
            return self.most_entries
        batch = self.read(hidden)
        if batch.is_resolved:
            return len(batch)
        return len(batch.keys) + sum(rows.living for rows in batch.open_blocks())

    def get(self, key: bytes, hidden: Hidden = ()) -> bytes | None:
        payload = self._loose.get(key)
        if payload is None and self._blocks.rows:
            payload = self._blocks.get(key)
        if payload is not None and hidden and version_of(payload) in hidden:
            return None
        return payload

    def read(self, hidden: Hidden = (), keys: Iterable[bytes] | None = None) -> Batch:
        """All entries, or those of these keys. Later changes do not show in it."""
        if keys is None:
            entries, blocks = without_versions(self._loose, hidden), self._blocks.visible(hidden)
        else:
            entries, blocks = {key: p for key in keys if (p := self.get(key, hidden))}, ()
        expiries = self._expiries.of(entries)
        return Batch(list(entries), list(entries.values()), expiries, blocks, self.is_resolved)

    def common_keys(self, other: "Segment") -> set[bytes]:
        smaller, larger = sorted((self, other), key=lambda segment: segment.most_entries)
        keys = set(itertools.chain(smaller._loose, *smaller._blocks.keys()))
        return (keys & larger._loose.keys()) | larger._blocks.keys_among(keys)

    # Writing

    def put(self, batch: Batch) -> None:
        if batch.blocks:
            if self._loose:
                for each in batch.blocks:
                    self._remove_loose(self._loose.keys() & Rows(each).keys())
            self._blocks.add(batch.blocks, batch.is_resolved and not self._blocks.rows)
        loose, size, new_keys = self._loose, self._loose_bytes, []
        for key, payload in zip(batch.keys, batch.payloads, strict=True):
            old = loose.get(key)
            loose[key] = payload
            if old is None:
                size += len(key) + len(payload) + LOOSE_OVERHEAD_BYTES
                new_keys.append(key)
            else:
                size += len(payload) - len(old)
        self._loose_bytes = size
        if new_keys and self._blocks.rows:
            self._blocks.remove(new_keys)
        if batch.expiries:
            self._expiries.set(batch.keys, batch.expiries)
        else:
            self._packable += len(new_keys)
            if self._expiries:
                self._expiries.forget(batch.keys)

    def remove(self, keys: Sequence[bytes]) -> None:
        if self._blocks.rows and (packed := [key for key in keys if key not in self._loose]):
            self._blocks.remove(packed)
        self._remove_loose(keys)

    def _remove_loose(self, keys: Collection[bytes]) -> None:
        for key in keys:
            payload = self._loose.pop(key, None)
            if payload is not None:
                self._loose_bytes -= len(key) + len(payload) + LOOSE_OVERHEAD_BYTES
        if self._expiries:
            self._expiries.forget(keys)
        if not self._loose:
            self._loose = {}  # a dict keeps its room

    def note_files(self, files: Collection[bytes]) -> None:
        new = set(files) - self._files
        self._files |= new
        self._loose_bytes += sum(map(len, new)) + len(new) * LOOSE_OVERHEAD_BYTES

    def take_in(self, other: "Segment", overwrites: bool) -> None:
        batch = other.read()
        self.note_files(other._files)
        if overwrites:
            self.put(batch)
            return
        self.put(batch.loose.take(n for n, key in enumerate(batch.keys) if self.get(key) is None))
        if batch.blocks:
            self._blocks.add(batch.blocks, is_resolved=False, is_below=True)
            self._blocks.remove(self._loose.keys())
            self._upkeep = None

    # Expiry. An entry stays until it is removed.

    def has_expired_entries(self, now: float) -> bool:
        return self._expiries.is_any_due(now)

    def take_expired(self, now: float, limit: int) -> list[bytes]:
        """About so many at most, and each only once."""
        return self._expiries.take_due(now, limit)

    def expired_among(self, keys: Iterable[bytes], now: float) -> list[bytes]:
        return self._expiries.due_among(keys, now)

    # Upkeep

    def wants_upkeep(self) -> bool:
        if self._upkeep is not None or self._wants_packing:
            return True
        return self._blocks.may_be_much_replaced or self._blocks.wants_compaction

    @property
    def _wants_packing(self) -> bool:
        return self._packable > max(_LEAST_TO_PACK, self._blocks.rows // _ROWS_PER_RECENT_WRITE)

    def keep_up(self) -> int:
        """One step. Returns its units of work, and zero when a round of upkeep has ended."""
        if self._upkeep is None:
            self._upkeep = self._round_of_upkeep()
        units = next(self._upkeep, 0)
        if not units:
            self._upkeep = None
        return units

    def _round_of_upkeep(self) -> Work:
        if not self.is_resolved:
            yield from self._blocks.resolve()
        if self._wants_packing:
            yield from self._pack()
        if self._blocks.wants_compaction:
            yield from self._blocks.compact()

    def _pack(self) -> Work:
        self._packable, candidates = 0, list(self._loose)
        while candidates:
            keys, payloads, size, looked_at = [], [], 0, 0
            while candidates and looked_at < block.MAX_ROWS and size < block.MAX_BYTES:
                key, looked_at = candidates.pop(), looked_at + 1
                payload = self._loose.get(key)
                is_small = payload is not None and len(key) + len(payload) <= block.MAX_ENTRY_BYTES
                if payload is not None and is_small and key not in self._expiries:
                    keys.append(key)
                    payloads.append(payload)
                    size += len(key) + len(payload)
            if keys:
                versions = list(map(version_of, payloads))
                columns = Columns(hashes_of(keys), keys, contents_of(payloads), versions)
                self._remove_loose(keys)
                self._blocks.add([block.pack(columns)], is_resolved=True)
            yield looked_at + len(keys)
