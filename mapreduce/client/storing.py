"""A job's results into a cache, all or none."""

from collections.abc import Callable
from typing import Any, get_args

from ...transport.errors import JobError
from ..fills import FillSpec, OccupiedError, OnDuplicate
from ..grid import GridCache
from ..messages.caller import JobDone
from ..spec import Output, ToCache, ToCaller
from ..workload import OffGrid
from .commit import refusal
from .launch import Launch


def fill_for(
    cache: Any, gateway: Any, replace: bool, append: bool, on_duplicate: OnDuplicate
) -> FillSpec:
    """`gateway` is the job's."""
    if not isinstance(cache, GridCache):
        raise TypeError(f"store_in takes manager.get_cache(name), not a {type(cache).__name__}")
    if replace and append:
        raise ValueError("pass replace or append, not both")
    if on_duplicate not in get_args(OnDuplicate):
        raise ValueError(f"on_duplicate is 'error', 'first' or 'last', not {on_duplicate!r}")
    if on_duplicate != "error" and not append:
        raise ValueError("on_duplicate applies only with append=True")
    if cache.gateway.identity != gateway.identity:
        raise JobError(f"the cache {cache.name!r} is of another cluster than the job's input")
    return FillSpec(
        cache.name, "replace" if replace else "append" if append else "new", on_duplicate
    )


def store(
    gateway: Any, cache: Any, spec: FillSpec, launch_for: Callable[[Output], Launch]
) -> JobDone:
    is_local = isinstance(gateway, OffGrid)
    launch = launch_for(ToCaller() if is_local else ToCache(spec))
    with launch.stop.all_or_nothing("store_in"), launch.concluding():
        try:
            if is_local:
                cache.check_fill(spec)
            results, done = launch.as_dict()
            if is_local:
                launch.stop.hold()
                cache.fill(spec, results)
        except OccupiedError as error:
            options = "replace=True or append=True", "on_duplicate='first' or 'last'"
            raise refusal(spec, error.occupied, *options) from None
    return done
