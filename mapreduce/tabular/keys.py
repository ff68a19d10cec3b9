"""Keys in columns: their hashes, their groups, and an index. All follow `==`, in either form."""

import datetime
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import msgpack
import numpy
import pyarrow
from pyarrow import types
from xxhash import xxh3_64_intdigest

from ...transport.encoding.arrays import Numbers, from_numbers
from ...transport.encoding.keys import encode_key, encode_keys
from .columns import Column, compute, instant_of, is_arrow, is_coded, is_present, packed, to_list

_MULTIPLIER = numpy.uint64(0x9E3779B97F4A7C15)
_INTEGER_MARKS = frozenset([*range(0x80), *range(0xCC, 0xD4), *range(0xE0, 0x100)])  # msgpack's
_TO_FREEZE = list, dict, set, tuple, datetime.datetime
_SPARSEST = 5  # integers index a table if it has at most so many places for each
ABSENT = -1


def _frozen(value: Any) -> Any:
    """Rows and lists are no keys of a cache, but here they count by their items."""
    if isinstance(value, dict):
        return "\0dict", frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return "\0list", *map(_frozen, value)
    if isinstance(value, tuple):
        return tuple(map(_frozen, value))
    return frozenset(value) if isinstance(value, set) else instant_of(value)


def encoded(column: Column) -> list[bytes]:
    values = to_list(column)
    if any(issubclass(kind, _TO_FREEZE) for kind in set(map(type, values))):
        values = list(map(_frozen, values))
    return encode_keys(values)


def _as_key(column: Column) -> Column:
    """In Arrow only if equal keys then have equal bytes."""
    if not is_arrow(column := packed(column)):
        return column
    kind = column.type
    if types.is_floating(kind):
        if compute.any(compute.is_nan(column)).as_py():
            encode_key(float("nan"))  # which refuses it
        return compute.add(column, 0.0)  # for the sake of -0.0
    if getattr(kind, "unit", "") == "ns" or types.is_nested(kind) or types.is_null(kind):
        return column.to_pylist()
    if isinstance(kind, pyarrow.BaseExtensionType):
        return column.to_pylist()
    return column.cast(pyarrow.timestamp("us", "UTC")) if getattr(kind, "tz", None) else column


def _is_whole(column: Column) -> bool:
    return is_arrow(column) and types.is_int64(column.type) and not column.null_count


class Codes:
    """Numbers a column's distinct keys from zero. `ids` has the number for each row."""

    def __init__(self, column: Column) -> None:
        column = _as_key(column)
        self._distinct: Any = None  # one of these three says what the numbers stand for
        self._by_encoding: dict[bytes, int] | None = None
        self._table: Numbers | None = None
        if not is_arrow(column):
            known = self._by_encoding = {}
            numbers = (known.setdefault(each, len(known)) for each in encoded(column))
            self.ids, self.count = numpy.fromiter(numbers, numpy.int32, len(column)), len(known)
        elif not (_is_whole(column) and len(column) and self._fill_table(column.to_numpy())):
            result = column.dictionary_encode(null_encoding="encode")
            self._distinct = result.dictionary
            self.ids, self.count = result.indices.to_numpy(), len(result.dictionary)

    def _fill_table(self, numbers: Numbers) -> bool:
        self._least, self._most = int(numbers.min()), int(numbers.max())
        if self._most - self._least > _SPARSEST * len(numbers) + 256:
            return False
        places = numbers - self._least
        is_taken = numpy.zeros(self._most - self._least + 1, bool)
        is_taken[places] = True
        taken = numpy.flatnonzero(is_taken)
        self._table = numpy.full(len(is_taken), ABSENT, numpy.int32)
        self._table[taken] = numpy.arange(len(taken), dtype=numpy.int32)
        self.ids, self.count = self._table.take(places), len(taken)
        return True

    @property
    def cost_bytes(self) -> int:
        """What each `find` has to go through, however few keys it is given."""
        return 0 if self._table is not None or self._distinct is None else self._distinct.nbytes

    def _keys(self) -> Any:
        if self._distinct is None and self._table is not None:
            self._distinct = from_numbers(numpy.flatnonzero(self._table != ABSENT) + self._least)
        return self._distinct

    def encodings(self) -> dict[bytes, int]:
        if self._by_encoding is None:
            self._by_encoding = {each: n for n, each in enumerate(encoded(self._keys()))}
        return self._by_encoding

    def find(self, column: Column) -> Numbers:
        """The number of each of these keys, or `ABSENT`."""
        column = _as_key(column)
        if self._table is not None and _is_whole(column):
            numbers = column.to_numpy()
            ids = self._table.take(numbers - self._least, mode="clip")
            ids[(numbers < self._least) | (numbers > self._most)] = ABSENT
            return ids
        if is_arrow(column) and (keys := self._keys()) is not None and keys.type == column.type:
            return compute.index_in(column, keys).fill_null(ABSENT).to_numpy()
        theirs, known = Codes(column), self.encodings()
        found = [known.get(each, ABSENT) for each in theirs.encodings()]
        return numpy.array(found, numpy.int32).take(theirs.ids)


