"""A reduce task's input in columns: it is grouped or sorted, and handed out in small pieces."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..chunks import ARROW_MARK, Columns, load_chunk
from .runs import Runs, concatenated, from_chunk, from_lists

_PIECE_BYTES = 256 << 10  # made into objects at a time
_BYTES_PER_VALUE = 48  # while they are grouped


class Piece(NamedTuple):
    columns: Columns
    is_reduced: bool  # each key has its result for its one value


def gathered(chunks: Iterable[bytes], budget_bytes: int) -> Runs | None:
    """None if they are not all of one kind, or are too many."""
    parts = []
    for chunk in chunks:
        part = from_chunk(chunk) if chunk.startswith(ARROW_MARK) else from_lists(load_chunk(chunk))
        if part is None:
            return None
        parts.append(part)
    fits = _BYTES_PER_VALUE * sum(len(part.values) for part in parts) < budget_bytes
    return concatenated(parts) if fits else None


def pieces(runs: Runs, is_ordered: bool, fold: type | None) -> Iterator[Piece]:
    """`fold` is the reducer's type, in case that is a built-in one."""
    for grouped in [runs.in_order()] if is_ordered else runs.grouped_in_parts():
        folded = None if fold is None else grouped.folded(fold)
        for piece in (folded or grouped).pieces(_PIECE_BYTES):
            yield Piece(piece.as_lists(), folded is not None)
