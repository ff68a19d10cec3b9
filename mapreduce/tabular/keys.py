"""Keys in columns: their hashes, their groups, and an index. All follow `==`, in either form."""

import datetime
import functools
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
from .integers import ABSENT, MULTIPLIER, IntegerCodes, by_runs

_INTEGER_MARKS = frozenset([*range(0x80), *range(0xCC, 0xD4), *range(0xE0, 0x100)])  # msgpack's
_TO_FREEZE = list, dict, set, tuple, datetime.datetime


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
        self._distinct: Any = None  # one of these two says what the numbers stand for
        self._by_encoding: dict[bytes, int] | None = None
        self._integers: IntegerCodes | None = None
        self.cost_bytes = 0  # that each `find` has to go through, however few keys it is given
        if not is_arrow(column):
            known = self._by_encoding = {}
            numbers = (known.setdefault(each, len(known)) for each in encoded(column))
            self.ids, self.count = numpy.fromiter(numbers, numpy.int32, len(column)), len(known)
            return
        if _is_whole(column) and len(column):
            self._integers = IntegerCodes(column.to_numpy())
            self.ids, self._distinct = self._integers.ids, from_numbers(self._integers.keys)
        else:
            result = column.dictionary_encode(null_encoding="encode")
            self.ids, self._distinct = result.indices.to_numpy(), result.dictionary
            self.cost_bytes = self._distinct.nbytes
        self.count = len(self._distinct)

    def encodings(self) -> dict[bytes, int]:
        if self._by_encoding is None:
            self._by_encoding = {each: n for n, each in enumerate(encoded(self._distinct))}
        return self._by_encoding

    def find(self, column: Column) -> Numbers:
        """The number of each of these keys, or `ABSENT`."""
        column = _as_key(column)
        if self._integers is not None and _is_whole(column):
            return self._integers.find(column.to_numpy())
        if is_arrow(column) and self._distinct is not None and self._distinct.type == column.type:
            return compute.index_in(column, self._distinct).fill_null(ABSENT).to_numpy()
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
    multiplier, half = numpy.uint64(pow(MULTIPLIER, 100 + seed, 2**64)), numpy.uint64(32)

    def scrambled(hashes: Numbers) -> Numbers:
        mixed = hashes * multiplier
        mixed ^= mixed >> half
        mixed *= multiplier
        return mixed

    def partitions(hashes: Numbers) -> Numbers:
        return ((scrambled(hashes) >> half) * numpy.uint64(count) >> half).astype(numpy.uint16)

    hashes = functools.reduce(lambda a, b: scrambled(a) ^ b, map(_hashes, columns))
    return by_runs(hashes, partitions)
