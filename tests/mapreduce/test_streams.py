"""What a stream's steps and ends give, and the errors that they raise."""

import collections
import concurrent.futures
import datetime
import math
import os
import signal
from decimal import Decimal

import numpy
import pandas
import psutil
import pyarrow.parquet
import pytest
from pyarrow import compute
from pyarrow.compute import field

from gridnode.mapreduce import (
    Count,
    CountDistinct,
    Fold,
    JobCancelledError,
    JobError,
    JobTimeoutError,
    LocalRunner,
    MapReduceTask,
    Max,
    Mean,
    Sum,
    current_task,
)
from gridnode.mapreduce.client.stream import joins
from gridnode.mapreduce.messages.status import CancelJob, ListActivity
from gridnode.node import CacheStateError, DataLostError
from harness.memory import peak_bytes
from harness.waiting import wait_until

ROWS = [{"id": 1, "price": 2.5}, {"id": 2, "price": None}]


@pytest.fixture
def of():
    return LocalRunner().stream


def test_words_of_a_cache_and_the_other_ends(new_cache):
    words = new_cache({1: "b a", 2: "b"}).stream().flat_map(lambda entry: entry[1].split())
    assert words.count_by_value() == {"a": 1, "b": 2}
    assert (words.count(), words.top(2), words.sort().take(2)) == (3, ["b", "b"], ["a", "b"])
    assert sorted(words.distinct()) == ["a", "b"] and len(words.take(2)) == 2
    assert words.sort().to_pandas().to_dict("list") == {"value": ["a", "b", "b"]}


def test_given_data_is_copied_with_its_own_types(of):
    data = [{"a": 1}, (1, [2]), None, 2.0, collections.OrderedDict(b=True), "\ud800", 2**70]
    stream, expected = of(data), repr(data)
    data[0]["a"] = 9
    assert repr(stream.to_list()) == expected
    frame = pandas.DataFrame({"n": [1.5, math.nan], "o": pandas.Series([1, 2.5], dtype=object)})
    assert repr(of(frame).to_list()) == repr([{"n": 1.5, "o": 1}, {"n": None, "o": 2.5}])
    narrow = pyarrow.table({"n": pyarrow.array([100], "int8")})
    assert of(narrow).select(m=field("n") * field("n")).to_list() == [{"m": 10_000}]


@pytest.mark.parametrize("broadcast_bytes", [-1, 1 << 20])
def test_joins_merge_rows_and_pair_the_rest(of, monkeypatch, broadcast_bytes):
    def joined(left, right, *keys, **options):
        return sorted(
            of(left).map(lambda e: e).join(of(right), *keys, **options).partitions(3), key=repr
        )

    monkeypatch.setattr(joins, "BROADCAST_BYTES", broadcast_bytes)
    others = [{"id": 2.0, "price": 7}, {"id": 3, "price": 8, "new": 1}]
    assert joined(ROWS, others, "id", how="outer", suffix="_r") == [
        {"id": 1, "price": 2.5, "price_r": None, "new": None},
        {"id": 2, "price": None, "price_r": 7},
        {"id": 3, "price": None, "price_r": 8, "new": 1},
    ]
    with pytest.raises(JobError, match="both sides have the column 'price'"):
        joined(ROWS, others, "id")
    assert joined(["a", "bb"], [2, 3], len, abs, how="left") == [("a", None), ("bb", 2)]
    by_tuple = joined(ROWS, [(1, 2.5), (2, None)], ["id", "price"], lambda pair: pair)
    assert by_tuple == [(ROWS[0], (1, 2.5))]


def test_a_renamed_column_survives_the_choice_of_columns(of):
    both = of(ROWS).join(of([{"id": 1, "price": 7}]), "id", suffix="2")
    assert both.select("price2").to_list() == [{"price2": 7}]


def test_an_integer_may_stand_beside_a_decimal(of):
    rows = of([{"d": Decimal("0.50"), "n": 3}]).filter(field("d") < 1)
    assert rows.select(x=field("d") * 2 + field("n") / 2).to_list() == [{"x": 2}]


