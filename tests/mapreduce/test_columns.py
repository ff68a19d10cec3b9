"""The shuffle's fast path gives what its plain path gives, and what plain Python does."""

import enum
import math
from collections import defaultdict
from random import Random

import pytest

from gridnode.mapreduce import (
    Count,
    LocalRunner,
    MapReduceTask,
    Max,
    Min,
    RangePartitioner,
    Sum,
    current_task,
)
from gridnode.mapreduce.worker import fast_path, map_output, map_task, outlets
from gridnode.mapreduce.worker.columns import reducing
from gridnode.transport.errors import GridError, JobError, UnsupportedKeyError


class Word(enum.StrEnum):
    ONE = "only as a member"


KEYS = [
    ["", "a", "b", "ab", "é", "z\U0001f600", "z\uffff", "seven b", "eight by", "a\0", "a\0b", "\0"],
    ["a", "b", "\ud800", "\udc80x", Word.ONE],
    [b"", b"a", b"a\0", b"\xff", b"\0"],
    [0, -1, 7, 2**63 - 1, -(2**63), 300],
    [3, 2**63, 2**64, -(2**70)],
    [None, (1, "a"), 2.5, "a", b"a", 7],
    [f"key {number}" for number in range(400)],
]
NUMBERS = [
    [1],
    [1, 0, -1, 2, 127, 128, -128, -129, 40_000],
    [2**62, 2**63 - 1, -(2**63), 1],
    [2**64, -(2**90), 5],
    [0.1, -0.0, 1e300, 2.5, 1.0],
    [math.nan, math.inf, 0.5],
    [1, True, 1.5, 3],
]
OTHERS = [
    ["", "x", "é", "a\0"],
    ["x", "\ud800"],
    ["", "long " * 20, "\0" * 40],
    [b"", b"\0", b"y" * 300],
    [None, (1,), [2], "x", 1],
]


def spelled(key, values):
    return sorted(map(repr, values))


def total(key, values):
    return sum(values)


def draw(random):
    """Records, each with many pairs. Their kinds change along the way, as may a mapper's."""
    reducer = random.choice([spelled, spelled, Sum(), Sum(), Min(), Max(), Count(), total])
    pools = NUMBERS[:4] if reducer is total else NUMBERS
    pools = pools + OTHERS if reducer is spelled or isinstance(reducer, Count) else pools
    keys, values, records = random.choice(KEYS), random.choice(pools), []
    for _ in range(random.randint(1, 12)):
        if random.random() < 0.1:
            keys = random.choice(KEYS)
        if random.random() < 0.1:
            values = random.choice(pools)
        size = random.choice([1, 30, 300])
        records.append(
            list(zip(random.choices(keys, k=size), random.choices(values, k=size), strict=True))
        )
    return records, reducer


def run(records, reducer, seed):
    random = Random(seed)
    with LocalRunner() as runner:
        cache = runner.get_cache()
        cache.put_all(enumerate(range(len(records))))
        task = MapReduceTask(cache).mapped_with(lambda index, _: records[index])
        task.reduced_with(reducer).partitions(random.choice([1, 1, 3]))
        if reducer is total:
            task.combined_with(total)
        if is_ordered := random.random() < 0.4:
            task.partitioned_with(RangePartitioner())
        result = [(repr(key), repr(value)) for key, value in task.execute().items()]
    return result if is_ordered else sorted(result), task.counters["gridnode.map_output_records"]


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(fast_path, "PAIRS_WORTH_IMPORTING", 1)
    monkeypatch.setattr(fast_path, "PAIRS_WORTH_COLUMNS", 1)
    monkeypatch.setattr(map_output, "_LEAST_FOR_A_COLUMN", 1)
    monkeypatch.setattr(map_task, "_GATHER_EVERY", 10)
    monkeypatch.setattr(reducing, "_PIECE_BYTES", 200)
    monkeypatch.setattr(outlets, "CHUNK_BYTES", 400)


def test_both_paths_agree_with_python(at_any_size, monkeypatch):
    in_columns, concatenated = [], reducing.concatenated
    monkeypatch.setattr(reducing, "concatenated", lambda p: in_columns.append(1) or concatenated(p))
    for seed in range(300):
        records, reducer = draw(Random(seed))
        monkeypatch.setattr(map_output, "_COLUMN_BYTES", 2000 if seed % 2 else 1 << 20)
        fast, pairs = run(records, reducer, seed)
        with monkeypatch.context() as plain:
            plain.setattr(fast_path, "is_worthwhile", lambda *_: False)
            assert run(records, reducer, seed) == (fast, pairs), seed
        groups = defaultdict(list)
        for key, value in (pair for record in records for pair in record):
            groups[key].append(value)
        reduce = getattr(reducer, "reduce", reducer)
        expected = [(repr(key), repr(reduce(key, iter(values)))) for key, values in groups.items()]
        assert (sorted(fast), pairs) == (sorted(expected), sum(map(len, records))), seed
    assert len(in_columns) > 100


def test_keys_that_are_equal_meet_though_only_some_fit_a_column(at_any_size):
    records = [[(1, 5)] * 50, [(1.0, 5)] * 50, [(True, 1)] * 50, [(1, 1)] * 50]
    for seed in range(6):
        ((_, value),), _ = run(records, Sum(), seed)
        assert value == "600"


@pytest.mark.parametrize("key", [math.nan, [1], object()])
@pytest.mark.parametrize("value", [1, 2])
def test_a_bad_key_among_columns_is_refused(at_any_size, key, value):
    with pytest.raises((UnsupportedKeyError, JobError), match=r"no key|no encoding|unhashable"):
        run([[("a", value)] * 50, [(key, value)] * 50], Sum(), 0)


@pytest.mark.parametrize("value", [1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_a_key_past_the_limit_is_refused_whatever_the_partitions(at_any_size, seed, value):
    with pytest.raises(GridError, match="past the limit"):
        run([[("a", value)] * 50, [("k" * (2 << 20), value)] * 2], Sum(), seed)


def test_a_large_job_on_the_grid_takes_the_fast_path_without_pandas(make_cluster):
    cluster = make_cluster(jobs={"workerMemory": "256MB"})
    cluster.form("AB")
    manager = cluster.connect()
    source, target = manager.get_cache(), manager.get_cache("sorted")
    source.put_all({number: number for number in range(100)})

    def mapper(number, _, collector):
        for other in range(8000):
            collector.emit(f"{other * 31 % 8000:04}", number + 2)

    def reducer(key, values):
        import sys

        for name in {"pyarrow", "pandas"} & sys.modules.keys():
            current_task().counter(name).increment()
        return sum(values)

    task = MapReduceTask(source).mapped_with(mapper).reduced_with(reducer)
    expected = {f"{number:04}": sum(range(2, 102)) for number in range(8000)}
    assert list(task.partitioned_with(RangePartitioner()).execute().items()) == list(
        expected.items()
    )
    assert (task.counters["pyarrow"], task.counters["pandas"]) == (8000, 0)
    task.store_in(target)
    assert dict(target.items()) == expected
