"""Stored numbers, as a node reads and writes them. It unpickles nothing."""

import itertools
import pickletools

import msgspec

from ..errors import LimitError
from .entry import NO_VALUE, PICKLE, encode_value, encoded_value, without_value

Number = int | float

_FRAMING = frozenset({"PROTO", "FRAME", "STOP"})
_NUMBERS = frozenset({"BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT"})
_decode_number = msgspec.msgpack.Decoder(Number).decode


def decode_number(encoded: bytes | memoryview) -> Number | None:
    """None for any other value, a bool too."""
    try:
        return _pickled_number(bytes(encoded)) if encoded[0] == PICKLE else _decode_number(encoded)
    except (msgspec.DecodeError, ValueError):
        return None


def _pickled_number(pickled: bytes) -> Number | None:
    """An int past 64 bits is a pickle of one instruction, which is read here and not run."""
    steps = (step for step in pickletools.genops(pickled) if step[0].name not in _FRAMING)
    match list(itertools.islice(steps, 2)):
        case [(opcode, number, _)] if opcode.name in _NUMBERS:
            return number
    return None


def encoded_sum(current: bytes, added: bytes) -> bytes | None:
    """Of two payloads. None unless both hold numbers that Python can add."""
    one, other = decode_number(encoded_value(current)), decode_number(encoded_value(added))
    try:
        return None if one is None or other is None else encode_value(one + other)
    except (OverflowError, LimitError):  # the int is past any float, or any value
        return None


def with_value(payload: bytes, encoded: bytes) -> bytes:
    return without_value(payload).removesuffix(NO_VALUE) + encoded
