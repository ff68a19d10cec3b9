"""Output loses nothing, and reads back the same."""

import collections
import csv
import dataclasses
import datetime
import enum
import json
import os
import subprocess
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy
import pandas
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gridnode.mapreduce import InputError, JobError, LocalRunner, MapReduceTask, read_records


def write(folder, pairs, form="tsv", **options):
    cache = LocalRunner().get_cache()
    cache[0] = 0
    MapReduceTask(cache).mapped_with(lambda k, v: pairs).write_to(folder, form, **options)


def read(folder, **options):
    return [tuple(row.values()) for _, row in read_records(folder, **options)]


_TEXT = st.text("@=+-5.'\" \\tu\t\r\n,\ufeff\0é", max_size=6)


@settings(max_examples=300)
@given(st.lists(st.tuples(_TEXT, _TEXT), max_size=4), st.sampled_from(["tsv", "csv", "jsonl"]))
@example([("@ann", "C:\\tmp"), ("'=5", "=5"), ("", ""), ("key", "value")], "csv")
@example([("@ann", "C:\\tmp"), ("\udc80", "\\udc80"), ("", "")], "tsv")
@example([("BZh91AY&SY", "")], "tsv")
@example([("gridnode dump 1", "PK\3\4")], "csv")
def test_text_reads_back_the_same_and_is_no_formula(tmp_path_factory, pairs, form):
    folder = tmp_path_factory.mktemp("out")
    write(folder, pairs, form)
    assert sorted(read(folder)) == sorted(read(folder, split_size=1)) == sorted(pairs)
    if form != "jsonl":
        with (folder / f"part-00000.{form}").open(newline="") as file:
            cells = [c for row in csv.reader(file, delimiter="\t,"[form == "csv"]) for c in row]
        for cell in map(str.lstrip, cells):
            assert not cell.startswith(tuple("=+-@")) or not cell[1:].strip("5.")
            assert not cell.startswith("=")


@pytest.mark.parametrize("form", ["tsv", "csv"])
def test_numbers_get_no_mark_and_others_files_are_never_unescaped(tmp_path, form):
    numbers = [Decimal("-1E-8"), -1e-8, Fraction(-1, 3), numpy.float32(-0.5), -(2**70)]
    write(tmp_path / "out", [*enumerate(numbers), (9, "@ann")], form)
    texts = [*map(str, numbers), "@ann"]
    assert [value for _, value in read(tmp_path / "out", columns=["a", "b"])] == texts
    (tmp_path / "out" / ".gridnode").unlink()
    marked = {"tsv": "\\@ann", "csv": "'@ann"}[form]
    assert [v for _, v in read(tmp_path / "out", columns=["a", "b"])] == [*texts[:-1], marked]


class Terse:
    def __str__(self):
        return "..."


@pytest.mark.parametrize("form", ["tsv", "csv", "jsonl"])
def test_a_value_is_written_whole_or_refused(tmp_path, form):
    frame = pandas.DataFrame({"n": range(100)})
    for value, name in ((frame, "DataFrame"), ([frame["n"]], "Series"), ({1: Terse()}, "Terse")):
        with pytest.raises(JobError, match=f"a {name} cannot be written"):
            write(tmp_path / "out", [("k", value)], form)
        assert os.listdir(tmp_path) == []
    moment = "2024-01-02T03:04:05.000000006"
    point = dataclasses.make_dataclass("Point", ["x"])
    whole = [
        numpy.arange(5000),
        collections.deque(range(3)),
        point(numpy.array([moment], "M8[ns]")),
    ]
    write(tmp_path / "out", [("k", [*whole, datetime.date(2024, 1, 2)])], form)
    ((_, text),) = read(tmp_path / "out")
    assert (text if form == "jsonl" else json.loads(text)) == [
        list(range(5000)),
        [0, 1, 2],
        {"x": [moment]},
        "2024-01-02",
    ]


