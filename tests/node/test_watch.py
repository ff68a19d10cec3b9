"""Watches on real nodes."""

import asyncio
import datetime
import itertools
import json
import math
import os
import signal
import subprocess
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gridnode.node import GridError, NoSuchCacheError, UnsupportedValueError, WatchError
from gridnode.node.client import pump
from harness.cluster import BRISK, GRIDNODE
from harness.waiting import wait_until


def take(watch, count):
    return [tuple(watch.get(30)) for _ in range(count)]


def puts(entries):
    return {("put", key, value) for key, value in entries.items()}


def is_quiet(watch, cache):
    """Nothing more is on its way, in any segment."""
    marks = {f"mark {n}": n for n in range(3000)}
    cache.put_all(marks)
    return set(take(watch, len(marks))) == puts(marks)


def test_each_kind_of_change_to_a_key_comes_in_order(cache):
    key = datetime.date(2024, 2, 29)
    cache[key] = "before"
    with cache.watch() as watch:
        cache[key] = None
        assert not cache.put_if_absent(key, 0) and not cache.replace(key, 1, 2)
        cache.compute(key, lambda _: 1)
        cache.increment(key, 2)
        del cache[key]
        assert not cache.remove(key)
        cache.put(key, [4], lifespan=0.01)
        kinds = ["put", "put", "put", "remove", "put", "expire"]
        values = [None, 1, 3, None, [4], None]
        assert take(watch, 6) == list(zip(kinds, [key] * 6, values, strict=True))
        with pytest.raises(TimeoutError):
            watch.get(0.01)
        assert is_quiet(watch, cache)


def test_bulk_changes_are_clears_and_puts_with_nothing_left_out(manager, cache):
    def fill(entries, **how):
        manager.stream(entries.items()).store_in(cache, **how)

    first, second = dict.fromkeys(range(500), "first"), dict.fromkeys(range(400, 900), "second")
    with cache.watch() as watch:
        cache.put_all(first)
        cache.clear()
        fill(first, replace=True)
        del cache[0]
        fill(second, append=True, on_duplicate="first")
        fill(second, replace=True)
        cache.clear()
        clear = [("clear", None, None)]
        assert set(take(watch, 500)) == puts(first) and take(watch, 2) == clear * 2
        events = take(watch, 901)
        added = puts(dict.fromkeys(range(500, 900), "second"))
        assert set(events) == puts(first) | added | {("remove", 0, None)}
        assert events.index(("put", 0, "first")) < events.index(("remove", 0, None))
        assert take(watch, 1) == clear and set(take(watch, 500)) == puts(second)
        assert take(watch, 1) == clear and is_quiet(watch, cache)


def test_some_keys_with_what_is_there(new_cache):
    cache = new_cache(dict.fromkeys(range(2000), "old"))
    with cache.watch([1.0, 2, "absent"], initial=True) as watch, cache.watch([]) as none:
        cache.put_all(dict.fromkeys(range(2, 2000), "new"))
        assert set(take(watch, 2)) == puts({1: "old", 2: "old"})
        cache.clear()
        assert take(watch, 2) == [("put", 2, "new"), ("clear", None, None)]
        assert none.get(30).kind == "clear"
    with pytest.raises(TypeError, match="several keys"):
        cache.watch("key")


def test_a_mirror_of_more_than_is_fetched_ahead_misses_nothing(make_cluster, monkeypatch):
    monkeypatch.setattr(pump, "MAX_BYTES", 100_000)
    cluster = make_cluster(cache={"segments": 3})
    cluster.form("AB")
    manager = cluster.connect()
    cache, padding, mirror = manager.get_cache(), bytes(10_000), {}
    expected = dict.fromkeys(range(3000), (0, padding))
    cache.put_all(expected)  # several pages of each segment
    with cache.watch(initial=True) as watch:
        for step, (kind, key, value) in enumerate(watch):
            assert kind == "put" and value[0] > mirror.get(key, [-1])[0]
            mirror[key] = value
            if step < 2000 and step % 5 == 0:
                cache[step * 7 % 3000] = expected[step * 7 % 3000] = step + 1, padding
            if step >= 2000 and mirror == expected:
                break
        refill = {key: os.urandom(5_000) for key in range(4000)}
        manager.stream(refill.items()).store_in(cache, replace=True)
        assert watch.get(30).kind == "clear" and set(take(watch, 4000)) == puts(refill)


def test_it_goes_on_through_a_death_a_join_a_leave_and_a_return(make_cluster):
    cluster = make_cluster(jgroups=BRISK, persistent=True)
    a, b, _ = cluster.form("ABC")
    cache, is_done = cluster.connect(a.name).get_cache(), threading.Event()

    def count(keys):
        for key in itertools.takewhile(lambda _: not is_done.is_set(), itertools.cycle(keys)):
            cache.increment(key)

    with cache.watch() as watch, ThreadPoolExecutor() as threads:
        counting = threads.submit(count, range(40))
        try:
            wait_until(lambda: len(cache) == 40)
            for disturb, size in [
                (a.kill, 2),
                (lambda: cluster.start("D"), 3),
                (b.stop, 2),
                (lambda: cluster.start(a.name), 3),
            ]:
                disturb()
                cluster.wait(size)
        finally:
            is_done.set()
        counting.result()
        expected, seen = dict(cache), defaultdict(list)
        for _, key, value in take(watch, sum(expected.values())):
            seen[key].append(value)
        assert seen == {key: list(range(1, last + 1)) for key, last in expected.items()}
        assert is_quiet(watch, cache)


