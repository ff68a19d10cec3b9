"""Gives a module that was just imported the values that it has in the caller."""

import contextlib
import functools
from types import ModuleType
from typing import Any, NoReturn

from ...transport.errors import JobError, LimitError, UnsupportedValueError
from ...transport.pickling import load_value
from ..inheritance import Value, pickled_variable
from .trees import COPIES

_ABSENT: Any = object()


class Missing:
    """Stands for a value that could not travel. Only a job that uses it fails."""

    def __init__(self, name: str, problem: str) -> None:
        self.__dict__["_text"] = f"{name} was set in the caller, and cannot travel: {problem}"

    def _fail(self, *_: Any, **__: Any) -> NoReturn:
        raise JobError(self.__dict__["_text"])

    def __repr__(self) -> str:
        return f"<{self.__dict__['_text']}>"


_USES = (
    "getattr setattr call bool str format len iter next contains getitem setitem enter exit eq ne "
    "lt le gt ge hash int float index add radd sub rsub mul rmul truediv rtruediv reduce_ex"
)
for _special in _USES.split():
    setattr(Missing, f"__{_special}__", Missing._fail)


def apply_values(module: ModuleType, values: dict[str, Value]) -> None:
    for name, value in values.items():
        *outer, attribute = name.split(".")
        holder = functools.reduce(lambda found, part: getattr(found, part, None), outer, module)
        if holder is None:  # the class is no longer in the file
            continue
        here = vars(holder).get(attribute, _ABSENT)
        if here is not _ABSENT and _will_do(here, value):
            continue
        if value.pickled is None:
            setattr(holder, attribute, Missing(f"{module.__name__}.{name}", value.problem))
        elif not _changed_in_place(here, theirs := load_value(value.pickled)):
            setattr(holder, attribute, theirs)


def _will_do(here: Any, value: Value) -> bool:
    if value.kind is not None:
        is_alike = value.kind in ("", type(here).__qualname__)
        return is_alike and (value.length is None or not value.kind or len(here) == value.length)
    with contextlib.suppress(LimitError, UnsupportedValueError):
        # A path that was made from `__file__` is right for this host, and the caller's is not.
        return (pickled := pickled_variable(here)) == value.pickled or COPIES.encode() in pickled
    return False


def _changed_in_place(here: Any, theirs: Any) -> bool:
    """Other modules, and defaults of arguments, may have the very object."""
    if here is theirs or type(here) is not type(theirs):
        return False
    if isinstance(here, list):
        here[:] = theirs
    elif isinstance(here, dict | set):
        here.clear()
        here.update(theirs)  # pyright: ignore[reportArgumentType]
    elif _is_plain_object(here):
        vars(here).clear()
        vars(here).update(vars(theirs))
    else:
        return False
    return True


def _is_plain_object(value: Any) -> bool:
    """All of it is in its `__dict__`, and it is not meant to be a constant."""
    kind = type(value)
    is_bare = kind.__new__ is object.__new__ or kind.__name__ == "SimpleNamespace"
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    is_mutable = kind.__hash__ in (None, object.__hash__)
    return is_bare and is_mutable and not has_slots and hasattr(value, "__dict__")
