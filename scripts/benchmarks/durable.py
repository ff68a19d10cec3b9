"""Persistence: synced writes and a restart beside Redis, and more data than memory."""

import contextlib
import random
import signal
import statistics
import tempfile
import time
import zlib

from gridnode.mapreduce import MapReduceTask, Sum
from gridnode.node import CacheManager
from harness.memory import peak_bytes
from harness.waiting import wait_until

from .callers import seconds_of
from .entries import redis_server
from .grid import cluster, configured, running
from .report import check, figure, heading, target

_VALUE = bytes(range(100))
_PUTS, _CALLERS = 8000, 16
_ENTRIES, _MSET_BATCH = 5_000_000, 10_000
_LARGE_ENTRIES, _LARGE_BYTES, _MAX_SIZE_MB = 4_000_000, 1000, 256


def _rate(put):
    began = time.perf_counter()
    for number in range(_PUTS):
        put(f"key{number}", _VALUE)
    return _PUTS / (time.perf_counter() - began)


def _call(config, caller, barrier):
    with CacheManager.connect(config) as manager:
        cache = manager.get_cache()
        for number in range(100 + _PUTS // 4):
            if number == 100:  # it has found the primaries
                barrier.wait()
            cache.put((caller, number), _VALUE)
        barrier.wait()


def _rate_of_many(config):
    seconds = seconds_of(_CALLERS, lambda number, barrier: _call(config, number, barrier))
    return _CALLERS * (_PUTS // 4) / seconds


def synced(options):
    heading("Synced puts of 100 bytes a second")
    always = "--appendonly", "yes", "--appendfsync", "always"
    with (
        tempfile.TemporaryDirectory() as folder,
        redis_server("--dir", folder, *always) as server,
        configured(is_persistent=True) as config,
        running(config) as (manager, _),
    ):
        cache = manager.get_cache()
        rounds = [
            (_rate(server.set), _rate(cache.put), _rate_of_many(config))
            for _ in range(options.runs)
        ]
        check(len(cache) == _PUTS + _CALLERS * (100 + _PUTS // 4), "put")
    theirs, one, many = map(statistics.median, zip(*rounds, strict=True))
    figure(f"Redis; gridnode, one caller and {_CALLERS}", f"{theirs:,.0f}; {one:,.0f}, {many:,.0f}")
    target("one caller: share of Redis's rate", one / theirs, at_least=0.6)
    target(f"{_CALLERS} callers: times one caller's rate", many / one, at_least=3)


def _entries():
    values = random.Random(1)
    return ((f"key{number}", values.randbytes(100)) for number in range(_ENTRIES))


def _restart_redis(key, value):
    import redis

    def has_loaded():
        with contextlib.suppress(redis.BusyLoadingError):
            return server.get(key) == value

    with tempfile.TemporaryDirectory() as folder:
        with redis_server("--dir", folder) as server:
            entries = _entries()
            for _ in range(_ENTRIES // _MSET_BATCH):
                server.mset(dict(next(entries) for _ in range(_MSET_BATCH)))
            server.save()  # a snapshot, which is what Redis loads most quickly
        began = time.perf_counter()
        with redis_server("--dir", folder) as server:
            server.set_retry(redis.retry.Retry(redis.backoff.NoBackoff(), 0))
            wait_until(has_loaded, 300)
            return time.perf_counter() - began


def restart(options):
    heading(
        f"{_ENTRIES:,} entries of 100 bytes, from the start of the processes until they are served"
    )
    sample = dict(entry for number, entry in enumerate(_entries()) if number % 2000 == 0)
    with configured(is_persistent=True) as config:
        with running(config) as (manager, nodes):
            manager.get_cache().put_all(_entries())
            for node in nodes.values():
                node.send_signal(signal.SIGSTOP)
            for node in nodes.values():
                node.kill()
        began = time.perf_counter()
        with running(config) as (manager, _):
            check(manager.get_cache().get_all(sample) == sample, "the restart")
            ours = time.perf_counter() - began
            check(len(manager.get_cache()) == _ENTRIES, "the restart")
    theirs = _restart_redis(*sample.popitem())
    figure("seconds: gridnode after kill -9, Redis", f"{ours:.1f}, {theirs:.1f}")
    target("times as fast as Redis", theirs / ours, at_least=1)


def outgrow(options):
    heading(f"A job over 4 GB, on nodes with a maxSize of {_MAX_SIZE_MB} MB")
    source, expected = random.Random(1), [0]

    def entries():
        for key in range(_LARGE_ENTRIES):
            expected[0] += zlib.crc32(value := source.randbytes(_LARGE_BYTES), key)
            yield key, value

    with cluster(settings=f"    memory: {{maxSize: {_MAX_SIZE_MB}MB}}", is_persistent=True) as both:
        cache, nodes, began = both[0].get_cache(), both[1].values(), time.perf_counter()
        cache.put_all(entries())
        loaded = time.perf_counter()
        task = MapReduceTask(cache).mapped_with(lambda key, value: [(0, zlib.crc32(value, key))])
        check(task.reduced_with(Sum()).execute() == {0: expected[0]}, "the job")
        figure("seconds: load, job", f"{loaded - began:.0f}, {time.perf_counter() - loaded:.0f}")
        peak = max(map(peak_bytes, nodes)) / 2**20
        target("the largest node's peak, MB", peak, at_most=2 * _MAX_SIZE_MB)
