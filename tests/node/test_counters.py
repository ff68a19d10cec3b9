"""`increment` and `compute`, from threads, from an event loop, and through a failover."""

import asyncio
import datetime
import math
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridnode.node import NoClusterError, UnavailableError, UnsupportedValueError
from gridnode.node.client import recipes
from gridnode.transport.encoding.entry import encode_value
from gridnode.transport.encoding.numbers import decode_number
from harness.cluster import BRISK
from harness.waiting import wait_until


@given(st.integers() | st.integers(-(2**5000), 2**5000) | st.floats(allow_nan=False))
def test_a_node_reads_a_number_however_it_is_stored(number):
    for encoded in (encode_value(number), pickle.dumps(number, 5)):
        assert repr(decode_number(encoded)) == repr(number)


def test_sums_are_pythons(cache):
    total = 0
    for by in (1, -5, 2**63, 2**63, -(2**64), 7**100_000, -(7**100_000), numpy.int8(3), 0.5, 2):
        total += by if type(by) is not numpy.int8 else int(by)
        returned, stored = cache.increment("n", by), cache["n"]
        assert returned == stored == total and type(returned) is type(stored) is type(total)
    assert math.isnan(cache.increment("n", math.nan))
    cache.put_all(dict.fromkeys(range(5000), 10))  # in blocks
    assert cache.increment(7.0) == 11
    assert cache.increment(day := datetime.date(2024, 1, 1)) == 1 and day in list(cache)


@pytest.mark.parametrize(
    "value", ["1", b"1", None, True, [1], Decimal(1), numpy.float64(1), 9**999]
)
def test_what_is_no_number_stays_as_it_is(cache, value):
    cache["k"] = value
    with pytest.raises(UnsupportedValueError, match="cannot increment 'k'"):
        cache.increment("k", 1.0)
    assert cache["k"] == value


@pytest.mark.parametrize("by", ["1", True, None, Decimal(1), 1j])
def test_only_a_number_is_added(cache, by):
    with pytest.raises(UnsupportedValueError, match="an int or a float"):
        cache.increment("k", by)
    assert not cache


def test_a_present_key_keeps_its_lifespan(cache):
    cache.put("lasting", 0)
    assert cache.increment("lasting", lifespan=0.01) == 1
    cache.increment("counted", lifespan=0.5)
    cache.put("computed", 0, lifespan=0.5)
    wait_until(lambda: cache.increment("counted", lifespan=600) == 1)
    wait_until(lambda: cache.compute("computed", lambda n: n + 1, -10) == -9)
    assert cache["lasting"] == 1


def test_compute_takes_any_value(cache):
    assert cache.compute("k", lambda old: old) is None and "k" in cache
    assert cache.compute("k", lambda old: [old], default=5) == [None]
    cache["array"] = numpy.array([math.nan, 1])
    assert cache.compute("array", lambda old: old * 2)[1] == 2
    with pytest.raises(ZeroDivisionError):
        cache.compute("k", lambda _: 1 / 0)
    assert cache["k"] == [None]


def test_compute_runs_again_after_another_write_with_a_fresh_default(cache):
    seen, default = [], []

    def add(old):
        seen.append(old.copy())
        if len(seen) <= 2:
            cache.put("k", ["other"]) if len(seen) == 1 else cache.remove("k")
        old.append("mine")
        return old

    assert cache.compute("k", add, default) == cache["k"] == ["mine"]
    assert seen == [[], ["other"], []] and default == []


def test_compute_gives_up_if_it_never_wins(cache, monkeypatch):
    monkeypatch.setattr(recipes, "_LEAST_TRIES", 3)
    monkeypatch.setattr(recipes, "_LEAST_PATIENCE_S", 0)
    with pytest.raises(UnavailableError, match="compute has changed nothing"):
        cache.compute("k", lambda _: cache.increment("k") * 100)
    assert cache["k"] == 3


async def test_a_thousand_awaits_share_a_link_and_need_no_threads(cache):
    await cache.aio.put("warm", 0)
    threads, files = threading.active_count(), psutil.Process().num_fds()
    sums = await asyncio.gather(*(cache.aio.increment("n") for _ in range(1000)))
    await asyncio.gather(*(cache.aio.compute("l", [n].__add__, []) for n in range(40)))
    assert threading.active_count() <= threads and psutil.Process().num_fds() <= files
    assert sorted(sums) == list(range(1, 1001)) and sorted(cache["l"]) == list(range(40))


async def test_long_values_are_awaited_too(cache):
    values = {n: bytes([n]) * (n * 100_000) for n in range(8)}
    await asyncio.gather(*(cache.aio.put(key, value) for key, value in values.items()))
    assert await asyncio.gather(*map(cache.aio.get, values)) == list(values.values())
    assert await cache.aio.pop(7) == values[7] and not await cache.aio.contains(7)


def test_each_loop_gives_its_link_back(trio, cache):
    with trio.connect() as manager:
        own = manager.get_cache(cache.name)
        asyncio.run(own.aio.increment("n"))
        files = psutil.Process().num_fds()
        assert [asyncio.run(own.aio.increment("n")) for _ in range(20)] == list(range(2, 22))
        assert psutil.Process().num_fds() <= files
    with pytest.raises(NoClusterError, match="stopped"):
        asyncio.run(own.aio.get("n"))


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_each_counts_once_through_the_loss_of_the_node_in_use(make_cluster, fault):
    cluster = make_cluster(jgroups=BRISK, persistent=True)
    a, *_ = cluster.form("ABC")
    cache, has_failed_over = cluster.connect(a.name).get_cache(), threading.Event()
    keys = range(12)  # so that some have it as their primary

    def count(key):
        sums = []
        while not has_failed_over.is_set():
            sums.append(cache.increment(key) if key % 4 else cache.compute(key, lambda n: n + 1, 0))
        return sums

    async def count_awaiting(key):
        sums = []
        while not has_failed_over.is_set():
            sums.append(await cache.aio.increment(key))
        return sums

    async def all_awaiting():
        return await asyncio.gather(*map(count_awaiting, keys))

    with ThreadPoolExecutor(len(keys) + 1) as threads:
        try:
            awaited, counted = threads.submit(asyncio.run, all_awaiting()), threads.map(count, keys)
            wait_until(lambda: cache.get(1, 0) > 20)
            a.signal(fault)
            before = cache.get_all(keys)
            wait_until(lambda: all(cache[key] > n + 5 for key, n in before.items()))
        finally:
            has_failed_over.set()
        for key, one, other in zip(keys, counted, awaited.result(), strict=True):
            assert sorted(one + other) == list(range(1, cache[key] + 1))


def test_compute_changes_no_default_of_the_callers(cache):
    default, mark = ([],), object()
    for key in "ab":
        assert cache.compute(key, lambda old: old[0].append(1) or old, default) == ([1],)
    assert cache.compute("c", lambda old: old is mark, mark)


async def test_one_loops_computes_take_turns(cache):
    calls = []

    def add_one(old):
        calls.append(old)
        return old + 1

    await asyncio.gather(*(cache.aio.compute("n", add_one, 0) for _ in range(200)))
    assert calls == list(range(200))
