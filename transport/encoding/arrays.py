"""Between lists, numpy and Arrow. By buffers, since `pyarrow.array` would import pandas."""

import array
from collections.abc import Sequence
from typing import Any

import numpy
import pyarrow
import pyarrow.compute
from numpy.typing import NDArray

from .keys import MAX_KEY_BYTES

Array = Any  # one of Arrow's
Numbers = NDArray[Any]

KEY_TYPES = str, bytes, int  # two keys of one of these types are equal just when their bytes are
VALUE_TYPES = str, bytes, int, float
_SHORT_TEXT = 16
_MAX_BYTES = 16 << 20  # of the items of one list


def from_numbers(numbers: Numbers) -> Array:
    buffer = pyarrow.py_buffer(numpy.ascontiguousarray(numbers))
    kind = pyarrow.from_numpy_dtype(numbers.dtype)
    return pyarrow.Array.from_buffers(kind, len(numbers), [None, buffer])


def to_numbers(numbers: Array) -> Numbers:
    kind = f"{'i' if is_whole(numbers) else 'f'}{numbers.type.byte_width}"
    if pyarrow.types.is_unsigned_integer(numbers.type):
        kind = f"u{numbers.type.byte_width}"
    whole = numpy.frombuffer(numbers.buffers()[1], kind, numbers.offset + len(numbers))
    return whole[numbers.offset :]


def size_of(items: Array) -> int:
    """In bytes, and much quicker than `nbytes`."""
    if pyarrow.types.is_primitive(items.type):
        return len(items) * items.type.byte_width
    offsets, _ = offsets_and_bytes(items)
    return int(offsets[-1] - offsets[0]) + offsets.nbytes


def is_whole(items: Array) -> bool:
    return pyarrow.types.is_integer(items.type)


def to_list(items: Array) -> list[Any]:
    return (
        to_numbers(items).tolist() if pyarrow.types.is_primitive(items.type) else items.to_pylist()
    )


def narrowed(numbers: Array) -> Array:
    """Whole numbers in as few bytes as they need."""
    wide = to_numbers(numbers)
    largest = max(int(wide.max()), -int(wide.min()))
    for kind in (numpy.int8, numpy.int16, numpy.int32):
        if largest <= numpy.iinfo(kind).max:
            return from_numbers(wide.astype(kind))
    return numbers


def from_keys(keys: Sequence[Any]) -> Array | None:
    """Any that may be too long are left to the plain path, which refuses them."""
    column = from_list(keys, KEY_TYPES)
    if column is None or is_whole(column) or size_of(column) < MAX_KEY_BYTES // 2:
        return column
    return column if numpy.diff(offsets_and_bytes(column)[0]).max() < MAX_KEY_BYTES // 2 else None


def from_list(items: Sequence[Any], kinds: tuple[type, ...]) -> Array | None:
    """None unless all are of just one of these types, and would come back as they are."""
    kind = type(items[0])
    if kind not in kinds or list(map(type, items)).count(kind) != len(items):
        return None
    try:
        if kind is str:
            return _from_texts(items)
        if kind is bytes:
            return _from_bytes(items, pyarrow.binary())
        numbers = array.array("q" if kind is int else "d", items)
    except (OverflowError, UnicodeEncodeError):  # a huge integer, or a lone surrogate
        return None
    return from_numbers(numpy.frombuffer(numbers, numbers.typecode))


def _from_texts(texts: Sequence[str]) -> Array | None:
    separated = "\0".join(texts)
    if len(separated) > _MAX_BYTES:
        return None
    if len(separated) > _SHORT_TEXT * len(texts) and separated.isascii():
        ends = numpy.fromiter(map(len, texts), numpy.int64, len(texts)).cumsum()
        return from_ends(ends, "".join(texts).encode(), pyarrow.string())
    # To find separators is much quicker than to ask each text for its length in bytes.
    data = numpy.frombuffer(separated.encode() + b"\0", numpy.uint8)
    is_text = data != 0
    ends = numpy.flatnonzero(~is_text)
    if len(ends) != len(texts):
        return _from_bytes(list(map(str.encode, texts)), pyarrow.string())
    return from_ends(ends - numpy.arange(len(ends)), data[is_text], pyarrow.string())


def _from_bytes(items: Sequence[bytes], kind: Any) -> Array | None:
    ends = numpy.fromiter(map(len, items), numpy.int64, len(items)).cumsum()
    return None if ends[-1] > _MAX_BYTES else from_ends(ends, b"".join(items), kind)


def from_ends(ends: Numbers, data: Any, kind: Any) -> Array:
    buffers = [None, pyarrow.py_buffer(offsets_of(ends)), pyarrow.py_buffer(data)]
    return pyarrow.Array.from_buffers(kind, len(ends), buffers)


def offsets_and_bytes(texts: Array) -> tuple[Numbers, Numbers]:
    _, offsets, data = texts.buffers()
    own = numpy.frombuffer(offsets, numpy.int32, texts.offset + len(texts) + 1)[texts.offset :]
    return own, numpy.frombuffer(data or b"", numpy.uint8, own[-1])


def offsets_of(ends: Numbers) -> Numbers:
    offsets = numpy.zeros(len(ends) + 1, numpy.int32)
    offsets[1:] = ends
    return offsets


def take(items: Array, indexes: Numbers) -> Array:
    return call("array_take", items, from_numbers(indexes))


def call(function: str, *arguments: Array) -> Array:
    return pyarrow.compute.call_function(function, list(arguments))
