"""Results as text."""

import csv
import dataclasses
import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...transport.errors import JobError

OUTPUT_FORMATS = "tsv", "csv", "jsonl"
TERMINAL = "terminal"  # TSV for pipes and eyes, where no spreadsheet runs a formula

_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
_FORMULA = re.compile(r"['\s]*[=+\-@](?![\d.]*\Z)|\s*=")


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
    if isinstance(value, list | tuple):
        return list(map(jsonable, value))
    if isinstance(value, set | frozenset):
        return sorted(map(jsonable, value), key=_text)
    if type(value).__module__ == "numpy":
        return jsonable(value.tolist())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return jsonable(dataclasses.asdict(value))
    return str(value)


def _text(value: Any) -> str:
    if type(value) is str or type(value) is int:
        return str(value)
    plain = jsonable(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _is_formula(value: Any, text: str) -> bool:
    return not isinstance(value, int | float) and _FORMULA.match(text) is not None


def _terminal_field(value: Any) -> str:
    return _text(value).translate(_ESCAPES)


def _tsv_field(value: Any) -> str:
    text = _terminal_field(value)
    # A spreadsheet would also strip leading quotes, and run what is inside.
    return "\\" + text if text.startswith('"') or _is_formula(value, text) else text


def _csv_field(value: Any) -> str:
    text = _text(value)
    return "'" + text if _is_formula(value, text) else text


def render(rows: Iterable[Any], form: str) -> bytes:
    """Each row is a key and a value; in TSV, a value of None leaves the key alone on its line."""
    if form == "jsonl":
        records = ({"key": jsonable(key), "value": jsonable(value)} for key, value in rows)
        text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    elif form == "csv":
        file = io.StringIO()
        cells = ((_csv_field(k), "" if v is None else _csv_field(v)) for k, v in rows)
        csv.writer(file).writerows(cells)
        text = file.getvalue()
    else:
        field = _tsv_field if form == "tsv" else _terminal_field
        text = "".join(
            f"{field(k)}\n" if v is None else f"{field(k)}\t{field(v)}\n" for k, v in rows
        )
    return text.encode(errors="backslashreplace")
