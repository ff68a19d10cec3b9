"""Files in and files out, on the grid."""

import csv
import gzip
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridnode.mapreduce import InputError, JobError, MapReduceTask, Sum, current_task
from harness.cluster import GRIDNODE
from harness.waiting import wait_until

AWKWARD = ["a\tb", "c\nd", "back\\t", "=1+1", "@x", '"=2"', "-5", "-x", "é,;", "'=q"]


def lines_in(folder):
    return [
        line for part in sorted(folder.glob("part-*")) for line in part.read_text().splitlines()
    ]


@pytest.mark.parametrize("form", ["tsv", "csv", "jsonl"])
def test_awkward_keys_stay_text_and_can_be_read_back(new_cache, tmp_path, form):
    task = MapReduceTask(new_cache(dict.fromkeys(AWKWARD, -1))).mapped_with(lambda k, v: [(k, v)])
    task.reduced_with(Sum()).partitions(3).write_to(tmp_path / "out", form)
    assert sorted(os.listdir(tmp_path / "out")) == [
        ".gridnode",
        "_SUCCESS",
        *(f"part-0000{n}.{form}" for n in range(3)),
    ]
    text = "".join(part.read_bytes().decode() for part in (tmp_path / "out").glob("part-*"))
    if form == "jsonl":
        assert {
            (r := json.loads(line))["key"]: r["value"] for line in text.splitlines()
        } == dict.fromkeys(AWKWARD, -1)
    elif form == "csv":
        keys = ["a\tb", "c\nd", "back\\t", "'=1+1", "'@x", '"=2"', "-5", "'-x", "é,;", "''=q"]
        assert dict(csv.reader(text.splitlines(keepends=True))) == dict.fromkeys(keys, "-1")
    else:
        keys = [
            r"a\tb",
            r"c\nd",
            r"back\\t",
            r"\=1+1",
            r"\@x",
            r'\"=2"',
            "-5",
            r"\-x",
            "é,;",
            r"\'=q",
        ]
        assert sorted(text.splitlines()) == sorted(f"{key}\t-1" for key in keys)


def test_a_folder_is_never_overwritten_unasked_and_a_failure_leaves_nothing(new_cache, tmp_path):
    out = tmp_path / "deep" / "out"
    task = MapReduceTask(new_cache({n: n for n in range(99)})).mapped_with(lambda k, v: [(k, v)])
    with pytest.raises(JobError, match="ZeroDivisionError"):
        task.reduced_with(lambda key, values: 1 / (key - 98)).write_to(out)
    assert os.listdir(tmp_path) == []
    task.reduced_with(lambda key, values: "first").partitions(4).write_to(out)
    with pytest.raises(JobError, match="exists already"):
        task.write_to(out)
    with pytest.raises(JobError, match="ZeroDivisionError"):
        task.reduced_with(lambda key, values: 1 / 0).write_to(out, overwrite=True)
    assert len(lines_in(out)) == 99
    task.reduced_with(lambda key, values: "second").partitions(1).write_to(out, overwrite=True)
    assert lines_in(out) == [f"{n}\tsecond" for n in range(99)] and os.listdir(out.parent) == [
        "out"
    ]
    (out / "thesis.tex").touch()
    with pytest.raises(JobError, match=r"thesis\.tex"):
        task.write_to(out, overwrite=True)


def test_a_file_job_from_stdin_outlives_its_master_and_touches_no_cache(cluster):
    cluster.form("ABC")
    job = cluster.write(
        "job.py",
        """
        import pathlib, time
        from gridnode.mapreduce import current_task
        def mapper(place, line):
            yield int(line) % 7, int(line)
        def reducer(key, values):
            pathlib.Path(current_task().node_name + ".waits").touch()
            for _ in range(3000):
                if not pathlib.Path("go").exists():
                    time.sleep(0.02)
            return sum(values)
        """,
    )
    options = "--node", "A", "--input", "-", "--split-size", "100", "--output", "out"
    process = cluster.spawn([*GRIDNODE, "submit", job, *options], stdin=subprocess.PIPE)
    with ThreadPoolExecutor() as threads:
        threads.submit(process.communicate, "".join(f"{n}\n" for n in range(1000)))
        wait_until(lambda: list(cluster.folder.glob("*.waits")))
        cluster.nodes["A"].kill()
        (cluster.folder / "go").touch()
    assert process.returncode == 0
    assert sorted(lines_in(cluster.folder / "out")) == [
        f"{r}\t{sum(range(r, 1000, 7))}" for r in range(7)
    ]
    assert {c["entries"] for c in cluster.wait(2)["caches"].values()} == {0}


