"""Messages, and the frames that carry them over a stream."""

import functools
import operator
import struct
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, TypeVar

import msgspec

from ..errors import GridError, LinkError, error_named, printable

MAX_FRAME_BYTES = 128 << 20
HEADER = struct.Struct("<IBI")  # the body's length, the kind, the call's number

NOTICE, REQUEST, REPLY, PARTIAL, CANCEL, KEEPALIVE = range(6)


class Message(msgspec.Struct, tag=True, array_like=True):
    """A msgpack array that starts with the class's name."""


class Done(Message):
    """The reply that has nothing to add."""


class Failure(Message):
    kind: str
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(type(error).__name__, printable(str(error)))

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


def frame(kind: int, call: int, message: Message | None) -> bytes:
    body = b"" if message is None else encode(message)
    check_length(len(body))
    return HEADER.pack(len(body), kind, call) + body


def check_length(length: int) -> None:
    if length > MAX_FRAME_BYTES:
        raise LinkError(f"a frame of {length:,} bytes is past the limit of {MAX_FRAME_BYTES:,}")


class FrameReader:
    """Cuts a stream into frames. It holds only what has arrived, whatever a header claims."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._missing = 0

    def feed(self, data: bytes) -> Iterator[tuple[int, int, memoryview]]:
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data = b"".join(self._pieces)
            self._pieces = []
        view, start, size = memoryview(data), 0, len(data)
        while start < size:
            end = body = start + HEADER.size
            if end <= size:
                length, kind, call = HEADER.unpack_from(data, start)
                check_length(length)
                end += length
                if end <= size:
                    yield kind, call, view[body:end]
                    start = end
                    continue
            self._pieces, self._missing = [data[start:]], end - size
            return
