"""Each shipped job, by name, against an oracle that shares no code with it."""

import csv
import json
import math
import random
import sqlite3
import subprocess
from collections import Counter

import numpy
import pytest

WORDS = ["ant", "Bee", "bee", "cat", "dog", "élk", "fox"]


@pytest.fixture(params=["grid", "local"])
def submit(trio, tmp_path, request):
    def run(job, text, *options, name="in.txt"):
        (tmp_path / name).write_text(text)
        arguments = "--input", tmp_path / name, "--split-size", "200", "--runner", request.param
        output = trio.run("submit", job, *arguments, *options).stdout
        return json.loads(output) if "--json" in options else output

    return run


def prose(seed, lines=60):
    source = random.Random(seed)
    return "".join(
        " ".join(source.choices(WORDS, k=source.randrange(4))) + "\n" for _ in range(lines)
    )


def tool(*command, text):
    env = {"LC_ALL": "C", "PATH": "/usr/bin:/bin"}
    return subprocess.run(
        command, input=text, env=env, text=True, capture_output=True, check=True
    ).stdout


def test_wordcount(submit):
    assert submit("wordcount", "b a B\nc a") == "a\t2\nB\t1\nb\t1\nc\t1\n"


def test_lettercount(submit):
    text = "to be or not to be, that is the question."
    counts = submit("lettercount", text, "--json")
    assert counts == {letter: text.count(letter) for letter in set(text) - set(" ,.")}
    assert [counts[letter] for letter in "toe"] == [7, 5, 4]


def test_grep(submit):
    rows = [
        line.split("\t")
        for line in submit("grep", prose(1), "--param", "pattern=e+ (cat|dog)").splitlines()
    ]
    found = "".join(f"{json.loads(place)[1]}:{line}\n" for place, line in rows)
    assert found == tool("grep", "-bE", "e+ (cat|dog)", text=prose(1))


def test_sort(submit, tmp_path):
    assert submit("sort", prose(2)) == tool("sort", text=prose(2))
    submit("sort", prose(2), "--output", tmp_path / "out", "--partitions", 4)
    parts = [part.read_text() for part in sorted((tmp_path / "out").glob("part-*"))]
    assert "".join(parts) == tool("sort", text=prose(2)) and sum(map(bool, parts)) > 2


def test_url_hits(submit):
    urls = random.Random(3).choices(["/", "/a?b=1", "/c.png"], k=40)
    log = "".join(
        f'10.0.0.1 - - [10/Oct/2026:13:55:36 +0000] "GET {u} HTTP/1.1" 200 5 "/x"\n' for u in urls
    )
    assert submit("url-hits", log + "garbage\n", "--json") == Counter(urls)


def link_matrix(pages=12):
    matrix = numpy.random.default_rng(4).random((pages, pages)) < 0.25
    matrix[0] = False  # a dead end
    lines = [
        " ".join(f"p{n:02}" for n in [row, *numpy.flatnonzero(matrix[row])]) for row in range(pages)
    ]
    return matrix, "\n".join(lines)


def test_reverse_links(submit):
    matrix, text = link_matrix()
    columns = {
        f"p{n:02}": [f"p{m:02}" for m in numpy.flatnonzero(c)] for n, c in enumerate(matrix.T)
    }
    assert submit("reverse_links", text, "--json") == {page: c for page, c in columns.items() if c}


def test_pagerank(submit, trio):
    matrix, text = link_matrix()
    pages, caches = len(matrix), set(trio.status()["caches"])
    moves = numpy.where(matrix.any(axis=1, keepdims=True), matrix, 1.0)
    google = 0.2 / pages + 0.8 * moves / moves.sum(axis=1, keepdims=True)
    expected = numpy.full(pages, 1 / pages) @ numpy.linalg.matrix_power(google, 6)
    ranks = submit("pagerank", text, "--json", "--param", "iterations=6", "--param", "damping=0.8")
    assert ranks == pytest.approx({f"p{n:02}": rank for n, rank in enumerate(expected)})
    assert set(trio.status()["caches"]) - {"__tmpMapReduce"} <= caches


