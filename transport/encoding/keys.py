"""The canonical encoding of keys: two keys get the same bytes exactly when they are `==`."""

import dataclasses
import datetime
import enum
import math
import pathlib
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeVar

import msgpack
from xxhash import xxh3_64_intdigest

from ..errors import LimitError, UnsupportedKeyError
from ..host.lazy_names import is_instance

MAX_KEY_BYTES = 1 << 20
T = TypeVar("T")

MAX_KEY_DEPTH = 32
_MAX_DECIMAL_EXPONENT = 10_000
_SMALLEST_INT, _LARGEST_INT = -(2**63), 2**64 - 1
_MICROSECOND = datetime.timedelta(microseconds=1)
_FOREIGN_TIMES = {
    *(("pandas", name) for name in ("Timestamp", "Timedelta", "NaTType")),
    *(("numpy", name) for name in ("datetime64", "timedelta64")),
}

# One packer serves all threads: it only ever sees built-in types, so it never lets go of the GIL.
_pack: Callable[[Any], bytes] = msgpack.Packer(unicode_errors="surrogatepass").pack


def encode_key(key: Any) -> bytes:
    encoded = _pack(key if type(key) is str else _normalise(key, 0))
    if len(encoded) > MAX_KEY_BYTES:
        raise LimitError(f"a key of {len(encoded):,} bytes is past the limit of {MAX_KEY_BYTES:,}")
    return encoded


def encode_keys(keys: Sequence[Any]) -> list[bytes]:
    kinds = set(map(type, keys))
    if _are_short_texts(keys, kinds):
        return list(map(_pack, keys))
    if kinds == {int} and min(keys) >= _SMALLEST_INT and max(keys) <= _LARGEST_INT:
        return list(map(_pack, keys))
    return list(map(encode_key, keys))


def check_keys(keys: Sequence[Any]) -> None:
    """Raise unless every key has an encoding."""
    kinds = set(map(type, keys))
    if kinds != {int} and not _are_short_texts(keys, kinds):
        encode_keys(keys)


def _are_short_texts(keys: Sequence[Any], kinds: set[type]) -> bool:
    return kinds <= {str, bytes} and max(map(len, keys), default=0) < MAX_KEY_BYTES // 8


def is_plain(key: Any) -> bool:
    """Whether decoding gives this key back with its own types."""
    kind = type(key)
    if kind is str or kind is bytes or key is None:
        return True
    if kind is int:
        return _SMALLEST_INT <= key <= _LARGEST_INT
    return kind is tuple and all(map(is_plain, key))


def array_header(count: int) -> bytes:
    """What makes one msgpack array of so many encoded items."""
    return b"\xdd" + count.to_bytes(4)


def decode_plain_keys(count: int, pieces: Sequence[bytes | memoryview]) -> Sequence[Any]:
    """So many of them, which lie end to end in the pieces."""
    array = b"".join([array_header(count), *pieces])
    return msgpack.unpackb(array, use_list=False, unicode_errors="surrogatepass")


def segment_of(encoded: bytes, segment_count: int) -> int:
    return xxh3_64_intdigest(encoded) % segment_count


def segments_of(encoded: Iterable[bytes], segment_count: int) -> list[int]:
    return [digest % segment_count for digest in map(xxh3_64_intdigest, encoded)]


def _normalise(key: Any, depth: int) -> Any:
    """The one packable value that stands for all keys equal to this one."""
    kind = type(key)
    if kind is str or kind is bytes or key is None:
        return key
    if kind is int:
        return _integer(key)
    if depth >= MAX_KEY_DEPTH:
        raise LimitError(f"a key is nested more than {MAX_KEY_DEPTH} deep")
    # Going by `__eq__` admits a subclass just when it compares as its base does.
    rule = _RULES.get(kind.__eq__)
    if rule is not None:
        return rule(key, depth + 1)
    if issubclass(kind, enum.Enum) and kind.__eq__ is object.__eq__:
        member = key.value if issubclass(kind, enum.Flag) else key.name
        return _tagged("enum", kind.__module__, kind.__qualname__, _normalise(member, depth + 1))
    if _is_frozen_dataclass(kind):
        values = tuple(getattr(key, f.name) for f in dataclasses.fields(key) if f.compare)
        return _tagged("dataclass", kind.__module__, kind.__qualname__, _tuple(values, depth + 1))
    if (plain := plain_time(key)) is not key:
        return _normalise(plain, depth + 1)
    if is_instance(key, "numpy", "generic") and key.dtype.kind in "biufcSU":
        item = key.item()
        if not is_instance(item, "numpy", "generic"):
            return _normalise(item, depth + 1)
    raise UnsupportedKeyError(
        f"a key of type {kind.__qualname__} has no encoding that follows ==; use a string, bytes, "
        "a number, None, a date or time, a UUID, a path, an enum member, or a tuple, frozenset "
        "or frozen dataclass of these"
    )


def plain_time(key: Any) -> Any:
    """Python's own date, datetime or timedelta for one of pandas or numpy; else the key itself."""
    kind, library = type(key).__name__, type(key).__module__.partition(".")[0]
    if (library, kind) not in _FOREIGN_TIMES:
        return key
    if key != key:
        raise UnsupportedKeyError("NaT is no key: it equals nothing")
    if library == "pandas":
        has_rest = key.nanosecond if kind == "Timestamp" else key.nanoseconds
        plain = key.to_pydatetime(warn=False) if kind == "Timestamp" else key.to_pytimedelta()
    else:
        is_fine = key.dtype.name.endswith(("ns]", "ps]", "fs]", "as]"))
        rounded = key.astype(f"{kind}[us]") if is_fine else key
        has_rest, plain = rounded != key, rounded.item()
    if has_rest or isinstance(plain, int):
        raise UnsupportedKeyError(
            f"{key!r} equals no datetime or timedelta, which count microseconds; round it, or "
            "use its number of nanoseconds"
        )
    return plain


