"""Jobs give what a plain loop gives."""

import collections
import dataclasses
import datetime
import decimal
import enum
import gc
import json
import os
import uuid
from collections import Counter

import numpy
import pytest

from gridnode.mapreduce import (
    Collator,
    Count,
    Mapper,
    MapReduceTask,
    Max,
    Min,
    Reducer,
    Sum,
    current_task,
)
from harness.waiting import wait_until

MODES = [(False, True), (True, True), (True, False)]


class Words(Mapper):
    def map(self, key, value, collector):
        for word in value.split():
            collector.emit(word, 1)


class Total(Reducer):
    def reduce(self, key, values):
        return sum(values)


class Ranking(Collator):
    def collate(self, results):
        return sorted(results.items(), key=lambda item: (-item[1], item[0].lower()))


def word_count(cache, *mode):
    return MapReduceTask(cache, *mode).mapped_with(Words()).reduced_with(Total())


@pytest.fixture(params=[False, True], ids=["master reduces", "all reduce"])
def run(request):
    def execute(cache, mapper, reducer=lambda key, values: sum(values)):
        return (
            MapReduceTask(cache, request.param).mapped_with(mapper).reduced_with(reducer).execute()
        )

    return execute


@pytest.mark.parametrize("names", ["A", "AB", "ABCD"])
def test_the_reference_word_count(cluster, cases, names):
    reference = json.loads((cases / "reference-wordcount.json").read_text())
    cluster.form(names)
    cluster.connect().get_cache().put_all(reference["entries"])
    for master in names:
        cache = cluster.connect(master).get_cache()
        for mode in MODES:
            assert word_count(cache, *mode).execute() == reference["counts"]
            ranking = word_count(cache, *mode).combined_with(Total()).execute(Ranking())
            assert ranking[:3] == [("is", 6), ("JBoss", 5), ("Boston", 3)]
            assert sum(word_count(cache, *mode).on_keys(["1", "2", "3"]).execute().values()) == 13


def test_hash_seeds_do_not_matter(new_cache, run):
    assert run(new_cache(enumerate(["x y x", "y x", "x"] * 10)), Words()) == {"x": 40, "y": 20}


def test_keys_follow_equality_and_need_no_order(new_cache, run):
    keys = [1, 1.0, True, numpy.int64(1), "1", b"1", None, (None, "k"), "b", 7, ("b",)]
    assert run(new_cache(enumerate(keys * 5)), lambda _, key: [(key, 1)]) == Counter(keys * 5)


def test_rich_keys_group_as_in_a_dict_and_keep_their_types(new_cache, run):
    Suit = enum.Enum("Suit", "HEARTS")
    Pair = collections.namedtuple("Pair", "a b")
    Card = dataclasses.make_dataclass("Card", ["suit", "rank"], frozen=True)
    keys = [Suit.HEARTS, Card(Suit.HEARTS, 2), Pair(1, 2), datetime.date(2020, 1, 2)]
    keys += [decimal.Decimal("1.10"), uuid.UUID(int=5)]
    from_values = run(new_cache(enumerate(keys * 6)), lambda _, key: [(key, 1)])
    from_keys = run(new_cache(dict.fromkeys(keys, 6)), lambda key, count: [(key, count)])
    for result in (from_values, from_keys):
        assert {(type(k), k): n for k, n in result.items()} == {(type(k), k): 6 for k in keys}


def test_values_pass_through_unchanged(new_cache, run):
    values = [{1: (2, [3]), (4,): 2**70, "s": "\udc80"}, None, True, 1, 1.0, "\udc80", 2**70]
    result = run(new_cache(enumerate(values)), lambda k, v: [(k, v)], lambda k, vs: next(vs))
    assert repr([result[index] for index in range(len(values))]) == repr(values)


def test_changing_an_object_later_changes_nothing(new_cache, run):
    cache, reused = new_cache({n: [n] for n in range(20)}), []

    def mapper(key, value, collector):
        nested = (value,)
        collector.emit(key, nested)
        collector.emit_all([-1 - key], value)
        value.append("changed")

    def reducer(key, values):
        reused[:] = values
        return reused

    expected = {n: [([n],)] for n in range(20)} | {-1 - n: [[n]] for n in range(20)}
    assert run(cache, mapper, reducer) == expected
    assert cache == {n: [n] for n in range(20)}


def test_without_a_combiner_the_reducer_sees_every_value(new_cache, run):
    cache = new_cache(dict.fromkeys(range(6), "k"))
    assert run(cache, Words(), lambda key, values: len(list(values))) == {"k": 6}


def test_each_entry_is_mapped_once_in_a_worker_of_a_node_that_holds_it(make_cluster, tmp_path):
    cluster = make_cluster(cache={"owners": 1})
    nodes = cluster.form("AB")
    cache = cluster.connect().get_cache()
    cache.put_all(dict.fromkeys(range(300)))

    def mapper(key, value):
        (tmp_path / f"{key}.mapped").touch(exist_ok=False)
        yield (current_task().node_name, os.getppid()), 1

    result = MapReduceTask(cache).mapped_with(mapper).reduced_with(Sum()).execute()
    assert result == {(m["name"], m["pid"]): m["entries"] for m in cluster.status()["members"]}
    assert len(result) == len(nodes)


def test_who_reduces(trio, new_cache):
    name = new_cache(dict.fromkeys(range(300))).name
    reducers = {}
    for distribute in (None, True):
        task = MapReduceTask(trio.connect("B").get_cache(name), distribute)
        task.mapped_with(lambda k, v: [(k, v)]).reduced_with(lambda k, vs: current_task().node_name)
        reducers[distribute] = Counter(task.execute().values())
    assert reducers[None] == {"B": 300}
    assert set(reducers[True]) == {"A", "B", "C"}