class Groups(NamedTuple):
    ids: Numbers  # of each row
    total: int

    def members(self) -> Numbers:
        """One row of each."""
        rows = numpy.empty(self.total, numpy.int64)
        rows[self.ids] = numpy.arange(len(self.ids))
        return rows


class KeyIndex:
    """For keys of one column or more."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._parts = list(map(Codes, columns))
        self._prefixes = self._parts[:1]  # of the first column, of the first two, and so on
        for part in self._parts[1:]:
            self._prefixes.append(Codes(_paired(self._prefixes[-1].ids, part.ids, part.count)))
        self.groups = Groups(self._prefixes[-1].ids, self._prefixes[-1].count)
        self.cost_bytes = sum(each.cost_bytes for each in {*self._parts, *self._prefixes})

    def find(self, columns: Sequence[Column]) -> Numbers:
        ids = self._parts[0].find(columns[0])
        for part, prefix, column in zip(
            self._parts[1:], self._prefixes[1:], columns[1:], strict=True
        ):
            own = part.find(column)
            ids = numpy.where(own == ABSENT, ABSENT, prefix.find(_paired(ids, own, part.count)))
        return ids


def _paired(first: Numbers, second: Numbers, count: int) -> Column:
    return from_numbers(first.astype(numpy.int64) * count + second)


def groups_of(columns: Sequence[Column], length: int) -> Groups:
    # Arrow's dictionaries hold each value once, so their indices will do.
    columns = [each.indices.cast(pyarrow.int64()) if is_coded(each) else each for each in columns]
    return KeyIndex(columns).groups if columns else Groups(numpy.zeros(length, numpy.int32), 1)


def lacks_a_part(columns: Sequence[Column]) -> Numbers | None:
    """Which keys are None, or are tuples that hold None. None if no key is such."""
    masks = []
    for column in columns:
        if not is_arrow(column):
            lacks = (
                v is None or (isinstance(v, tuple) and any(p is None for p in v)) for v in column
            )
            masks.append(numpy.fromiter(lacks, bool, len(column)))
        elif column.null_count:
            masks.append(~is_present(column))
    return numpy.logical_or.reduce(masks) if masks else None


def _hash_of(encoding: bytes) -> int:
    """An integer is its own, so that a column of them needs no objects."""
    if encoding[0] in _INTEGER_MARKS:
        return cast(int, msgpack.unpackb(encoding)) % 2**64
    return xxh3_64_intdigest(encoding)


def _hashes(column: Column) -> Numbers:
    if _is_whole(column := packed(column)):
        return column.to_numpy().view(numpy.uint64)
    codes = Codes(column)
    return numpy.fromiter(map(_hash_of, codes.encodings()), numpy.uint64, codes.count)[codes.ids]


def partitions_of(columns: Sequence[Column], count: int, seed: int = 0) -> Numbers:
    """Each seed deals the keys out anew."""
    mixed = numpy.full(len(columns[0]), _MULTIPLIER)
    mixed *= numpy.uint64(2 * seed + 1)
    for column in columns:
        mixed ^= _hashes(column)
        for _ in range(2):
            mixed *= _MULTIPLIER
            mixed ^= mixed >> numpy.uint64(32)
    mixed >>= numpy.uint64(32)
    mixed *= numpy.uint64(count)
    return (mixed >> numpy.uint64(32)).astype(numpy.uint16)
