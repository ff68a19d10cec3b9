"""What a job takes along from its caller's process, besides its functions."""

import io
from typing import Any

from msgspec import Struct

from ..transport.errors import LimitError
from ..transport.pickling import dump_value

MAX_VALUE_BYTES = 16 << 20


class Module(Struct, array_like=True):
    file: bytes  # on the caller's host; for a folder without an __init__.py, as if it had one
    source: bytes | None  # None: it is compiled
    is_package: bool
    imports: list[str]
    is_namespace: bool = False


class Tree(Struct, array_like=True):
    """An outermost package with all its files, or one file that is compiled or in a zip."""

    path: bytes
    witness: tuple[bytes, int, int] | None  # a file, its inode and its time: is this the same disk?


class Bundle(Struct):
    modules: dict[str, Module] = {}
    trees: list[Tree] = []


# By each tree's path: its files, from the folder above it, and whether they can be run.
TreeFiles = dict[bytes, dict[bytes, tuple[bytes, bool]]]


class Value(Struct, array_like=True):
    """A variable of one of the caller's modules, or an attribute of one of its classes."""

    pickled: bytes | None
    problem: str = ""  # why it cannot travel
    # What the import makes will do in its place, if it is of this type, and of this length.
    kind: str | None = None  # "": any
    length: int | None = None


class Inheritance(Struct):
    decimal: bytes
    values: dict[str, dict[str, Value]]
    modules_used: list[str]  # those that the job's functions name
    path: list[bytes]  # to import from
    folder: bytes | None = None  # these two only on a private cluster
    environment: dict[bytes, bytes] | None = None


class _LimitedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_VALUE_BYTES:
            raise LimitError("it is past 16 MiB; use a side file")
        return super().write(data)


def pickled_variable(value: Any) -> bytes:
    """Gives up early on a large one."""
    return dump_value(value, _LimitedFile())