def test_on_keys(new_cache):
    cache = new_cache({1: "a", 2: "b", "12": "c"})
    assert word_count(cache).on_keys([1.0, 1, "absent"]).execute() == {"a": 1}
    assert word_count(cache).on_keys([]).execute() == {}
    assert word_count(new_cache()).execute() == {}
    with pytest.raises(TypeError, match="not one string"):
        word_count(cache).on_keys("12")


@pytest.mark.parametrize("shared", [True, False])
def test_the_temporary_cache(manager, new_cache, tmp_path, shared):
    def reducer(key, values):
        wait_until((tmp_path / "go").exists)
        return sum(values)

    def temporary():
        return {name for name in manager.cache_names if name.startswith("__tmpMapReduce")}

    before = temporary()
    task = word_count(new_cache(enumerate("abcdefgh")), True, shared).reduced_with(reducer)
    future = task.execute_async()
    (name,) = ["__tmpMapReduce"] if shared else wait_until(lambda: temporary() - before)
    wait_until(lambda: len(manager.get_cache(name)))
    assert future.running()
    (tmp_path / "go").touch()
    assert future.result() == dict.fromkeys("abcdefgh", 1)
    assert temporary() == before | ({name} if shared else set())
    assert len(manager.get_cache(name)) == 0


def test_tasks_from_several_masters_do_not_mix(trio, new_cache):
    name = new_cache(dict.fromkeys(range(200), 1)).name

    class Scaled(Mapper):
        factor = 0

        def map(self, key, value, collector):
            collector.emit(key % 5, value * Scaled.factor)

    futures = {}
    for Scaled.factor, master in enumerate("ABC" * 3, 1):
        task = MapReduceTask(trio.connect(master).get_cache(name), *MODES[Scaled.factor // 3 % 3])
        futures[Scaled.factor] = task.mapped_with(Scaled()).reduced_with(Total()).execute_async()
    for factor, future in futures.items():
        assert future.result() == dict.fromkeys(range(5), 40 * factor)


@pytest.mark.parametrize("as_combiner", [False, True])
@pytest.mark.parametrize(("fold", "oracle"), [(Sum, sum), (Min, min), (Max, max), (Count, len)])
def test_built_in_reducers(new_cache, fold, oracle, as_combiner):
    pairs = [(n % 7, [1, 1, -n, 2.5, n * 10**30][n % 5] if n % 7 else 1) for n in range(500)]
    pairs = [(key, int(value) if fold is Sum else value) for key, value in pairs]
    task = MapReduceTask(new_cache(enumerate(pairs))).mapped_with(lambda _, pair: [pair])
    if as_combiner:
        task.combined_with(fold())
    expected = {key: oracle([v for k, v in pairs if k == key]) for key in range(7)}
    assert task.reduced_with(fold()).execute() == expected


def test_map_batch(new_cache, run):
    class Squares(Mapper):
        def map_batch(self, keys, values, collector):
            collector.emit("sum", int(numpy.dot(keys, values)))

    assert run(new_cache({n: n for n in range(999)}), Squares()) == {
        "sum": sum(n * n for n in range(999))
    }


@pytest.mark.parametrize("enabled", [False, True])
def test_the_callers_collector_is_left_as_it_was(new_cache, enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        word_count(new_cache({1: "a"})).execute()
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


FIRST_SCRIPT = """
import asyncio, dataclasses
from gridnode.node import CacheManager
from gridnode.mapreduce import MapReduceTask
print("top")
@dataclasses.dataclass
class Tally:
    count: int
def main():
    cache = CacheManager().get_cache()
    cache["1"] = "one fish two fish"
    task = MapReduceTask(cache).mapped_with(lambda k, v: ((word, 1) for word in v.split()))
    fish = task.reduced_with(lambda k, vs: Tally(sum(vs))).execute()["fish"]
    print(fish, isinstance(fish, Tally))
async def in_a_loop():
    main()
"""


@pytest.mark.parametrize("start", ["main()", "asyncio.run(in_a_loop())"])
def test_a_first_script_needs_no_guard(cluster, start):
    cluster.write("mapreduce.py", "raise SystemExit('shadowed')")
    result = cluster.script(FIRST_SCRIPT + start)
    assert (result.stdout, result.stderr) == ("top\nTally(count=2) True\n", "")


def test_a_class_stored_by_one_script_is_the_same_class_in_the_next(trio, cache):
    start = f"""
        import dataclasses
        from gridnode.node import CacheManager
        from gridnode.mapreduce import MapReduceTask, Sum
        @dataclasses.dataclass(frozen=True)
        class Point:
            x: int
        cache = CacheManager.connect().get_cache({cache.name!r})
    """
    trio.script(start + "    cache[Point(1)] = Point(2)")
    reading = """
        task = MapReduceTask(cache).mapped_with(lambda k, v: [(k, isinstance(v, Point))])
        print(cache[Point(1)] == Point(2), task.reduced_with(Sum()).execute() == {Point(1): 1})
    """
    assert trio.script(start + reading).stdout == "True True\n"
    assert repr(dict(cache.items())) == "{Point(x=1): Point(x=2)}"


def test_a_task_is_called_after_its_latest_mapper_unless_it_is_named(cache):
    def first(key, value): ...

    def second(key, value): ...

    task = MapReduceTask(cache).mapped_with(first).mapped_with(second)
    assert repr(task).startswith("<MapReduceTask second over")
    assert repr(task.named("mine").mapped_with(first)).startswith("<MapReduceTask mine over")