def test_csv_refuses_what_it_cannot_spell(tmp_path):
    with pytest.raises(JobError, match="not Unicode; use tsv"):
        write(tmp_path / "out", [("\udc80", 1)], "csv")


@pytest.mark.parametrize("kind", ["tmpfs", "bind"])
def test_the_output_may_be_a_mounted_folder(tmp_path, without, kind):
    out = tmp_path / "out"
    for name in ("out", "volume"):
        (tmp_path / name).mkdir()
    source = ["-t", "tmpfs", "none"] if kind == "tmpfs" else ["--bind", tmp_path / "volume"]
    if subprocess.run(["mount", *source, out], capture_output=True).returncode:
        without("needs root, to mount a folder")
    try:
        (out / "lost+found").mkdir() if kind == "tmpfs" else None
        with pytest.raises(JobError, match="cannot be written"):
            write(out, [(1, Terse())])
        assert set(os.listdir(out)) <= {"lost+found"}
        write(out, [(1, "old")], "csv")
        write(out, [(1, "new")], overwrite=True)
        assert set(os.listdir(out)) - {"lost+found"} == {".gridnode", "_SUCCESS", "part-00000.tsv"}
        assert read(out) == [("1", "new")] and sorted(os.listdir(tmp_path)) == ["out", "volume"]
    finally:
        subprocess.run(["umount", out], check=True)


def test_a_folder_whose_writer_died_while_moving_parts_in_is_refused(tmp_path, monkeypatch):
    (tmp_path / "lost+found").mkdir()  # so that it cannot be swapped
    write(tmp_path, [(1, "old")])
    replace = os.replace

    def dying(source, target):
        if "part-" in str(target):
            raise SystemExit
        replace(source, target)

    cache = LocalRunner().get_cache()
    cache.update({1: 1, 2: 2})
    task = MapReduceTask(cache).mapped_with(lambda k, v: [(k, v)]).partitions(2)
    monkeypatch.setattr(os, "replace", dying)
    with pytest.raises(SystemExit):
        task.write_to(tmp_path, overwrite=True)
    (tmp_path / "part-00000.tsv").write_text("1\t1\n")
    assert not (tmp_path / "_SUCCESS").exists()
    with pytest.raises(InputError, match="has not finished"):
        read(tmp_path)


def test_a_folder_that_has_lost_a_part_is_refused(tmp_path):
    cache = LocalRunner().get_cache()
    cache.update({n: n for n in range(20)})
    MapReduceTask(cache).mapped_with(lambda k, v: [(k, v)]).partitions(3).write_to(tmp_path)
    subprocess.run(["gzip", tmp_path / "part-00001.tsv"], check=True)
    assert len(read(tmp_path)) == 20
    (tmp_path / "part-00002.tsv").unlink()
    for pattern in (tmp_path, tmp_path / "part-*"):
        with pytest.raises(InputError, match="has lost part-00002"):
            read(pattern)
    assert read(tmp_path / "part-00000.tsv")


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("gzip -r .", ".gridnode is compressed"),
        ("mv part-00000.tsv result.tsv", "has lost part-00000"),
        ("cat part* >all.tsv", "holds all.tsv, which the job did not write"),
    ],
)
def test_a_folder_that_was_rearranged_is_refused(tmp_path, command, problem):
    write(tmp_path, [(1, "a"), (2, "b")])
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    with pytest.raises(InputError, match=problem):
        read(tmp_path)


def test_the_output_is_a_path_or_a_file_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for url in ("s3://k:hunter2@b/out", Path("s3://b/out"), "file://host/x", "cache::S3://b/out"):
        with pytest.raises(JobError, match="is a URL") as raised:
            write(url, [(1, 2)])
        assert "hunter" not in str(raised.value)
    write((tmp_path / "a b").as_uri(), [(1, 2)])
    assert os.listdir() == ["a b"] and read("a b") == [("1", "2")]


