"""The columns of each step of a stream, as far as they are known before it runs."""

from collections.abc import Iterable

from ....transport.errors import JobError
from ...api.naming import no_such_column
from ...api.steps import Compute, Expression, Filter, Value, suffixed
from ...formats.input import Splits, columns_of
from . import nodes
from .nodes import Node
from .values import named_columns

Columns = list[str] | None  # None unless all elements are rows with just these


class Schemas:
    """For one run, which pins the files."""

    def __init__(self) -> None:
        self._known: dict[Node, Columns] = {}
        self._files: dict[nodes.Files, Splits] = {}

    def files(self, node: nodes.Files) -> Splits:
        if node not in self._files:
            self._files[node] = node.files.pin()
        return self._files[node]

    def of(self, node: Node) -> Columns:
        """Raises if any step up to there names a column that is known not to exist."""
        if node not in self._known:
            self._known[node] = self._find(node)
        return self._known[node]

    def _checked(self, node: Node, label: str, values: Iterable[Value | None]) -> Columns:
        columns = self.of(node)
        for name in named_columns(values):
            if columns is not None and name not in columns:
                raise JobError(f"in the {label}: {no_such_column(name, columns)}")
        return columns

    def _find(self, node: Node) -> Columns:
        match node:
            case nodes.Files():
                return columns_of(self.files(node))
            case nodes.Given() | nodes.Kept():
                return node.columns
            case nodes.Each(before, Compute(label, values)):
                self._checked(before, label, values.values())
                return list(values)
            case nodes.Each(before, Filter(label, Expression() as condition)):
                return self._checked(before, label, [condition])
            case nodes.Each(before, Filter()) | nodes.Distinct(before) | nodes.Limited(before):
                return self.of(before)
            case nodes.Each(before):
                self.of(before)
            case nodes.Aggregated(before, label, keys, aggregates, values):
                self._checked(before, label, [*keys.values(), *values])
                return [*keys, *aggregates]
            case nodes.Grouped(before, label, keys, _, order_keys):
                self._checked(before, label, [*keys, *order_keys])
            case nodes.Sorted(before, label, keys):
                return self._checked(before, label, keys)
            case nodes.Joined():
                return self._of_join(node)
            case nodes.United(parts):
                first, *others = map(self.of, parts)
                is_alike = first is not None and all(
                    set(each or ()) == set(first) for each in others
                )
                return first if is_alike and None not in others else None
        return None

    def _of_join(self, node: nodes.Joined) -> Columns:
        left = self._checked(node.left, node.label, node.left_keys)
        right = self._checked(node.right, node.label, node.right_keys)
        if node.how in ("semi", "anti") or left is None:
            return left
        if right is None:
            return None
        try:
            theirs = [name for name in right if name not in node.shared]
            return left + [
                suffixed(n, node.suffix, left, right) if n in left else n for n in theirs
            ]
        except JobError as error:
            raise JobError(f"in the {node.label}: {error}") from None
