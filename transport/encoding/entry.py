"""How one entry is stored: as a single bytes object, which nodes never open.

A payload is a version, the length of the pickled key, that key, and the pickled value. The key is
left out when its canonical encoding decodes to it.
"""

import contextlib
import itertools
import operator
import os
import pickle
import struct
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..errors import LimitError
from .keys import decode_plain_keys, is_plain
from .values import ATOMS, PROTOCOL, dump_value, load_value

MAX_VALUE_BYTES = 64 << 20
_PICKLE_ALLOWANCE = 4096  # so that 64 MiB of bytes or text, as the user counts them, fit
_HEADER = struct.Struct("<QI")
_HEADER_BYTES = _HEADER.size
_VERSION_BYTES = 8
_KEY_LENGTH = operator.itemgetter(slice(_VERSION_BYTES, _HEADER_BYTES))
_AFTER_HEADER = operator.itemgetter(slice(_HEADER_BYTES, None))

_versions: Iterator[int]


def _restart_versions() -> None:
    # A random start makes versions unique without asking anyone. Zero stands for "absent".
    global _versions
    _versions = itertools.count(1 + (int.from_bytes(os.urandom(8)) >> 1))


_restart_versions()
os.register_at_fork(after_in_child=_restart_versions)


def check_size(pickled: bytes) -> None:
    if len(pickled) > MAX_VALUE_BYTES + _PICKLE_ALLOWANCE:
        raise LimitError(f"a value of {len(pickled):,} bytes is past the limit of 64 MiB")


def make_payload(key: Any, value: Any, version: int = 0) -> bytes:
    """The payloads of one fill share a version. Any other gets its own."""
    version = version or next(_versions)
    pickled = dump_value(value)
    if len(pickled) > MAX_VALUE_BYTES:
        check_size(pickled)
    if type(key) is str or is_plain(key):
        return _HEADER.pack(version, 0) + pickled
    pickled_key = dump_value(key)
    return b"".join((_HEADER.pack(version, len(pickled_key)), pickled_key, pickled))


def make_payloads(keys: Sequence[Any], values: Sequence[Any], version: int) -> list[bytes]:
    if not (set(map(type, keys)) <= {str, bytes} and ATOMS.issuperset(map(type, values))):
        return list(map(make_payload, keys, values, itertools.repeat(version)))
    pickles = list(map(pickle.dumps, values, itertools.repeat(PROTOCOL)))
    check_size(max(pickles, key=len, default=b""))
    return list(map(_HEADER.pack(version, 0).__add__, pickles))


def version_of(payload: bytes) -> int:
    return _HEADER.unpack_from(payload)[0]


def content_of(payload: bytes) -> bytes:
    return payload[_VERSION_BYTES:]


def with_version(content: bytes, version: int) -> bytes:
    return version.to_bytes(_VERSION_BYTES, "little") + content


def without_versions(entries: dict[bytes, bytes], hidden: Collection[int]) -> dict[bytes, bytes]:
    if not hidden:
        return entries
    prefixes = {with_version(b"", version) for version in hidden}
    return {
        k: payload for k, payload in entries.items() if payload[:_VERSION_BYTES] not in prefixes
    }


def without_value(payload: bytes) -> bytes:
    return payload[: _HEADER_BYTES + _HEADER.unpack_from(payload)[1]]


def pickled_value(payload: bytes) -> memoryview:
    return memoryview(payload)[_HEADER_BYTES + _HEADER.unpack_from(payload)[1] :]


def value_of(payload: bytes) -> Any:
    return load_value(pickled_value(payload))


def _have_plain_keys(payloads: Sequence[bytes]) -> bool:
    return set(map(_KEY_LENGTH, payloads)) <= {b"\0\0\0\0"}


def values_of(payloads: Sequence[bytes]) -> list[Any]:
    if _have_plain_keys(payloads):
        with contextlib.suppress(Exception):  # said better below
            return list(map(pickle.loads, map(_AFTER_HEADER, payloads)))
    return list(map(value_of, payloads))


def keys_of(encoded: Sequence[bytes], payloads: Sequence[bytes]) -> list[Any]:
    """The keys as the user gave them."""
    if _have_plain_keys(payloads):
        return list(decode_plain_keys(encoded))
    return [
        plain if payload[8:12] == b"\0\0\0\0" else load_value(memoryview(payload)[_HEADER_BYTES:])
        for plain, payload in zip(decode_plain_keys(encoded), payloads, strict=True)
    ]
