"""Jobs that move a lot: a sort beside PySpark, and a shuffle far past the memory budget."""

import base64
import hashlib
import random
import time

import psutil

from gridnode.mapreduce import MapReduceTask, RangePartitioner, Sum, current_task
from harness.memory import peak_bytes

from . import peers
from .grid import cluster
from .report import check, figure, heading, target
from .workload import WORKERS

_RECORDS_PER_SEED = 10_000
_BUDGET_MB = 128


def _records(seed):
    """100 bytes each: a random key of 10, and a value of 90."""
    data = random.Random(seed).randbytes(100 * _RECORDS_PER_SEED)
    return [(data[at : at + 10], data[at + 10 : at + 100]) for at in range(0, len(data), 100)]


def _text_records(seed):
    """100 bytes on average: a key of 12 to 20 letters, and a value of up to 168."""
    source = random.Random(seed)
    text, at, records = base64.b64encode(source.randbytes(80 * _RECORDS_PER_SEED)).decode(), 0, []
    for _ in range(_RECORDS_PER_SEED):
        middle = at + source.randint(12, 20)
        end = middle + source.randint(0, 168)
        records.append((text[at:middle], text[middle:end]))
        at = end
    return records


def _digest(key, value):
    both = key + value
    data = both.encode() if isinstance(both, str) else both
    return int.from_bytes(hashlib.blake2b(data, digest_size=6).digest())


def _sort_on_gridnode(records, seeds):
    with cluster() as (manager, nodes):
        source, result = manager.get_cache("unsorted"), manager.get_cache("sorted")
        source.put_all(pair for seed in seeds for pair in records(seed))
        task = MapReduceTask(source).mapped_with(lambda key, value, out: out.emit(key, value))
        last = [records(0)[0][0][:0]]

        def reducer(key, values):
            if key < last[0]:  # only where a worker begins another partition
                current_task().counter("descents").increment()
            last[0] = key
            return next(values)

        def nodes_s():
            return sum(sum(psutil.Process(node.pid).cpu_times()[:2]) for node in nodes.values())

        task.reduced_with(reducer).partitioned_with(RangePartitioner())
        began, nodes_before_s = time.perf_counter(), nodes_s()
        task.store_in(result)
        seconds = time.perf_counter() - began
        share = (nodes_s() - nodes_before_s) / (WORKERS * seconds)
        target("the nodes' share of the cores, %", 100 * share, at_most=15)
        check(task.counters["descents"] < 256, "the order")
        summing = MapReduceTask(result).mapped_with(lambda k, v: [(0, _digest(k, v))])
        return seconds, summing.reduced_with(Sum()).execute()[0]


def _sort_on_spark(records, seeds):
    with peers.spark_context("8g") as context:
        source = context.parallelize(seeds, 4 * WORKERS).flatMap(records).cache()
        source.count()
        began = time.perf_counter()
        result = source.sortByKey().cache()
        result.count()
        seconds = time.perf_counter() - began
        return seconds, result.map(lambda pair: _digest(*pair)).sum()


def sort(options):
    for what, records in (("100-byte records", _records), ("uneven text", _text_records)):
        heading(f"Sort {options.sort_mb:,} MB of {what}, from memory into memory")
        seeds = range(options.sort_mb)
        expected = sum(_digest(*pair) for seed in seeds for pair in records(seed))
        seconds = {}
        for name, run in (("gridnode", _sort_on_gridnode), ("spark", _sort_on_spark)):
            seconds[name], digest = run(records, seeds)
            check(digest == expected, f"sort on {name}")
            figure(f"{name}, seconds", f"{seconds[name]:.1f}")
        ratio = seconds["spark"] / seconds["gridnode"]
        target(f"{what}: times as fast as spark", ratio, at_least=1.5)


def _kilobytes(seed):
    source = random.Random(seed)
    for _ in range(1000):
        yield source.randrange(50_000), source.randbytes(1000)


def spill(options):
    heading(f"Shuffle 2 GB with a budget of {_BUDGET_MB} MB for each worker")
    seeds, expected = range(2000), {}
    for seed in seeds:
        for key, value in _kilobytes(seed):
            expected[key] = expected.get(key, 0) + _digest(b"", value)
    with cluster(settings=f"  mapReduce: {{workerMemory: {_BUDGET_MB}MB}}") as (manager, nodes):
        manager.get_cache().put_all(zip(seeds, seeds, strict=True))
        for distribute in (False, True):
            task = MapReduceTask(manager.get_cache(), distribute)
            task.mapped_with(lambda _, seed: _kilobytes(seed))
            task.reduced_with(lambda key, values: sum(_digest(b"", value) for value in values))
            began = time.perf_counter()
            check(task.execute() == expected, "the shuffle")
            who = "all reduce" if distribute else "the master reduces"
            shuffled = task.counters["gridnode.shuffle_bytes"] / 1e9
            figure(f"{who}: GB, seconds", f"{shuffled:.2f}, {time.perf_counter() - began:.1f}")
        parents = [psutil.Process(node.pid) for node in nodes.values()]
        peak = max(peak_bytes(worker) for node in parents for worker in node.children()) / 1e6
        figure("the largest node's peak, MB", f"{max(map(peak_bytes, parents)) / 1e6:.0f}")
        target("the largest worker's peak, MB", peak, at_most=2 * _BUDGET_MB)
