"""`Stream`: steps on elements, which run as one job once a result is asked for."""

import copy
import operator
from collections.abc import Callable
from typing import Any, Self, get_args

from ....transport.errors import GridError, JobError
from ...api import aggregates, steps
from ...api.aggregates import Aggregate
from ...api.steps import ELEMENT, BatchFormat, How, Value
from ...formats.input import FileInput
from ..options import Location, Options
from . import nodes, preview
from .ends import Ends, checked_count
from .nodes import Node
from .values import as_one_key, function_of, keys_of, label_of, name_of, value_of

_PREVIEW_S = 10
_AGGREGATES = "Count", "Sum", "Min", "Max", "Mean", "CountDistinct", "Fold"


class Stream(Ends):
    """Lazy and immutable. Its elements are any objects, and a row is a dict.

    Where a step takes `by` or `on`, that is a column's name, a list of names, or a function.
    """

    def _with_options(self, options: Options) -> Self:
        return type(self)(self._gateway, self._node, options)

    def _then(self, node: Node, *others: "Stream") -> "Stream":
        options = self._options
        for other in others:
            options = options.joined(other._options)
        return Stream(self._gateway, node, options)

    def _node_of(self, other: Any, step: str) -> Node:
        if not isinstance(other, Stream):
            raise TypeError(
                f"{step} takes a stream, not a {type(other).__name__}; see manager.stream"
            )
        if other._gateway.identity != self._gateway.identity:
            raise JobError(f"the streams of a {step} must be of one cluster or runner")
        return other._node

    def __repr__(self) -> str:
        node = self._node
        while (before := getattr(node, "before", None) or getattr(node, "left", None)) is not None:
            node = before
        match node:
            case nodes.Files(files):
                return f"<Stream from {files}>"
            case nodes.Entries(cache):
                return f"<Stream from the cache {cache.name!r}>"
            case _:
                return "<Stream>"

    def _repr_html_(self) -> str:
        quiet = self._changed(
            timeout_s=_PREVIEW_S, shows_progress=False, title="preview", incremental=None
        )
        try:
            return preview.table_of(quiet.take(preview.SHOWN + 1), repr(self))
        except GridError as error:
            return preview.note(f"{self!r} has no preview: {error}")

    def __reduce__(self) -> Any:
        raise TypeError("a stream cannot travel; join with it, or pass its to_list()")

    # Other sources

    def read(self, *paths: Location, **options: Any) -> "Stream":
        """Other files, on this stream's cluster or runner. As `CacheManager.read`."""
        return stream_of_files(self._gateway, FileInput(paths, **options))

    def values(self) -> "Stream":
        """Of a cache's own stream, the values. Any other stream stays as it is."""
        return self.map(operator.itemgetter(1)) if isinstance(self._node, nodes.Entries) else self

    @property
    def cache_files(self) -> list[Location]:
        """The side files, as they were named."""
        return [file.location for file in self._options.files.values()]

    # Each element

    def _each(self, step: Any) -> "Stream":
        return self._then(nodes.Each(self._node, step))

    def map(self, function: Callable[[Any], Any]) -> "Stream":
        return self._each(steps.Map(label_of("map"), function_of(function, "map")))

    def flat_map(self, function: Callable[[Any], Any]) -> "Stream":
        return self._each(steps.FlatMap(label_of("flat_map"), function_of(function, "flat_map")))

    def filter(self, condition: Any) -> "Stream":
        """By a function, or by an expression such as `pyarrow.compute.field("delay") > 15`."""
        if isinstance(condition, str | bool):
            raise TypeError('filter takes a function, or an expression such as field("delay") > 15')
        value: Any = value_of(condition, "filter")
        return self._each(steps.Filter(label_of("filter"), value))

    def select(self, /, *names: str, **expressions: Any) -> "Stream":
        """Rows of these columns. Each new one is an expression, a function or another's name."""
        values: dict[str, Value] = {name: name for name in map(name_of, _flattened(names))}
        if twice := values.keys() & expressions.keys():
            raise ValueError(f"select names the column {twice.pop()!r} twice")
        values |= {name_of(name): value_of(each, "select") for name, each in expressions.items()}
        if not values:
            raise ValueError("select needs at least one column")
        return self._each(steps.Compute(label_of("select"), values))

    def map_batches(
        self, function: Callable[[Any], Any], format: BatchFormat = "arrow"
    ) -> "Stream":
        """It gets some of the elements at a time, and returns a table, a DataFrame or a list."""
        if format not in get_args(BatchFormat):
            raise ValueError(
                f"the format is one of {', '.join(get_args(BatchFormat))}, not {format!r}"
            )
        function = function_of(function, "map_batches")
        return self._each(steps.MapBatches(label_of("map_batches"), function, format))

    # Across elements

    def group_by(self, *by: Any) -> "Groups":
        return Groups(self, [value_of(each, "group_by") for each in _flattened(by)])

    def join(
        self, other: "Stream", on: Any, right_on: Any = None, how: How = "inner", suffix: str = ""
    ) -> "Stream":
        """Rows are merged, and anything else gives pairs. A key that is None joins nothing."""
        if how not in get_args(How):
            raise ValueError(f"how is one of {', '.join(get_args(How))}, not {how!r}")
        if on is None or not isinstance(suffix, str):
            raise TypeError("a join needs `on`, and its suffix is a string")
        left, right = keys_of(on, "join"), keys_of(on if right_on is None else right_on, "join")
        if len(left) != len(right):
            if not any(len(keys) == 1 and callable(keys[0]) for keys in (left, right)):
                raise ValueError("the two sides of a join need as many keys each")
            left, right = as_one_key(left), as_one_key(right)
        shared = [a for a, b in zip(left, right, strict=True) if isinstance(a, str) and a == b]
        sides = self._node, self._node_of(other, "join")
        return self._then(
            nodes.Joined(*sides, label_of("join"), left, right, shared, how, suffix), other
        )

    def sort(self, by: Any = None, descending: bool | list[bool] = False) -> "Stream":
        """NaN and then None come last, in either direction. `descending` may be for each column."""
        keys = keys_of(by, "sort")
        ways = (
            list(descending) if isinstance(descending, list | tuple) else [descending] * len(keys)
        )
        if len(ways) != len(keys):
            raise ValueError("descending is True or False, or a list with one for each column")
        return self._then(nodes.Sorted(self._node, label_of("sort"), keys, list(map(bool, ways))))

    def distinct(self) -> "Stream":
        return self._then(nodes.Distinct(self._node, label_of("distinct")))

    def union(self, *others: "Stream") -> "Stream":
        """All elements of all, even those that are equal."""
        parts = [self._node, *(self._node_of(other, "union") for other in others)]
        flat = [
            n for part in parts for n in (part.parts if isinstance(part, nodes.United) else [part])
        ]
        return self._then(nodes.United(flat), *others)

    def limit(self, n: int) -> "Stream":
        return self._then(nodes.Limited(self._node, label_of("limit"), checked_count(n)))

    # Reuse

    def persist(self) -> "Stream":
        """Runs now. The result is kept in the cluster, until `unpersist` or the manager's end."""
        kept = self._then(self._persisted()).incremental(False)
        kept.counters, kept.skipped, kept.work = self.counters, self.skipped, self.work
        return kept

    def unpersist(self) -> None:
        if not isinstance(self._node, nodes.Kept):
            raise JobError("unpersist is for the stream that persist() returned")
        self._gateway.release_cache(self._node.cache.name)


