"""Finds records in their files, to show them as an editor would."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator

from ...transport.errors import InputError, printable
from .parsing import batches_of
from .sources import Source
from .split import Split
from .streams import READ_BYTES, OpenSplit, Text, open_split

_SHOWN_CHARACTERS = 200
_WITH_LINES = "text", "csv", "tsv", "jsonl"


class Places:
    def __init__(self, splits: list[tuple[Split, Source]]) -> None:
        self._splits = splits

    def _file(self, label: str) -> list[tuple[Split, Source]]:
        return [each for each in self._splits if each[0].label == os.fsencode(label)]

    def in_words(self, label: str, numbers: Iterable[int]) -> dict[int, str]:
        """By the numbers in their keys. Any that it cannot find are left out."""
        words: dict[int, str] = {}
        for split, source in self._file(label)[:1]:
            name = printable(label)
            if split.format in ("json", "parquet"):
                words = {n: f"{split.unit} {n + 1:,} of {name}" for n in numbers}
            elif split.format in _WITH_LINES:
                with contextlib.suppress(InputError):
                    for offset, number, line in _lines_at(split, source, sorted(set(numbers))):
                        words[offset] = f"line {number:,} of {name}: {line!r}"
        return words

    def nth(self, label: str, split_start: int, count: int) -> int | None:
        """The number in the key of the record that so many of its split come before."""
        for split, source in self._file(label):
            if split.start == split_start and split.format in (*_WITH_LINES, "json", "parquet"):
                with contextlib.suppress(InputError):
                    batches = batches_of(OpenSplit(split, source.read), None, may_skip=True)
                    keys = itertools.chain.from_iterable(batch.keys for batch in batches)
                    return next(itertools.islice(keys, count, None), (None, None))[1]
        return None

    def located(self, error: InputError) -> InputError:
        """With the line that it is about, if it is about one."""
        label, number = error.place or ("", 0)
        where = self.in_words(label, [number]).get(number, "")
        return InputError(f"{error}\nThat is in {where}") if where.startswith("line") else error


def _lines_at(split: Split, source: Source, offsets: list[int]) -> Iterator[tuple[int, int, str]]:
    """Each offset, with the number and the text of the line that it is in."""
    whole = Split(split.label, b"", 0, source.size, "text", split.encoding, split.compression)
    whole.is_own_output = split.is_own_output
    text, number = Text(whole, open_split(whole, source.read, READ_BYTES)), 1
    offsets = offsets[::-1]
    for start, passage in text.passages():
        while offsets and (at := offsets[-1] - start) < len(passage):
            first = max(passage.rfind(b"\n", 0, at), passage.rfind(b"\r", 0, at)) + 1
            line = passage[first : first + 4 * _SHOWN_CHARACTERS].splitlines()[0]
            shown = line.decode("utf-8" if text.is_utf8 else split.encoding, "replace")
            if len(shown) > _SHOWN_CHARACTERS:
                shown = f"{shown[:_SHOWN_CHARACTERS]}..."
            yield offsets.pop(), number + _line_ends(passage[:first]), shown
        if not offsets:
            return
        number += _line_ends(passage)


def _line_ends(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)
