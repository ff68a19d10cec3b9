"""A job's results as text."""

import dataclasses
import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ...transport.errors import JobError

_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})


def _jsonable(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if value - value == 0 else str(value)  # JSON has no NaN or infinity
    if isinstance(value, Mapping):
        converted = {_text(key): _jsonable(item) for key, item in value.items()}
        if len(converted) < len(value):
            raise JobError(
                'two keys read the same as text, as 1 and "1" do, so JSON would lose one'
            )
        return converted
    if isinstance(value, list | tuple):
        return list(map(_jsonable, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_jsonable, value), key=_text)
    if type(value).__module__ == "numpy":
        return _jsonable(value.tolist())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _jsonable(dataclasses.asdict(value))
    return str(value)


def _text(value: Any) -> str:
    plain = _jsonable(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _field(value: Any) -> str:
    return str(value) if type(value) is int else _text(value).translate(_ESCAPES)


def _rows(result: Any) -> Iterable[Any]:
    if isinstance(result, Mapping):
        return result.items()
    return result if isinstance(result, list) else [(result,)]


def print_result(result: Any, as_json: bool) -> None:
    """A dict or a list of pairs gives `key<TAB>value` lines; anything else, one line."""
    sys.stdout.reconfigure(errors="backslashreplace")  # pyright: ignore[reportAttributeAccessIssue]
    if as_json:
        print(json.dumps(_jsonable(result)))
        return
    for row in _rows(result):
        fields = row if isinstance(row, tuple | list) else (row,)
        sys.stdout.write("\t".join(map(_field, fields)) + "\n")