def test_aggregates_of_any_values(of):
    def total(values, aggregate):
        return of(values).group_by().aggregate(x=aggregate).to_list()[0]["x"]

    assert total([numpy.int64(2**62)] * 4, Sum()) == 2**64
    assert total([datetime.timedelta(1), None, datetime.timedelta(2)], Mean()).days == 1
    assert total([Decimal("1e40"), Decimal("0.1")], Sum()) == Decimal(f"1{'0' * 40}.1")
    assert total([1, 1.0, True, [1], None], CountDistinct()) == 2
    assert total([3, 1], Fold([], lambda seen, n: seen.append(n) or seen, list.__add__)) == [3, 1]
    assert [total([None], each) for each in (Sum(), Mean(), Count())] == [None, None, 1]
    assert of(["a", "b", "cc"]).group_by(len).aggregate(n=Count()).top(1, "n") == [
        {"key": 1, "n": 2}
    ]


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (
            lambda of: of(ROWS).map(print).select("id").sort("Idd"),
            "no column 'Idd'; did you mean 'id'",
        ),
        (lambda of: of(ROWS).map(dict).filter(field("prize") > 1), "did you mean 'price'"),
        (lambda of: of(["a"]).group_by().aggregate(n=Sum()), "'a' is text.*types="),
        (lambda of: of([{"a": "1"}]).filter(field("a") > 1), "types="),
        (lambda of: of([math.nan]).distinct(), "NaN .* is no key"),
        (lambda of: of([{"a": 2**62}]).select(b=field("a") * 2), "overflow"),
        (lambda of: of([{"a": 1}]).select(b=compute.add(field("a"), 2)), "use add_checked"),
        (lambda of: of([1, "a"]).sort(), "'<' not supported"),
        (lambda of: of(["ab"]).flat_map(str), "must give several elements"),
        (lambda of: of([1]).map(lambda _: next(iter(()))), "StopIteration"),
        (lambda of: of([1]).select("a"), "needs rows"),
    ],
)
def test_mistakes_are_named(of, build, problem, capsys):
    with pytest.raises(JobError, match=problem):
        build(of).to_list()
    assert not capsys.readouterr().out  # no work began where the columns were known


def test_an_error_gives_the_step_the_element_and_the_line(manager):
    def inverse(number):
        return 1 / number

    stream = manager.stream(range(5)).sort().map(inverse).sort()
    with pytest.raises(
        JobError, match=r"step map \(test_streams.py, line \d+\) failed on the element 0"
    ) as caught:
        stream.to_list()
    assert "return 1 / number" in str(caught.value)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_every_stage_has_counters_parameters_side_files_and_skips(manager, tmp_path):
    def scaled(row):
        task = current_task()
        task.counter("rows").increment()
        if row["key"] == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return int(task.file("factor").read_text()) * task.params["more"] // row["key"]

    (tmp_path / "factor").write_text("6")
    groups = manager.stream(range(8)).with_params(more=2).group_by(lambda n: n % 4).aggregate()
    stream = groups.map(scaled).sort().add_cache_file(tmp_path / "factor").skip_bad_records(2)
    assert stream.to_list() == [6, 12]
    assert stream.counters["rows"] == 2 and len(stream.skipped) == 2


def test_a_later_stage_can_be_cancelled_or_time_out(manager, gate):
    stream = manager.stream([1]).sort().map(lambda _: gate.pass_through()).named("gated")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        future = threads.submit(stream.count)
        wait_until(gate.waiting)
        (job,) = manager.gateway.ask(ListActivity()).jobs
        assert (job.title, job.phase) == ("gated", "3 sort")
        manager.gateway.ask(CancelJob(job.id))
        assert isinstance(future.exception(), JobCancelledError)
    with pytest.raises(JobTimeoutError):
        stream.timeout(0.3).count()


