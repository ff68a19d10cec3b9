"""A stream as its user has put it together: a tree, whose leaves are sources."""

from dataclasses import dataclass
from typing import Any

from ...api.aggregates import Aggregate
from ...api.steps import Compute, Filter, FlatMap, Function, How, Map, MapBatches, Value
from ...formats.input import FileInput, Splits


@dataclass(frozen=True, eq=False)
class Files:
    files: FileInput


@dataclass(frozen=True, eq=False)
class Entries:
    cache: Any


@dataclass(frozen=True, eq=False)
class Given:
    """The caller's own data, as batches in a temporary file."""

    splits: Splits
    columns: list[str] | None


@dataclass(frozen=True, eq=False)
class Kept:
    """What `persist` has stored."""

    cache: Any
    entries: int
    size: int
    columns: list[str] | None
    is_ordered: bool


@dataclass(frozen=True, eq=False)
class Each:
    before: "Node"
    step: Map | FlatMap | Filter | MapBatches | Compute


@dataclass(frozen=True, eq=False)
class Aggregated:
    before: "Node"
    label: str
    keys: dict[str, Value]  # these two by their names in the result
    aggregates: dict[str, Aggregate]
    values: list[Value | None]  # for each aggregate


@dataclass(frozen=True, eq=False)
class Distinct:
    before: "Node"
    label: str


@dataclass(frozen=True, eq=False)
class Grouped:
    before: "Node"
    label: str
    keys: list[Value]
    function: Function
    order_keys: list[Value]


@dataclass(frozen=True, eq=False)
class Sorted:
    before: "Node"
    label: str
    keys: list[Value]
    descending: list[bool]


@dataclass(frozen=True, eq=False)
class Limited:
    before: "Node"
    label: str
    count: int


@dataclass(frozen=True, eq=False)
class Joined:
    left: "Node"
    right: "Node"
    label: str
    left_keys: list[Value]
    right_keys: list[Value]
    shared: list[str]
    how: How
    suffix: str


@dataclass(frozen=True, eq=False)
class United:
    parts: list["Node"]


Source = Files | Entries | Given | Kept
Node = Source | Each | Aggregated | Distinct | Grouped | Sorted | Limited | Joined | United
