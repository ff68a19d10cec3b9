"""A file that is one JSON array, read an item at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ...transport.encoding.entry import MAX_VALUE_BYTES
from ...transport.errors import InputError
from .cells import with_exact_numbers
from .split import Typing
from .streams import Text

_SPACE = re.compile(r"[ \t\r\n]*")
_END_OF_ITEM = re.compile(r"[ \t\r\n]*[,\]]")


class _Scanner:
    def __init__(self, text: Text, typing: Typing) -> None:
        self._typing = typing
        self._pieces, self._held, self._at = text.characters(), "", 0
        self._decode = json.JSONDecoder().raw_decode

    def _read_more(self) -> bool:
        """As much again, so that a long item is not parsed over and over."""
        rest = self._held[self._at :]
        pieces, size = [rest], 0
        while size <= len(rest) and (piece := next(self._pieces, None)) is not None:
            pieces.append(piece)
            size += len(piece)
        self._held, self._at = "".join(pieces), 0
        return size > 0

    def peek(self) -> str:
        """The next character that is no space, if any."""
        while True:
            spaces = _SPACE.match(self._held, self._at)
            self._at = spaces.end() if spaces else self._at
            if self._at < len(self._held) or not self._read_more():
                return self._held[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        is_there = self.peek() == mark
        self._at += is_there
        return is_there

    def item(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._held, self._at)
                if _END_OF_ITEM.match(self._held, end):  # else a number may go on
                    text, self._at = self._held[self._at : end], end
                    return with_exact_numbers(self._typing, value, text)
                problem = "no comma or ] follows it"
            except (ValueError, RecursionError) as error:
                problem = getattr(error, "msg", str(error))
            if len(self._held) - self._at > MAX_VALUE_BYTES or not self._read_more():
                raise ValueError(f"{self._held[self._at :][:60]!r} is no whole item ({problem})")


def items_of(text: Text, typing: Typing) -> Iterator[Any]:
    scanner, count = _Scanner(text, typing), 0
    try:
        if not scanner.take("["):
            raise ValueError("the file is no JSON array; for a value on each line, use jsonl")
        while not scanner.take("]"):
            if count:
                scanner.take(",")
            yield scanner.item()
            count += 1
        if scanner.peek():
            raise ValueError("more follows the array; for a value on each line, use --format jsonl")
    except ValueError as error:
        raise InputError(f"{text.label}, after {count:,} items: {error}") from None