def test_store_in(manager, new_cache):
    target, rows = new_cache(), manager.stream(ROWS)
    rows.store_in(target, key="id")
    assert target == {1: ROWS[0], 2: ROWS[1]}
    with pytest.raises(CacheStateError, match="not empty"):
        rows.store_in(target, key="id")
    with pytest.raises(JobError, match=r"the key 1(\.0)? comes 2 times"):
        manager.stream([(1, "a"), (1.0, "b")]).store_in(target, replace=True)
    target.stream().map(lambda entry: (entry[0], None)).store_in(target, replace=True)
    assert target == {1: None, 2: None}


def test_what_is_persisted_is_computed_once_and_goes_with_its_process(trio, manager):
    def kept():
        return [name for name in manager.cache_names if name.startswith("__persisted")]

    before = kept()
    numbers = manager.stream(range(50)).map(lambda _: os.urandom(4)).persist()
    assert sorted(numbers) == sorted(numbers) and numbers.count() == 50
    numbers.unpersist()
    with pytest.raises(DataLostError, match="unpersisted"):
        numbers.count()
    source = "from gridnode.node import CacheManager\nimport os\n"
    source += "CacheManager.connect().stream([1]).persist()\nprint('kept', flush=True)\nos._exit(0)"
    assert trio.script(source).stdout == "kept\n"
    with trio.connect() as other:
        other.stream([1]).persist()
    wait_until(lambda: kept() == before)


def test_explain_and_the_preview(of):
    stream = of([{"<b>": "<i>"}] * 20).filter(field("<b>") != "").map(dict).distinct()
    lines = [line.split(" (")[0] for line in stream.explain().splitlines()]
    assert lines == [
        *("stage 1, from the data that was given", "  Arrow   filter", "  Python  map"),
        *("  Arrow   distinct", "  to a shuffle, by key", "stage 2, from stage 1"),
        *("  Arrow   distinct", "  to the result"),
    ]
    assert "<th>&lt;b&gt;</th></tr></thead><tbody><tr><td>&lt;i&gt;</td>" in stream._repr_html_()
    assert "ZeroDivisionError" in of([0]).map(lambda n: 1 / n)._repr_html_()


def test_only_bare_files_are_a_tasks_input(of):
    with pytest.raises(TypeError, match="with no steps"):
        MapReduceTask(of([1]))


def test_a_small_side_is_broadcast(make_cluster):
    cluster = make_cluster(jobs={"workers": 2})
    cluster.form("AB")
    manager = cluster.connect()
    small = manager.stream({"n": n, "pad": os.urandom(1000)} for n in range(2000))
    large = manager.stream(pyarrow.table({"n": numpy.arange(400_000) % 4000}))
    stream = large.join(small, "n").group_by().aggregate(pads=CountDistinct("pad"), n=Count())
    assert stream.to_list() == [{"pads": 2000, "n": 200_000}]
    assert "which goes whole to each node" in stream.explain()


