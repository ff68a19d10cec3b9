"""The entries of one cache in one slot. Nothing outside this folder knows how they are held.

Most are in blocks. Over those lie the loose ones: recent writes, which upkeep packs into blocks,
and the entries that are large or expire, which stay loose. A loose key is alive in no block.
With a disk, upkeep *shelves* those two kinds in blocks apart. Readers still get them loose.
"""

import itertools
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from ...transport.encoding import block
from ...transport.encoding.batch import Batch
from ...transport.encoding.block import Block, Columns, Rows, hashes_of
from ...transport.encoding.entry import contents_of, version_of, without_versions
from .blocks import BLOCK_OVERHEAD_BYTES, OWN_BLOCK_BYTES, Blocks, Opener, Work
from .expiries import Expiries

# What Python spends on a loose entry beyond its bytes: two objects and a place in a dict.
LOOSE_OVERHEAD_BYTES = 130
_LEAST_TO_PACK, _ROWS_PER_RECENT_WRITE = 128, 16
_BYTES_WORTH_SHELVING = 256 << 10
_SHELVED_KEY_BYTES = 100  # for one that expires, as its expiry keeps it in memory
_UNITS_PER_SHELVED_EXPIRY = 8  # its row must be found

Hidden = Collection[int]  # a read passes over the payloads of these versions


class Image(NamedTuple):
    """A segment as it is laid out."""

    loose: Batch
    files: list[bytes]
    blocks: list[Rows]
    shelved: list[Rows]
    shelved_expiries: dict[bytes, float]


class Frozen(NamedTuple):
    """A segment's entries as they were, without their expiries. No block is copied."""

    loose: Batch
    blocks: list[tuple[Rows, bytes | None]]  # each with the rows that were alive
    is_resolved: bool
    without: Set[bytes]  # keys that do not count
    size: int

    def read(self) -> Batch:
        blocks = tuple(Block(rows.data, alive) for rows, alive in self.blocks)
        batch = Batch(self.loose.keys, self.loose.payloads, None, blocks, self.is_resolved)
        if not self.without:
            return batch
        batch = batch.unpacked()
        return batch.take(n for n, key in enumerate(batch.keys) if key not in self.without)


