"""A bulk load, then overwrites, removals and reads, then a job: compaction must keep up."""

import time
import zlib
from random import Random

import psutil

from gridnode.mapreduce import MapReduceTask, Sum

from .grid import cluster
from .report import check, figure, heading, target

_ROUNDS, _READS, _KEYS_PER_WRITE = 8, 5000, 500


def _round(cache, model, size, random):
    """Overwrites a third of the entries, and removes some. Returns the seconds of one read."""
    for _ in range(size // 3 // _KEYS_PER_WRITE):
        keys = (f"key{random.randrange(size)}" for _ in range(_KEYS_PER_WRITE))
        written = dict.fromkeys(keys, random.randbytes(100))
        cache.put_all(written)
        model |= written
        for key in (f"key{random.randrange(size)}" for _ in range(5)):
            check(cache.remove(key) == (model.pop(key, None) is not None), "remove")
    keys = [f"key{random.randrange(size)}" for _ in range(_READS)]
    began = time.perf_counter()
    found = list(map(cache.get, keys))
    seconds = time.perf_counter() - began
    check(found == list(map(model.get, keys)), "get")
    return seconds / _READS


def _run(size):
    random = Random(size)
    model = {f"key{number}": random.randbytes(100) for number in range(size)}
    with cluster() as (manager, processes):
        cache, nodes = manager.get_cache(), [psutil.Process(p.pid) for p in processes.values()]
        empty = sum(node.memory_info().rss for node in nodes)
        cache.put_all(model)
        reads, sizes = [], []
        for _ in range(_ROUNDS):
            reads.append(1e6 * _round(cache, model, size, random))
            sizes.append((sum(node.memory_info().rss for node in nodes) - empty) / 2 / len(model))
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
