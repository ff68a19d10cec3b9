"""Tables in and out: Parquet, typed CSV and JSON arrays."""

import datetime
import functools
import json
import math
import random
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import pandas
import pyarrow.parquet
import pytest
from pyarrow.compute import field

from gridnode.mapreduce import InputError, JobError, LocalRunner, Max, read_records
from gridnode.mapreduce.formats import streams

DAY = datetime.date(2020, 12, 31)


@pytest.fixture
def read(tmp_path):
    def stream_of(content, name="in.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return LocalRunner().read(tmp_path / name, **options)

    return stream_of


def write_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns), path, row_group_size=10)
    return path


@pytest.mark.parametrize(
    ("cell", "kind", "options", "value"),
    [
        (" +7 ", int, {}, 7),
        ("7.0", int, {}, 7),
        ("9" * 25, int, {}, int("9" * 25)),
        ("", str, {}, None),
        ("-1.234.567,5", float, {"decimal": ",", "thousands": "."}, -1234567.5),
        ("1\xa0234", Decimal, {"thousands": " "}, Decimal(1234)),
        ("YES", bool, {}, True),
        *(
            (text, "date", {}, DAY)
            for text in ("31.12.2020", "12/31/2020", "Dec 31, 2020", "2020/12/31")
        ),
        ("01/02/20", "date", {"date_format": "%d/%m/%y"}, datetime.date(2020, 2, 1)),
        ("31 December 2020 1:30 PM", "datetime", {}, datetime.datetime(2020, 12, 31, 13, 30)),
    ],
)
def test_cells(read, cell, kind, options, value):
    (row,) = read(f"a;b\n{cell};x\n", types={"a": kind}, **options)
    assert repr(row) == repr({"a": value, "b": "x"})


@pytest.mark.parametrize(
    ("cell", "kind", "options", "problem"),
    [
        ("1,5", float, {}, "decimal=','"),
        ("1,5", float, {"thousands": ","}, "decimal=','"),
        ("1.000", int, {}, "thousands="),
        ("0x1F", int, {}, "is no number"),
        ("01/02/2020", "date", {}, "either order; pass its date_format"),
        ("2020-01-02 10:00", "date", {}, "time of day"),
    ],
)
def test_a_cell_that_is_in_doubt_is_named(read, cell, kind, options, problem):
    stream = read(f"a;b\n;x\n{cell};y\n", types={"a": kind}, **options)
    with pytest.raises(
        InputError, match=f"at byte 7: the cell '{cell}' in the column 'a'.*{problem}"
    ):
        stream.to_list()
    assert stream.skip_bad_records(1).to_list() == [{"a": None, "b": "x"}]
    assert stream.skip_bad_records(1).count() == 1


def test_a_mistyped_column_in_types(read):
    with pytest.raises(InputError, match="did you mean 'delay'"):
        read("delay,b\n1,2\n", types={"Delay": int}).count()


def test_arrow_reads_a_csv_file_as_a_task_does(read, tmp_path):
    cells = ["", " ", "1", "a", "b", '"x"', '"a,\n""b"', 'x"y', '"x"y', "\ufeff", "é", "\t", '""']
    for seed in range(400):
        source = random.Random(seed)
        pool, end = source.sample(cells, 3), source.choice(["\n", "\r\n", "\r"])
        widths = source.choices([2, 2, 2, 2, 2, 2, 2, 2, 0, 1, 3], k=4)
        text = end.join(["a,b", *(",".join(source.choices(pool, k=n)) for n in widths)])
        options = {"delimiter": ",", "skip_lines": 0, "quotes": seed % 5 > 0}
        stream = read(text, **options)
        try:
            expected = [row for _, row in read_records(tmp_path / "in.csv", **options)]
        except InputError:
            with pytest.raises(InputError):
                stream.select("b").to_list()
        else:
            assert stream.to_list() == expected, seed
            assert stream.select("b").to_list() == [{"b": row["b"]} for row in expected], seed


def test_json_arrays(read, monkeypatch):
    items = [{"a": "]," * 9}, 1234567, [], "é", None, -1.5e300] * 3
    monkeypatch.setattr(streams, "READ_BYTES", 5)
    for indent in (None, 2):
        assert read("\ufeff " + json.dumps(items, indent=indent), "in.json").to_list() == items
    assert read('{"a": 1}', "in.json").to_list() == ['{"a": 1}']
    typed = read('[{"a": "1"}, {"b": 2}]', "in.json", types={"a": int})
    assert typed.select("a").to_list() == [{"a": 1}, {"a": None}]
    for name, form in (("in.json", "[{}]"), ("in.jsonl", "{}")):
        exact = read(form.format('{"a": 0.12345678901234567890}'), name, types={"a": Decimal})
        assert exact.to_list() == [{"a": Decimal("0.12345678901234567890")}]
    for text in ("[1, 2", "[1 2]", "[1,]", "[1]\n[2]", "[,1]"):
        with pytest.raises(InputError, match=r"in.json, after \d items"):
            read(text, "in.json").to_list()


