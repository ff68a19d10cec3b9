"""Pickles what the decorators of `functools` make. They hold locks, caches and weak references."""

import functools
import sys
from types import FunctionType
from typing import Any

CACHED: Any = type(functools.cache(len))


def is_dispatcher(value: Any) -> bool:
    """Made by `functools.singledispatch`."""
    return type(value) is FunctionType and value.__code__.co_qualname.startswith("singledispatch.")


def reduce_decorated(obj: Any) -> tuple[Any, ...] | None:
    """None for any other object, and for one that its name will find."""
    if type(obj) is functools.cached_property:
        return functools.cached_property, (obj.func,), {"attrname": obj.attrname}
    if type(obj) is CACHED and not is_importable(obj):
        state = vars(obj).copy()
        options = state.pop("cache_parameters")()
        return _cached, (obj.__wrapped__, options["maxsize"], options["typed"]), state
    if is_dispatcher(obj) and not is_importable(obj):
        registry = dict(obj.registry)
        return functools.singledispatch, (obj.__wrapped__,), registry, None, None, _register
    return None


def is_importable(obj: Any) -> bool:
    named: Any = sys.modules.get(obj.__module__)
    for part in getattr(obj, "__qualname__", "").split("."):
        named = getattr(named, part, None)
    return named is obj and obj.__module__ != "__main__"


# Stored values name these two, so they must stay where they are.


def _cached(function: Any, maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(function)


def _register(dispatcher: Any, registry: dict[type, Any]) -> None:
    for cls, function in registry.items():
        dispatcher.register(cls, function)
