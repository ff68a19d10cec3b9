import itertools
import random
import shutil
import subprocess
import sys
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridnode.mapreduce import JobError, MapReduceTask, RangePartitioner, Sum
from gridnode.mapreduce.worker.chunks import Chunker, groups_of, load_chunk
from gridnode.node import CacheStateError
from harness.cluster import Cluster
from harness.memory import peak_bytes
from harness.waiting import wait_until

BUDGET_BYTES = 16_000_000


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    with Cluster(
        tmp_path_factory.mktemp("cramped"), jobs={"workerMemory": BUDGET_BYTES}
    ) as cluster:
        cluster.form("AB")
        yield cluster


@given(st.lists(st.lists(st.binary(max_size=300), min_size=1, max_size=90)), st.integers(20, 999))
def test_chunks_can_be_cut_anywhere(lists, target_bytes):
    flat = itertools.chain.from_iterable(lists)
    restored = [[] for _ in lists]
    for chunk in Chunker(target_bytes).cut(list(range(len(lists))), map(len, lists), flat):
        for key, values in groups_of(load_chunk(chunk)):
            restored[key] += values
    assert restored == lists


def test_a_hot_key_stays_within_the_budget(cramped):
    cache = cramped.connect().get_cache("hot")
    cache.put_all({0: 0, 1: 1_000_000})

    def mapper(key, start, collector):
        for number in range(start, start + 1_000_000):
            collector.emit("hot", f"{number:060}")

    task = MapReduceTask(cache).mapped_with(lambda k, v: [(k, v)]).reduced_with(Sum())
    task.execute()
    workers = [worker for node in cramped.nodes.values() for worker in node.workers()]
    resting = max(map(peak_bytes, workers))
    task.mapped_with(mapper).reduced_with(lambda key, values: sum(map(int, values)))
    assert task.execute() == {"hot": sum(range(2_000_000))}
    assert task.counters["gridnode.spills"] > 0 and task.counters["gridnode.spilled_bytes"] > 10**8
    assert max(map(peak_bytes, workers)) - resting < 2 * BUDGET_BYTES


def test_values_of_megabytes_stay_within_the_budget(make_cluster):
    cluster = make_cluster(jobs={"workerMemory": "128MB"})
    (node,) = cluster.form("A")
    cache = cluster.connect().get_cache()
    cache.put_all(dict.fromkeys(range(100)))
    task = MapReduceTask(cache).mapped_with(lambda k, v: [(k % 2, bytes([k]) * 8_000_000)])
    task.reduced_with(lambda key, values: sorted(value[0] for value in values))
    assert task.execute() == {0: list(range(0, 100, 2)), 1: list(range(1, 100, 2))}
    assert peak_bytes(node.workers()[0]) < 2 * 128_000_000


def test_large_values_stay_within_the_budget_while_the_watching_thread_is_late(make_cluster):
    def mapper(key, value):
        sys.setswitchinterval(5)  # as on a busy host, where that thread waits for a core
        yield 0, bytes([key]) * 8_000_000

    cluster = make_cluster(jobs={"workerMemory": "128MB"})
    (node,) = cluster.form("A")
    cache = cluster.connect().get_cache()
    cache.put_all(dict.fromkeys(range(60)))
    task = MapReduceTask(cache).mapped_with(mapper).combined_with(lambda key, values: b"")
    assert task.reduced_with(lambda key, values: None).execute() == {0: None}
    assert peak_bytes(node.workers()[0]) < 2 * 128_000_000


def test_spilled_runs_of_mixed_keys_merge_as_a_dict_groups(cramped):
    def pairs(seed, _):
        source = random.Random(seed)
        for _ in range(10_000):
            n = source.randrange(40_000)
            yield source.choice([n, float(n), str(n), (n, None), None]), 2

    cache = cramped.connect().get_cache("mixed")
    cache.put_all(dict.fromkeys(range(30)))
    task = MapReduceTask(cache).mapped_with(pairs).reduced_with(lambda k, values: len(list(values)))
    assert task.execute() == Counter(key for seed in range(30) for key, _ in pairs(seed, None))
    assert task.counters["gridnode.spills"] > 1


@pytest.mark.parametrize("odd_one", [2, Fraction(1, 3)])
def test_sum_is_exact_when_its_fast_path_gives_way(cramped, odd_one):
    cache = cramped.connect().get_cache("sums")
    cache.put_all(dict.fromkeys(range(4)))
    task = MapReduceTask(cache).reduced_with(Sum())
    task.mapped_with(lambda k, v: ((n, odd_one if n == 9000 else 3) for n in range(100_000)))
    assert task.execute() == dict.fromkeys(range(100_000), 12) | {9000: 4 * odd_one}