def test_parquet_is_never_taken_for_text(read, tmp_path):
    data = write_parquet(tmp_path / "a.parquet", n=[1]).read_bytes()
    for name in ("a.csv", "a", "a.parquet.gzip"):
        assert read(data, name).to_list() == [{"n": 1}]
    with pytest.raises(InputError, match="this is a Parquet file"):
        read(data, format="text").to_list()
    with pytest.raises(InputError, match="cut short"):
        read(data[:-5], "a").to_list()


def test_only_the_columns_and_row_groups_that_are_needed_are_read(manager, tmp_path):
    for year in (2020, "__HIVE_DEFAULT_PARTITION__", 2021):
        columns = {"n": range(100), "x": [math.nan, *[1.0] * 99], "unread": ["a"] * 100}
        path = write_parquet(tmp_path / f"in/year={year}/a.parquet", **columns)
        metadata, data = pyarrow.parquet.read_metadata(path), bytearray(path.read_bytes())
        for group in range(10):
            for column in (2,) if group == 0 and year == 2021 else range(3):
                at = metadata.row_group(group).column(column).data_page_offset
                data[at : at + 8] = b"\xff" * 8
        path.write_bytes(data)
    rows = manager.read(tmp_path / "in", types={"year": int})
    some = rows.filter((field("year") > 2020) & (field("n") < 5) & (field("x") != 1))
    assert some.select("n", "year").to_list() == [{"n": 0, "year": 2021}]
    assert "columns: n, x, year; row groups: 1\n" in some.select("n").explain()
    assert rows.count() == 300
    with pytest.raises(InputError, match="cannot be read"):
        some.to_list()


ROWS = [
    {"n": 1, "x": 1.0, "text": '=a,"b"\n', "flag": True, "day": DAY, "money": Decimal("1.50")},
    {"n": 2**40, "x": math.nan, "text": "é", "flag": False, "day": DAY, "money": Decimal("2.25")},
    {"n": 3, "x": None, "text": "c", "flag": True, "day": None, "money": None, "rare": 2},
]


@pytest.mark.parametrize("form", ["parquet", "csv", "tsv", "jsonl"])
def test_pandas_and_duckdb_open_the_output(manager, tmp_path, form):
    manager.stream(ROWS).sort("n").partitions(3).write_to(tmp_path / "out", form)
    parts = sorted((tmp_path / "out").glob("part-*"))
    table = duckdb.sql(
        f"select n, x, flag, day, money, rare, text from '{tmp_path}/out/*.{form}' order by n"
    )
    assert len(parts) > 1
    assert [str(kind) for kind in table.types][:4] == ["BIGINT", "DOUBLE", "BOOLEAN", "DATE"]
    mark = "'" * (form in ("csv", "tsv"))
    first, second, third = table.fetchall()
    assert first == (1, 1.0, True, DAY, 1.5, None, mark + ROWS[0]["text"])
    assert second == (3, None, True, None, None, 2, "c") and math.isnan(third[1])
    openers = {
        "parquet": pandas.read_parquet,
        "csv": pandas.read_csv,
        "tsv": pandas.read_table,
        "jsonl": lambda path: pandas.read_json(path, lines=True),
    }
    frame = pandas.concat(map(openers[form], parts))
    assert list(frame["n"]) == [1, 3, 2**40] and list(frame["x"].isna()) == [False, True, True]
    assert [frame[name].dtype.kind for name in ("n", "x", "flag")] == ["i", "f", "b"]
    again = manager.read(tmp_path / "out", types={"n": int}).sort("n").select("text")
    assert again.take(1) == [{"text": ROWS[0]["text"]}]


def test_no_part_is_empty_unless_all_are(manager, tmp_path):
    rows = manager.stream(pyarrow.table({"n": range(9)}))
    for least, sizes in ((8, [len("n\n8\n")]), (9, [len("n\n")])):
        rows.filter(field("n") >= least).write_to(tmp_path / str(least), "csv")
        assert [part.stat().st_size for part in (tmp_path / str(least)).glob("part-*")] == sizes


def test_what_parquet_holds_in_odd_ways(tmp_path):
    pandas.DataFrame({"v": [7, 8]}, pandas.RangeIndex(1, 5, 2, name="id")).to_parquet(
        tmp_path / "a"
    )
    assert LocalRunner().read(tmp_path / "a").to_list() == [{"id": 1, "v": 7}, {"id": 3, "v": 8}]
    write_parquet(tmp_path / "b", day=pyarrow.array([2**31 - 1], pyarrow.date32()))
    with pytest.raises(JobError, match=r"the column 'day' has a date32.* that Python has no value"):
        LocalRunner().read(tmp_path / "b").to_list()


