"""A job's code, with its arguments and all that it refers to, as a pickle in pieces."""

import pickle
from collections.abc import Iterable, Sequence
from typing import IO, Any, NamedTuple

from .pieces import Blob, PieceWriter
from .values import CodePickler, add_classes

_CONTAINERS = list, tuple, dict, set, frozenset, str, bytes, bytearray
_LIKELY_LONG = 10_000  # items


class DumpedCode(NamedTuple):
    pieces: list[bytes | Blob]
    buffers: list[Blob]
    pickler: CodePickler


class LoadedCode(NamedTuple):
    code: Any
    generators: list[Any]
    of_script: dict[str, Any]


def dump_code(code: Any, captor: Any, arguments: Sequence[Any] = ()) -> DumpedCode:
    """`captor` is the part of the code whose random number generators are to be listed.

    A pickle refers to earlier objects by their numbers. So the long `arguments` go first, where
    each comes out the same whatever else a call has.
    """
    arguments = list({id(each): each for each in arguments}.values())
    likely = [a for a in arguments if isinstance(a, _CONTAINERS) and len(a) >= _LIKELY_LONG]
    likely.sort(key=len, reverse=True)
    dumped, missed = _dump(code, captor, likely, arguments)
    return _dump(code, captor, likely + missed, [])[0] if missed else dumped


def _dump(
    code: Any, captor: Any, first: list[Any], others: list[Any]
) -> tuple[DumpedCode, list[Any]]:
    """Also those of the others that turn out to be long."""
    file = PieceWriter()
    pickler = CodePickler(file, file.take_buffer)

    def is_long(part: Any) -> bool:
        pickler.dump(part)
        return file.cut()

    for part in (len(first) + len(others), *first):
        is_long(part)
    before = len(pickler.generators)
    is_long(captor)
    generators = pickler.generators[before:]
    missed = [argument for argument in others if is_long(argument)]
    is_long(code)
    is_long((dict(pickler.classes), generators, dict(pickler.of_script)))
    file.finish()
    return DumpedCode(file.pieces, file.buffers, pickler), missed


def load_code(file: IO[bytes], buffers: Iterable[bytearray]) -> LoadedCode:
    unpickler = pickle.Unpickler(file, buffers=buffers)
    for _ in range(unpickler.load() + 1):  # the arguments and the captor, which the code refers to
        unpickler.load()
    code, (classes, generators, of_script) = unpickler.load(), unpickler.load()
    add_classes(classes)
    return LoadedCode(code, generators, of_script)
