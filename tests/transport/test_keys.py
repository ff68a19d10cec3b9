import collections
import dataclasses
import datetime as dt
import enum
import pathlib
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridnode.mapreduce.api.ordering import sort_key
from gridnode.transport.encoding.entry import keys_of, make_payload
from gridnode.transport.encoding.keys import encode_key, encode_keys, segment_of
from gridnode.transport.errors import LimitError, UnsupportedKeyError


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Level(enum.IntEnum):
    LOW = 1


@dataclasses.dataclass(frozen=True)
class Point:
    x: object
    note: str = dataclasses.field(default="", compare=False)


class Caseless(str):
    __hash__ = str.__hash__

    def __eq__(self, other):
        return self.lower() == other.lower()


@dataclasses.dataclass(frozen=True)
class OwnEquality:
    x: int

    def __eq__(self, other):
        return True


Pair = collections.namedtuple("Pair", "a b")
NOON = dt.datetime(2020, 1, 1, 12, tzinfo=dt.UTC)
EXAMPLES = [
    *(None, "", "1", b"1", "\udc80", (), (None, "k"), (1, 2), Pair(1, 2), (1.0, (2,))),
    *(0, -0.0, False, 1, 1.0, True, Decimal("1.00"), Fraction(1), 1 + 0j, 1j, Level.LOW),
    *(0.5, Decimal("0.5"), Fraction(1, 2), 0.1, Decimal("0.1"), Fraction(1, 10)),
    *(2**64, float(2**64), 2**64 - 1, -(2**63) - 1, float("inf"), Decimal("Infinity")),
    *(Colour.RED, Colour.BLUE, Point(1), Point(1.0, "x"), Point(2), uuid.UUID(int=1)),
    *(dt.date(2020, 1, 1), dt.datetime(2020, 1, 1), NOON, NOON.replace(tzinfo=None)),
    *(NOON.astimezone(dt.timezone(dt.timedelta(hours=2))), dt.time(1), dt.timedelta(1)),
    *(frozenset("ab"), frozenset("ba"), frozenset([1]), frozenset([1.0]), pathlib.Path("1")),
]
atoms = (
    st.sampled_from(EXAMPLES)
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(), max_size=3)
    | st.binary(max_size=3)
)
keys = st.recursive(atoms, lambda inner: st.tuples(inner) | st.tuples(inner, inner), max_leaves=4)


def test_every_pair_of_examples_encodes_alike_just_when_equal():
    for a in EXAMPLES:
        for b in EXAMPLES:
            assert (encode_key(a) == encode_key(b)) == (a == b), (a, b)
            assert (sort_key(a) == sort_key(b)) == (a == b), (a, b)


@given(st.lists(keys, max_size=12))
def test_encodings_and_sort_keys_group_as_a_dict_does(some):
    assert len(set(encode_keys(some))) == len(set(some))
    ranks = sorted(map(sort_key, some))
    assert sum(i == 0 or ranks[i - 1] < rank for i, rank in enumerate(ranks)) == len(set(some))


@given(keys)
def test_a_record_gives_its_key_back_with_its_type(key):
    (restored,) = keys_of([encode_key(key)], [make_payload(key, 0)])
    assert restored == key and type(restored) is type(key)


@pytest.mark.parametrize("scalar", [numpy.int64(1), numpy.float32(1), numpy.bool_(True)])
def test_numpy_scalars_are_their_numbers(scalar):
    assert encode_key(scalar) == encode_key(1)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        (float("nan"), "NaN"),
        ((1, Decimal("NaN")), "NaN"),
        (object(), "object"),
        ([1], "list"),
        (Caseless("a"), "Caseless"),
        (OwnEquality(1), "OwnEquality"),
        (numpy.datetime64(1, "ns"), "datetime64"),
    ],
)
def test_a_key_without_an_encoding_is_refused_by_name(key, name):
    with pytest.raises(UnsupportedKeyError, match=name):
        encode_key(key)


def test_limits():
    deep = ()
    for _ in range(5000):
        deep = (deep,)
    for key in (deep, "x" * (2 << 20), Decimal("1e999999999")):
        with pytest.raises(LimitError):
            encode_key(key)


def test_the_hash_is_xxh3_of_msgpack():
    import xxhash

    assert segment_of(encode_key("fish"), 256) == xxhash.xxh3_64_intdigest(b"\xa4fish") % 256
