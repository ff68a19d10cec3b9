"""Caches with a `maxCount` or `maxSize` of their own."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridnode.node import ConfigError, MemoryFullError
from gridnode.node.config.loading import load_config
from harness.cluster import BRISK, Cluster
from harness.waiting import wait_until

BOUNDS = {
    "default": {"maxCount": 1000, "whenFull": "REMOVE"},
    "three": {"maxCount": 3, "whenFull": "remove"},
    "megabyte": {"maxSize": "1MB", "whenFull": "REMOVE"},
    "strict": {"maxCount": 1000},
    "strict ten": {"maxCount": 10, "whenFull": "EXCEPTION"},
    "strict megabyte": {"maxSize": "1MB"},
}


def caches(bounds):
    return {"caches": {name: {"distributedCache": {"memory": m}} for name, m in bounds.items()}}


@pytest.fixture(scope="module")
def bounded(tmp_path_factory, own_folders):
    with Cluster(tmp_path_factory.mktemp("bounded"), container=caches(BOUNDS)) as cluster:
        cluster.form("ABC")
        yield cluster.connect()


def emptied(manager, name):
    (cache := manager.get_cache(name)).clear()
    return cache


def test_the_least_recently_used_goes_whichever_node_has_it(bounded):
    cache = emptied(bounded, "three")
    with cache.watch() as watch:
        for key in range(60):
            cache["hot"] if key else cache.put("hot", 0)
            cache[key] = key
            assert set(cache) == {"hot", key, max(0, key - 1)}
        evicted = [event.key for event in itertools.islice(watch, 119) if event.kind == "evict"]
    assert sorted(evicted) == list(range(58))


def test_many_writers_keep_it_near_its_limit_and_what_is_read_stays(bounded):
    cache, hot = emptied(bounded, "default"), [f"hot {n}" for n in range(20)]
    cache.put_all(dict.fromkeys([*range(-980, 0), *hot]))

    def write(start):
        for key in range(start, 3000, 6):
            cache[key] = key
            if key % 50 == 0:
                assert len(cache.get_all(hot)) == 20 and 800 <= len(cache) <= 1100

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(write, range(6)))
    cache.put_all((key, key) for key in range(50_000))
    assert 800 <= len(cache) <= 1100


def test_by_size(bounded):
    cache = emptied(bounded, "megabyte")
    for size in (5_000, 100_000):
        for key in range(2_000_000 // size):
            cache[size, key] = bytes(size)
            assert (size, key) in cache
        assert 0.8 <= sum(map(len, cache.values())) / 1e6 <= 1.1
    with pytest.raises(MemoryFullError, match=r"past the maxSize of .* 'megabyte'"):
        cache["huge"] = bytes(2_000_000)
    assert len(cache) >= 8


@pytest.mark.parametrize("threads", [1, 6])
@pytest.mark.parametrize(
    ("name", "fit"), [("strict", 1000), ("strict ten", 10), ("strict megabyte", 100)]
)
def test_by_default_a_full_cache_refuses_and_others_do_not(bounded, name, fit, threads):
    cache, stored = emptied(bounded, name), []

    def fill(start):
        with pytest.raises(MemoryFullError, match=f"the cache '{name}' is at its max"):
            for key in range(start, 5000, threads):
                cache[key] = bytes(10_000 if "megabyte" in name else 1)
                stored.append(key)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, range(threads)))
    assert sorted(cache) == sorted(stored) and 0.8 * fit <= len(stored) <= 1.1 * fit
    cache[stored[0]] = b""
    for key in stored[: fit // 5]:
        del cache[key]
    cache["fits"] = 1
    bounded.get_cache("unlisted").put_all(dict.fromkeys(range(3000)))
    assert len(bounded.get_cache("unlisted")) == 3000


@pytest.mark.parametrize("name", ["default", "strict"])
def test_a_fill_past_the_limit_changes_nothing(bounded, name):
    def fill(keys, **how):
        bounded.stream([(key, 0) for key in keys]).store_in(cache, **how)

    cache = emptied(bounded, name)
    fill(range(600))
    for keys, how in ((range(1001), "replace"), (range(600, 1001), "append")):
        with pytest.raises(MemoryFullError, match="would hold 1,001 entries"):
            fill(keys, **{how: True})
    assert sorted(cache) == list(range(600))
    fill(range(1000), append=True, on_duplicate="last")
    with contextlib.suppress(MemoryFullError):
        cache.put_all(dict.fromkeys(range(1000, 2000)))
    assert 800 <= len(cache) <= 1100


def test_owners_agree_and_a_lower_limit_holds_after_a_restart(make_cluster):
    bounds = {"default": {"maxCount": 500, "whenFull": "REMOVE"}}
    cluster = make_cluster(container=caches(bounds), jgroups=BRISK, persistent=True)
    a, _ = cluster.form("AB")
    cache = cluster.connect().get_cache()
    for start in range(0, 2000, 100):
        cache.put_all({key: key for key in range(start, start + 100)})
    before = dict(cache)
    assert 400 <= len(before) <= 550 and min(before) >= 1300
    a.kill()
    cluster.wait(1)
    assert before.items() >= dict(cache).items() and len(cache) >= min(len(before), 475)
    bounds["default"]["maxCount"] = 100
    cluster.write_config("infinispan.yaml")
    assert "memory is a maxCount of 100" in cluster.fails("--name", "C")
    cluster.restart_all()
    wait_until(lambda: len(cache) <= 100)
    assert len(cache) >= 80


@pytest.mark.parametrize(
    ("memory", "complaint"),
    [
        ("{whenFull: REMOVE}", "either maxCount or maxSize"),
        ("{maxCount: 1, maxSize: 1MB}", "either maxCount or maxSize"),
        ("{maxCount: 0}", "maxCount"),
        ("{maxCount: 5, whenFull: MANUAL}", "EXCEPTION or REMOVE"),
    ],
)
def test_bad_settings(tmp_path, memory, complaint):
    cache = f"{{distributedCache: {{memory: {memory}}}}}"
    (path := tmp_path / "c.yaml").write_text(
        f"infinispan: {{cacheContainer: {{caches: {{c: {cache}}}}}}}"
    )
    with pytest.raises(ConfigError, match=complaint):
        load_config(path)