class Segment:
    __slots__ = (
        *("_blocks", "_expiries", "_files", "_loose", "_loose_bytes"),
        *("_is_on_disk", "_packable", "_shelved", "_upkeep"),
    )

    def __init__(self, opener: Opener | None = None) -> None:
        self._loose: dict[bytes, bytes] = {}
        self._loose_bytes = 0  # with those of the files
        self._packable = 0  # at most so many of the loose entries could go into a block
        self._blocks, self._shelved = Blocks(opener or Rows), Blocks(opener or Rows)
        self._expiries, self._is_on_disk = Expiries(), opener is not None
        self._files: set[bytes] = set()
        self._upkeep: Work | None = None

    @property
    def size(self) -> int:
        """In bytes. It leaves out dead rows, which upkeep holds to an eighth of it."""
        return self._loose_bytes + self._blocks.size + self._shelved.size + self._expiries.size

    @property
    def loose_bytes(self) -> int:
        return self._loose_bytes

    @property
    def index_bytes(self) -> int:
        """What stays in memory of the entries that are on disk."""
        blocks = 2 * BLOCK_OVERHEAD_BYTES * (len(self._blocks) + len(self._shelved))
        keys = _SHELVED_KEY_BYTES * min(len(self._expiries), self._shelved.rows)
        return blocks + keys + self._expiries.size + self._blocks.dead_marks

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
        return len(self._loose) + self._blocks.rows + self._shelved.rows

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
        if payload is None and self._shelved.rows:
            payload = self._shelved.get(key)
        if payload is not None and hidden and version_of(payload) in hidden:
            return None
        return payload

    def read(self, hidden: Hidden = (), keys: Iterable[bytes] | None = None) -> Batch:
        """All entries, or those of these keys. Later changes do not show in it."""
        if keys is None:
            entries, blocks = without_versions(self._loose, hidden), self._blocks.visible(hidden)
            if self._shelved.rows:
                shelved = Batch(blocks=self._shelved.visible(hidden)).unpacked()
                entries = entries | dict(zip(shelved.keys, shelved.payloads, strict=True))
        else:
            entries, blocks = {key: p for key in keys if (p := self.get(key, hidden))}, ()
        expiries = self._expiries.of(entries)
        return Batch(list(entries), list(entries.values()), expiries, blocks, self.is_resolved)

    def common_keys(self, other: "Segment") -> set[bytes]:
        smaller, larger = sorted((self, other), key=lambda segment: segment.most_entries)
        packed = *smaller._blocks.keys(), *smaller._shelved.keys()
        keys = set(itertools.chain(smaller._loose, *packed))
        found = larger._blocks.keys_among(keys) | larger._shelved.keys_among(keys)
        return (keys & larger._loose.keys()) | found

    def parts(self, limit_bytes: int) -> Iterator[Batch]:
        """As it is now, to be written in this order. A block is read only when its turn comes."""
        image, is_resolved = self.image(), self.is_resolved
        blocks, shelved = (
            [(rows, rows.alive) for rows in each if rows.living]
            for each in (image.blocks, image.shelved)
        )

        def in_order() -> Iterator[Batch]:
            for some in _in_groups(blocks, limit_bytes):
                yield Batch(blocks=some, is_resolved=is_resolved)
            for some in _in_groups(shelved, limit_bytes):
                batch = Batch(blocks=some).unpacked()
                if image.shelved_expiries:
                    batch.expiries = list(map(image.shelved_expiries.get, batch.keys))
                yield from batch.split(limit_bytes)
            yield from image.loose.split(limit_bytes) if image.loose else ()

        return in_order()

    def frozen(self, without: Set[bytes] = frozenset()) -> Frozen:
        loose = Batch(list(self._loose), list(self._loose.values()))
        blocks = [(rows, rows.alive) for rows in self.all_blocks() if rows.living]
        return Frozen(loose, blocks, self.is_resolved, without, self.size)

    def all_blocks(self) -> list[Rows]:
        return [*self._blocks, *self._shelved]

    def image(self) -> Image:
        keys, expiries = list(self._loose), self._expiries
        loose = Batch(keys, list(self._loose.values()), expiries.of(keys))
        shelved = expiries.without(keys) if self._shelved else {}
        return Image(loose, sorted(self._files), list(self._blocks), list(self._shelved), shelved)

    def restore(self, image: Image) -> None:
        """Into a new segment."""
        self.put(image.loose)
        self.note_files(image.files)
        for rows in image.blocks:
            self._blocks.adopt([rows], rows.is_resolved)
        self._shelved.adopt(image.shelved, is_resolved=True)
        self._expiries.set(list(image.shelved_expiries), list(image.shelved_expiries.values()))

    # Writing

    def put(self, batch: Batch) -> None:
        if batch.blocks:
            self._make_way_for(map(Rows, batch.blocks))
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
        if new_keys and self._shelved.rows:
            self._shelved.remove(new_keys)
        if batch.expiries:
            self._expiries.set(batch.keys, batch.expiries)
        else:
            self._packable += len(new_keys)
            if self._expiries:
                self._expiries.forget(batch.keys)

    def _make_way_for(self, blocks: Iterable[Rows]) -> None:
        for rows in blocks if self._loose or self._shelved.rows else ():
            keys = rows.keys()
            replaced = self._loose.keys() & keys
            if self._shelved.rows and (shelved := self._shelved.keys_among(keys)):
                self._shelved.remove(shelved)
                replaced |= shelved
            self._remove_loose(replaced)
            if self._expiries:
                self._expiries.forget(replaced)

    def remove(self, keys: Sequence[bytes]) -> None:
        for blocks in (self._blocks, self._shelved):
            if blocks.rows and (packed := [key for key in keys if key not in self._loose]):
                blocks.remove(packed)
        self._remove_loose(keys)
        if self._expiries:
            self._expiries.forget(keys)

    def _remove_loose(self, keys: Collection[bytes]) -> None:
        for key in keys:
            payload = self._loose.pop(key, None)
            if payload is not None:
                self._loose_bytes -= len(key) + len(payload) + LOOSE_OVERHEAD_BYTES
        if not self._loose:
            self._loose = {}  # a dict keeps its room

    def note_files(self, files: Collection[bytes]) -> None:
        new = set(files) - self._files
        self._files |= new
        self._loose_bytes += sum(map(len, new)) + len(new) * LOOSE_OVERHEAD_BYTES

    def take_in(self, other: "Segment", overwrites: bool) -> None:
        """The other is used up."""
        blocks, is_resolved = list(other._blocks), other.is_resolved
        other._blocks = Blocks(Rows)
        loose = other.read()
        self.note_files(other._files)
        if overwrites:
            self._make_way_for(blocks)
            self._blocks.adopt(blocks, is_resolved and not self._blocks.rows)
            self.put(loose)
            return
        self.put(loose.take(n for n, key in enumerate(loose.keys) if self.get(key) is None))
        if blocks:
            self._blocks.adopt(blocks, is_resolved=False, is_below=True)
            self._blocks.remove([*self._loose, *itertools.chain(*self._shelved.keys())])
            self._upkeep = None

    # Expiry. An entry stays until it is removed.

    def expiries_of(self, keys: list[bytes]) -> list[float | None] | None:
        return self._expiries.of(keys)

    def has_expired_entries(self, now: float) -> bool:
        return self._expiries.is_any_due(now)

    @property
    def units_per_expiry(self) -> int:
        return _UNITS_PER_SHELVED_EXPIRY if self._shelved.rows else 1

    def take_expired(self, now: float, limit: int) -> list[bytes]:
        """About so many at most, and each only once."""
        return self._expiries.take_due(now, limit)

    def expired_among(self, keys: Iterable[bytes], now: float) -> list[bytes]:
        return self._expiries.due_among(keys, now)

    # Upkeep

    def wants_upkeep(self) -> bool:
        if self._upkeep is not None or self._wants_packing or self._shelved.wants_compaction:
            return True
        return self._blocks.may_be_much_replaced or self._blocks.wants_compaction

    @property
    def _wants_packing(self) -> bool:
        if self._is_on_disk and self._loose and self._loose_bytes > _BYTES_WORTH_SHELVING:
            return True
        return self._packable > max(_LEAST_TO_PACK, self._blocks.rows // _ROWS_PER_RECENT_WRITE)

    def hasten_packing(self) -> None:
        self._packable = _LEAST_TO_PACK + self._blocks.rows + 1

    def hasten_compaction(self) -> None:
        self._blocks.hasten_compaction()
        self._shelved.hasten_compaction()

    def shelve(self) -> None:
        """At once, for a snapshot that is arriving, which gets no upkeep."""
        if self._wants_packing:
            deque(self._pack(), maxlen=0)

    def stop_upkeep(self) -> None:
        """For one that is dropped, so that its blocks are freed at once."""
        self._upkeep = None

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
        for blocks in (self._blocks, self._shelved):
            if blocks.wants_compaction:
                yield from blocks.compact()

    def _pack(self) -> Work:
        self._packable, candidates = 0, list(self._loose)
        while candidates:
            plain, others, large, size, looked_at = [], [], [], 0, 0
            while candidates and looked_at < block.MAX_ROWS and size < block.MAX_BYTES:
                key, looked_at = candidates.pop(), looked_at + 1
                if (payload := self._loose.get(key)) is None:
                    continue
                own_size = len(key) + len(payload)
                if own_size <= block.MAX_ENTRY_BYTES and key not in self._expiries:
                    plain.append(key)
                elif self._is_on_disk:
                    (large if own_size > OWN_BLOCK_BYTES else others).append(key)
                else:
                    continue
                size += own_size
            self._pack_into(self._blocks, plain)
            for keys in (others, *([key] for key in large)):
                self._pack_into(self._shelved, keys)
            yield looked_at + len(plain) + len(others) + size // 4096

    def _pack_into(self, blocks: Blocks, keys: list[bytes]) -> None:
        if keys:
            packed = block_of(keys, list(map(self._loose.__getitem__, keys)))
            self._remove_loose(keys)
            blocks.add([packed], is_resolved=True)

    def shelve_as(self, key: bytes, packed: Block) -> None:
        """A loose entry, which is all that the block holds."""
        self._remove_loose([key])
        self._shelved.add([packed], is_resolved=True)


def block_of(keys: list[bytes], payloads: list[bytes]) -> Block:
    versions = list(map(version_of, payloads))
    return block.pack(Columns(hashes_of(keys), keys, contents_of(payloads), versions))


def _in_groups(
    blocks: list[tuple[Rows, bytes | None]], limit_bytes: int
) -> Iterator[tuple[Block, ...]]:
    group, size = list[Block](), 0
    for rows, alive in blocks:
        if group and size + rows.size > limit_bytes:
            yield tuple(group)
            group, size = [], 0
        group.append(Block(rows.data, alive))
        size += rows.size
    if group:
        yield tuple(group)
