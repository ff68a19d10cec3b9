"""A collator's result as text."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from ...mapreduce.formats.rendering import TERMINAL, jsonable, render


def print_result(result: Any, as_json: bool) -> None:
    """A dict or a list of pairs gives `key<TAB>value` lines; another list, a line for each item."""
    if as_json:
        print(json.dumps(jsonable(result)))
        return
    rows = (
        result.items()
        if isinstance(result, Mapping)
        else result
        if isinstance(result, list)
        else [result]
    )
    pairs = (
        row if isinstance(row, tuple | list) and len(row) == 2 else (row, None) for row in rows
    )
    sys.stdout.buffer.write(render(pairs, TERMINAL))
