"""The values of cells that the user has given a type. What can be read in two ways is an error."""

import contextlib
import datetime
import functools
import json
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from ...transport.errors import ConfigError
from .split import Typing

TYPES = {
    kind.__name__.lower(): kind
    for kind in (str, int, float, Decimal, bool, datetime.date, datetime.datetime)
}
_TRUTHS = dict.fromkeys(["true", "yes", "t", "y", "1"], True)
_TRUTHS |= dict.fromkeys(["false", "no", "f", "n", "0"], False)
_NOT_FINITE = re.compile(r"(?i)[-+]?(nan|inf|infinity)")
_MARKED_NUMBER = re.compile(r"[-+]?[\d.,'\u2019\s_]*\d")
_SPACES = " \xa0\u202f"
_MONTHS = "january february march april may june july august september october november december"
_DATE = re.compile(
    r"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"([a-z]+|\d+)(?:st|nd|rd|th)?[-/., ]+([a-z]+|\d+)(?:st|nd|rd|th)?[-/., ]+(\d+)(?:[T, ]+(.+))?"
)
_TOO_FINE = re.compile(r":\d\d[.,]\d{6}0*[1-9]")
_CLOCKS = "%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%I:%M:%S%p"


def typing_of(
    types: Mapping[str, Any] | None, decimal: str, thousands: str, date_format: str | None
) -> Typing:
    if not isinstance(types := {} if types is None else types, Mapping):
        raise ConfigError('types is a dict, as in types={"delay": float}')
    names = {}
    for column, kind in types.items():
        name = kind.lower() if isinstance(kind, str) else getattr(kind, "__name__", "").lower()
        if name not in TYPES or not (isinstance(kind, str) or kind is TYPES[name]):
            raise ConfigError(f"the type of {column!r} must be one of: {', '.join(TYPES)}")
        names[str(column)] = name
    if (
        decimal not in (".", ",")
        or not re.fullmatch(r"[^\d+-]?", thousands)
        or decimal == thousands
    ):
        raise ConfigError('decimal is "." or ",", and thousands is one other character')
    if not names and (decimal, thousands, date_format) != (".", "", None):
        raise ConfigError("decimal, thousands and date_format apply only to columns in types")
    return Typing(names, decimal, thousands, date_format or "")


def with_exact_numbers(typing: Typing, value: Any, text: str) -> Any:
    """Of JSON, which was parsed from that text. A float may have lost digits."""
    if type(value) is dict:
        exact = [
            n for n, kind in typing.types.items() if kind != "float" and type(value.get(n)) is float
        ]
        if exact:
            again = json.loads(text, parse_float=Decimal)
            value.update({name: again[name] for name in exact})
    return value


