"""Loads a job's code from its pieces."""

import io
import os
from collections.abc import Iterable, Mapping

from ....transport.encoding.code import LoadedCode, load_code
from ....transport.encoding.pieces import joined
from ...spec import SideFile


def _content(path: str) -> bytearray:
    """A copy, which the code may change."""
    with open(path, "rb") as file:
        file.readinto(content := bytearray(os.fstat(file.fileno()).st_size))
    return content


def load_pieces(
    pieces: Iterable[bytes | SideFile], buffers: Iterable[SideFile], paths: Mapping[str, str]
) -> LoadedCode:
    def opened(piece: bytes | SideFile) -> io.BufferedIOBase:
        return io.BytesIO(piece) if isinstance(piece, bytes) else open(paths[piece.name], "rb")

    with joined(map(opened, pieces)) as file:
        return load_code(file, (_content(paths[each.name]) for each in buffers))