class Groups:
    """Of a stream's elements, by key."""

    def __init__(self, stream: Stream, keys: list[Value]) -> None:
        self._stream, self._keys = stream, keys

    def aggregate(self, /, **named: Aggregate) -> Stream:
        """A row for each group: its key columns, or `key` for a function, and then these."""
        for name, each in named.items():
            if type(each) not in [getattr(aggregates, kind) for kind in _AGGREGATES]:
                raise TypeError(f"{name}= must be one of: {'(...), '.join(_AGGREGATES)}(...)")
        keys = {key if isinstance(key, str) else "key": key for key in self._keys}
        if len(keys) < len(self._keys) or not keys.keys().isdisjoint(named):
            raise ValueError("two columns of the result would have one name; name them with select")
        if not keys and not named:
            raise ValueError("aggregate needs a key or an aggregate")
        values = [_input_of(each) for each in named.values()]
        # What each is of travels with the step that computes it.
        bare = {name_of(name): _without_input(each) for name, each in named.items()}
        label, stream = label_of("aggregate"), self._stream
        return stream._then(nodes.Aggregated(stream._node, label, keys, bare, values))

    def map_groups(self, function: Callable[[Any, Any], Any], order_by: Any = None) -> Stream:
        """What `function(key, elements)` returns or yields. It can read the elements once."""
        label, stream = label_of("map_groups"), self._stream
        order = [] if order_by is None else keys_of(order_by, "order_by")
        function = function_of(function, "map_groups")
        return stream._then(nodes.Grouped(stream._node, label, self._keys, function, order))


def _input_of(aggregate: Aggregate) -> Value | None:
    if aggregate.of is not None:
        return value_of(aggregate.of, type(aggregate).__name__)
    return None if isinstance(aggregate, aggregates.Count) else ELEMENT


def _without_input(aggregate: Aggregate) -> Aggregate:
    bare = copy.copy(aggregate)
    bare.of = None
    return bare


def _flattened(names: tuple[Any, ...]) -> list[Any]:
    return [name for each in names for name in (each if isinstance(each, list | tuple) else [each])]


def stream_of_files(gateway: Any, files: FileInput) -> Stream:
    return Stream(gateway, nodes.Files(files), Options())


def stream_of_cache(cache: Any) -> Stream:
    return Stream(cache.gateway, nodes.Entries(cache), Options())


def stream_of_data(gateway: Any, data: Any) -> Stream:
    from .given import given

    return Stream(gateway, given(data), Options())


def as_tasks_input(stream: Stream) -> tuple[Any, Any, Options]:
    """Its gateway, its files, and its options."""
    if not isinstance(stream._node, nodes.Files):
        raise TypeError(
            "a task runs over a cache or manager.read(), with no steps; use store_in first"
        )
    return stream._gateway, stream._node.files, stream._options
