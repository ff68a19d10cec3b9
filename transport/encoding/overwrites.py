"""Among blocks that were written one over another, finds the rows that a later block replaces."""

from collections.abc import Iterator, Sequence

from .block import Rows

_HASHES_PER_UNIT = 8  # a unit of work is about what it takes Python to handle one row


def replaced_rows(blocks: Sequence[Rows]) -> Iterator[tuple[Rows, list[int], int]]:
    """The blocks are the oldest first. Yields a block, rows of it, and the units of work done.

    Between two steps, rows may die, if all rows of their keys do.
    """
    # Keys seldom come twice, so look at the hashes alone first. That runs at the speed of C.
    fresh, suspects = set[int](), set[int]()
    for rows in sorted(blocks, key=lambda rows: rows.is_resolved):
        if rows.is_resolved:
            suspects.update(map(rows.hashes.__getitem__, rows.living_among(fresh)))
        else:
            expected = len(fresh) + rows.count
            fresh.update(rows.hashes)
            if len(fresh) != expected:
                suspects.update(rows.hashes)
        yield rows, [], 1 + rows.count // _HASHES_PER_UNIT
    del fresh
    later_keys: set[bytes] = set()
    for rows in reversed(blocks if suspects else ()):
        keys = {row: rows.key(row) for row in rows.living_among(suspects)}
        replaced = [row for row, key in keys.items() if key in later_keys]
        later_keys.update(keys.values())
        yield rows, replaced, 1 + rows.count // _HASHES_PER_UNIT + 2 * len(keys) + len(replaced)
