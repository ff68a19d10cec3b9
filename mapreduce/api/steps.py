"""What the tasks of a stream do, as its planner describes that to the workers.

Steps across elements work on hidden columns, which an earlier `Compute` has added.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ...transport.errors import JobError
from .aggregates import Aggregate

HIDDEN = "\0"  # begins the names of the columns that users never see
ELEMENT = f"{HIDDEN}element"  # the column of the elements themselves, where those are objects
WEIGHT = f"{HIDDEN}weight"  # of a sampled key: how many it stands for

Function = Callable[..., Any]
How = Literal["inner", "left", "outer", "semi", "anti"]
BatchFormat = Literal["arrow", "pandas", "list"]
ResultForm = Literal["batches", "tables", "csv", "tsv", "jsonl", "pairs", "kept"]


def hidden(kind: str, count: int) -> list[str]:
    return [f"{HIDDEN}{kind} {number}" for number in range(count)]


class Expression(NamedTuple):
    expression: Any  # pyarrow's
    columns: list[str]
    wrapping_call: str  # one that would let integers wrap, if it has any


Value = str | Expression | Function  # of an element. A name may be `ELEMENT`.


class Order(NamedTuple):
    keys: list[str]
    descending: list[bool]


class Shape(NamedTuple):
    """Of all the elements of one side of a join."""

    columns: list[str]
    has_only_rows: bool = True
    is_unknown: bool = False  # as it has no elements


NOTHING = Shape([], is_unknown=True)


@dataclass(frozen=True)
class Step:
    label: str  # its name and the user's line, for errors


@dataclass(frozen=True)
class Map(Step):
    function: Function


@dataclass(frozen=True)
class FlatMap(Step):
    function: Function


@dataclass(frozen=True)
class Filter(Step):
    condition: Expression | Function


@dataclass(frozen=True)
class MapBatches(Step):
    function: Function
    format: BatchFormat


@dataclass(frozen=True)
class Compute(Step):
    values: dict[str, Value]
    keeps_element: bool = False


@dataclass(frozen=True)
class Keep(Step):
    """Drops the columns that no later step reads, as far as that is cheap."""

    columns: frozenset[str]


@dataclass(frozen=True)
class Head(Step):
    count: int


@dataclass(frozen=True)
class Top(Step):
    count: int
    order: Order


@dataclass(frozen=True)
class Sort(Step):
    order: Order


@dataclass(frozen=True)
class Combine(Step):
    """Gives the keys, and partial states of the aggregates."""

    keys: list[str]
    aggregates: list[Aggregate]
    values: list[str | None]  # for each of those; None to count the elements


@dataclass(frozen=True)
class Finish(Step):
    """Merges those states. `names` are for the keys, and then for the aggregates."""

    keys: list[str]
    aggregates: list[Aggregate]
    names: list[str]


@dataclass(frozen=True)
class MapGroups(Step):
    function: Function
    keys: list[str]
    order_keys: list[str]


@dataclass(frozen=True)
class Join(Step):
    """What comes down the stage is one side, and one of the task's inputs is the other."""

    keys: list[str]
    how: How
    shared: list[str]  # the key columns that both sides have, and the result has once
    suffix: str
    other: int  # that input's index
    is_other_left: bool = False
    # Left and right, where unmatched rows need it: if not known yet, the index of an input.
    shapes: tuple[Shape | int | None, Shape | int | None] = None, None
    named: tuple[str, ...] = ()  # by the join or later steps; an empty side is taken to have them


def suffixed(name: Any, suffix: str, left: Collection[Any], right: Collection[Any]) -> str:
    """The name in a join's result for a column of the right side that the left has too."""
    if not suffix:
        raise JobError(f"both sides have the column {name!r}; pass suffix=, or select from one")
    if (new := f"{name}{suffix}") in left or new in right:
        raise JobError(f"the column {new!r} is there already; pass another suffix")
    return new


@dataclass(frozen=True)
class Unique(Step):
    """Of keys with their counts and values, the pairs. A key that came twice is an error."""


class AnyValue(Aggregate):
    """One of a group's values, even if that is None."""


# Where a stage's output goes


@dataclass(frozen=True)
class ByHash:
    keys: list[str]  # with none, all goes to the first partition
    tells_shape: bool = False  # to all


@dataclass(frozen=True)
class Broadcast:
    pass


@dataclass(frozen=True)
class Spread:
    """Evenly, and a sample of the keys to all."""

    keys: list[str]


@dataclass(frozen=True)
class ByRange:
    """By the samples in the task's second input."""

    order: Order


@dataclass(frozen=True)
class Result:
    form: ResultForm


Sink = ByHash | Broadcast | Spread | ByRange | Result


class Read(NamedTuple):
    """How a stage reads its source."""

    columns: list[str] | None = None  # of tables; None for whatever each record has
    reader: Function | None = None
    coded: tuple[str, ...] = ()  # they are only grouped by, so may keep Parquet's dictionaries
    is_kept: bool = False  # the cache holds what `persist` has kept
    position: str = ""  # if so, the hidden column for each element's place in that


@dataclass
class StageCode:
    read: Read
    steps: list[Step] = field(default_factory=list)
    sink: Sink = Result("batches")
    sink_label: str = "output"

    def functions(self) -> Iterator[Any]:
        for step in self.steps:
            values = step.values.values() if isinstance(step, Compute) else vars(step).values()
            yield from filter(callable, values)