def test_output_that_fails_leaves_nothing(tmp_path):
    with pytest.raises(JobError, match="the column 'a' fits no type"):
        LocalRunner().stream([{"a": 1}, {"a": "b"}]).write_to(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_table_has_one_type_for_each_column(tmp_path):
    def table(*values):
        return LocalRunner().stream({"a": each} for each in values).to_arrow()["a"].to_pylist()

    assert repr(table(1, None, 2.5)) == "[1.0, None, 2.5]" and table(1, 2**70) == [1, 2**70]
    for values in ((2**60 + 1, 0.5), (True, 2), ("a", b"b"), (["a"], [b"b"])):
        with pytest.raises(JobError, match="fits no type"):
            table(*values)
    empty = (
        LocalRunner().read(write_parquet(tmp_path / "a.parquet", n=[1])).filter(field("n") * 1 > 1)
    )
    assert empty.to_arrow().schema == pyarrow.schema({"n": "int64"})


def test_load_and_submit_take_parquet(trio, manager, tmp_path):
    path = write_parquet(tmp_path / "a.parquet", id=[1, 2, 2], n=[5, 6, 7])
    assert "at row 2: the key 2 comes again" in trio.fails(
        "load", path, "--cache", "c-p", "--key", "id"
    )
    trio.run("load", path, "--cache", "c-p")
    assert manager.get_cache("c-p")[str(path), 1] == {"id": 2, "n": 6}
    job = trio.write("best.py", "def pipeline(stream, params): return stream.values().top(1, 'n')")
    assert trio.run("submit", job, "--cache", "c-p").stdout == "id\tn\n2\t7\n"
    output = "--output", tmp_path / "out", "--output-format", "parquet"
    trio.run("submit", job, "--input", path, *output)
    assert pandas.read_parquet(tmp_path / "out").to_dict("records") == [{"id": 2, "n": 7}]


def test_values_that_would_change_on_their_way_are_refused(read, tmp_path):
    write_parquet(tmp_path / "a", day=pyarrow.array([None, 2**31 - 1], pyarrow.date32()))
    with pytest.raises(JobError, match="the column 'day' has a date32"):
        LocalRunner().read(tmp_path / "a").write_to(tmp_path / "out", "csv")
    frame = pandas.DataFrame({"p": pandas.PeriodIndex(["2020-01"], freq="M"), "n": [1]})
    frame.to_parquet(tmp_path / "b")
    assert LocalRunner().read(tmp_path / "b").select("n").to_list() == [{"n": 1}]
    with pytest.raises(InputError, match="'p' holds pandas' periods"):
        LocalRunner().read(tmp_path / "b").to_list()
    text, types = "t\n2020-12-31 00:00:00.00000100{}", {"t": datetime.datetime}
    assert read(text.format(0), types=types).to_list()[0]["t"].microsecond == 1
    with pytest.raises(InputError, match="finer than the microseconds"):
        read(text.format(1), types=types).to_list()


def test_nested_values_of_several_parts_have_one_type():
    def values(*each):
        runner = LocalRunner()
        first, *others = (runner.stream([{"v": value}]) for value in each)
        return first.union(*others).to_arrow()["v"].to_pylist()

    assert values([1], [], [2.5]) == [[1.0], [], [2.5]]
    assert values({"a": 1}, {"b": [2]}) == [{"a": 1, "b": None}, {"a": None, "b": [2]}]
    for mixed in (([b"a"], ["a"]), ([Decimal("1.5")], [1.25]), ({"a": "x"}, {"a": b"x"})):
        with pytest.raises(JobError, match="fits no type"):
            values(*mixed)


def test_a_bad_cell_of_parquet_is_skipped_whichever_columns_are_read(tmp_path):
    write_parquet(tmp_path / "k=1" / "a.parquet", b=["2", "z", "5"], c=list("xyw"))
    rows_of = functools.partial(LocalRunner().read, tmp_path, types={"b": int, "k": int})
    rows = rows_of().skip_bad_records(1)
    assert rows.to_list() == [{"b": 2, "c": "x", "k": 1}, {"b": 5, "c": "w", "k": 1}]
    assert rows.select("c").to_list() == [{"c": "x"}, {"c": "w"}] and rows.count() == 2
    write_parquet(tmp_path / "k=z" / "a.parquet", b=["7"], c=["w"])
    assert rows_of().skip_bad_records(2).filter(field("c") == "w").count() == 1


def test_the_hour_that_a_zone_repeats():
    first = datetime.datetime(2021, 11, 7, 1, 30, tzinfo=ZoneInfo("America/New_York"))
    later = first.replace(minute=10, fold=1)
    groups = LocalRunner().stream([first, later]).group_by()
    (row,) = groups.aggregate(last=Max(lambda time: (time, "x")))
    assert row["last"][0].minute == 10
    with pytest.raises(JobError, match="an hour that their zone repeats"):
        LocalRunner().stream([first, first.replace(fold=1)]).count_by_value()
