"""One job, three runners, one result."""

import contextlib
import decimal
import importlib
import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridnode.mapreduce import (
    DaskRunner,
    InputError,
    JobError,
    LocalRunner,
    MapReduceTask,
    RangePartitioner,
    Sum,
    current_task,
    read_records,
)
from gridnode.mapreduce.client.stream import joins
from harness.cluster import GRIDNODE
from harness.waiting import wait_until


@contextlib.contextmanager
def dask_cluster(folder):
    file = folder / "scheduler.json"
    common = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", str(file)]
    common += ["--dashboard-address", "127.0.0.1:0"]
    commands = [["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "2"]] * 2]
    processes = [
        subprocess.Popen(
            [sys.executable, "-P", "-m", "dask", *c, *common], stderr=subprocess.DEVNULL
        )
        for c in commands
    ]
    try:
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        import distributed

        with distributed.Client(address) as client:
            client.wait_for_workers(2)
        yield address
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as address:
        yield address


@pytest.fixture(scope="module")
def runners(trio, scheduler):
    with trio.connect() as grid, LocalRunner() as local, DaskRunner(scheduler) as dask:
        yield grid, local, dask


@settings(max_examples=25)
@given(
    st.lists(st.text("ab1 é\t", max_size=8), max_size=12),
    st.integers(1, 30),
    st.integers(1, 4),
    st.booleans(),
    st.booleans(),
)
def test_the_runners_agree_with_a_plain_loop(
    runners, tmp_path_factory, lines, size, parts, shared, ranged
):
    def mapper(place, line):
        current_task().counter("lines").increment()
        for word in line.split():
            yield word if len(word) % 2 else (len(word), None), [place[1]]

    def merge(key, lists):
        return sorted(offset for offsets in lists for offset in offsets)

    path, expected, offset = tmp_path_factory.mktemp("agree") / "in.txt", defaultdict(list), 0
    path.write_text("".join(f"{line}\n" for line in lines))
    for line in lines:
        for word in line.split():
            expected[word if len(word) % 2 else (len(word), None)].append(offset)
        offset += len(line.encode()) + 1
    for runner in runners:
        task = MapReduceTask(runner.read(path, split_size=size, shared=shared), shared)
        task.mapped_with(mapper).combined_with(merge).reduced_with(merge).partitions(parts)
        if ranged:
            task.partitioned_with(RangePartitioner())
        result = task.execute()
        assert result == expected and task.counters["lines"] == len(lines)
        assert not ranged or list(result) == sorted(result, key=lambda k: (type(k) is tuple, k))


@pytest.mark.parametrize("form", ["tsv", "csv"])
def test_a_jobs_output_is_the_same_side_file_on_every_runner(runners, tmp_path, form):
    def rows(place, line):
        yield 0, [row for _, row in read_records(current_task().file(part.name))]

    def run(runner):
        task = MapReduceTask(runner.read(tmp_path / "in")).add_cache_file(part).mapped_with(rows)
        return task.reduced_with(lambda key, values: next(values)).execute()[0]

    (tmp_path / "in").write_text("x")
    task = MapReduceTask(LocalRunner().read(tmp_path / "in"))
    task.mapped_with(lambda k, v: [("=a", "b\tc")]).write_to(tmp_path / "out", form)
    part = tmp_path / "out" / f"part-00000.{form}"
    for runner in runners:
        assert run(runner) == [{"key": "=a", "value": "b\tc"}]
    (tmp_path / "out" / ".gridnode").unlink()
    for runner in runners:
        with pytest.raises(JobError, match="has no header"):
            run(runner)


def test_a_side_file_that_is_rewritten_in_mid_job_stays_as_it_was(runners, tmp_path):
    def mapper(place, line):
        side.write_text("newer")
        yield current_task().file("side").read_text(), 1

    side = tmp_path / "side"
    (tmp_path / "in").write_text("x\ny\n")
    for runner in runners:
        side.write_text("old")
        task = MapReduceTask(runner.read(tmp_path / "in")).add_cache_file(side)
        assert task.mapped_with(mapper).reduced_with(Sum()).execute() == {"old": 2}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    (folder / "tariff").mkdir()
    (folder / "tariff/__init__.py").write_text("RATE = 1\nOFFSETS = [0]\nBUMPED = 0")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("tariff")
    del sys.modules["tariff"]


@settings(max_examples=15)
@given(
    st.lists(st.decimals(-1000, 1000, places=3), min_size=1, max_size=12),
    *(st.integers(1, 9), st.lists(st.integers(0, 9), min_size=1), st.integers(1, 99)),
    st.integers(2, 8),
)
def test_the_runners_agree_on_settings_decimals_data_and_randomness(
    runners, package, tmp_path_factory, amounts, rate, offsets, divisor, precision
):
    draw = random.random

    def priced(text):
        from importlib.resources import files

        by = int((files("tariff") / "divisor.txt").read_text())
        return (decimal.Decimal(text) * package.RATE + sum(package.OFFSETS)) / by + package.BUMPED

    def mapper(place, line):
        yield place[1], str(priced(line))
        yield "draws", draw()

    def reducer(key, values):
        return len(set(values)) if key == "draws" else next(values)

    def meddle(context):
        decimal.getcontext().prec, package.BUMPED = 1, 1

    path, lines = tmp_path_factory.mktemp("agree") / "in.txt", [f"{a:9}" for a in amounts]
    path.write_text("\n".join(lines))
    Path(package.__file__).with_name("divisor.txt").write_text(str(divisor))
    for runner in runners:
        package.RATE, package.OFFSETS[:], package.BUMPED = rate, offsets, 0
        task = MapReduceTask(runner.read(path, split_size=20)).with_hooks(cleanup=meddle)
        with decimal.localcontext(prec=precision):
            expected = {10 * n: str(priced(line)) for n, line in enumerate(lines)}
            result = task.mapped_with(mapper).reduced_with(reducer).execute()
            assert decimal.getcontext().prec == precision
        assert result == expected | {"draws": len(lines)}


@pytest.mark.parametrize("phase", ["map", "reduce"])
def test_a_job_outlives_a_dask_worker(tmp_path, phase):
    (tmp_path / "in.txt").write_text("".join(f"{n}\n" for n in range(1000)))

    def die_once(now):
        with contextlib.suppress(FileExistsError):
            if now == phase:
                (tmp_path / "died").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)

    def mapper(place, line):
        if line == "700":
            die_once("map")
        yield random.randrange(20), int(line)  # so that mixing two attempts cannot go unseen

    with dask_cluster(tmp_path) as address, DaskRunner(address) as runner:
        task = MapReduceTask(runner.read(tmp_path / "in.txt", split_size=300), True)
        task.mapped_with(mapper).reduced_with(lambda k, values: die_once("reduce") or list(values))
        assert sorted(n for values in task.execute().values() for n in values) == list(range(1000))
    assert (tmp_path / "died").exists() and task.counters["gridnode.map_input_records"] == 1000


def test_errors_skips_and_hooks_are_alike(runners, tmp_path):
    (tmp_path / "n.txt").write_text("1\n2\nx\n4\n")
    for runner in runners:
        task = MapReduceTask(runner.read(tmp_path / "n.txt", split_size=1)).reduced_with(Sum())
        task.mapped_with(lambda place, line: [("sum", int(line))])
        with pytest.raises(JobError, match=r"(?s)n.txt', 4\).*ValueError.*int\(line\)"):
            task.execute()
        assert task.skip_bad_records(1).execute() == {"sum": 7}
        with pytest.raises(JobError, match="cleanup failed"):
            task.with_hooks(cleanup=lambda context: 1 / 0).execute()


def test_one_job_file_runs_on_each(trio, scheduler):
    trio.write("three/helper.py", "def fold(word): return word.lower()")
    trio.write("three/stop.txt", "the")
    trio.write("three/in.txt", "The cat\nthe Cat sat")
    job = trio.write(
        "three/job.py",
        """
        import helper
        def setup(context):
            global stop
            stop = context.file("stop.txt").read_text()
        def mapper(key, line):
            yield from ((word, 1) for word in map(helper.fold, line.split()) if word != stop)
        def reducer(word, ones):
            return sum(ones)
        """,
    )
    for runner in (["grid"], ["local"], ["dask", "--scheduler", scheduler]):
        options = "--input", "three/in.txt", "--cache-file", "three/stop.txt", "--runner", *runner
        assert sorted(trio.run("submit", job, *options).stdout.splitlines()) == ["cat\t2", "sat\t1"]


def test_local_runs_the_code_itself_in_order_without_sockets(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    seen, cache = [], LocalRunner().get_cache()
    cache.update({3: "c", 1: "a", 2: "b"})
    task = MapReduceTask(cache).mapped_with(lambda key, value: seen.append(key) or [(value, key)])
    assert task.reduced_with(Sum()).execute() == {"a": 1, "b": 2, "c": 3} and seen == [3, 1, 2]


def test_breakpoint_works_locally(cluster):
    job = cluster.write("job.py", "def mapper(key, line):\n    breakpoint()\n    yield line, 1")
    command = [
        *GRIDNODE,
        "submit",
        job,
        "--input",
        cluster.write("in", "hello"),
        "--runner",
        "local",
    ]
    process = cluster.spawn(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = process.communicate("p line.upper()\nc\n")[0]
    assert "'HELLO'" in output and output.endswith("hello\t1\n")


@pytest.mark.parametrize(
    ("name", "text", "offset"),
    [("t.csv", "a,n\nx,1\nshort\ny,2\n", 8), ("t.jsonl", '{"n": 1}\n{"n"\n{"n": 2}\n', 9)],
)
def test_a_malformed_record_can_be_skipped(runners, tmp_path, name, text, offset):
    (tmp_path / name).write_text(text)
    for runner in runners:
        task = MapReduceTask(runner.read(tmp_path / name)).reduced_with(Sum())
        task.mapped_with(lambda place, row: [("sum", int(row["n"]))])
        with pytest.raises(InputError, match=f"at byte {offset}"):
            task.execute()
        assert task.skip_bad_records(1).execute() == {"sum": 3}
        (skipped,) = task.skipped
        assert skipped.key == repr((str(tmp_path / name), offset)) and "at byte" in skipped.reason


def test_the_runners_run_a_stream_alike(runners, tmp_path, monkeypatch):
    table = pyarrow.table({"n": range(30), "key": [n % 4 for n in range(30)]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", row_group_size=8)
    expected = [{"name": "b", "n": 105}, {"name": "a", "n": 120}, {"name": None, "n": 210}]
    for runner, broadcast_bytes in itertools.product(runners, (-1, 1 << 20)):
        monkeypatch.setattr(joins, "BROADCAST_BYTES", broadcast_bytes)
        rows = runner.read(tmp_path / "a.parquet", split_size=1).partitions(2)
        names = runner.stream([(1, "a"), (3, "b")]).map(lambda e: {"key": e[0], "name": e[1]})
        totals = rows.join(names, "key", how="left").group_by("name").aggregate(n=Sum("n"))
        assert totals.persist().sort("n").to_list() == expected


def test_dask_runs_incrementally(trio, scheduler, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.log").write_text(f"{name} x\n")
    arguments = "wordcount", "--input", tmp_path / "*.log", "--incremental", "--json"

    def on_dask():
        done = trio.run("submit", *arguments, "--runner", "dask", "--scheduler", scheduler)
        return done.stdout, done.stderr.split(" splits")[0]

    assert on_dask() == ('{"x": 2, "a": 1, "b": 1}\n', "reusing 0 of 2")
    (tmp_path / "b.log").write_text("c x\n")
    assert on_dask() == ('{"x": 2, "a": 1, "c": 1}\n', "reusing 1 of 2")


def test_each_runner_persists_a_stream_of_several_splits(runners):
    for runner in runners:
        kept = runner.stream([1, 2, 3]).persist()
        assert sorted(kept) == [1, 2, 3]
        kept.unpersist()
