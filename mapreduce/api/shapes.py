"""Turns the many ways to write a mapper or reducer into one, and refuses those that cannot work."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...transport.errors import JobError
from .aggregates import Aggregate
from .functions import Collector, Mapper, Reducer
from .steps import StageCode

MapFunction = Callable[[Any, Any, Collector], Any]
ReduceFunction = Callable[[Any, Iterator[Any]], Any]


@dataclass
class JobCode:
    """Pickled as one, so that its parts share their globals in the worker as they do here."""

    mapper: Any = None
    combiner: Any = None
    reducer: Any = None
    partitioner: Callable[[Any, int], int] | None = None
    reader: Callable[[str, Any], Any] | None = None
    counts_values: bool = False  # every emitted value stands for 1
    setup: Callable[[Any], None] | None = None
    cleanup: Callable[[Any], None] | None = None
    params: dict[str, Any] = field(default_factory=dict)
    stages: list[StageCode] = field(default_factory=list)  # of a stream, which has no mapper

    def holders(self) -> Iterator[Mapping[str, Any]]:
        """The variables in which a `setup` would leave things for the tasks."""
        in_streams = [each for stage in self.stages for each in stage.functions()]
        for component in (self.mapper, self.combiner, self.reducer, self.setup, *in_streams):
            yield getattr(component, "__dict__", {})
            for function in (component, getattr(component, "setup", None)):
                yield getattr(function, "__globals__", {})

    def hooks(self, phase: str, name: str) -> list[Callable[[Any], None]]:
        """The `setup` or `cleanup` functions of a phase, each once."""
        components = [self.mapper, self.combiner] if phase == "map" else [self.reducer]
        distinct = {id(component): component for component in [self, *components]}.values()
        hooks = [hook for component in distinct if (hook := _own_method(component, name))]
        if any(inspect.isgeneratorfunction(h) or inspect.iscoroutinefunction(h) for h in hooks):
            raise JobError(f"`{name}` yields or is async, so it would never run; it cannot emit")
        return hooks


def _own_method(component: Any, name: str) -> Any:
    method = getattr(component, name, None)
    inherited = [getattr(base, name, None) for base in (Mapper, Reducer)]
    return method if callable(method) and getattr(method, "__func__", 0) not in inherited else None


def callable_of(component: Any, method: str, role: str) -> Callable[..., Any]:
    if isinstance(component, type) and hasattr(component, method):
        raise JobError(f"the {role} is the class {component.__name__}; pass {component.__name__}()")
    function = _own_method(component, method) or component
    if not callable(function):
        kind = type(component).__qualname__
        raise JobError(f"the {role}, of type {kind}, is no function and has no method `{method}`")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise JobError(f"the {role} is async, and would never run; make it a plain function")
    return function


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in that does not say
        pass
    return True


def maps_batches(mapper: Any) -> bool:
    return _own_method(mapper, "map_batch") is not None


def map_function(mapper: Any) -> MapFunction:
    function = callable_of(mapper, "map_batch" if maps_batches(mapper) else "map", "mapper")
    yields = inspect.isgeneratorfunction(function)
    if _takes(function, 2) and (yields or not _wants_collector(function)):
        return _collecting(function)
    if not _takes(function, 3):
        raise JobError("a mapper takes (key, value, collector), or takes (key, value) and yields")
    if yields:
        raise JobError(
            "the mapper takes a collector but yields, so it would emit nothing; "
            "call collector.emit, or drop the third parameter"
        )
    return function


def _wants_collector(function: Callable[..., Any]) -> bool:
    """For one that can take two arguments: `(k, v, n=3)` binds a setting, not the collector."""
    try:
        names = list(inspect.signature(function).parameters.values())
    except ValueError:
        return False
    return any(p.kind is p.VAR_POSITIONAL or p.name == "collector" for p in names)


def _collecting(function: Callable[[Any, Any], Any]) -> MapFunction:
    def collect(key: Any, value: Any, collector: Collector) -> None:
        pairs, emit = function(key, value), collector.emit
        if isinstance(pairs, tuple) and len(pairs) == 2:  # one pair, or two: there is no telling
            raise JobError(f"the mapper returned {pairs!r:.80}; yield each pair, or return a list")
        if isinstance(pairs, Mapping):
            pairs = pairs.items()
        elif not isinstance(pairs, Iterable):
            raise JobError(f"a mapper of two arguments must yield pairs; it returned {pairs!r:.80}")
        for pair in pairs:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise JobError(f"the mapper must yield (key, value) pairs, not {pair!r:.80}")
            emit(*pair)

    return collect


def check_map_result(result: Any) -> None:
    """A mapper with a collector may return a comprehension of `emit` calls, but not its output."""
    if isinstance(result, list | tuple | set):
        for item in result:
            if item is not None and not isinstance(item, list | tuple | set):
                raise _ignored_result(result)
            check_map_result(item)
    elif isinstance(result, Iterator) or (isinstance(result, Mapping) and result):
        raise _ignored_result(result)


def _ignored_result(result: Any) -> JobError:
    return JobError(
        f"the mapper takes a collector but returned a {type(result).__name__}, which would be "
        "ignored; call collector.emit, or drop the third parameter"
    )


def reduce_function(reducer: Any, role: str) -> ReduceFunction:
    if isinstance(reducer, Aggregate) and (
        reducer.of is not None or not isinstance(reducer, Reducer)
    ):
        raise JobError(f"a {role} has values and no columns; that aggregate is for a stream")
    function = callable_of(reducer, "reduce", role)
    if function in (sum, min, max, sorted, list, len) or not _takes(function, 2):
        raise JobError(f"a {role} takes (key, values); try Sum(), or: lambda key, values: ...")
    if inspect.isgeneratorfunction(function):
        raise JobError(f"the {role} yields; it must return one value for its key")
    return function
