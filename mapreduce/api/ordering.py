"""A total order on keys: the natural one within a kind, and kinds in a fixed sequence."""

import bisect
import copy
import dataclasses
import datetime
import enum
import itertools
import numbers
import pathlib
import uuid
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Self

from ...transport.encoding.keys import encode_key, plain_time

_SAMPLE_SIZE = 4096
NATURALLY_ORDERED = (str, bytes, int)


def sort_key(key: Any) -> tuple[Any, ...]:
    """Equal for equal keys, and comparable for any two."""
    if isinstance(key, str):
        return 2, key
    if isinstance(key, bytes):
        return 3, key
    if isinstance(key, tuple):
        return 4, tuple(map(sort_key, key))
    if key is None:
        return (0,)
    if type(key).__module__ == "numpy":
        return sort_key(plain_time(key) if key.dtype.kind in "mM" else key.item())
    if isinstance(key, numbers.Real | Decimal):
        return 1, key
    if isinstance(key, complex) and key.imag == 0:
        return 1, key.real
    if isinstance(key, datetime.datetime | datetime.time):
        return 5, isinstance(key, datetime.time), key.utcoffset() is None, key
    for rank, kind in enumerate((datetime.date, datetime.timedelta, uuid.UUID), 6):
        if isinstance(key, kind):
            return rank, key
    if isinstance(key, pathlib.PurePosixPath):
        return 9, key
    if dataclasses.is_dataclass(key) and not isinstance(key, enum.Enum):
        values = tuple(getattr(key, f.name) for f in dataclasses.fields(key) if f.compare)
        return 10, type(key).__module__, type(key).__qualname__, sort_key(values)
    return 11, encode_key(key)


def sole_natural_type(keys: Iterable[Any]) -> type | None:
    """The keys' one type, if they can be sorted as they are."""
    kinds = set(map(type, keys))
    return kinds.pop() if len(kinds) == 1 and kinds.issubset(NATURALLY_ORDERED) else None


def sorted_keys(keys: Iterable[Any]) -> list[Any]:
    keys = list(keys)
    keys.sort(key=None if sole_natural_type(keys) else sort_key)
    return keys


class RangePartitioner:
    """Gives each partition a range of keys, so that the whole result is in order.

    Unless given a sample of keys, the job first maps a little of its input to get one.
    """

    def __init__(self, sample: Iterable[Any] | None = None) -> None:
        self.sample = None if sample is None else sorted_keys(sample)
        self._bounds: dict[int, list[tuple[Any, ...]]] = {}

    def sampled(self, counts: dict[Any, int]) -> Self:
        """A copy, whose sample has each key about as often as it was counted."""
        keys, partitioner = sorted_keys(counts), copy.copy(self)
        ends = list(itertools.accumulate(counts[key] for key in keys))
        places = (ends[-1] * step // _SAMPLE_SIZE for step in range(_SAMPLE_SIZE) if keys)
        partitioner.sample = [keys[bisect.bisect_right(ends, place)] for place in places]
        partitioner._bounds = {}
        return partitioner

    def bounds(self, partitions: int) -> list[Any]:
        """The first key of each partition but the first."""
        sample = self.sample or []
        return [sample[len(sample) * i // partitions] for i in range(1, partitions) if sample]

    def __call__(self, key: Any, partitions: int) -> int:
        if partitions not in self._bounds:
            self._bounds[partitions] = list(map(sort_key, self.bounds(partitions)))
        return bisect.bisect_right(self._bounds[partitions], sort_key(key))
