"""A node as the child of a `CacheManager` or of `gridnode cluster`."""

import contextlib
import sys

import msgspec

from ...transport.wire.frames import Message, encode
from ..config.model import Config
from .lifecycle import run_node


def _report(message: Message) -> None:
    encoded = encode(message)
    with contextlib.suppress(OSError), open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
        pipe.write(len(encoded).to_bytes(4) + encoded)


def _main() -> int:
    parent, log_level = map(int, sys.argv[1:])
    encoded = sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(4)))
    return run_node(msgspec.msgpack.decode(encoded, type=Config), log_level, parent, _report)


sys.exit(_main())