def test_only_the_submitter_needs_the_file_unless_it_is_shared(manager, tmp_path):
    (tmp_path / "in.txt").write_text("line\n" * 5000)
    with (tmp_path / "in.txt").open() as file, open(os.dup2(file.fileno(), 900)):
        only_here = "/proc/self/fd/900"

        def count(path, shared):
            task = MapReduceTask(manager.read(path, split_size=500, shared=shared))
            return (
                task.mapped_with(lambda k, v: [(current_task().node_name, 1)])
                .reduced_with(Sum())
                .execute()
            )

        for counts in (count(only_here, False), count(tmp_path / "in.txt", True)):
            assert sorted(counts) == ["A", "B", "C"] and sum(counts.values()) == 5000
        with pytest.raises(InputError, match="cannot read /proc/self/fd/900"):
            count(only_here, True)


def test_with_no_cluster_named_a_private_one_starts_and_a_named_one_must_answer(cluster):
    (cluster.folder / "a.gz").write_bytes(gzip.compress(b"x y x\n"))
    command = [*GRIDNODE, "submit", "wordcount", "--input", "*.gz"]
    process = cluster.spawn(
        command, env={"GRIDNODE_CONFIG": ""}, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    out, err = process.communicate()
    assert out == "x\t2\ny\t1\n" and "private, temporary" in err
    assert cluster.run(*command[len(GRIDNODE) :], check=False).returncode == 3
    assert "matches no file" in cluster.fails("submit", "wordcount", "--input", "*.bz2")


def test_bad_bytes_and_an_interrupt_leave_no_output(trio, tmp_path):
    (tmp_path / "bad.txt").write_bytes(b"ok\n" * 99_999 + b"\xe9")
    complaint = trio.fails(
        "submit", "wordcount", "--input", tmp_path / "bad.txt", "--output", tmp_path / "out"
    )
    assert "bad.txt, at byte 299997" in complaint and "--encoding" in complaint
    job = trio.write("slow.py", "import time\ndef mapper(k, v, c): time.sleep(600)")
    process = trio.spawn([*GRIDNODE, "submit", job, "--input", job, "--output", tmp_path / "out"])
    wait_until(lambda: len(os.listdir(tmp_path)) > 1)
    process.send_signal(signal.SIGTERM)
    process.wait()
    assert os.listdir(tmp_path) == ["bad.txt"]


def test_a_mapper_that_takes_rows_for_lines_is_told_how_to_get_lines(cluster):
    def complaint(job, file):
        arguments = job, "--runner", "local", "--input", file, "--param", "pattern=x"
        return cluster.run("submit", *arguments, check=False).stderr

    hint = "--format text gives lines"
    cluster.write("a.csv", "x,y\n1,2\n")
    cluster.write("a.txt", "x\n")
    assert hint in complaint("wordcount", "a.csv") and hint in complaint("grep", "a.csv")
    sums = "from gridnode.mapreduce import Sum\nreducer = Sum()\ndef mapper(k, v): "
    for body, file in [
        ("raise ValueError('dict')", "a.csv"),
        ("yield 0, v['x']", "a.csv"),
        ("yield 0, {}.split()", "a.txt"),
    ]:
        said = complaint(cluster.write("job.py", sums + body), file)
        assert "failed" in said and hint not in said


def test_load_by_a_key_column(trio, cache):
    trio.write("people.csv", "id;name\n1;Ann\n2;Bo\n1;Cy\n")
    trio.write("more.jsonl", '{"id": "2", "name": "Di"}\n')
    load = "load", "--cache", cache.name, "--key", "id"
    assert "people.csv, at byte 19: the key '1' comes again" in trio.fails(*load, "people.csv")
    assert "there are: id" in trio.fails(*load[:-1], "ID", "people.csv").replace("name, ", "")
    assert len(cache) == 0
    for winner, name in (("first", "Ann"), ("last", "Cy")):
        trio.run(*load, "people.csv", "--replace", "--on-duplicate", winner)
        assert cache == {"1": {"id": "1", "name": name}, "2": {"id": "2", "name": "Bo"}}
    assert "comes again" in trio.fails(*load, "more.jsonl", "--append")