def test_term_vectors(submit):
    lines = [f"http://h{n % 2}.test/{n} {line}" for n, line in enumerate(prose(5).splitlines())]
    vectors = submit("term_vectors", "\n".join(lines), "--json", "--param", "top=2")
    for host in (0, 1):
        words = " ".join(prose(5).splitlines()[host::2]).lower().split()
        best = sorted(sorted(set(words)), key=words.count, reverse=True)[:2]
        assert vectors[f"h{host}.test"] == {word: words.count(word) for word in best}


def test_inverted_index(submit, tmp_path):
    (tmp_path / "b.txt").write_text("b c\nc")
    a, b = str(tmp_path / "in.txt"), str(tmp_path / "b.txt")
    assert submit("inverted_index", "a b", "--input", b, "--json") == {
        "a": [a],
        "b": [b, a],
        "c": [b],
    }


def test_join(submit, tmp_path):
    orders, people = (
        [(str(n % 5), str(n)) for n in range(30)],
        [("1", "Ann"), ("1", "Bo"), ("3", "Cy")],
    )
    (tmp_path / "people.csv").write_text(
        "id;name\n" + "".join(f"{i};{name}\n" for i, name in people)
    )
    database = sqlite3.connect(":memory:")
    for table, rows in (("orders(id, item)", orders), ("people(id, name)", people)):
        database.execute(f"create table {table}")
        database.executemany(f"insert into {table} values (?, ?)", rows)
    expected = database.execute(
        "select id, item, name from orders join people using (id)"
    ).fetchall()
    database.close()
    options = "--cache-file", tmp_path / "people.csv", "--param", "on=id"
    text = submit(
        "join", "id,item\n" + "".join(f"{i},{item}\n" for i, item in orders), *options, name="o.csv"
    )
    rows = list(csv.DictReader(text.splitlines(), delimiter="\t"))
    assert sorted((row["id"], row["item"], row["name"]) for row in rows) == sorted(expected)


def test_tfidf(submit):
    documents = {"a": "ant ant bee", "b": "bee cat", "c": "bee dog dog cat"}
    text = "".join(
        f"{name} {word}\n" for name, words in documents.items() for word in words.split()
    )
    expected = []
    for name, words in documents.items():
        weights = {
            word: count
            / len(words.split())
            * math.log(3 / sum(word in w for w in documents.values()))
            for word, count in Counter(words.split()).items()
        }
        best = sorted(weights, key=lambda word: (-weights[word], word))[:2]
        expected += [
            {"document": name, "word": w, "weight": pytest.approx(weights[w])} for w in best
        ]
    assert submit("tfidf", text, "--json", "--param", "top=2") == expected


def test_sessions(submit):
    visits = [("b", "10:40:01 +0000"), ("a", "12:20:00 +0200"), ("b", "10:10:00 +0000")]
    visits += [("a", "10:00:00 +0000"), ("a", "10:50:00 +0000")]
    log = "".join(f'{who} - - [01/Feb/2020:{at}] "GET / HTTP/1.1" 200 1\n' for who, at in visits)
    assert submit("sessions", log).splitlines() == [
        "client\tstart\tend\trequests",
        "a\t2020-02-01 10:00:00\t2020-02-01 10:50:00\t3",
        "b\t2020-02-01 10:10:00\t2020-02-01 10:10:00\t1",
        "b\t2020-02-01 10:40:01\t2020-02-01 10:40:01\t1",
    ]


def test_kmeans(submit):
    noise = numpy.random.default_rng(1).normal(size=(3, 20, 2))
    blobs = noise + numpy.array([[0, 0], [20, 0], [10, 30]])[:, None]
    text = "x,y\n" + "".join(f"{x},{y}\n" for x, y in blobs.reshape(-1, 2).tolist())
    centres = submit("kmeans", text, "--json", name="points.csv")
    found = sorted([each["x"], each["y"], each["points"]] for each in centres)
    assert numpy.allclose(found, sorted([*blob.mean(axis=0), 20] for blob in blobs))