def test_one_that_is_not_read_holds_up_no_writer_and_then_says_so(make_cluster, monkeypatch):
    monkeypatch.setattr(pump, "MAX_BYTES", 100_000)
    cluster = make_cluster(container={"memory": {"maxSize": "8MB"}})
    cluster.form("A")
    cache, seen = cluster.connect().get_cache(), []
    with cache.watch() as watch:
        for number in range(300):
            cache["k"] = number, bytes(20_000)
        with pytest.raises(WatchError, match="too far behind"):
            seen += (event.value[0] for event in watch)
        assert seen == list(range(len(seen)))
        with pytest.raises(WatchError, match="too far behind"):
            watch.get(0)


def test_it_does_not_go_on_in_another_cache_or_cluster(cluster):
    cluster.form("A")
    manager = cluster.connect()
    removed, restarted = manager.get_cache("removed").watch(), manager.get_cache().watch()
    manager.remove_cache("removed")
    manager.get_cache("removed").watch().close()
    with pytest.raises((WatchError, NoSuchCacheError), match="removed"):
        removed.get(30)
    with restarted._pump._lock:  # so that it finds a cluster when it asks again
        cluster.restart_all()
    with pytest.raises(GridError, match=r"started anew|no node"):
        restarted.get(30)


def test_closing_ends_a_blocked_reader_and_the_threads(cache):
    watch = cache.watch()
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(list, watch)
        watch.close()
        assert reading.result(30) == []
    with pytest.raises(WatchError, match="closed"):
        watch.get()
    cache.watch()  # and is dropped
    wait_until(lambda: all(each.name != "gridnode watch" for each in threading.enumerate()))


class Unreadable:
    def __reduce__(self):
        return int, ("no number",)


def test_a_value_that_cannot_be_read_is_one_error(cache):
    with cache.watch() as watch:
        cache["k"], cache["k"] = Unreadable(), 1
        with pytest.raises(UnsupportedValueError, match="the put of 'k'"):
            watch.get(30)
        assert watch.get(30).value == 1


async def test_awaiting(cache):
    async with cache.aio.watch() as watch:
        with pytest.raises(TimeoutError):
            await watch.get(0.01)
        await cache.aio.increment("n")
        assert await watch.get(30) == ("put", "n", 1)
    with cache.watch(initial=True) as plain:
        async for event in plain:
            if event.value == 3:
                asyncio.get_running_loop().call_soon(plain.close)
            else:
                await cache.aio.increment("n")
    assert await anext(cache.aio.watch(initial=True)) == ("put", "n", 3)


def test_the_command(trio, cache):
    cache["a"] = 1
    command = [*GRIDNODE, "watch", "--cache", cache.name, "--initial", "a"]
    process = trio.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert "watching" in process.stderr.readline()
    cache["other"], cache["a"], cache["a"] = 0, {"x": "line\nbreak"}, object()
    del cache["a"]
    cache.clear()
    events = [json.loads(process.stdout.readline()) for _ in range(5)]
    assert "cannot be written as text" in events[2].pop("error")
    assert events == [
        {"kind": "put", "key": "a", "value": 1},
        {"kind": "put", "key": "a", "value": {"x": "line\nbreak"}},
        {"kind": "put", "key": "a"},
        {"kind": "remove", "key": "a"},
        {"kind": "clear"},
    ]
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130 and process.stderr.read() == ""


async def test_many_watches_of_one_loop_share_links_and_need_no_threads(cache):
    await cache.aio.put("warm", 0)
    threads, descriptors = threading.active_count(), psutil.Process().num_fds()
    watches = [await cache.aio.watch([number]) for number in range(300)]
    await cache.aio.put_all({number: -number for number in range(300)})
    events = await asyncio.gather(*(watch.get() for watch in watches))
    assert events == [("put", number, -number) for number in range(300)]
    assert threading.active_count() < threads + 12
    assert psutil.Process().num_fds() < descriptors + 30
    for watch in watches:
        watch.close()


def test_a_watch_ends_with_its_loop_and_checks_its_timeout(cache):
    async def begin():
        watch = await cache.aio.watch()
        await cache.aio.put("k", 1)
        assert await watch.get(math.inf) == ("put", "k", 1)
        return watch

    with pytest.raises(WatchError, match="ended with the event loop"):
        asyncio.run(asyncio.run(begin()).get())
    with cache.watch() as watch:
        with pytest.raises(ValueError, match="NaN"):
            watch.get(math.nan)
        with pytest.raises(TimeoutError):
            watch.get(datetime.timedelta(milliseconds=1))