class Cells:
    def __init__(self, typing: Typing) -> None:
        self._typing = typing
        marks = _SPACES if typing.thousands and typing.thousands in _SPACES else typing.thousands
        self._marks = dict.fromkeys(map(ord, marks))
        grouped = rf"|[1-9][0-9]{{0,2}}(?:[{re.escape(marks)}][0-9]{{3}})+" if marks else ""
        whole, point = f"(?:[0-9]+{grouped})", re.escape(typing.decimal)
        self._number = re.compile(
            rf"[-+]?(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]{{1,4}})?"
        )
        self._parsers: dict[str, Callable[[str], Any]] = {
            "int": self._int,
            "float": lambda text: float(self._plain_number(text)),
            "decimal": lambda text: Decimal(self._plain_number(text)),
            "bool": _bool,
            "date": functools.lru_cache(4096)(self._date),
            "datetime": self._datetime,
        }

    def type_row(self, row: dict[str, Any]) -> None:
        """A column that it lacks becomes None."""
        for column in self._typing.types:
            row[column] = self.value(column, row.get(column))

    def value(self, column: str, cell: Any) -> Any:
        """Raises a `ValueError` that names the cell."""
        name = self._typing.types[column]
        try:
            if not isinstance(cell, str):
                return _converted(cell, TYPES[name])
            if name == "str":
                return cell or None
            return self._parsers[name](text) if (text := cell.strip()) else None
        except (ValueError, OverflowError) as error:
            raise ValueError(f"the cell {cell!r:.60} in the column {column!r} {error}") from None

    def _plain_number(self, text: str) -> str:
        if self._number.fullmatch(text):
            return text.translate(self._marks).replace(",", ".")
        if _NOT_FINITE.fullmatch(text):
            return text
        if _MARKED_NUMBER.fullmatch(text):
            stated = f"decimal={self._typing.decimal!r} and thousands={self._typing.thousands!r}"
            raise ValueError(
                f"is no number with {stated}; pass the marks that the file has, such as "
                "decimal=',' or thousands=',' (--decimal, --thousands)"
            )
        raise ValueError("is no number; empty it, or read the column as text")

    def _int(self, text: str) -> int:
        plain = self._plain_number(text)
        # 1.000 may be a thousand, where 1.0 is only how some programs write a one.
        if not (whole := re.fullmatch(r"([-+]?[0-9]+)(\.(0{0,2}|0{4,}))?", plain)):
            raise ValueError("is no int; make it a float, or name its mark with thousands=")
        return int(whole[1])

    def _date(self, text: str) -> datetime.date:
        moment = self._datetime(text)
        if moment.time() != datetime.time():
            raise ValueError("has a time of day; make the column a datetime")
        return moment.date()

    def _datetime(self, text: str) -> datetime.datetime:
        if _TOO_FINE.search(text):
            raise ValueError("is finer than the microseconds of a datetime; read it as text")
        if stated := self._typing.date_format:
            with contextlib.suppress(ValueError):
                return datetime.datetime.strptime(text, stated)
        if re.match(r"\d{4}-\d\d-\d\d", text):
            with contextlib.suppress(ValueError):
                return datetime.datetime.fromisoformat(text)
        if stated:
            raise ValueError(f"is no date of the date_format {stated!r}")
        parts = _DATE.fullmatch(text)
        days = _readings(*parts.groups()[:3]) if parts else set()
        if parts is None or len(days) != 1:
            problem = (
                "has a day and a month in either order" if days else "is no date that is plain"
            )
            raise ValueError(f"{problem}; pass its date_format (--date-format), such as '%d/%m/%Y'")
        return datetime.datetime.combine(days.pop(), _time_of(parts[4]))


def _converted(cell: Any, kind: type) -> Any:
    """From JSON or Parquet, which have types of their own."""
    if cell is None or type(cell) is kind or (kind is datetime.datetime and isinstance(cell, kind)):
        return cell
    if type(cell) in (int, float, Decimal):
        converted = Decimal(str(cell)) if kind is Decimal else None
        if kind in (float, str) or (kind is int and cell == int(cell)):
            converted = kind(cell)
        if converted is not None:
            return converted
    raise ValueError(f"is no {kind.__name__}")


def _bool(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise ValueError("is neither true nor false")
    return _TRUTHS[text.lower()]


def _month(text: str) -> int:
    if text.isdecimal():
        return int(text)
    found = [n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(text.lower())]
    return found[0] if found and len(text) >= 3 else 0


def _readings(first: str, second: str, third: str) -> set[datetime.date]:
    """A year needs four digits, as two could be the day."""
    orders = [(first, second, third), (third, first, second), (third, second, first)]
    days = set()
    for year, month, day in orders:
        if len(year) == 4 and year.isdecimal() and day.isdecimal():
            with contextlib.suppress(ValueError, OverflowError):
                days.add(datetime.date(int(year), _month(month), int(day)))
    return days


def _time_of(text: str | None) -> datetime.time:
    for clock in _CLOCKS if text else ():
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(text or "", clock).time()
    try:
        return datetime.time.fromisoformat(text or "00:00")
    except ValueError:
        raise ValueError("has no plain time of day; pass its date_format") from None
