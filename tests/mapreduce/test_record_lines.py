"""A bad record of a file is shown with its line, however it fails."""

import os

import pyarrow.compute
import pyarrow.parquet
import pytest

from gridnode.mapreduce import JobError, MapReduceTask, Sum
from gridnode.transport.errors import InputError


def counting(source, mapper):
    return MapReduceTask(source).mapped_with(mapper).reduced_with(Sum())


def test_a_record_that_fails_is_shown_with_its_line(manager, tmp_path, capsys):
    path = tmp_path / "a.csv"
    path.write_text("n,note\n" + '1,"two\nlines"\n' * 3000 + "0,bad\n" + "2,c\n" * 9)
    rows = manager.read(path, types={"n": int}, split_size=9000)
    task = counting(rows, lambda place, row: [(1 / row["n"], 1)])
    for run in (
        task.execute,
        rows.map(lambda row: row["n"]).map(lambda n: 1 / n).count,
        rows.select(inverse=lambda row: 1 / row["n"]).count,
    ):
        with pytest.raises(JobError, match=f"The record is line 6,002 of {path}: '0,bad'"):
            run()
    # A step has made line 2 look like line 6,002. They stand on one line, and so have one label.
    one_less = pyarrow.compute.field("n") - 1
    for changed in (
        rows.select(n=one_less).map(lambda row: 1 / row["n"]),
        rows.select(n=one_less, note="note").select(inverse=lambda row: 1 / row["n"]),
        rows.map(dict).select(n=one_less).map(lambda row: 1 / row["n"]),
    ):
        with pytest.raises(JobError, match="division by zero") as raised:
            changed.count()
        assert "The record is" not in str(raised.value)
    task.skip_bad_records(1).execute()
    assert f"line 6,002 of {path}: '0,bad'" in capsys.readouterr().err
    (tmp_path / "marked.txt").write_text("one", "utf-8-sig")
    with pytest.raises(JobError, match=r"line 1 of .*marked.txt: 'one'"):
        manager.read(tmp_path / "marked.txt").map(int).count()
    with pytest.raises(InputError, match=r"line 2 of .*: '1,\"two'"):
        manager.read(path, types={"note": int}).to_list()
    pyarrow.parquet.write_table(pyarrow.table({"n": [1, 2, 0]}), tmp_path / "a.parquet")
    with pytest.raises(JobError, match=r"The record is row 3 of .*a\.parquet"):
        manager.read(tmp_path / "a.parquet").map(lambda row: 1 / row["n"]).count()


def test_each_skipped_record_has_its_own_line(manager, tmp_path):
    (folder := tmp_path / ("long" * 60)).mkdir()  # its keys are too long to be shown whole
    lines = ["n,note", *(f"{number},x" for number in range(2, 3000))]
    bad = {7: "seven,a", 8: "0,b", 9: "0,c", 1500: "1,2,3", 1501: "0,d", 2999: "0,e"}
    for number, line in bad.items():
        lines[number - 1] = line
    (path := folder / "a.csv").write_text("\n".join(lines))
    expected = {f"line {number:,} of {path}: {line!r}" for number, line in bad.items()}
    rows = manager.read(path, types={"n": int}, split_size=9000)
    task = counting(rows, lambda place, row: [(0, 1 // row["n"])]).skip_bad_records(6)
    task.execute()
    assert {record.where for record in task.skipped} == expected
    for stream in (
        rows.map(lambda row: row["n"]).map(lambda n: 1 / n),
        rows.select(same=lambda row: row["n"], inverse=lambda row: 1 / row["n"]),
        rows.filter(pyarrow.compute.field("n") < 2000).flat_map(lambda row: [1 / row["n"]]),
    ):
        for _ in range(2):  # the second time from memos
            (run := stream.skip_bad_records(6).incremental()).to_list()
            assert {record.where for record in run.skipped} == expected
        assert run.counters["gridnode.splits_mapped"] == 0
    last_two = manager.read(path, types={"n": int}).map(lambda row: 1 / row["n"])
    with pytest.raises(JobError, match=r"The record is line 2,999 of .*: '0,e'"):
        last_two.skip_bad_records(5).count()


def test_a_record_that_kills_its_worker_is_shown_with_its_line(manager, tmp_path):
    (path := tmp_path / "a.txt").write_text("fine\n" * 40 + "deadly\nfine\n")
    lines, where = manager.read(path), f"line 41 of {path}: 'deadly'"

    def length(line):
        return os._exit(5) if line == "deadly" else len(line)

    for run in (
        counting(lines, lambda _, line: [(0, length(line))]).execute,
        lines.map(length).count,
    ):
        with pytest.raises(JobError, match=f"status 5, 3 times\nThe record is {where}"):
            run()
    assert (skipping := lines.map(length).skip_bad_records(1)).count() == 41
    assert [record.where for record in skipping.skipped] == [where]
