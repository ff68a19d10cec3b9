"""The longest turn of a node's loop, and whether it counts its memory truly, under heavy work."""

import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from gridnode.mapreduce import Count, MapReduceTask
from gridnode.node import MemoryFullError
from gridnode.node.cli.operate import status_of
from harness.waiting import wait_until

from .grid import cluster
from .report import check, heading, target

_ENTRIES, _EXPIRING, _LIFESPAN_S = 10_000_000, 6_000_000, 30
_MAX_SIZE_MIB = 512
_VALUE = bytes(100)


def _longest_turn(nodes, what):
    turns = []
    for node in nodes.values():
        told = Path(node.args[node.args.index("--config") + 1]).with_name(f"turn-{node.pid}")
        node.send_signal(signal.SIGUSR1)
        wait_until(told.exists)
        turns.append(float(told.read_text()))
        told.unlink()
    if what:
        target(f"{what}: longest turn, ms", 1000 * max(turns), at_most=50)


def _load(cache, count, lifespan_s=None):
    for start in range(0, count, 500_000):
        cache.put_all(dict.fromkeys(range(start, start + 500_000), _VALUE), lifespan_s)


def _fill_with_lifespans(is_persistent):
    """When writes are refused, the node has counted its whole limit."""
    settings = f"    memory: {{maxSize: {_MAX_SIZE_MIB}MiB}}"
    with cluster(settings=settings, is_persistent=is_persistent) as (manager, nodes):
        cache, node = manager.get_cache(), psutil.Process(nodes["A"].pid)
        empty = node.memory_info().rss
        with contextlib.suppress(MemoryFullError):
            _load(cache, _EXPIRING, lifespan_s=3600)
        check(len(cache) < _EXPIRING, "the limit")
        ratio = (node.memory_info().rss - empty) / (_MAX_SIZE_MIB << 20)
        where = "with" if is_persistent else "without"
        target(f"lifespans, {where} persistence: resident, to counted", ratio, at_most=1.25)


def overload(options):
    heading("Two nodes under heavy work")
    for is_persistent in (False, True):
        _fill_with_lifespans(is_persistent)
    with cluster(module="benchmarks.timed_node") as (manager, nodes):
        cache = manager.get_cache()
        _longest_turn(nodes, None)
        _load(cache, _EXPIRING, _LIFESPAN_S)
        _longest_turn(nodes, f"loading {_EXPIRING:,} entries with a lifespan")
        for each in nodes.values():  # so that all expire together
            each.send_signal(signal.SIGSTOP)
        time.sleep(_LIFESPAN_S)
        for each in nodes.values():
            each.send_signal(signal.SIGCONT)
        check(cache.get(_EXPIRING - 1) is None, "an expired entry")
        wait_until(lambda: status_of(manager).caches["default"].entries == 0, 120)
        _longest_turn(nodes, "their expiring together")

        _load(cache, _ENTRIES)
        check(len(cache) == _ENTRIES, "the load")
        _longest_turn(nodes, f"loading and counting {_ENTRIES:,} entries")
        check(sum(1 for _ in cache) == sum(1 for _ in cache.values()) == _ENTRIES, "the scan")
        _longest_turn(nodes, "scanning their segments of 39,000 keys")
        task = MapReduceTask(cache).mapped_with(lambda key, _, out: out.emit(key % 10, 1))
        check(
            task.reduced_with(Count()).execute() == dict.fromkeys(range(10), _ENTRIES // 10),
            "a job",
        )
        _longest_turn(nodes, "a job over them")
        for start in range(0, 100):
            check(len(cache.get_all(range(start, _ENTRIES, 997))) > 10_000, "get_all")
        _longest_turn(nodes, "reading them by key, and so compacting")
        cache.clear()
        _longest_turn(nodes, "clearing them")

        large = bytes(30_000_000)
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(lambda key: cache.put(key, large), range(16)))
            check(all(threads.map(lambda key: cache[key] == large, range(16))), "large values")
        _longest_turn(nodes, "16 threads writing and reading 30 MB each")
