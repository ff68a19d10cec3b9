"""Messages, and the frames that carry them over a stream."""

import functools
import operator
import struct
from collections.abc import Iterable
from types import ModuleType
from typing import Any, TypeVar

import msgspec

from ..errors import GridError, LinkError, error_named, printable

MAX_FRAME_BYTES = 128 << 20
HEADER = struct.Struct("<IBI")  # the body's length, the kind, the call's number

# Fragments, put end to end, make up other frames. Between two of them an urgent frame may pass.
NOTICE, REQUEST, REPLY, PARTIAL, CANCEL, KEEPALIVE, FRAGMENT = range(7)
PIECE_BYTES = 256 << 10  # a longer frame is written in pieces


class Message(msgspec.Struct, tag=True, array_like=True):
    """A msgpack array that starts with the class's name."""


class Done(Message):
    """The reply that has nothing to add."""


class Failure(Message):
    kind: str
    text: str
    is_cut_off: bool = False  # the node that a request went to is, so another may do better

    @classmethod
    def of(cls, error: BaseException, is_cut_off: bool = False) -> "Failure":
        return cls(type(error).__name__, printable(str(error)), is_cut_off)

    def error(self) -> GridError:
        return error_named(self.kind, self.text)


M = TypeVar("M", bound=Message)


def expect(reply: Message, kind: type[M]) -> M:
    if isinstance(reply, kind):
        return reply
    if isinstance(reply, Failure):
        raise reply.error()
    raise LinkError(f"expected {kind.__name__}, but {type(reply).__name__} came")


encode = msgspec.msgpack.Encoder().encode
_encode_into = msgspec.msgpack.Encoder().encode_into


class Codec:
    """Decodes, and checks the types of, the messages that the given modules define."""

    def __init__(self, modules: Iterable[ModuleType]) -> None:
        kinds: set[type] = {Done, Failure}
        for module in modules:
            kinds.update(
                kind
                for kind in vars(module).values()
                if isinstance(kind, type) and issubclass(kind, Message) and kind is not Message
            )
        union: Any = functools.reduce(operator.or_, kinds)
        self._decode = msgspec.msgpack.Decoder(union).decode

    def decode(self, body: bytes | bytearray | memoryview) -> Message:
        try:
            return self._decode(body)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise LinkError(f"a malformed message came: {error}") from error


def frame(kind: int, call: int, message: Message | None) -> bytearray:
    data = bytearray(HEADER.size)
    if message is not None:
        _encode_into(message, data, HEADER.size)
    length = len(data) - HEADER.size
    if length > MAX_FRAME_BYTES:
        check_length(length)
    HEADER.pack_into(data, 0, length, kind, call)
    return data


def check_length(length: int) -> None:
    if length > MAX_FRAME_BYTES:
        raise LinkError(f"a frame of {length:,} bytes is past the limit of {MAX_FRAME_BYTES:,}")


Frame = tuple[int, int, memoryview]  # its kind, its call's number, and its body


class FrameReader:
    """Cuts a stream into frames. It holds only what has arrived, whatever a header claims."""

    def __init__(self) -> None:
        self._missing = 0  # bytes of the frame, or the header, that has begun to arrive
        self.begun: tuple[int, int] | None = None  # that frame's kind and length
        self._pieces: list[bytes | memoryview] = []
        self._fragment_left = 0
        self._fragments: FrameReader | None = None

    def feed(self, data: bytes | memoryview) -> list[Frame]:
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return []
            data = b"".join(self._pieces)
            self._pieces, self._missing, self.begun = [], 0, None
        frames, view, start, size = [], memoryview(data), 0, len(data)
        while start < size:
            if self._fragment_left:
                start += self._pass_on(view[start : start + self._fragment_left], frames)
                continue
            end = body = start + HEADER.size
            if end <= size:
                length, kind, call = HEADER.unpack_from(data, start)
                if kind == FRAGMENT:
                    start, self._fragment_left = body, length
                    continue
                end += length
                if end <= size:
                    frames.append((kind, call, view[body:end]))
                    start = end
                    continue
                check_length(length)
                self.begun = kind, length
            self._pieces.append(view[start:])
            self._missing = end - size
            break
        return frames

    def _pass_on(self, piece: memoryview, frames: list[Frame]) -> int:
        self._fragments = self._fragments or _FragmentReader()
        frames += self._fragments.feed(piece)
        self._fragment_left -= len(piece)
        return len(piece)


class _FragmentReader(FrameReader):
    def _pass_on(self, piece: memoryview, frames: list[Frame]) -> int:
        raise LinkError("a fragment came within a fragment")
