"""Finds records in their files, to show them as an editor would."""

import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ...transport.errors import InputError, printable
from .parsing import batches_of
from .sources import Source
from .split import Place, Split
from .streams import OpenSplit, text_of
from .tables import BadRecord

_SHOWN_CHARACTERS = 200
_WITH_LINES = "text", "csv", "tsv", "jsonl"
_WITH_PLACES = *_WITH_LINES, "json", "parquet"


class Places:
    def __init__(self, splits: list[tuple[Split, Source]]) -> None:
        self._splits = splits

    def _file(self, label: str) -> list[tuple[Split, Source]]:
        return [each for each in self._splits if each[0].label == os.fsencode(label)]

    def _in_words(self, label: str, numbers: Iterable[int]) -> dict[int, str]:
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

    def describe(self, places: Iterable[Place]) -> dict[Place, str]:
        """Each in words, with one pass over each file and over each split that must be counted."""
        by_file = defaultdict[bytes, list[Place]](list)
        for place in places:
            by_file[place.label].append(place)
        described = {}
        for label, some in by_file.items():
            numbers = self._numbers(os.fsdecode(label), some)
            words = self._in_words(os.fsdecode(label), numbers.values())
            described |= {place: words[n] for place, n in numbers.items() if n in words}
        return described

    def _numbers(self, label: str, places: list[Place]) -> dict[Place, int]:
        """Those in their keys."""
        numbers = {place: place.key for place in places if place.key is not None}
        counted = defaultdict[int, dict[int, Place]](dict)  # by split, and by count
        for place in places:
            if place.key is None:
                counted[place.split_start][place.count] = place
        for split, source in self._file(label):
            if (wanted := counted.get(split.start)) and split.format in _WITH_PLACES:
                last = wanted[max(wanted)]
                keys = _keys_in(split, source, last.counts_malformed)
                for count, (_, number) in enumerate(itertools.islice(keys, last.count + 1)):
                    if count in wanted:
                        numbers[wanted[count]] = number
        return numbers

    def located(self, error: InputError) -> InputError:
        """With the line that it is about, if it is about one."""
        label, number = error.place or ("", 0)
        where = self._in_words(label, [number]).get(number, "")
        return InputError(f"{error}\nThat is in {where}") if where.startswith("line") else error


def _keys_in(split: Split, source: Source, with_malformed: bool) -> Iterator[tuple[str, int]]:
    with contextlib.suppress(InputError):
        for batch in batches_of(OpenSplit(split, source.read), None, may_skip=True):
            for key, value in zip(*batch, strict=True):
                if with_malformed or type(value) is not BadRecord:
                    yield key


def _lines_at(split: Split, source: Source, offsets: list[int]) -> Iterator[tuple[int, int, str]]:
    """Each offset, with the number and the text of the line that it is in."""
    whole = Split(split.label, b"", 0, source.size, "text", split.encoding, split.compression)
    whole.is_own_output = split.is_own_output
    text, number = text_of(whole, source.read), 1
    offsets = offsets[::-1]
    for start, passage in text.passages():
        while offsets and (at := offsets[-1] - start) < len(passage):
            first = max(passage.rfind(b"\n", 0, at), passage.rfind(b"\r", 0, at)) + 1
            line = passage[first : first + 4 * _SHOWN_CHARACTERS].splitlines()[0]
            shown = line.decode("utf-8" if text.is_utf8 else split.encoding, "replace")
            shown = shown.removeprefix("\N{BYTE ORDER MARK}")
            if len(shown) > _SHOWN_CHARACTERS:
                shown = f"{shown[:_SHOWN_CHARACTERS]}..."
            yield offsets.pop(), number + _line_ends(passage[:first]), shown
        if not offsets:
            return
        number += _line_ends(passage)


def _line_ends(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)
