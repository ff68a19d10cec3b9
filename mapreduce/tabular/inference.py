"""The one Arrow type for a list that is not plain, where a table or an expression needs one."""

import datetime
from decimal import Decimal
from typing import Any

import numpy
import pyarrow

from .columns import instant_of


def inferred(values: list[Any]) -> Any:
    """Raises one of `ARROW_ERRORS` if no type holds them all. Arrow's own guess may change some."""
    present = [each for each in values if each is not None]
    kinds = set(map(type, present))
    if kinds <= {int, Decimal}:  # past 64 bits
        if not all(Decimal(each).is_finite() for each in present):
            raise ValueError("a Decimal in it is not finite")
        return pyarrow.array([each if each is None else Decimal(each) for each in values])
    array = pyarrow.array(values, _time_type(present))
    for value, back in zip(values, array.to_pylist(), strict=True):
        if not _is_same(value, back):
            raise ValueError(f"{value!r:.60} would become {back!r:.60}")
    return array


def _time_type(values: list[Any]) -> Any:
    """pandas' times are Python's, with nanoseconds."""
    is_fine = any(getattr(v, "nanosecond", 0) or getattr(v, "nanoseconds", 0) for v in values)
    unit = "ns" if is_fine else "us"
    if all(isinstance(each, datetime.timedelta) for each in values):
        return pyarrow.duration(unit)
    if not all(isinstance(each, datetime.datetime) for each in values):
        return None
    zones = {each.tzinfo for each in values}
    if None in zones and len(zones) > 1:
        raise ValueError("some of its times have a zone, and some have none")
    return pyarrow.timestamp(unit, zones.pop() if len(zones) == 1 else "UTC")


def _is_same(value: Any, back: Any) -> bool:
    if isinstance(value, dict):  # a struct has the fields of all
        return isinstance(back, dict) and all(_is_same(v, back.get(n)) for n, v in value.items())
    if isinstance(value, list | tuple | set | numpy.ndarray):
        return isinstance(back, list) and all(map(_is_same, value, back))
    if isinstance(value, bool) != isinstance(back, bool) and not isinstance(value, numpy.bool_):
        return False
    return bool(instant_of(value) == instant_of(back)) or (value != value and back != back)
