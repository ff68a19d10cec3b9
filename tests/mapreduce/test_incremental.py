"""Incremental jobs: what is reused, what never is, and what the user is told."""

import json
import shutil
import stat
import threading
from collections import Counter
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from pyarrow.compute import field

from gridnode.mapreduce import (
    Count,
    JobError,
    LocalRunner,
    MapReduceTask,
    RangePartitioner,
    Sum,
    current_task,
)
from gridnode.mapreduce.client.incremental.history import History
from gridnode.mapreduce.client.incremental.reuse import Reuse
from gridnode.mapreduce.examples import wordcount
from gridnode.node import CacheManager
from gridnode.transport.errors import InputError
from harness.waiting import wait_until


@pytest.fixture(params=["grid", "local"])
def runner(request, manager):
    return manager if request.param == "grid" else LocalRunner()


@pytest.fixture(autouse=True)
def without_pytests_modules(monkeypatch):
    """They would count as the user's, and their variables change from run to run."""
    monkeypatch.setattr("gridnode.mapreduce.client.incremental.causes.variables_in", lambda _: {})


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "logs").mkdir()
    for number in range(4):
        lines = (f"w{number} w{line % 7}\n" for line in range(20))
        (folder / f"{number}.log").write_text("".join(lines))
    return folder


def memos_of(logs):
    return logs.parent / "cache" / "gridnode" / "incremental"


def counting(runner, logs, mapper=wordcount.mapper, **options):
    task = MapReduceTask(runner.read(logs)).mapped_with(mapper).reduced_with(Sum())
    return task.incremental(**options)


def words_in(logs):
    return Counter(word for path in logs.iterdir() for word in path.read_text().split())


def splits(job):
    return job.counters["gridnode.splits_mapped"], job.counters["gridnode.splits_reused"]


def rerun(task, logs):
    assert task.execute() == words_in(logs)
    return splits(task)


def test_a_log_that_grew_remaps_only_its_end(runner, logs):
    """Its words are many enough for columns."""
    line, path = " ".join(f"w{number}" for number in range(300)) + "\n", logs / "0.log"
    path.write_text(line * 6500 + "half a li")
    task = counting(runner, logs)
    assert rerun(task, logs) == (6, 0)
    with path.open("a") as file:
        file.write("ne\n")
    assert rerun(task, logs) == (1, 5)
    assert task.counters["gridnode.map_output_records"] == words_in(logs).total()
    assert task.counters["gridnode.map_input_records"] == 6501 + 60
    assert rerun(task.partitions(3), logs) == (0, 6)


def test_a_job_that_failed_on_a_bad_file_resumes(logs):
    (logs / "3.log").write_bytes(b"\xff\n")
    task = counting(LocalRunner(), logs)
    with pytest.raises(InputError, match=r"3\.log"):
        task.execute()
    (logs / "3.log").write_text("mended\n")
    assert rerun(task, logs) == (1, 3)


def test_a_job_that_was_cancelled_resumes_and_leaves_no_drafts(manager, logs, gate):
    def mapper(place, line, collector):
        if line == "wait":
            collector.emit_all([f"{n:01000}" for n in range(5000)], 1)
            gate.pass_through()
        collector.emit_all(line.split(), 1)

    task = counting(manager, logs, mapper)
    task.execute()
    (logs / "0.log").write_text("new\n")
    (logs / "1.log").write_text("wait\n")
    before = len(list(memos_of(logs).iterdir()))
    future = task.execute_async()
    wait_until(gate.waiting)
    wait_until(lambda: len(list(memos_of(logs).glob("?" * 32))) > before)
    assert future.cancel()
    wait_until(lambda: "gridnode job" not in [each.name for each in threading.enumerate()])
    gate.open()
    (logs / "1.log").write_text("go\n")
    assert rerun(task, logs) == (1, 3)
    assert not list(memos_of(logs).glob("*.draft"))


@pytest.mark.parametrize("harm", [Path.unlink, lambda p: p.write_bytes(bytes(p.stat().st_size))])
def test_memos_that_go_in_mid_run_cost_only_time(runner, logs, monkeypatch, harm):
    task, prepare = counting(runner, logs), Reuse.prepare
    task.execute()

    def prepare_and_lose(self, *arguments):
        prepare(self, *arguments)
        harm(Path(self.splits[1][1].path))

    monkeypatch.setattr(Reuse, "prepare", prepare_and_lose)
    assert rerun(task, logs) == (1, 3)


def test_a_file_that_changes_after_its_checksums_is_never_kept(runner, logs, monkeypatch):
    task, prepare, path = counting(runner, logs), Reuse.prepare, logs / "2.log"
    content = path.read_text()

    def prepare_and_edit(self, *arguments):
        prepare(self, *arguments)
        path.write_text(content.replace("w", "v"))

    with monkeypatch.context() as patch:
        patch.setattr(Reuse, "prepare", prepare_and_edit)
        patch.setattr("gridnode.mapreduce.formats.sources.Source.note_read", lambda *_: None)
        with pytest.raises(InputError, match=r"2\.log changed while it was being read"):
            task.execute()
    path.write_text(content)
    assert rerun(task, logs)[0] >= 1


def test_the_oldest_go_first_and_a_run_keeps_its_own(logs, capsys, monkeypatch):
    monkeypatch.setattr(History, "add", lambda *_: None)
    runner, room = LocalRunner(), 8 * 16384  # the least that a memo counts as

    def run(variant, max_bytes=room):
        return rerun(counting(runner, logs, max_bytes=max_bytes).with_params(n=variant), logs)[1]

    assert [run(variant) for variant in "ababcba"] == [0, 0, 4, 4, 0, 4, 0]
    assert len(list(memos_of(logs).iterdir())) == 8 and not capsys.readouterr().err
    assert [run("d", 2 * 16384) for _ in range(3)] == [0, 2, 2]
    assert "would pass the limit of 32,768 bytes" in capsys.readouterr().err
    assert len(list(memos_of(logs).iterdir())) == 2