def test_keys_that_stop_being_unique_are_still_grouped(new_cache):
    task = MapReduceTask(new_cache(dict.fromkeys(range(12))), True)
    task.mapped_with(lambda k, v: ((f"{k // 2}-{n}", k) for n in range(40_000)))
    expected = {f"{k}-{n}": [2 * k, 2 * k + 1] for k in range(6) for n in range(40_000)}
    assert task.reduced_with(lambda key, values: sorted(values)).execute() == expected


def test_a_full_disk_fails_the_job_and_not_the_node(make_cluster, lan, tmp_path):
    cluster = make_cluster(jobs={"workerMemory": "2MB", "spillFolder": str(tmp_path / "disk")})
    (tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", tmp_path / "disk"], check=True)
    try:
        cluster.form("A")
        cache = cluster.connect().get_cache()
        cache.put_all(dict.fromkeys(range(200)))
        task = MapReduceTask(cache).reduced_with(lambda key, values: len(list(values)))
        with pytest.raises(JobError, match=r"cannot spill to .*disk.*No space left"):
            task.mapped_with(lambda k, v: [(k, random.randbytes(100_000))]).execute()
        wait_until(lambda: shutil.disk_usage(tmp_path / "disk").used < 200_000)
        assert task.mapped_with(lambda k, v: [(0, v)]).execute() == {0: 200}
    finally:
        subprocess.run(["umount", "--lazy", tmp_path / "disk"], check=True)


def test_a_users_partitioner_and_order_within_partitions(new_cache):
    keys = random.Random(1).sample(range(500), 500)
    task = MapReduceTask(new_cache(enumerate(keys)), True).mapped_with(lambda _, key: [(key, 1)])
    task.reduced_with(Sum()).partitions(5).partitioned_with(lambda key, n: key % n).ordered()
    assert list(task.execute()) == sorted(keys, key=lambda key: (key % 5, key))


@pytest.mark.parametrize("form", [int, "{:06}".format, lambda n: (n % 3 or None, n)])
def test_range_partitioning_gives_a_total_order_in_even_shares(new_cache, form):
    numbers = [int(random.Random(n).expovariate(0.0001)) for n in range(6000)]
    task = MapReduceTask(new_cache(enumerate(numbers)), True).partitioned_with(RangePartitioner())
    task.mapped_with(lambda _, n: [(form(n), 1)]).reduced_with(Sum())
    result = task.execute()
    order = (lambda key: (key[0] or 0, key[1])) if isinstance(form(1), tuple) else None
    assert result == Counter(map(form, numbers)) and list(result) == sorted(result, key=order)
    assert all(len(result) / 5 < reduced for _, reduced in task.work.values())


def test_store_in_feeds_the_next_job(new_cache):
    source, target = new_cache({n: n for n in range(100)}), new_cache()
    task = MapReduceTask(source).mapped_with(lambda k, v: [(k % 10, v)]).reduced_with(Sum())
    sums = {r: sum(range(r, 100, 10)) for r in range(10)}
    task.store_in(target)
    assert target == sums
    target.put_all({"extra": 1, 0: "stale"})
    with pytest.raises(CacheStateError, match="not empty"):
        task.store_in(target)
    task.store_in(target, append=True, on_duplicate="last")
    assert target == sums | {"extra": 1}
    task.store_in(target, replace=True)
    assert target == sums
    halving = MapReduceTask(target).mapped_with(lambda k, v: [(k % 2, v)])
    halving.reduced_with(Sum()).store_in(target, replace=True)
    assert target == {0: sum(range(0, 100, 2)), 1: sum(range(1, 100, 2))}


@pytest.mark.parametrize("sample", [None, "abcdef"])
def test_a_range_partitioner_may_be_subclassed(new_cache, sample):
    class Descending(RangePartitioner):
        def __call__(self, key, partitions):
            return partitions - 1 - super().__call__(key, partitions)

    task = MapReduceTask(new_cache(dict.fromkeys("abcdef", 1))).mapped_with(lambda k, v: [(k, v)])
    task.reduced_with(Sum()).partitions(2).partitioned_with(Descending(sample))
    assert "".join(task.execute()) == "defabc"
