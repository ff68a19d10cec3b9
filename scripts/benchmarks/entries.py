"""Single entries: rates beside Redis, memory, and an idle node."""

import contextlib
import statistics
import subprocess
import time

import psutil

from harness.waiting import wait_until

from .grid import cluster
from .report import check, figure, heading, target

_VALUE = bytes(range(100))
_SINGLES, _MANY, _MSET_BATCH = 10_000, 500_000, 1000
_IDLE_S = 20


@contextlib.contextmanager
def redis_server(*options):
    import redis

    command = ["redis-server", "--bind", "127.0.0.1", "--port", "6399", "--save", "", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: psutil.Process(server.pid).net_connections())
            yield redis.Redis("127.0.0.1", 6399, socket_timeout=120)
        finally:
            server.terminate()


def _rates(put, get, put_all, clear):
    def rate(count, work):
        began = time.perf_counter()
        work()
        return count / (time.perf_counter() - began)

    clear()
    keys, got = [f"key{number}" for number in range(_MANY)], []
    entries = dict.fromkeys(keys, _VALUE[:-1] + b"!")
    rates = {
        "put": rate(_SINGLES, lambda: [put(key, _VALUE) for key in keys[:_SINGLES]]),
        "get": rate(_SINGLES, lambda: got.extend(map(get, keys[:_SINGLES]))),
        "put_all": rate(_MANY, lambda: put_all(entries)),
    }
    check(got == [_VALUE] * _SINGLES and get(keys[-1]) == entries[keys[-1]], "get")
    return rates


def rates(options):
    heading("Entries of 100 bytes a second, one blocking caller")
    with redis_server() as server, cluster(is_persistent=False) as (manager, _):

        def mset(entries):
            pairs = list(entries.items())
            for start in range(0, len(pairs), _MSET_BATCH):
                server.mset(dict(pairs[start : start + _MSET_BATCH]))

        cache, rounds = manager.get_cache(), []
        for _ in range(options.runs):
            theirs = _rates(server.set, server.get, mset, server.flushall)
            rounds.append((theirs, _rates(cache.put, cache.get, cache.put_all, cache.clear)))
        check(len(cache) == _MANY, "put_all")
    for name, share in (("get", 1), ("put", 0.4), ("put_all", 2)):
        theirs, ours = (statistics.median(pair[side][name] for pair in rounds) for side in (0, 1))
        figure(f"{name}: gridnode, Redis", f"{ours:,.0f}, {theirs:,.0f}")
        target(f"{name}: share of Redis's rate", ours / theirs, at_least=share)


def footprint(options):
    heading("An idle node, and memory for each entry")
    with cluster(is_persistent=False) as (manager, processes):
        nodes = [psutil.Process(process.pid) for process in processes.values()]
        family = [nodes[0], *nodes[0].children()]

        def processor_s():
            return sum(sum(process.cpu_times()[:2]) for process in family)

        time.sleep(2)
        before = processor_s()
        time.sleep(_IDLE_S)
        target(
            "idle, with its worker: % of a core",
            (processor_s() - before) / _IDLE_S * 100,
            at_most=1,
        )
        megabytes = sum(process.memory_info().rss for process in family) / 1e6
        target("idle, with its worker: MB resident", megabytes, at_most=80)
        empty = sum(node.memory_info().rss for node in nodes)
        manager.get_cache().put_all((f"key{number}", _VALUE) for number in range(1_000_000))
        check(len(manager.get_cache()) == 1_000_000, "put_all")
        growth = sum(node.memory_info().rss for node in nodes) - empty
        target("a million entries: bytes for each entry and copy", growth / 2_000_000, at_most=150)
