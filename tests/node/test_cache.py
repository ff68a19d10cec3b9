import asyncio
import itertools
import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

from gridnode.node import LimitError, MemoryFullError, NoSuchCacheError, UnsupportedKeyError
from harness.waiting import wait_until


def test_any_node_serves_any_key_and_keys_follow_equality(trio, cache):
    for key in (1, 1.0, True, numpy.int64(1), "1", b"1", None, (None, "k")):
        cache[key] = repr(key)
    expected = {
        1: repr(numpy.int64(1)),
        "1": "'1'",
        b"1": "b'1'",
        None: "None",
        (None, "k"): "(None, 'k')",
    }
    for node in "ABC":
        assert dict(trio.connect(node).get_cache(cache.name).items()) == expected
    with pytest.raises(UnsupportedKeyError, match="object"):
        cache[object()] = 1


def test_values_keep_their_types_and_none_is_a_value(trio, cache):
    value = {1: (2, [3]), (4,): 2**70, "s": "\udc80"}
    cache.put_all({"k": value, "none": None})
    for node in "ABC":
        other = trio.connect(node).get_cache(cache.name)
        assert repr(other["k"]) == repr(value)
        assert "none" in other and other.get("none", "absent") is None
        assert other.get_all(["none", "absent"]) == {"none": None}
    assert not cache.put_if_absent("none", 1)


def test_it_behaves_as_a_dict_does(cache):
    source, model = random.Random(1), {}
    for step in range(1500):
        key, value = source.randrange(12), source.randrange(3)
        match source.randrange(8):
            case 0:
                cache[key] = model[key] = value
            case 1:
                assert cache.pop(key, "none") == model.pop(key, "none")
            case 2:
                assert cache.setdefault(key, value) == model.setdefault(key, value)
            case 3:
                assert cache.put_if_absent(key, value) == (key not in model)
                model.setdefault(key, value)
            case 4:
                assert cache.replace(key, value, step % 3) == (model.get(key) == value)
                model.update({key: step % 3} if model.get(key) == value else {})
            case 5:
                assert cache.remove(key, value) == (
                    model.get(key) == value and model.pop(key) == value
                )
            case 6:
                assert cache.remove(key) == (model.pop(key, None) is not None)
            case 7:
                assert cache.get(key) == model.get(key)
    assert cache == model and len(cache) == len(model) and sorted(cache) == sorted(model)
    with pytest.raises(KeyError):
        del cache["absent"]
    cache.clear()
    assert dict(cache) == {}


def test_replace_compares_with_equality(cache):
    cache["k"] = {"a": 1, "b": 2}
    assert cache.replace("k", {"b": 2, "a": 1}, "new")
    assert cache["k"] == "new"


def test_threads_lose_no_update(trio, cache):
    caches = [trio.connect(node).get_cache(cache.name) for node in "AB"]
    cache.put_all({"n": 0, **dict.fromkeys(range(50), "token")})

    def work(number):
        mine = caches[number % 2]
        for _ in range(40):
            while not mine.replace("n", seen := mine["n"], seen + 1):
                pass
        return [key for key in range(50) if mine.pop(key, None)]

    with ThreadPoolExecutor(6) as threads:
        popped = [key for keys in threads.map(work, range(6)) for key in keys]
    assert cache["n"] == 240 and sorted(popped) == list(range(50))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_its_parents_cache(cache):
    child = multiprocessing.get_context("fork").Process(target=cache.put, args=("k", "child"))
    child.start()
    child.join()
    assert cache["k"] == "child"


def test_named_caches_are_apart(manager, new_cache):
    first, second = new_cache({"k": 1}), new_cache({"k": 2})
    assert (first["k"], second["k"]) == (1, 2)
    manager.remove_cache(first.name)
    assert first.name not in manager.cache_names and second.name in manager.cache_names
    with pytest.raises(NoSuchCacheError):
        first.get("k")
    assert len(manager.get_cache(first.name)) == 0


def test_a_lifespan_ends_an_entry_unless_it_is_written_again(cache):
    cache.put("renewed", 1, lifespan=0.2)
    cache.put("renewed", 2)
    cache.put_all({"brief": 1}, lifespan=0.3)
    cache.put("long", 3, lifespan=600)
    wait_until(lambda: "brief" not in cache)
    assert dict(cache) == {"renewed": 2, "long": 3}


def test_large_values_and_long_replies(cache):
    largest = bytes(64 << 20)
    cache["largest"] = largest
    assert cache.pop("largest") == largest
    with pytest.raises(LimitError):
        cache["larger"] = largest + bytes(1 << 20)
    entries = {number: bytes([number]) * (1 << 20) for number in range(60)}
    cache.put_all(entries)
    assert cache.get_all(range(100)) == dict(cache.items()) == entries


def test_iteration_pages_through_a_large_segment(make_cluster):
    cluster = make_cluster(cache={"segments": 1})
    cluster.form("A")
    cache = cluster.connect().get_cache()
    cache.put_all((number, -number) for number in range(120_000))
    assert sorted(cache.items()) == [(number, -number) for number in range(120_000)]


async def test_awaitable_forms(cache):
    await asyncio.gather(*(cache.aio.put(number, number) for number in range(20)))
    assert sum(await asyncio.gather(*(cache.aio.put_if_absent("k", n) for n in range(9)))) == 1
    assert await cache.aio.remove("k") and await cache.aio.get(3) == 3
    assert {key: value async for key, value in cache.aio.items()} == {n: n for n in range(20)}


def test_a_full_node_refuses_writes_and_keeps_what_it_has(make_cluster):
    cluster = make_cluster(container={"memory": {"maxSize": "2MB"}})
    cluster.form("AB")
    cache, stored = cluster.connect().get_cache(), {}
    with pytest.raises(MemoryFullError, match="memory limit"):
        for number in range(100):
            cache[number] = stored[number] = bytes(100_000)
    assert 15 < len(stored) < 25 and dict(cache.items()) == stored
    for number in range(10):
        del cache[number]
    wait_until(lambda: all(m["stored_bytes"] < 1_500_000 for m in cluster.status()["members"]))
    cache["again"] = 1


class Plain:
    """It has no `__eq__`."""

    def __init__(self, number):
        self.number = number


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"x": float("nan"), "n": n},
        lambda n: numpy.arange(6.0) * n,
        lambda n: [numpy.arange(12).reshape(3, 4)[:, ::2] * n, "twice", "twice"],
        Plain,
    ],
)
def test_compare_and_swap_of_values_that_do_not_equal_themselves(cache, make):
    cache["k"] = make(1)
    stale = cache["k"]
    assert cache.replace("k", stale, make(2))
    assert not cache.replace("k", stale, make(3)) and not cache.remove("k", stale)
    assert cache.remove("k", make(2)) and "k" not in cache


def test_update_takes_what_a_dict_takes(cache):
    class Bare:
        def keys(self):
            return ["ab", "cd"]

        def __getitem__(self, key):
            return key.upper()

    for other in (Bare(), [("ab", 1)], iter([(1, 2)]), ["xy"], {3: 4}):
        expected = dict(cache.items())
        other, same = itertools.tee(other) if hasattr(other, "__next__") else (other, other)
        expected.update(same, more=1)
        cache.update(other, more=1)
        assert cache == expected
