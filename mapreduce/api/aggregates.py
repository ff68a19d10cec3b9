"""Built-in reducers, and the aggregates of streams.

The engine combines with them unasked, so no order of values may matter.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any

from ...transport.encoding.values import dump_value
from .functions import Reducer

_FLOATS_HELD = 4096

Order = Callable[[Any, Any], Any]


class Aggregate:
    """In a stream: of a column, an expression or a function, or by default of the elements."""

    of: Any = None

    def __init__(self, of: Any = None) -> None:
        self.of = of


class Sum(Aggregate, Reducer):
    """Floats are added exactly, and rounded once."""

    def reduce(self, key: Any, values: Iterator[Any]) -> Any:
        rest, floats = _add_up(values)
        if not floats:
            return rest
        if type(rest) is not int:
            return rest + floats[0]
        if not rest or not math.isfinite(floats[0]):
            return floats[0] + 0.0
        exact = rest + sum(map(Fraction, floats))
        try:
            return float(exact)
        except OverflowError:
            return math.inf if exact > 0 else -math.inf


def partial_sums(values: Iterable[Any]) -> list[Any]:
    """A few values with exactly the sum of all these."""
    rest, floats = _add_up(values)
    return floats if floats and type(rest) is int and not rest else [rest, *floats]


def _add_up(values: Iterable[Any]) -> tuple[Any, list[float]]:
    rest, floats = 0, []
    for value in values:
        if type(value) is not float:
            rest = rest + value
            continue
        floats.append(value)
        if len(floats) > _FLOATS_HELD:
            rest, floats = _condensed(rest, floats)
    return _condensed(rest, floats) if len(floats) > 1 else (rest, floats)


def _condensed(rest: Any, floats: list[float]) -> tuple[Any, list[float]]:
    """The rounded sum of the floats, then what rounding lost, and so on."""
    try:
        terms = [math.fsum(floats)]
        while math.isfinite(terms[0]) and (lost := math.fsum([*floats, *map(operator.neg, terms)])):
            terms.append(lost)
    except ValueError:  # both infinities
        return rest, [math.nan]
    except OverflowError:  # large floats are whole, and ints do not overflow
        large = sum(int(number) for number in floats if _is_large(number))
        return _condensed(rest + large, [number for number in floats if not _is_large(number)])
    return rest, terms


def _is_large(number: float) -> bool:
    return 2**53 <= abs(number) < math.inf


class Min(Aggregate, Reducer):
    """NaN, if any value is."""

    def reduce(self, key: Any, values: Iterator[Any]) -> Any:
        return _extreme(values, operator.lt)


class Max(Aggregate, Reducer):
    """NaN, if any value is."""

    def reduce(self, key: Any, values: Iterator[Any]) -> Any:
        return _extreme(values, operator.gt)


def _extreme(values: Iterable[Any], beats: Order) -> Any:
    values = iter(values)
    best = next(values)
    if isinstance(best, set | frozenset):
        raise TypeError("sets have no order, so there is no least or greatest; use sorted tuples")
    for value in values:
        try:
            if beats(best, value):
                continue
            if beats(value, best):
                best = value
                continue
        except ArithmeticError:  # a Decimal NaN refuses to be compared
            pass
        if type(value) is not type(best) or type(value) not in (int, str):
            verdict = _compare(value, best, beats)
            if verdict > 0 or (not verdict and _spelling(value) > _spelling(best)):
                best = value
    return best


def _compare(a: Any, b: Any, beats: Order) -> int:
    """Positive if `a` wins, negative if `b` does. NaN beats all else, within a tuple too."""
    if isinstance(a, set | frozenset) and isinstance(b, set | frozenset):
        # Within a tuple. This order agrees with that of subsets, where there is one.
        a, b = ((len(each), sorted(map(repr, each))) for each in (a, b))
    elif type(a).__lt__ is type(b).__lt__ and type(a).__lt__ in (tuple.__lt__, list.__lt__):
        for x, y in zip(a, b, strict=False):
            if x is not y and x != y and (verdict := _compare(x, y, beats)):
                return verdict
        a, b = len(a), len(b)
    is_nan = bool(a != a), bool(b != b)
    if any(is_nan):
        return is_nan[0] - is_nan[1]
    return bool(beats(a, b)) - bool(beats(b, a))


def _spelling(value: Any) -> tuple[str, str | bytes]:
    """Decides between values that tie and yet are not the same, such as 1 and 1.0."""
    has_repr = type(value).__repr__ is not object.__repr__
    return type(value).__name__, repr(value) if has_repr else dump_value(value)


class Count(Aggregate, Reducer):
    """The number of values. As a combiner, it hands the reducer partial counts to add up."""

    def reduce(self, key: Any, values: Iterator[Any]) -> int:
        return sum(1 for _ in values)


class Mean(Aggregate):
    """The exact sum, divided by the count."""


class CountDistinct(Aggregate):
    """One group's distinct values must fit in a worker's memory."""


class Fold(Aggregate):
    """`add(total, value)` and `merge(total, total)` return a total, which begins as `zero`."""

    def __init__(
        self,
        zero: Any,
        add: Callable[[Any, Any], Any],
        merge: Callable[[Any, Any], Any],
        of: Any = None,
    ) -> None:
        if not (callable(add) and callable(merge)):
            raise TypeError("a Fold takes a zero, add(total, value) and merge(total, total)")
        self.zero, self.add, self.merge, self.of = zero, add, merge, of


# By exact type: a subclass may mean something else.
BUILTIN_FOLDS = Sum, Min, Max
