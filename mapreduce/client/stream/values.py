"""What a user may pass for `by`, `on` and the like."""

import functools
import inspect
import os
from collections.abc import Iterable, Iterator
from typing import Any

from ....transport.errors import JobError
from ....transport.host.lazy_names import is_instance
from ...api.naming import no_such_column
from ...api.steps import ELEMENT, HIDDEN, Expression, Function, Value

_OWN_CODE = os.path.dirname(os.path.dirname(__file__))


def label_of(step: str) -> str:
    """With the line that asks for it."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_OWN_CODE):
        frame = frame.f_back
    where = frame and f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}"
    return f"step {step} ({where})"


def function_of(function: Any, step: str) -> Function:
    if not callable(function) or is_expression(function):
        raise TypeError(f"{step} takes a function, not {function!r:.80}")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise JobError(f"the function for {step} is async, and would never run")
    return function


def is_expression(given: Any) -> bool:
    return is_instance(given, "pyarrow.compute", "Expression")


def name_of(given: Any) -> str:
    if not isinstance(given, str) or given.startswith(HIDDEN):
        raise TypeError(f"{given!r:.80} is no name of a column")
    return given


def value_of(given: Any, step: str) -> Value:
    if is_expression(given):
        from ...tabular.expressions import described

        return described(given)
    if isinstance(given, str):
        return name_of(given)
    if callable(given):
        return function_of(given, step)
    raise TypeError(f"{step} takes a column's name, an expression or a function, not {given!r:.80}")


def keys_of(given: Any, step: str) -> list[Value]:
    if given is None:
        return [ELEMENT]
    if not isinstance(given, list | tuple):
        return [value_of(given, step)]
    if not given:
        raise ValueError(f"{step} needs at least one column")
    return [value_of(each, step) for each in given]


def as_one_key(keys: list[Value]) -> list[Value]:
    """A tuple: for `store_in`, or for the sake of a function on the other side of a join."""
    if len(keys) == 1:
        return keys
    if any(isinstance(key, Expression) for key in keys):
        raise ValueError("an expression cannot be one of several keys here; select it first")
    return [functools.partial(_tuple_of, keys)]


def _tuple_of(keys: list[Any], row: Any) -> tuple[Any, ...]:
    for key in keys:
        if isinstance(key, str) and isinstance(row, dict) and key not in row:
            raise JobError(no_such_column(key, row))
    return tuple(row[key] if isinstance(key, str) else key(row) for key in keys)


def named_columns(values: Iterable[Value | None]) -> Iterator[str]:
    for value in values:
        if isinstance(value, Expression):
            yield from value.columns
        elif isinstance(value, str) and value != ELEMENT:
            yield value


def needs_objects(values: Iterable[Value | None]) -> bool:
    return any(callable(value) or value == ELEMENT for value in values)
