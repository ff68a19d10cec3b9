"""What to say of a column that is not there."""

import difflib
from collections.abc import Iterable

_NAMES_SHOWN = 30


def nearest_name(name: str, names: Iterable[object]) -> str | None:
    by_lower = {each.lower(): each for each in names if isinstance(each, str)}
    near = difflib.get_close_matches(name.lower(), by_lower, 1)
    return by_lower[near[0]] if near else None


def no_such_column(name: str, names: Iterable[object]) -> str:
    names = list(names)
    if near := nearest_name(name, names):
        return f"there is no column {name!r}; did you mean {near!r}?"
    shown = ", ".join(map(str, names[:_NAMES_SHOWN])) or "none"
    return f"there is no column {name!r}; there are: {shown}"
