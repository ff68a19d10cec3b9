"""What runs a stream. Each end plans it anew, and so reads its files anew."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from msgspec.structs import replace

from ....transport.errors import JobError
from ...api.aggregates import Count
from ...api.shapes import JobCode
from ...api.steps import ELEMENT, AnyValue, Map, Result, ResultForm, Unique, Value
from ...fills import FillSpec, OnDuplicate
from ...formats.output import FINISHED_TABLE, OutputFolder
from ...spec import KEPT_CACHE, Output, ToCaller
from ..launch import Launch, Layout
from ..options import Configurable, Location, Options
from ..storing import fill_for, store
from . import nodes
from .draft import too_long
from .explaining import explained, steps_of
from .nodes import Node
from .planner import Planner
from .values import as_one_key, keys_of, label_of

if TYPE_CHECKING:
    from .delivery import Results

TABLE_FORMATS = "parquet", "csv", "tsv", "jsonl"


class _Run:
    def __init__(
        self, gateway: Any, options: Options, node: Node, form: ResultForm, last: Unique | None
    ) -> None:
        self._options, planner = options, Planner(options.incremental is not None)
        try:
            flow = planner.plan(node)
        except RecursionError:
            raise too_long() from None
        if last is not None:
            flow.add(last)
        planner.draft.close(flow, Result(form), "output")
        self.draft, self.is_ordered = planner.draft, flow.is_ordered
        self.columns = planner.schemas.of(node)
        origins = dict.fromkeys(each.origin.partition(";")[0] for each in self.draft.closed)
        stages = [
            replace(stage, steps=steps_of(branch))
            for stage, branch in zip(self.draft.stages, self.draft.closed, strict=True)
        ]
        sources = planner.splits, planner.caches, ", ".join(filter(None, origins))
        self._layout = Layout(gateway, stages, *sources, planner.checks)

    def launch(self, output: Output = ToCaller()) -> Launch:  # noqa: B008 (frozen)
        options = self._options
        code = options.completing(JobCode(stages=[each.code for each in self.draft.closed]))
        options = dataclasses.replace(options, title=options.title or "stream")
        return Launch(self._layout, code, options, output, options.settings(code))


class Ends(Configurable):
    def __init__(self, gateway: Any, node: Node, options: Options) -> None:
        super().__init__(options)
        self._gateway, self._node = gateway, node

    def _run(self, node: Node, form: ResultForm, last: Unique | None = None) -> _Run:
        return _Run(self._gateway, self._options, node, form, last)

    @contextlib.contextmanager
    def _results(self, node: Node, form: ResultForm = "batches") -> Iterator["Results"]:
        from .delivery import Results

        run = self._run(node, form)
        with (launch := run.launch()).concluding():
            results = Results(launch, run.columns)
            self._note(results.done)
            yield results

    def _list_of(self, node: Node) -> list[Any]:
        with self._results(node) as results:
            return list(results.elements())

    def __iter__(self) -> Iterator[Any]:
        """The whole job runs first. Its results wait on disk, so they need not fit in memory."""
        with self._results(self._node) as results:
            return results.elements()

    def to_list(self) -> list[Any]:
        return self._list_of(self._node)

    def take(self, n: int) -> list[Any]:
        """The first `n` after a sort, and otherwise any `n`."""
        return self._list_of(nodes.Limited(self._node, label_of("take"), checked_count(n)))

    def top(self, n: int, by: Any = None) -> list[Any]:
        """The largest first."""
        label, keys = label_of("top"), keys_of(by, "top")
        ordered = nodes.Sorted(self._node, label, keys, [True] * len(keys))
        return self._list_of(nodes.Limited(ordered, label, checked_count(n)))

    def count(self) -> int:
        node = nodes.Aggregated(self._node, label_of("count"), {}, {"n": Count()}, [None])
        return self._list_of(node)[0]["n"]

    def count_by_value(self) -> dict[Any, int]:
        label = label_of("count_by_value")
        node = nodes.Aggregated(self._node, label, {"key": ELEMENT}, {"value": Count()}, [None])
        try:
            results, done = self._run(node, "pairs").launch().as_dict()
        except TypeError as error:
            if "unhashable" not in str(error):
                raise
            raise JobError(
                f"the elements are to be a dict's keys ({error}); use group_by"
            ) from None
        if len(results) < done.counters.get("gridnode.reduce_output_records", 0):
            raise JobError(
                "a dict takes some of the elements for one key, as it does the times of an hour "
                "that their zone repeats; use UTC, or group_by"
            )
        self._note(done)
        return results

    def to_arrow(self) -> Any:
        """With the columns of all rows. A pair gives `key` and `value`; any other, `value`."""
        with self._results(self._node, "tables") as results:
            return results.table()

    def to_pandas(self) -> Any:
        from ...tabular.tables import to_pandas

        return to_pandas(self.to_arrow())

    def print_to(self, stream: IO[bytes]) -> None:
        """Lines with tabs, once the whole job has succeeded. Rows get a header."""
        from .delivery import print_elements

        with self._results(self._node) as results:
            print_elements(results, stream)
            stream.flush()

    def write_to(
        self, folder: Location, format: str = "parquet", *, overwrite: bool = False
    ) -> None:
        """A folder of files, each with the columns of all rows. It appears whole or not at all."""
        from .delivery import Results, write_parts

        if format not in TABLE_FORMATS:
            raise ValueError(f"the format is one of {', '.join(TABLE_FORMATS)}, not {format!r}")
        output = OutputFolder(folder, format, overwrite)
        run = self._run(self._node, "tables" if format == "parquet" else format)
        launch = run.launch()
        with launch.stop.all_or_nothing("write_to"), launch.concluding(), output:
            results = Results(launch, run.columns, output.draft)
            parts = write_parts(results, output, format)
            launch.stop.hold()
            output.publish(parts, FINISHED_TABLE)
            self._note(results.done)

    def store_in(
        self,
        cache: Any,
        key: Any = None,
        *,
        replace: bool = False,
        append: bool = False,
        on_duplicate: OnDuplicate = "error",
    ) -> None:
        """Each element under its `key`; with none, pairs as keys and values. All, or none."""
        spec = fill_for(cache, self._gateway, replace, append, on_duplicate)
        label = label_of("store_in")
        before, values = self._node, list[Value | None]([None, ELEMENT])
        if key is None:
            before = nodes.Each(before, Map(label, _as_entry))
            key, values = "key", [None, "value"]
        (one_key,) = as_one_key(keys_of(key, "store_in"))
        aggregates = {"count": Count(), "value": AnyValue()}
        node = nodes.Aggregated(before, label, {"key": one_key}, aggregates, values)
        run = self._run(node, "pairs", Unique(label))
        self._note(store(self._gateway, cache, spec, run.launch))

    def _persisted(self) -> nodes.Kept:
        run, name = self._run(self._node, "kept"), f"{KEPT_CACHE}-{os.urandom(6).hex()}"
        cache = self._gateway.hold_cache(name)
        try:
            spec = FillSpec(name, "new")
            self._note(store(self._gateway, cache, spec, run.launch))
        except BaseException:
            self._gateway.release_cache(name)
            raise
        entries, size = (self.counters[f"gridnode.kept_{each}"] for each in ("chunks", "bytes"))
        return nodes.Kept(cache, entries, size, run.columns, run.is_ordered)

    def explain(self) -> str:
        """Its stages, what each reads, and which of its steps run in Arrow."""
        return explained(self._run(self._node, "batches").draft)


def _as_entry(pair: Any) -> dict[str, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise JobError("with no key=, store_in needs (key, value) pairs")
    return {"key": pair[0], "value": pair[1]}


def checked_count(n: Any) -> int:
    if isinstance(n, bool) or not hasattr(n, "__index__") or n < 0:
        raise ValueError(f"the number of elements is a whole number, zero or more, not {n!r}")
    return int(n)