def test_what_is_kept_is_private_and_an_open_folder_is_not_used(logs, capsys):
    task = counting(LocalRunner(), logs)
    task.execute()
    modes = {stat.S_IMODE(path.stat().st_mode) for path in memos_of(logs).iterdir()}
    assert modes == {0o600} and stat.S_IMODE(memos_of(logs).stat().st_mode) == 0o700
    memos_of(logs).chmod(0o777)
    assert rerun(task, logs) == (4, 0)
    assert "chmod 700" in capsys.readouterr().err


def test_a_full_disk_costs_only_time(runner, logs, monkeypatch, capsys):
    usage = shutil.disk_usage(logs)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    assert [rerun(counting(runner, logs), logs) for _ in range(2)] == [(4, 0)] * 2
    assert "the disk is nearly full" in capsys.readouterr().err


def test_two_runs_at_once_share_the_folder(manager, logs):
    futures = [counting(manager, logs).execute_async() for _ in range(3)]
    assert [future.result() for future in futures] == [words_in(logs)] * 3
    assert rerun(counting(manager, logs), logs) == (0, 4)


def test_caches_are_refused(runner, logs, trio):
    cache, config = runner.get_cache("c-names"), str(trio.config)
    cache["w0"] = "zero"

    def careless(place, line):
        try:
            yield current_task().get_cache("c-names")[line[:2]], 1
        except JobError:
            yield "none", 1

    def with_own_manager(place, line):
        with CacheManager.connect(config) as own:
            yield own.get_cache("c-names")["w0"], 1

    in_setup = counting(runner, logs).with_hooks(lambda context: context.get_cache("c-names"))
    tasks = [counting(runner, logs, each) for each in (careless, with_own_manager)]
    for task in (*tasks, counting(runner, logs, with_own_manager).skip_bad_records(999), in_setup):
        with pytest.raises(JobError, match="cannot read a cache in its first stage"):
            task.execute()
    lines = runner.read(logs).incremental()
    looked_up = lines.distinct().map(lambda line: current_task().get_cache("c-names")["w0"])
    assert set(looked_up) == {"zero"}
    with pytest.raises(JobError, match="cannot read a cache in its first stage"):
        lines.join(looked_up, on=len).count()
    for stream in (cache.stream().incremental(), lines.join(cache.stream(), on=len)):
        with pytest.raises(JobError, match="this one reads a cache"):
            stream.count()
    assert lines.persist().count() == 80


def test_a_cleanup_that_counts_is_refused(runner, logs):
    task = counting(runner, logs).with_hooks(cleanup=lambda c: c.counter("seen").increment())
    with pytest.raises(JobError, match="count in the mapper"):
        task.execute()


def test_an_instance_of_a_local_class_comes_back_as_one_of_this_runs(runner, logs):
    def run():
        class Line(str):
            pass

        stream = runner.read(logs).map(Line).incremental()
        assert {type(each) for each in stream} == {Line}
        return splits(stream)

    assert [run(), run()] == [(4, 0), (0, 4)]


def test_a_sort_samples_its_memos(manager, logs, tmp_path):
    def mapper(place, line):
        (Path(tmp_path) / "mapped").touch()
        yield line, place[1]

    task = MapReduceTask(manager.read(logs)).mapped_with(mapper).reduced_with(Count())
    task.partitioned_with(RangePartitioner()).partitions(3).incremental()
    first = task.execute()
    (tmp_path / "mapped").unlink()
    assert list(task.execute().items()) == sorted(first.items())
    assert splits(task) == (0, 4) and not (tmp_path / "mapped").exists()


def test_a_stream_of_parquet_reuses_all_but_for_its_columns_and_joined_side(runner, logs):
    (folder := logs / "table").mkdir()
    for number in range(3):
        table = pyarrow.table({"a": [number, 1, 2], "b": list("xyx"), "c": [0.5, 1.5, 2.5]})
        pyarrow.parquet.write_table(table, folder / f"{number}.parquet")

    def run(build):
        stream = build(runner.read(folder).incremental())
        rows = sorted(stream, key=repr)
        assert rows == sorted(build(LocalRunner().read(folder)), key=repr) and rows
        return splits(stream)

    def totals(stream, column="a"):
        return stream.filter(field("c") > 1).group_by("b").aggregate(n=Sum(column))

    def named(stream, name, limit=None):
        names = stream.read(logs / "names.jsonl")
        (logs / "names.jsonl").write_text(json.dumps({"b": "x", "name": name}))
        return stream.join(names if limit is None else names.limit(limit), "b")

    (logs / "names.jsonl").touch()
    assert run(totals) == (3, 0)
    assert run(lambda stream: totals(stream).sort("n").partitions(2).map(str)) == (0, 3)
    assert run(lambda stream: totals(stream, "c")) == (3, 0)
    assert [run(lambda s, n=name: named(s, n)) for name in "aab"] == [(4, 0), (0, 4), (4, 0)]
    # Each run joins anew with what a limit has taken.
    assert [run(lambda s, n=name: named(s, n, 1)) for name in "ab"] == [(4, 0), (1, 3)]
    assert [run(lambda s: s.sort(["a", "c"]).limit(2).select("a")) for _ in "ab"] == [
        (3, 0),
        (0, 3),
    ]