@pytest.mark.parametrize("start", ["file://", "FILE://localhost", "file:"])
def test_a_file_url_means_one_folder_to_write_and_to_read(tmp_path, monkeypatch, start):
    url = f"{start}{tmp_path}/a%20b"
    write(url, [(1, 2)])
    assert os.listdir(tmp_path) == ["a b"] and read(url) == [("1", "2")]
    (tmp_path / "a b").rename(tmp_path / "a%20b")
    assert read(url) == [("1", "2")]
    with pytest.raises(JobError, match="a%20b exists already"):
        write(url, [(3, 4)])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="names a host"):
        read("file://a%20b")


def test_numpys_times_and_long_floats_are_written_whole(tmp_path):
    moment, third = "2024-01-02T03:04:05.000000006", numpy.longdouble(1) / 3
    cases = [
        (numpy.timedelta64(5, "M"), "5 months"),
        (numpy.timedelta64(5, "Y"), "5 years"),
        (numpy.timedelta64(5, "s"), "0:00:05"),
        (numpy.array([123456789012345678], "m8[ns]"), ["123456789012345678 nanoseconds"]),
        (numpy.array([(moment, 1)], [("at", "M8[ns]"), ("n", int)]), [[moment, 1]]),
        (numpy.datetime64("12000-01-01"), "12000-01-01"),
        (numpy.array(["NaT"], "M8[s]"), ["NaT"]),
        (numpy.ma.array([1, 2], mask=[False, True], dtype="m8[M]"), ["1 months", None]),
        (third, str(third)),
        (numpy.array([third - 1j]), [f"({third!s}-1.0j)"]),
        (pandas.Timestamp(moment), moment.replace("T", " ")),
    ]
    with numpy.printoptions(legacy="1.13", precision=2):
        write(tmp_path, [(0, [value for value, _ in cases])], "jsonl")
    assert read(tmp_path) == [(0, [written for _, written in cases])]


def test_subclasses_and_enums(tmp_path):
    for value in (type("Own", (Terse, Decimal), {})("1.234"), type("Own", (Terse, bytes), {})()):
        with pytest.raises(JobError, match="a Own cannot be written"):
            write(tmp_path, [(0, value)])
    members = [
        enum.Enum("E", "a").a,
        enum.IntEnum("I", "a").a,
        enum.Enum("S", {"a": "x"}, type=str).a,
    ]
    write(tmp_path, enumerate([type("Plain", (Decimal,), {})("1.234"), *members]))
    assert [value for _, value in read(tmp_path)] == ["1.234", "E.a", "1", "x"]


@pytest.mark.parametrize(
    ("command", "pattern", "words"),
    [
        ("truncate -s 0 part-00001.tsv", "", "has 0 bytes"),
        ("truncate -s 4 part-00001.tsv", "part-00001.tsv", "has 4 bytes"),
        ("gzip -k part-00001.tsv", "", "both part-00001.tsv and part-00001.tsv.gz"),
        ("gzip -k part-00001.tsv", "*.tsv", None),
        ("gzip part-00001.tsv", "*.tsv", "which [*].tsv misses"),
        ("gzip part-00000.tsv part-00001.tsv", "*.gz", None),
        ("cp part-00001.tsv part-00002.tsv", "", "part-00002.tsv, which the job did not"),
        ("cp part-00001.tsv part-00001.tsv.bak", "", "bak, which the job did not"),
        ("mv part-00001.tsv part-00001.tsv.bak", "*.tsv", "has lost part-00001.tsv"),
        ("truncate -s 12 .gridnode", "", "is damaged"),
    ],
)
def test_a_changed_folder_gives_its_records_or_an_error(tmp_path, command, pattern, words):
    cache = LocalRunner().get_cache()
    cache.update({n: n for n in range(20)})
    MapReduceTask(cache).mapped_with(lambda k, v: [(k, v)]).partitions(2).write_to(tmp_path)
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    if words is None:
        assert len(read(tmp_path / pattern)) == 20
    else:
        with pytest.raises(InputError, match=words):
            read(tmp_path / pattern)
