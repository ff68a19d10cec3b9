"""Random pipelines, in Arrow and in Python, beside plain Python and DuckDB."""

import contextlib
import os
from collections import Counter
from random import Random

import duckdb
import numpy
import pytest

from gridnode.mapreduce import Count, LocalRunner, Sum
from gridnode.mapreduce.client.stream import joins
from gridnode.mapreduce.tabular.integers import IntegerCodes
from gridnode.mapreduce.worker.stream import joining, spool
from harness.pipelines import Maker, comparable

SEEDS = int(os.environ.get("STREAM_SEEDS", 120))


@pytest.fixture
def database():
    with contextlib.closing(duckdb.connect(config={"threads": 1})) as connection:
        yield connection


def check(seed, runner, folder, database, in_python):
    """Returns whether SQL had the same rules."""
    (folder := folder / f"{seed}-{in_python}").mkdir()
    pipe = Maker(random := Random(seed), runner, folder, database, in_python).pipeline(5)
    stream = pipe.stream.partitions(random.choice([1, 2, 5]))
    story = f"seed {seed}:\n{stream.explain()}"
    found, expected = stream.to_list(), Counter(map(comparable, pipe.rows))
    assert Counter(map(comparable, found)) == expected, story
    for name, _ in pipe.order or ():
        assert [comparable(r[name]) for r in found] == [comparable(r[name]) for r in pipe.rows], (
            story
        )
    for name in pipe.columns:
        kinds = [{type(row[name]) for row in rows} for rows in (found, pipe.rows)]
        assert kinds[0] == kinds[1] or name[0] == "m", story
    if pipe.sql and not in_python:
        result = database.execute(pipe.sql)
        names = [column[0] for column in result.description]
        rows = [dict(zip(names, row, strict=True)) for row in result.fetchall()]
        assert Counter(map(comparable, rows)) == expected, pipe.sql
    return bool(pipe.sql)


@pytest.mark.parametrize("in_python", [False, True])
def test_random_pipelines(in_python, tmp_path, database, monkeypatch):
    in_sql = 0
    for seed in range(SEEDS):
        # Small limits make a few rows take the ways of many.
        monkeypatch.setattr(joins, "BROADCAST_BYTES", 1 << 30 if seed % 2 else -1)
        for name in ("_LEAST_ROOM", "_MOST_ROOM"):
            monkeypatch.setattr(spool, name, 300 if seed % 3 == 0 else 1 << 20)
        in_sql += check(seed, LocalRunner(), tmp_path, database, in_python)
    assert in_sql > SEEDS // 5


def test_random_pipelines_on_the_grid(manager, tmp_path, database, monkeypatch):
    for seed in range(1000, 1000 + SEEDS // 4):
        monkeypatch.setattr(joins, "BROADCAST_BYTES", 1 << 30 if seed % 2 else -1)
        check(seed, manager, tmp_path, database, in_python=seed % 4 > 1)


def test_integers_are_numbered_and_found_as_by_a_dict():
    for seed in range(200):
        random = numpy.random.default_rng(seed)
        span, step = int(random.choice([5, 3000, 2**63 - 1])), int(random.choice([1, 2**40]))
        keys, probes = (
            numpy.repeat(random.integers(-span - 1, span, size) * step, random.choice([1, 3]))
            for size in random.integers(1, 2000, 2)
        )
        codes, probes = IntegerCodes(keys), numpy.concatenate([probes, keys[::7]])
        numbers = {key: number for number, key in enumerate(codes.keys.tolist())}
        assert len(numbers) == len(codes.keys) == len(set(keys.tolist()))
        assert codes.ids.tolist() == [numbers[key] for key in keys.tolist()]
        assert codes.find(probes).tolist() == [numbers.get(key, -1) for key in probes.tolist()]


# Corners that random pipelines seldom reach


@pytest.mark.parametrize("how", ["inner", "left", "outer", "semi", "anti"])
def test_a_join_that_indexes_a_part_at_a_time(how, monkeypatch):
    monkeypatch.setattr(joins, "BROADCAST_BYTES", -1)
    monkeypatch.setattr(spool, "_LEAST_ROOM", 300)
    monkeypatch.setattr(spool, "_MOST_ROOM", 300)
    monkeypatch.setattr(joining, "MAX_DEPTH", 0)
    runner = LocalRunner()
    for seed, sizes in enumerate([(60, 200), (200, 60)]):
        left, right = (
            [
                {"k": k, name: n}
                for n, k in enumerate(Random(seed + size).choices(range(99), k=size))
            ]
            for name, size in zip("ab", sizes, strict=True)
        )
        pairs = [one | other for one in left for other in right if one["k"] == other["k"]]
        keys = {row["k"] for row in pairs}
        lefts, rights = ([row for row in side if row["k"] not in keys] for side in (left, right))
        kept = pairs + [row | {"b": None} for row in lefts]
        expected = {
            "inner": pairs,
            "left": kept,
            "outer": kept + [row | {"a": None} for row in rights],
            "semi": [row for row in left if row["k"] in keys],
            "anti": lefts,
        }
        found = runner.stream(left).join(runner.stream(right), "k", how=how)
        assert Counter(map(comparable, found)) == Counter(map(comparable, expected[how]))


def test_a_sum_of_small_enough_integers_passes_64_bits():
    for each in (2**62, -(2**62)):
        groups = LocalRunner().stream([each] * 5).group_by()
        assert groups.aggregate(total=Sum()).to_list() == [{"total": 5 * each}]


def test_both_zeros_are_one_key():
    groups = LocalRunner().stream({"x": x} for x in (0.0, -0.0, 0.0)).group_by("x")
    assert groups.aggregate(n=Count()).to_list() == [{"x": 0, "n": 3}]
