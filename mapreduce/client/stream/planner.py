"""Cuts a stream into stages. It chooses which columns and row groups to read, and how to join."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ....transport.errors import DataLostError, NoSuchCacheError
from ...api import steps
from ...api.steps import ELEMENT, Compute, Expression, Filter, Order, Read, StageCode, Value, hidden
from ...formats.input import Splits
from ...spec import Exchange, FromCache, FromFiles
from . import nodes
from .draft import Branch, Draft, Flow
from .joins import joined
from .nodes import Node
from .schemas import Schemas
from .values import named_columns, needs_objects

Wanted = frozenset[str] | None  # the columns that later steps read; None for the whole element

_MOST_FOR_TOP = 100_000
_GROWTH = 4  # a guess, for a step that may give any number of elements
_UNPACKED = 5  # and for a compressed file
_BYTES_PER_ENTRY = 256


def _also(wanted: Wanted, values: Iterable[Value | None]) -> Wanted:
    values = list(values)
    return None if wanted is None or needs_objects(values) else wanted.union(named_columns(values))


def _only(values: Iterable[Value | None]) -> Wanted:
    return _also(frozenset(), values)


def _allow_codes(code: StageCode, node: nodes.Aggregated) -> None:
    """If nothing but filters in Arrow stands between the source and the aggregate."""
    conditions = [step.condition for step in code.steps if isinstance(step, Filter)]
    keys = [key for key in node.keys.values() if isinstance(key, str) and key != ELEMENT]
    others = [*conditions, *node.values, *(key for key in node.keys.values() if key not in keys)]
    if len(conditions) == len(code.steps) and (used := _only(others)) is not None:
        code.read = code.read._replace(coded=tuple(key for key in keys if key not in used))


class Planner:
    """For one run."""

    def __init__(self, is_incremental: bool) -> None:
        self._is_incremental = is_incremental
        self.draft, self.schemas = Draft(), Schemas()
        self.splits: Splits = []
        self.caches: dict[str, Any] = {}
        self.checks: list[Callable[[], None]] = []

    def plan(self, node: Node, wanted: Wanted = None, filters: Sequence[Expression] = ()) -> Flow:
        """`filters` will be applied next, so what fails them need not be read."""
        self.schemas.of(node)
        match node:
            case nodes.Files():
                return self._of_files(node, wanted, filters)
            case nodes.Given(splits):
                return self._of_splits(splits, Read(), "the data that was given")
            case nodes.Entries(cache):
                return self._of_cache(cache, Read(), cache.gateway.bytes_in(cache.name))
            case nodes.Kept():
                return self._of_kept(node, wanted)
            case nodes.Each():
                return self._each(node, wanted, filters)
            case nodes.Aggregated():
                return self._aggregate(node)
            case nodes.Distinct(before, label):
                keys: dict[str, Value] = {n: n for n in self.schemas.of(before) or [ELEMENT]}
                return self._aggregate(nodes.Aggregated(before, label, keys, {}, []))
            case nodes.Grouped():
                return self._map_groups(node)
            case nodes.Sorted():
                return self._sort(*self._with_order(node, wanted), node.label)
            case nodes.Limited():
                return self._limit(node, wanted)
            case nodes.Joined():
                return self._join(node, wanted)
            case nodes.United(parts):
                flows = [self.plan(part, wanted, filters) for part in parts]
                return Flow(
                    [b for each in flows for b in each.branches], sum(f.size for f in flows)
                )

    # Sources

    def _of_files(self, node: nodes.Files, wanted: Wanted, filters: Sequence[Expression]) -> Flow:
        columns = self.schemas.of(node)
        if columns is not None and wanted is not None:
            columns = [name for name in columns if name in wanted]
        splits = node.files.cut(self.schemas.files(node), columns, filters, self._is_incremental)
        origin = str(node.files)
        if columns is not None:
            origin += f"; columns: {', '.join(columns) or 'none'}"
        if any(whole.parquet for whole, _ in self.schemas.files(node)):
            origin += (
                f"; row groups: {sum(len(s.parquet.row_groups) for s, _ in splits if s.parquet)}"
            )
        return self._of_splits(splits, Read(columns, node.files.reader), origin)

    def _of_splits(self, splits: Splits, read: Read, origin: str) -> Flow:
        source = FromFiles([split.size for split, _ in splits], len(self.splits))
        self.splits += splits
        size = sum(split.size * (_UNPACKED if split.compression else 1) for split, _ in splits)
        return Flow([Branch("read", StageCode(read), source, origin=origin)], size)

    def _of_cache(self, cache: Any, read: Read, size: float) -> Flow:
        self.caches[cache.name] = cache
        origin = "what was persisted" if read.is_kept else f"the cache {cache.name!r}"
        return Flow([Branch("read", StageCode(read), FromCache(cache.name), origin=origin)], size)

    def _of_kept(self, node: nodes.Kept, wanted: Wanted) -> Flow:
        def check() -> None:
            try:
                is_whole = len(node.cache) == node.entries
            except NoSuchCacheError:
                is_whole = False
            if not is_whole:
                raise DataLostError("the persisted stream is gone: it was unpersisted, or lost")

        check()
        self.checks.append(check)
        keys = hidden("order", 1)
        read = Read(is_kept=True, position=keys[0] * node.is_ordered)
        flow = self._of_cache(node.cache, read, node.size)
        if not node.is_ordered:
            return flow
        self._keep(flow, wanted, "step persist")
        return self._sort(flow, Order(keys, [False]), "step persist")

    # Steps

    def _each(self, node: nodes.Each, wanted: Wanted, filters: Sequence[Expression]) -> Flow:
        step = node.step
        if isinstance(step, Filter) and isinstance(step.condition, Expression):
            flow = self.plan(
                node.before, _also(wanted, [step.condition]), [*filters, step.condition]
            )
        elif isinstance(step, Compute):
            # A function may count or raise, so it runs whether or not its column is read.
            values = {
                n: v for n, v in step.values.items() if wanted is None or n in wanted or callable(v)
            }
            same = {name for name, value in values.items() if value == name}
            passing = [each for each in filters if same.issuperset(each.columns)]
            if needs_objects(values.values()):
                passing = []
            flow = self.plan(node.before, _only(values.values()), passing)
            step = Compute(step.label, values)
        else:
            flow = self.plan(node.before)
            flow.size *= 1 if isinstance(step, Filter | steps.Map) else _GROWTH
        flow.add(step)
        return flow

    def _keep(self, flow: Flow, wanted: Wanted, label: str) -> None:
        if wanted is not None:
            flow.add(steps.Keep(label, wanted))

    def _with_keys(self, node: Node, wanted: Wanted, label: str, keys: dict[str, Value]) -> Flow:
        flow = self.plan(node, _also(wanted, keys.values()))
        if keys:
            flow.add(Compute(label, keys, keeps_element=True))
        self._keep(flow, wanted, label)
        return flow

    def _aggregate(self, node: nodes.Aggregated) -> Flow:
        label, aggregates = node.label, list(node.aggregates.values())
        keys = hidden("key", len(node.keys))
        names = hidden("value", len(aggregates))
        values = dict(zip(keys, node.keys.values(), strict=True))
        values |= {
            n: value for n, value in zip(names, node.values, strict=True) if value is not None
        }
        flow = self.plan(node.before, _only(values.values()))
        for branch in flow.branches:
            _allow_codes(branch.code, node)
        flow.add(Compute(label, values))
        flow.add(
            steps.Combine(label, keys, aggregates, [n if n in values else None for n in names])
        )
        flow = self.draft.shuffled(flow, steps.ByHash(keys), label, "aggregate", is_single=not keys)
        flow.add(steps.Finish(label, keys, aggregates, [*node.keys, *node.aggregates]))
        flow.size = flow.size if keys else 0
        return flow

    def _map_groups(self, node: nodes.Grouped) -> Flow:
        keys, order_keys = hidden("key", len(node.keys)), hidden("order", len(node.order_keys))
        values = dict(zip(keys + order_keys, node.keys + node.order_keys, strict=True))
        flow = self._with_keys(node.before, None, node.label, values)
        flow = self.draft.shuffled(
            flow, steps.ByHash(keys), node.label, "group", is_single=not keys
        )
        flow.add(steps.MapGroups(node.label, node.function, keys, order_keys))
        return flow

    def _with_order(self, node: nodes.Sorted, wanted: Wanted) -> tuple[Flow, Order]:
        order = Order(hidden("order", len(node.keys)), node.descending)
        values = dict(zip(order.keys, node.keys, strict=True))
        return self._with_keys(node.before, wanted, node.label, values), order

    def _sort(self, flow: Flow, order: Order, label: str) -> Flow:
        """The ranges come from a sample of the very elements, so those wait a stage for it."""
        flow = self.draft.shuffled(flow, steps.Spread(order.keys), label, "cut")
        inputs = flow.branches[0].inputs
        inputs.append(Exchange(inputs[0].stages, is_broadcast=True))
        flow = self.draft.shuffled(flow, steps.ByRange(order), label, "sort")
        flow.add(steps.Sort(label, order))
        flow.is_ordered = True
        return flow

    def _limit(self, node: nodes.Limited, wanted: Wanted) -> Flow:
        before = node.before
        if isinstance(before, nodes.Sorted) and node.count <= _MOST_FOR_TOP:
            flow, order = self._with_order(before, wanted)
            first, is_ordered = steps.Top(before.label, node.count, order), True
            last = [first, steps.Sort(before.label, order)]
        else:
            flow, first = self.plan(before, wanted), steps.Head(node.label, node.count)
            last, is_ordered = [first], flow.is_ordered
        flow.add(first)
        flow = self.draft.shuffled(flow, steps.ByHash([]), node.label, "limit", is_single=True)
        for step in last:
            flow.add(step)
        return Flow(flow.branches, min(flow.size, node.count * _BYTES_PER_ENTRY), is_ordered)

    def _join(self, node: nodes.Joined, wanted: Wanted) -> Flow:
        keys, label = hidden("key", len(node.left_keys)), node.label
        if wanted is not None and node.suffix:  # a column is renamed only if both sides keep it
            wanted = wanted.union([name.removesuffix(node.suffix) for name in wanted])
        left = self._with_keys(
            node.left, wanted, label, dict(zip(keys, node.left_keys, strict=True))
        )
        values = dict(zip(keys, node.right_keys, strict=True))
        if node.how in ("semi", "anti"):
            right = self.plan(node.right, _only(node.right_keys))
            right.add(Compute(label, values))
        else:
            right = self._with_keys(node.right, wanted, label, values)
        shapes = self._shape(node.left, wanted), self._shape(node.right, wanted)
        return joined(self.draft, node, keys, (left, right), shapes, wanted or ())

    def _shape(self, node: Node, wanted: Wanted) -> steps.Shape | None:
        if (columns := self.schemas.of(node)) is None:
            return None
        return steps.Shape([name for name in columns if wanted is None or name in wanted])
