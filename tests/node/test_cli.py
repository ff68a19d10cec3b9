import json
import os
import subprocess
from collections import Counter

import pytest

from harness.cluster import GRIDNODE
from harness.servers import serving


@pytest.fixture
def name(manager):
    return f"c-{os.urandom(4).hex()}"


def test_macbeth_through_two_nodes(trio, cases, name):
    expected = Counter((cases / "macbeth.txt").read_text().split())
    assert (
        "3,876 records"
        in trio.run("load", cases / "macbeth.txt", "--cache", name, "--node", "A").stderr
    )
    submit = "submit", "wordcount", "--cache", name, "--node"
    assert json.loads(trio.run(*submit, "B", "--json").stdout) == expected
    rows = [
        line.split("\t")
        for line in trio.run(*submit, "C", "--distribute-reduce").stdout.splitlines()
    ]
    assert {word: int(count) for word, count in rows} == expected and rows[0] == ["the", "607"]


def test_the_demo_beside_a_cluster_shows_words_and_work(trio, cases):
    before = trio.status()
    rows = [line.split() for line in trio.run("demo", cases / "macbeth.txt").stdout.splitlines()]
    assert ["the", "607"] in rows
    assert [row[0] for row in rows[-3:]] == ["A", "B", "C"]
    mapped, reduced = ([int(row[i].replace(",", "")) for row in rows[-3:]] for i in (1, 2))
    assert sum(mapped) == 3876 and min(mapped) > 0 and min(reduced) > 0
    assert sum(reduced) == len(set((cases / "macbeth.txt").read_text().split()))
    assert trio.status()["view_id"] == before["view_id"]


def test_the_demo_needs_no_files(cluster):
    assert "\nthe " in cluster.run("demo").stdout


def test_load_keys_lines_by_path_and_offset(trio, manager, name):
    path = trio.folder / "ends.txt"
    path.write_bytes("\ufeffé\r\nq\x0c\u2028\n\nr".encode())
    trio.run("load", "ends.txt", "--cache", name)
    lines = {0: "é", 7: "q\x0c\u2028", 13: "", 14: "r"}
    assert dict(manager.get_cache(name).items()) == {(str(path), at): s for at, s in lines.items()}


def test_urls_that_differ_in_a_masked_value_are_appended_once_each(trio, name):
    with serving(lambda request: (200, {}, request.path[-1].encode())) as url:
        trio.run("load", f"{url}/get?key=hunter1", "--cache", name)
        trio.run("load", f"{url}/get?key=hunter2", "--cache", name, "--append")
        complaint = trio.fails("load", f"{url}/get?key=hunter2", "--cache", name, "--append")
    assert "already" in complaint and "hunter" not in complaint
    counts = trio.run("submit", "wordcount", "--cache", name, "--json").stdout
    assert json.loads(counts) == {"1": 1, "2": 1}


def test_a_second_load_is_refused_unless_told_what_to_do(trio, name):
    trio.write("a.log", "x y\n")
    trio.write("b.log", "y z\n")

    def counts():
        return json.loads(trio.run("submit", "wordcount", "--cache", name, "--json").stdout)

    trio.run("load", "a.log", "--cache", name)
    assert "not empty" in trio.fails("load", "./a.log", "--cache", name)
    assert "already" in trio.fails("load", "./a.log", "--cache", name, "--append")
    assert "twice" in trio.fails("load", "b.log", "./b.log", "--cache", name, "--append")
    trio.run("load", "b.log", "--cache", name, "--append")
    assert counts() == {"x": 1, "y": 2, "z": 1}
    (trio.folder / "latin.log").write_bytes(b"ok\ncaf\xe9\n")
    complaint = trio.fails("load", "latin.log", "--cache", name, "--replace")
    assert "latin.log, at byte 6" in complaint and "--encoding" in complaint
    assert counts() == {"x": 1, "y": 2, "z": 1}
    trio.run("load", "latin.log", "--cache", name, "--replace", "--encoding", "latin-1")
    assert counts() == {"ok": 1, "café": 1}


def test_submit_says_why_there_is_nothing(trio, manager, name):
    assert f"no cache '{name}'" in trio.fails("submit", "wordcount", "--cache", name)
    assert name not in manager.cache_names
    manager.get_cache(name)
    assert "is empty" in trio.fails("submit", "wordcount", "--cache", name)


def test_a_job_file_with_every_part(trio, new_cache):
    cache = new_cache({1: "a\tb c", 2: "c"})
    trio.write("jobs/marks.txt", "!")
    trio.write(
        "jobs/job.py",
        """
        from gridnode.mapreduce import current_task
        print("loading")
        def setup(context):
            global suffix
            suffix = context.file("marks.txt").read_text() * int(context.params["times"])
        def mapper(key, text):
            current_task().counter("lines").increment()
            for word in text.split(" "):
                yield word + suffix, 1
        def reducer(word, counts):
            return sum(counts)
        combiner = reducer
        def partitioner(word, partitions):
            return len(word) % partitions
        def collator(counts):
            return sorted(counts.items())
        """,
    )
    options = "--param", "times=2", "--cache-file", "jobs/marks.txt", "--partitions", 3
    result = trio.run("submit", "jobs/job.py", "--cache", cache.name, *options)
    assert result.stdout == "a\\tb!!\t1\nc!!\t2\n"
    assert "loading" in result.stderr and "counter lines: 2" in result.stderr


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def map(k, v): yield k, v", "defines no `mapper`"),
        ("def mapper(k, v): yield k, v\ndef reduce(k, vs): return 1", "no `reducer`"),
        ("def mapper(k, v) oops", "SyntaxError"),
        ("def mapper(k, v):\n    yield from [(1, 1), ('1', 1)]", "JSON would lose one"),
    ],
)
def test_a_bad_job_file_is_explained(trio, new_cache, source, words):
    job = trio.write("bad.py", source)
    result = trio.run("submit", job, "--cache", new_cache({1: 1}).name, "--json", check=False)
    assert (result.returncode, result.stdout) == (1, "") and words in result.stderr


def test_a_job_without_a_reducer_prints_every_pair_and_a_closed_pipe_is_quiet(trio, new_cache):
    job = trio.write("pairs.py", "def mapper(k, v):\n    yield from [('k', v)] * 100_000")
    command = [*GRIDNODE, "submit", job, "--cache", new_cache({1: "v"}).name]
    assert trio.run(*command[len(GRIDNODE) :]).stdout == "k\tv\n" * 100_000
    process = trio.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.readline()
    process.stdout.close()
    assert process.stderr.read() == ""
