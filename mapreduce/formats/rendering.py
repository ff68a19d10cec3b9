"""Results as text, and that text as it was before it was marked and escaped."""

import array
import collections
import csv
import dataclasses
import datetime
import enum
import functools
import io
import ipaddress
import json
import numbers
import pathlib
import re
import sys
import uuid
from collections.abc import Iterable, Mapping, Set, ValuesView
from decimal import Decimal
from fractions import Fraction
from typing import Any

from ...transport.errors import JobError
from ...transport.host.lazy_names import is_instance

OUTPUT_FORMATS = "tsv", "csv", "jsonl"
TERMINAL = "terminal"  # TSV for pipes and eyes, where no spreadsheet runs a formula

_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
_ESCAPED = re.compile(r"\\(u[0-9a-f]{4}|.)")
_FORMULA = re.compile(r"['\s]*(=|[+\-@](?![\d.]*\Z))")
# The `str` of each of these says all of it.
_SPELLED_OUT = (
    *(Decimal, Fraction, complex, bytes, bytearray, range, uuid.UUID, pathlib.PurePath),
    *(datetime.date, datetime.time, datetime.timedelta),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network),
)


def jsonable(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if value - value == 0 else str(value)  # JSON has no NaN or infinity
    if isinstance(value, Mapping):
        converted = {_text(key): jsonable(item) for key, item in value.items()}
        if len(converted) < len(value):
            raise JobError(
                'two keys read the same as text, as 1 and "1" do, so JSON would lose one'
            )
        return converted
    if isinstance(value, list | tuple | collections.deque | array.array | ValuesView):
        return list(map(jsonable, value))
    if isinstance(value, Set):
        return sorted(map(jsonable, value), key=_text)
    if is_instance(value, "numpy", "ndarray", "generic"):
        return _from_numpy(sys.modules["numpy"], value)
    if isinstance(value, enum.Enum) or (
        isinstance(value, _SPELLED_OUT) and _has_known_str(type(value))
    ):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: jsonable(getattr(value, f.name)) for f in dataclasses.fields(value)}
    raise JobError(
        f"a {type(value).__qualname__} cannot be written as text, as its str() may leave some "
        "of it out; turn it into text, numbers, lists or dicts first"
    )


@functools.lru_cache(256)
def _has_known_str(kind: type) -> bool:
    """A subclass's own may say less. Without a `__str__`, `str` calls `__repr__`."""
    method = "__repr__" if kind.__str__ is object.__str__ else "__str__"
    author = next(base for base in kind.__mro__ if method in vars(base))
    package = author.__module__.partition(".")[0]
    return package == "pandas" or package in sys.stdlib_module_names


def _from_numpy(numpy: Any, value: Any) -> Any:
    """`tolist` makes bare ints of the times that Python has no type for, and `astype` cuts text."""
    kind = value.dtype
    if not kind.names and kind.char not in "mMgG":
        return jsonable(value.tolist())
    if value.ndim:
        rows = value.A if isinstance(value, numpy.matrix) else value  # whose rows are matrices
        return list(map(jsonable, rows))
    if kind.names:
        return [jsonable(value[name]) for name in kind.names]
    if isinstance(value, numpy.ndarray):
        return jsonable(value[()])
    if kind.char == "g":
        return _long_float(numpy, value)
    if kind.char == "G":
        real, imaginary = _long_float(numpy, value.real), _long_float(numpy, value.imag)
        return f"({real}{'' if imaginary.startswith('-') else '+'}{imaginary}j)"
    plain = value.item()
    return str(value if plain is None or isinstance(plain, int) else plain)


def _long_float(numpy: Any, value: Any) -> str:
    """Its `str` follows `numpy.printoptions`."""
    if not value or 1e-4 <= abs(value) < 1e16:
        return numpy.format_float_positional(value, trim="0")
    return numpy.format_float_scientific(value, trim="-")


def _text(value: Any) -> str:
    if type(value) is str or type(value) is int:
        return str(value)
    plain = jsonable(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _is_formula(value: Any, text: str) -> bool:
    return not isinstance(value, numbers.Number) and _FORMULA.match(text) is not None


def terminal_field(value: Any) -> str:
    return _text(value).translate(_ESCAPES)


def _tsv_field(value: Any) -> str:
    text = terminal_field(value)
    # A spreadsheet would also strip leading quotes, and run what is inside.
    return "\\" + text if text.startswith('"') or _is_formula(value, text) else text


def csv_field(value: Any) -> str:
    text = _text(value)
    return "'" + text if _is_formula(value, text) else text


def _csv_bytes(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        near = text[max(0, error.start - 20) : error.end + 20]
        raise JobError(f"CSV has no way to write {near!r}, which is not Unicode; use tsv") from None


def unescaped_tsv(field: str) -> str:
    def plain(match: re.Match[str]) -> str:
        code = match[1]
        return (
            chr(int(code[1:], 16))
            if code[1:]
            else {"t": "\t", "n": "\n", "r": "\r"}.get(code, code)
        )

    return _ESCAPED.sub(plain, field) if "\\" in field else field


def unmarked_csv(field: str) -> str:
    return field[1:] if field.startswith("'") and _FORMULA.match(field, 1) else field


def render(rows: Iterable[Any], form: str) -> bytes:
    """Each row is a key and a value; in TSV, a value of None leaves the key alone on its line."""
    if form == "jsonl":
        records = ({"key": jsonable(key), "value": jsonable(value)} for key, value in rows)
        text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    elif form == "csv":
        file = io.StringIO()
        cells = ((csv_field(k), "" if v is None else csv_field(v)) for k, v in rows)
        csv.writer(file).writerows(cells)
        return _csv_bytes(file.getvalue())
    else:
        field = _tsv_field if form == "tsv" else terminal_field
        text = "".join(
            f"{field(k)}\n" if v is None else f"{field(k)}\t{field(v)}\n" for k, v in rows
        )
    return text.encode(errors="backslashreplace")