def _is_frozen_dataclass(kind: type) -> bool:
    params = getattr(kind, "__dataclass_params__", None)
    code = getattr(kind.__eq__, "__code__", None)
    generated_eq = code is not None and code.co_filename == "<string>"
    return params is not None and params.frozen and params.eq and generated_eq


def _tagged(*parts: Any) -> msgpack.ExtType:
    return msgpack.ExtType(0, _pack(parts))


def _tuple(key: tuple[Any, ...], depth: int) -> tuple[Any, ...]:
    return tuple([_normalise(item, depth) for item in tuple.__iter__(key)])


def _integer(key: int) -> Any:
    return key if _SMALLEST_INT <= key <= _LARGEST_INT else _tagged("int", hex(key))


def _not_a_number(key: Any) -> UnsupportedKeyError:
    return UnsupportedKeyError(f"NaN ({type(key).__qualname__}) is no key: it equals nothing")


def _float(key: float) -> Any:
    if math.isnan(key):
        raise _not_a_number(key)
    return _integer(int(key)) if key.is_integer() else float(key)


def _ratio(key: Fraction) -> Any:
    if key.denominator == 1:
        return _integer(key.numerator)
    if abs(key) < 2**53 and float(key) == key:
        return float(key)
    return _tagged("ratio", hex(key.numerator), hex(key.denominator))


def _decimal(key: Decimal) -> Any:
    if key.is_nan():
        raise _not_a_number(key)
    if key.is_infinite() or key.is_zero():
        return _float(float(key))
    if abs(key.adjusted()) > _MAX_DECIMAL_EXPONENT:
        raise LimitError(f"a Decimal key's exponent is past the limit of {_MAX_DECIMAL_EXPONENT}")
    return _ratio(Fraction(key))


def _complex(key: complex) -> Any:
    if key.imag == 0:
        return _float(key.real)
    return _tagged("complex", _float(key.real), _float(key.imag))


def _moment(tag: str, key: datetime.datetime, offset: datetime.timedelta | None) -> Any:
    since_origin = key.replace(tzinfo=None) - datetime.datetime.min
    if offset is None:
        return _tagged(tag, since_origin // _MICROSECOND)
    return _tagged(f"aware {tag}", (since_origin - offset) // _MICROSECOND)


def _datetime(key: datetime.datetime) -> Any:
    offset = key.utcoffset()
    # Python takes both 02:30s of such a night as equal, and neither as equal to its time in UTC.
    if offset is not None and offset != key.replace(fold=1 - key.fold).utcoffset():
        raise UnsupportedKeyError(
            f"{key.replace(tzinfo=None)} is no key in {key.tzinfo}, whose clocks repeat or skip "
            "that time, so == does not tell it from another; use UTC: key.astimezone(datetime.UTC)"
        )
    return _moment("datetime", key, offset)


def _time(key: datetime.time) -> Any:
    return _moment("time", datetime.datetime.combine(datetime.date.min, key), key.utcoffset())


def _path(key: pathlib.PurePath) -> Any:
    if isinstance(key, pathlib.PureWindowsPath):
        return _tagged("windows path", str(key).lower())
    return _tagged("path", str(key))


def _frozenset(key: frozenset[Any], depth: int) -> Any:
    return _tagged("set", sorted(_pack(_normalise(item, depth)) for item in key))


_RULES: dict[Any, Callable[[Any, int], Any]] = {
    tuple.__eq__: _tuple,
    frozenset.__eq__: _frozenset,
    str.__eq__: lambda key, _: str.__str__(key),
    bytes.__eq__: lambda key, _: bytes(memoryview(key)),
    int.__eq__: lambda key, _: _integer(int.__index__(key)),
    float.__eq__: lambda key, _: _float(key),
    complex.__eq__: lambda key, _: _complex(key),
    Fraction.__eq__: lambda key, _: _ratio(key),
    Decimal.__eq__: lambda key, _: _decimal(key),
    uuid.UUID.__eq__: lambda key, _: _tagged("uuid", key.bytes),
    pathlib.PurePath.__eq__: lambda key, _: _path(key),
    datetime.date.__eq__: lambda key, _: _tagged("date", key.toordinal()),
    datetime.datetime.__eq__: lambda key, _: _datetime(key),
    datetime.time.__eq__: lambda key, _: _time(key),
    datetime.timedelta.__eq__: lambda key, _: _tagged("span", _integer(key // _MICROSECOND)),
}


def grouped(segments: Sequence[int], column: Sequence[T]) -> dict[int, list[T]]:
    """Each item under the segment that stands in its place."""
    groups: dict[int, list[T]] = {segment: [] for segment in set(segments)}
    # With no loop in Python: this runs for every entry of a bulk write.
    deque(map(list.append, map(groups.__getitem__, segments), column), maxlen=0)
    return groups


def keys_by_segment(encoded: Sequence[bytes], segment_count: int) -> dict[int, list[bytes]]:
    return grouped(segments_of(encoded, segment_count), encoded)
