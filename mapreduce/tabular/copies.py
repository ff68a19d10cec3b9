"""Copies of elements, for where one object could otherwise stand for several."""

import datetime
import re
import uuid
from decimal import Decimal
from fractions import Fraction
from typing import Any

from ...transport.encoding.values import ATOMS, snapshot

_TIMES = datetime.date, datetime.datetime, datetime.time, datetime.timedelta
_IMMUTABLE = ATOMS | {*_TIMES, Decimal, Fraction, uuid.UUID, frozenset, range, re.Match}
_MAX_DEPTH = 2  # below it there may be cycles, which pickle keeps
_are_immutable = _IMMUTABLE.issuperset


def copied(value: Any, depth: int = 0) -> Any:
    """As `snapshot`, but quicker for rows. What cannot be pickled stays as it is."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict and _are_immutable(map(type, value.values())):
        return value.copy()
    if (kind is tuple or kind is list) and _are_immutable(map(type, value)):
        return kind(value)
    if depth < _MAX_DEPTH and kind is dict:
        return {name: copied(item, depth + 1) for name, item in value.items()}
    if depth < _MAX_DEPTH and (kind is tuple or kind is list):
        return kind([copied(item, depth + 1) for item in value])
    try:
        return snapshot(value)
    except TypeError:
        return value
