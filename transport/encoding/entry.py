"""How one entry is stored: as a payload of bytes, which nodes never unpickle.

A payload is a version and a content. The content is the value: msgpack for a scalar, else a pickle.
If the key's canonical encoding does not decode to the key, its pickle comes first, behind a mark
and a length. The first byte tells the three apart.
"""

import contextlib
import itertools
import operator
import os
import pickle
import struct
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec

from ..errors import LimitError
from .keys import array_header, decode_plain_keys, is_plain
from .values import dump_value, load_value

MAX_VALUE_BYTES = 64 << 20
VERSION_BYTES = 8
PICKLE, WITH_KEY = 0x80, 0xC1  # no msgpack scalar begins with either
NO_VALUE = b"\xc0"
SCALARS = frozenset({str, bytes, int, float, bool, type(None)})

_PICKLE_ALLOWANCE = 4096  # so that 64 MiB of bytes or text, as the user counts them, fit
_KEY_HEADER = struct.Struct("<BI")
_FIRST_BYTE = operator.itemgetter(0)
_CONTENT = operator.itemgetter(slice(VERSION_BYTES, None))
_encode_scalar = msgspec.msgpack.Encoder().encode
_decode_scalars = msgspec.msgpack.Decoder().decode

_versions: Iterator[int]


def _restart_versions() -> None:
    # A random start makes versions unique without asking anyone. Zero stands for "absent".
    global _versions
    _versions = itertools.count(1 + (int.from_bytes(os.urandom(8)) >> 1))


_restart_versions()
os.register_at_fork(after_in_child=_restart_versions)


def new_version() -> int:
    """Any keys may share one, but no two values of a key."""
    return next(_versions)


def check_size(encoded: bytes) -> None:
    if len(encoded) > MAX_VALUE_BYTES + _PICKLE_ALLOWANCE:
        raise LimitError(f"a value of {len(encoded):,} bytes is past the limit of 64 MiB")


def encode_value(value: Any) -> bytes:
    try:
        encoded = _encode_scalar(value) if type(value) in SCALARS else dump_value(value)
    except (OverflowError, UnicodeEncodeError):  # a huge integer, or a lone surrogate
        encoded = dump_value(value)
    if len(encoded) > MAX_VALUE_BYTES:
        check_size(encoded)
    return encoded


def joined_content(pickled_key: bytes, encoded_value: bytes) -> bytes:
    if not pickled_key:
        return encoded_value
    return b"".join((_KEY_HEADER.pack(WITH_KEY, len(pickled_key)), pickled_key, encoded_value))


def make_content(key: Any, value: Any) -> bytes:
    if type(key) is str or is_plain(key):
        return encode_value(value)
    return joined_content(dump_value(key), encode_value(value))


def make_contents(keys: Sequence[Any], values: Sequence[Any]) -> list[bytes]:
    has_plain_keys = set(map(type, keys)) <= {str, bytes} or all(map(is_plain, keys))
    if has_plain_keys and SCALARS.issuperset(map(type, values)):
        with contextlib.suppress(OverflowError, UnicodeEncodeError):
            contents = list(map(_encode_scalar, values))
            check_size(max(contents, key=len, default=b""))
            return contents
    return list(map(make_content, keys, values))


def make_payload(key: Any, value: Any) -> bytes:
    return next(_versions).to_bytes(VERSION_BYTES, "little") + make_content(key, value)


def with_version(content: bytes, version: int) -> bytes:
    return version.to_bytes(VERSION_BYTES, "little") + content


def all_with_version(contents: Sequence[bytes], version: int) -> list[bytes]:
    return list(map(with_version(b"", version).__add__, contents))


def version_of(payload: bytes) -> int:
    return int.from_bytes(payload[:VERSION_BYTES], "little")


def contents_of(payloads: Sequence[bytes]) -> list[bytes]:
    return list(map(_CONTENT, payloads))


def marks_of(contents: Sequence[bytes]) -> set[int]:
    """Which of `PICKLE` and `WITH_KEY` they begin with."""
    return {PICKLE, WITH_KEY}.intersection(map(_FIRST_BYTE, contents))


def without_versions(entries: dict[bytes, bytes], hidden: Collection[int]) -> dict[bytes, bytes]:
    if not hidden:
        return entries
    prefixes = {with_version(b"", version) for version in hidden}
    return {k: payload for k, payload in entries.items() if payload[:VERSION_BYTES] not in prefixes}


def _value_offset(payload: bytes) -> int:
    if payload[VERSION_BYTES] != WITH_KEY:
        return VERSION_BYTES
    return VERSION_BYTES + _KEY_HEADER.size + _KEY_HEADER.unpack_from(payload, VERSION_BYTES)[1]


def pickled_key(payload: bytes) -> bytes:
    """Empty for a plain key."""
    return payload[VERSION_BYTES + _KEY_HEADER.size : _value_offset(payload)]


def without_value(payload: bytes) -> bytes:
    return payload[: _value_offset(payload)] + NO_VALUE


def encoded_value(payload: bytes) -> memoryview:
    return memoryview(payload)[_value_offset(payload) :]


def value_of(payload: bytes) -> Any:
    encoded = encoded_value(payload)
    return load_value(encoded) if encoded[0] == PICKLE else _decode_scalars(encoded)


def decode_scalars(count: int, pieces: Sequence[bytes | memoryview]) -> list[Any]:
    """So many of them, which lie end to end in the pieces."""
    return _decode_scalars(b"".join([array_header(count), *pieces]))


def values_of(payloads: Sequence[bytes]) -> list[Any]:
    contents = contents_of(payloads)
    marks = marks_of(contents)
    if not marks:
        return decode_scalars(len(contents), contents)
    if set(map(_FIRST_BYTE, contents)) == {PICKLE}:
        with contextlib.suppress(Exception):  # said better below
            return list(map(pickle.loads, contents))
    return list(map(value_of, payloads))


def keys_of(encoded: Sequence[bytes], payloads: Sequence[bytes]) -> list[Any]:
    """The keys as the user gave them."""
    keys = list(decode_plain_keys(len(encoded), encoded))
    if WITH_KEY not in map(operator.itemgetter(VERSION_BYTES), payloads):
        return keys
    return [
        load_value(pickled_key(payload)) if payload[VERSION_BYTES] == WITH_KEY else key
        for key, payload in zip(keys, payloads, strict=True)
    ]
