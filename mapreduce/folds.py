"""Built-in reducers. The engine knows them, and combines with them unasked."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .api import Reducer


class Sum(Reducer):
    def reduce(self, key: Any, values: Iterator[Any]) -> Any:
        return sum(values)


class Min(Reducer):
    def reduce(self, key: Any, values: Iterator[Any]) -> Any:
        return min(values)


class Max(Reducer):
    def reduce(self, key: Any, values: Iterator[Any]) -> Any:
        return max(values)


class Count(Reducer):
    """The number of values. As a combiner, it hands the reducer partial counts to add up."""

    def reduce(self, key: Any, values: Iterator[Any]) -> int:
        return sum(1 for _ in values)


# By exact type: a subclass may mean something else.
BUILTIN_FOLDS: dict[type, Callable[[Iterable[Any]], Any]] = {Sum: sum, Min: min, Max: max}