def test_joins_groups_and_sorts_spill_past_a_key_with_half_of_all_rows(make_cluster, tmp_path):
    cluster = make_cluster(jobs={"workerMemory": "64MB"})
    (node,) = cluster.form("A")
    manager, count = cluster.connect(), 300_000
    numbers = numpy.random.default_rng(1).permutation(count)

    def padded(table):
        for at in range(0, len(table), 2000):
            some = table.slice(at, 2000)
            yield some.append_column("pad", compute.utf8_lpad(some["n"].cast("string"), 400))

    def is_in_order(key, rows):
        return [row["n"] for row in rows] == list(range(0, count, 2)) if key == 0 else None

    keys = pyarrow.table({"n": numbers, "key": numpy.where(numbers % 2, numbers, 0)})
    pyarrow.parquet.write_table(pyarrow.concat_tables(padded(keys)), tmp_path / "a.parquet", 2000)
    rows = manager.read(tmp_path / "a.parquet").partitions(1)
    assert rows.filter(field("pad") != "").count() == count
    (worker,) = psutil.Process(node.pid).children()
    idle_bytes = peak_bytes(worker)
    others = rows.select(key="n", other="pad")
    both = rows.join(others, "key", how="outer").filter(field("pad") != field("other"))
    ends = [
        (both.group_by().aggregate(n=Count()), [{"n": count // 2 - 1}]),
        (rows.group_by("key").map_groups(is_in_order, "n").filter(bool), [True]),
        (rows.select("pad").distinct().group_by().aggregate(n=Count()), [{"n": count}]),
        (rows.sort("pad", descending=True).select("n"), [{"n": n} for n in range(count)][::-1]),
    ]
    for stream, expected in ends:
        assert stream.to_list() == expected and stream.counters["gridnode.spills"]
    assert peak_bytes(worker) - idle_bytes < 100e6  # of 120 MB for each side


@pytest.mark.parametrize("skip_limit", [0, 1])
def test_functions_may_reuse_and_change_their_objects(of, skip_limit):
    def counting(*_):
        row = {"seen": []}
        for number in range(12):
            row["seen"][:] = [number]
            yield row

    def tagged(row):
        row["tags"].append(row["seen"])
        return len(row["tags"])

    one, expected = of([0]).skip_bad_records(skip_limit), [{"seen": [n]} for n in range(12)]
    for stream in (of(counting()), one.flat_map(counting), one.group_by().map_groups(counting)):
        assert stream.sort("seen").to_list() == expected
    tags = of([{"tags": []}])
    assert of(expected).join(tags, on=len).map(tagged).to_list() == [1] * 12


def test_an_empty_side_has_the_columns_that_are_named(of, monkeypatch):
    nothing = of([{"key": 1, "w": 1}]).map(dict).filter(lambda _: False)
    for broadcast_bytes in (-1, 1 << 20):
        monkeypatch.setattr(joins, "BROADCAST_BYTES", broadcast_bytes)
        both = of(ROWS[:1]).join(nothing, "id", "key", how="left")
        assert both.to_list() == [ROWS[0] | {"key": None}]
        assert both.group_by("id").aggregate(w=Sum("w")).to_list() == [{"id": 1, "w": None}]


@pytest.mark.parametrize("as_objects", [False, True])
def test_times_are_the_same_either_way(of, as_objects):
    def rows(**columns):
        stream = of(pyarrow.table(columns))
        return stream.map(dict) if as_objects else stream

    fine = pyarrow.array([1_000, 1_789], pyarrow.timestamp("ns"))
    assert rows(t=fine).filter(field("t") > pyarrow.scalar(1_500, fine.type)).count() == 1
    assert rows(t=fine).to_arrow()["t"].combine_chunks() == fine
    night = pyarrow.array([1635640200, 1635642000], pyarrow.timestamp("s", "Europe/Berlin"))
    (latest,) = rows(t=night).group_by().aggregate(t=Max("t"), n=CountDistinct("t"))
    assert (str(latest["t"]), latest["n"]) == ("2021-10-31 02:00:00+01:00", 2)
    assert str(rows(t=night).top(1, "t")[0]["t"]) == str(latest["t"])
    structs = rows(s=[{"a": 1}, None]).select(a=field("s", "a"))
    assert structs.to_list() == [{"a": 1}, {"a": None}]


def test_each_time_keeps_its_own_offset_in_an_expression(of):
    times = [
        datetime.datetime.fromisoformat(f"2020-01-02 23:30{z}") for z in ("-05:00", "+02:00", "")
    ]
    rows = of({"t": each} for each in times)
    assert rows.select(hour=compute.hour(field("t"))).to_list() == [{"hour": 23}] * 3
    assert rows.limit(2).to_arrow()["t"].to_pylist() == times[:2]
    with pytest.raises(JobError, match="some have none"):
        rows.to_arrow()


def test_pandas_keeps_integers_beside_none(of):
    rows = [{"n": 2**53 + 1}, {"n": None}]
    assert of(rows).map_batches(lambda frame: frame, "pandas").to_list() == rows
