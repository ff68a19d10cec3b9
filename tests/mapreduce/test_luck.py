"""A result depends neither on the order of values, nor on the partitions, nor on the way out."""

import datetime
import io
import itertools
import json
import math
import threading
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from random import Random
from zoneinfo import ZoneInfo

import numpy
import pandas
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gridnode.mapreduce import JobError, LocalRunner, MapReduceTask, Max, Min, Sum, current_task
from gridnode.mapreduce.api.aggregates import partial_sums
from gridnode.node import UnsupportedKeyError
from gridnode.transport.encoding.keys import encode_key

NAN = float("nan")
Pair = namedtuple("Pair", "score name")


@pytest.fixture(params=["execute", "store_in", "write_to", "print_to"])
def way_out(request, new_cache, tmp_path):
    """Gives a task's results, whose keys must be strings."""

    def results(task):
        if request.param == "execute":
            return task.execute()
        if request.param == "store_in":
            task.store_in(target := new_cache())
            return dict(target.items())
        if request.param == "write_to":
            task.write_to(tmp_path / "out", overwrite=True)
            text = "".join(part.read_text() for part in (tmp_path / "out").glob("part-*"))
        else:
            task.print_to(stream := io.BytesIO())
            text = stream.getvalue().decode()
        return {key: json.loads(value) for key, value in map(str.split, text.splitlines())}

    return results


@pytest.mark.parametrize("keys", [1, 200])
def test_an_unstable_partitioner_is_an_error(new_cache, way_out, keys):
    def by_node(key, count):  # as `hash(key) % count`, but sure to differ for even one key
        return (len(key) + ord(current_task().node_name)) % count

    task = MapReduceTask(new_cache(dict.fromkeys(range(2000), 1))).partitions(3).reduced_with(Sum())
    task.mapped_with(lambda key, value: [(f"k{key % keys}", value)])
    for unstable in [by_node, lambda key, count: hash(key) % count][: 1 + (keys > 1)]:
        with pytest.raises(JobError, match=r"partitioner failed on the key 'k\d+'.*hash\(\)"):
            way_out(task.partitioned_with(unstable))
    task.partitioned_with(lambda key, count: int(key[1:]) % count)
    assert way_out(task) == {f"k{n}": 2000 // keys for n in range(keys)}


@pytest.mark.parametrize("partitions", [1, 5])
def test_a_sum_of_floats_is_the_exact_one_rounded(new_cache, way_out, partitions):
    random = Random(1)
    numbers = [random.uniform(-1, 1) * 10 ** random.randint(-5, 18) for _ in range(3000)]
    numbers += [-number for number in numbers[:2900]]
    task = MapReduceTask(new_cache(enumerate(numbers))).partitions(partitions).reduced_with(Sum())
    task.mapped_with(lambda key, number: [("all", number), ("ints", 1), ("mixed", key % 2 or 0.1)])
    assert way_out(task) == {
        "all": float(sum(map(Fraction, numbers))),
        "ints": 5900,
        "mixed": float(2950 + 2950 * Fraction(0.1)),
    }


@given(st.lists(st.floats() | st.integers(-(2**70), 2**70), min_size=1), st.randoms())
@example([1e308, 1e308, -1e308], Random(1))
def test_sums_agree_with_fractions_however_they_are_combined(values, random):
    if unbounded := [value for value in values if not math.isfinite(value)]:
        expected = sum(unbounded)
    elif all(type(value) is int for value in values):
        expected = sum(values)
    else:
        exact = sum(map(Fraction, values))
        is_too_large = abs(exact) >= 2**1024 - 2**970
        expected = (math.inf if exact > 0 else -math.inf) if is_too_large else float(exact)
    random.shuffle(values)
    cuts = range(len(values))
    ways = [[*values[:cut], *partial_sums(values[cut:])] for cut in cuts]
    ways += [[*partial_sums(values[:cut]), *values[cut:]] for cut in cuts]
    assert {repr(Sum().reduce(0, iter(way))) for way in ways} == {repr(expected)}


@pytest.mark.parametrize(
    ("values", "least", "greatest"),
    [
        ([3.0, 1.0, NAN], NAN, NAN),
        ([3, numpy.float32("nan"), 1.5], numpy.float32("nan"), numpy.float32("nan")),
        ([Decimal(3), Decimal("NaN"), 1], Decimal("NaN"), Decimal("NaN")),
        ([(NAN, "a"), (2.0, "b"), (1.0, "c")], (NAN, "a"), (NAN, "a")),
        ([Pair(1, NAN), Pair(1, 5.0), Pair(2, 0.0)], Pair(1, NAN), Pair(2, 0.0)),
        ([(float("nan"), 1), (float("nan"), 2), (0, 0)], (NAN, 1), (NAN, 2)),
        ([[1], [1, 0], []], [], [1, 0]),
        ([(0, {1}), (0, {2}), (0, {1, 3}), (0, {4})], (0, {1}), (0, {1, 3})),
        ([1, 1.0, True], 1, 1),
        ([0.0, -0.0, 0.0], 0.0, 0.0),
        (["b", "a", "b"], "a", "b"),
    ],
    ids=repr,
)
def test_min_and_max_in_every_order(values, least, greatest):
    for fold, expected in ((Min(), least), (Max(), greatest)):
        for first, *rest in itertools.permutations(values):
            combined = [first, fold.reduce(0, iter(rest))]
            results = {repr(fold.reduce(0, iter(each))) for each in ([first, *rest], combined)}
            assert results == {repr(expected)}


def test_max_on_the_grid_is_nan_wherever_it_is_and_refuses_sets(new_cache):
    cache = new_cache({n: n for n in range(60)})
    task = MapReduceTask(cache).reduced_with(Max())
    task.mapped_with(lambda key, value: [(n, NAN if n == key else 1.0 * value) for n in range(61)])
    assert {key: repr(top) for key, top in task.execute().items()} == {
        n: "nan" if n < 60 else "59.0" for n in range(61)
    }
    with pytest.raises(JobError, match="sets have no order"):
        task.mapped_with(lambda key, value: [(0, {value})]).execute()


def half_past_two(day, month, fold):
    return datetime.datetime(2024, month, day, 2, 30, fold=fold, tzinfo=ZoneInfo("Europe/Berlin"))


def test_a_repeated_hour_is_refused_in_every_mode(new_cache, way_out):
    cache = new_cache({n: n % 2 for n in range(120)})
    task = MapReduceTask(cache).reduced_with(Sum())
    for partitions in (1, 4):
        task.mapped_with(lambda key, fold: [(half_past_two(27, 10, fold), 1)])
        with pytest.raises(JobError, match="use UTC"):
            way_out(task.partitions(partitions))
    task.mapped_with(lambda key, fold: [(str(int(half_past_two(27, 10, fold).timestamp())), 1)])
    assert way_out(task) == {"1729989000": 60, "1729992600": 60}


def test_only_the_times_that_clocks_repeat_or_skip_are_no_keys():
    for day, month, fold in itertools.product([27, 31], [3, 10], [0, 1]):
        moment = half_past_two(day, month, fold)
        if (day, month) in [(27, 10), (31, 3)]:
            with pytest.raises(UnsupportedKeyError, match="use UTC"):
                encode_key(("within", moment))
        else:
            assert encode_key(moment) == encode_key(moment.astimezone(datetime.UTC))


def test_two_local_jobs_at_once_each_have_their_own_context():
    meeting, cache = threading.Barrier(2, timeout=30), LocalRunner().get_cache()
    cache.update({1: 1, 2: 2})

    def mapper(key, value):
        meeting.wait()
        current_task().counter("n").increment(factor := current_task().params["factor"])
        yield key, value * factor
        meeting.wait()

    def run(factor):
        task = MapReduceTask(cache).mapped_with(mapper).reduced_with(Sum())
        return task.with_params(factor=factor).execute(), task.counters["n"]

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(run, [10, 100])) == [({1: 10, 2: 20}, 20), ({1: 100, 2: 200}, 200)]


