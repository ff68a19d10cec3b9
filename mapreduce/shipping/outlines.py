"""What an import has made that cannot be changed afterwards, and so must come out the same."""

import enum
from types import FunctionType, ModuleType
from typing import Any

from ...transport.encoding.values import ATOMS

_WRAPPED = "__func__", "fget", "func", "__wrapped__"


def outline_of(module: ModuleType) -> dict[str, str]:
    """By `name` or `Class.name`: an enum's members, a class's fields, a wrapped function's line."""
    outline: dict[str, str] = {}
    _add(outline, module, module, "")
    return outline


def _add(outline: dict[str, str], holder: Any, module: ModuleType, prefix: str) -> None:
    is_enum = issubclass(type(holder), enum.EnumType)
    for name, value in list(vars(holder).items()):
        label = prefix + str(name)
        if issubclass(type(value), type):
            is_inner = value.__qualname__ == label
            if value.__module__ == module.__name__ and (is_inner or not prefix):
                outline[label] = _class_outline(value)
            if value.__module__ == module.__name__ and is_inner:
                _add(outline, value, module, f"{label}.")
        elif (function := _unwrapped(value)) and (function is not value or is_enum):
            code = function.__code__
            if function.__globals__ is vars(module) and code.co_qualname == label:
                outline[label] = str(code.co_firstlineno)


def _class_outline(cls: type) -> str:
    if issubclass(type(cls), enum.EnumType):
        members: Any = vars(cls)["_member_map_"]
        return ascii(sorted((name, _plain(each.value)) for name, each in members.items()))
    return ascii(
        [
            vars(cls).get("_fields") if issubclass(cls, tuple) else None,
            [b.__name__ for b in cls.__bases__],
        ]
    )


def _plain(value: Any) -> str:
    if type(value) is tuple:
        return ascii(list(map(_plain, value)))
    return ascii(value) if type(value) in ATOMS else ""


def _unwrapped(value: Any) -> FunctionType | None:
    """Within the standard library's decorators. It runs no code of any other object."""
    for _ in range(8):
        if type(value) is FunctionType and "__wrapped__" not in vars(value):
            return value
        is_wrapper = type(value) in (FunctionType, property, staticmethod, classmethod)
        if not is_wrapper and type(value).__module__ != "functools":
            return None
        value = next((each for name in _WRAPPED if (each := getattr(value, name, None))), None)
    return None
