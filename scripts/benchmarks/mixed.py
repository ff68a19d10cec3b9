"""A bulk load, then overwrites, removals and reads, then a job: compaction must keep up."""

import time
import zlib
from random import Random

import psutil

from gridnode.mapreduce import MapReduceTask, Sum
from gridnode.node.cli.operate import status_of

from .grid import cluster
from .report import check, figure, heading, target

_ROUNDS, _WRITES, _REMOVALS, _READS = 6, 500, 3, 20  # the last three in each step


def _round(cache, model, size, random):
    """Overwrites a quarter of the entries. Returns the mean seconds of a read meanwhile."""

    def some_keys(count):
        return [f"key{random.randrange(size)}" for _ in range(count)]

    steps, seconds = size // 4 // _WRITES, 0
    for _ in range(steps):
        written = dict.fromkeys(some_keys(_WRITES), random.randbytes(100))
        cache.put_all(written)
        model |= written
        for key in some_keys(_REMOVALS):
            check(cache.remove(key) == (model.pop(key, None) is not None), "remove")
        keys, began = some_keys(_READS), time.perf_counter()
        found = list(map(cache.get, keys))
        seconds += time.perf_counter() - began
        check(found == list(map(model.get, keys)), "get")
    return seconds / (steps * _READS)


def _run(size):
    random = Random(size)
    model = {f"key{number}": random.randbytes(100) for number in range(size)}
    with cluster(is_persistent=False) as (manager, processes):
        cache, nodes = manager.get_cache(), [psutil.Process(p.pid) for p in processes.values()]
        empty = sum(node.memory_info().rss for node in nodes)
        cache.put_all(model)
        reads, sizes = [], []
        for _ in range(_ROUNDS):
            reads.append(1e6 * _round(cache, model, size, random))
            sizes.append((sum(node.memory_info().rss for node in nodes) - empty) / 2 / len(model))
        counted = sum(member.stored_bytes for member in status_of(manager).members)
        figure(f"{size:,} entries: bytes counted at the end", f"{counted / 2 / len(model):.0f}")
        task = MapReduceTask(cache).mapped_with(
            lambda key, value: [(0, zlib.crc32(key.encode() + value))]
        )
        expected = sum(zlib.crc32(key.encode() + value) for key, value in model.items())
        check(task.reduced_with(Sum()).execute() == {0: expected}, "the job")
    for label, figures in (
        ("bytes for each entry and copy", sizes),
        ("microseconds a read", reads),
    ):
        figure(f"{size:,} entries, by round: {label}", " ".join(f"{each:.0f}" for each in figures))
        early, late = sum(figures[: _ROUNDS // 2]), sum(figures[_ROUNDS // 2 :])
        target(f"{size:,} entries: {label}, later rounds to earlier", late / early, at_most=1.2)


def mixed(options):
    heading("A mixed workload over entries of 100 bytes")
    for size in (200_000, 2_000_000):
        _run(size)