def test_a_local_job_within_a_job_and_a_thread_within_a_task_find_their_context():
    def task(mapper, name):
        cache = LocalRunner().get_cache()
        cache[0] = 0
        return MapReduceTask(cache).mapped_with(mapper).reduced_with(Max()).with_params(name=name)

    def own_name():
        return current_task().params["name"]

    def outer(key, value):
        yield from task(lambda k, v: [("inner", own_name())], "in").execute().items()
        with ThreadPoolExecutor() as threads:
            yield from [("outer", own_name()), ("thread", threads.submit(own_name).result())]

    assert task(outer, "out").execute() == {"inner": "in", "outer": "out", "thread": "out"}


def test_the_times_of_pandas_and_numpy_are_pythons_as_keys(new_cache):
    noon, hour = datetime.datetime(2024, 1, 2, 12), datetime.timedelta(hours=1)
    aware = noon.replace(tzinfo=datetime.UTC)
    for plain, *others in (
        (noon, pandas.Timestamp(noon), *(numpy.datetime64(noon, u) for u in ("h", "us", "ns"))),
        (aware, pandas.Timestamp(aware).tz_convert("Asia/Tokyo")),
        (noon.date(), numpy.datetime64("2024-01-02")),
        (hour, pandas.Timedelta(hour), numpy.timedelta64(60, "m"), numpy.timedelta64(hour, "ns")),
    ):
        assert {encode_key(("in", other)) for other in others} == {encode_key(("in", plain))}
    for bad in (
        pandas.NaT,
        numpy.datetime64("NaT"),
        pandas.Timestamp(1),
        numpy.datetime64(1, "ns"),
    ):
        with pytest.raises(UnsupportedKeyError, match=r"NaT|microseconds"):
            encode_key(bad)
    cache, target = new_cache(enumerate([noon, pandas.Timestamp(noon), noon + hour])), new_cache()
    task = MapReduceTask(cache).mapped_with(lambda key, time: [(time, 1)]).reduced_with(Sum())
    task.partitions(3).ordered().store_in(target)
    assert task.execute() == target == {noon: 2, noon + hour: 1}
    assert target[numpy.datetime64(noon)] == 2
    task.mapped_with(lambda key, time: [(time.date(), 1), (numpy.datetime64(time.date()), 1)])
    with pytest.raises(JobError, match="one key in a cache"):
        task.ordered(False).store_in(target, replace=True)
