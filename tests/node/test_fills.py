"""`load` and `store_in` change a cache wholly, or not at all."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridnode.mapreduce import LocalRunner, MapReduceTask, Sum, current_task
from gridnode.node import CacheStateError, MemoryFullError
from gridnode.node.cli.operate import status_of
from gridnode.transport.wire.frames import encode
from harness.cluster import BRISK, GRIDNODE
from harness.waiting import wait_until

OLD = {f"old {n}": n for n in range(50)}


def storing(one, entries):
    """A task over a cache of one entry, whose result is these entries."""
    return MapReduceTask(one).mapped_with(lambda key, value: entries).reduced_with(Sum())


def is_staging(manager):
    return any(info.is_staging for info in manager.gateway.describe().caches.values())


@pytest.mark.parametrize("mode", ["--replace", "--append"])
def test_a_killed_load_leaves_the_cache_as_it_was(trio, manager, new_cache, mode):
    cache, before = new_cache(OLD), sum(m.stored_bytes for m in status_of(manager).members)

    def stored():
        return sum(member.stored_bytes for member in status_of(manager).members) - before

    trio.write("long.txt", "word\n" * 2_000_000)
    loading = trio.spawn([*GRIDNODE, "load", "long.txt", "--cache", cache.name, mode])
    wait_until(lambda: stored() > 1_000_000)
    loading.send_signal(signal.SIGSTOP)
    name = cache.name
    lookup = MapReduceTask(new_cache({0: 0})).reduced_with(Sum())
    lookup.mapped_with(lambda key, value: current_task().get_cache(name).items())
    assert is_staging(manager) and lookup.execute() == cache == OLD
    loading.kill()
    wait_until(lambda: stored() < 250_000)  # the retry records stay for a time
    assert trio.run("get", "old 7", "--cache", name).stdout == "7\n" and cache == OLD


def test_a_load_that_fails_late_keeps_the_old_data(make_cluster):
    cluster = make_cluster(container={"memory": {"maxSize": "5MB"}})
    cluster.form("AB")
    cache = cluster.connect().get_cache()
    cache.put_all(OLD)
    deep = cluster.write("deep.jsonl", "1\n" * 20_000 + "[" * 600 + "]" * 600 + "\n")
    assert "deep.jsonl, at byte 40000" in cluster.fails("load", deep, "--replace")
    large = cluster.write("large.txt", ("x" * 1000 + "\n") * 10_000)
    complaint = cluster.fails("load", large, "--replace")
    assert "memory limit" in complaint and "may or may not" not in complaint
    cache["after the load"] = bytes(3_000_000)
    del cache["after the load"]
    one = cluster.connect().get_cache("one")
    one[0] = 0
    with pytest.raises(MemoryFullError):
        task = storing(one, dict.fromkeys(range(1000), 1))
        task.reduced_with(lambda key, values: bytes(10_000)).store_in(cache, replace=True)
    cache["after the job"] = bytes(3_000_000)
    assert cache == OLD | {"after the job": bytes(3_000_000)}


def at_once(trio, target, batches, **options):
    """Each `store_in` goes through a master of its own. Gives the errors."""
    start = threading.Barrier(len(batches))

    def store(node, entries):
        with trio.connect(node) as manager:
            one = manager.get_cache(f"{target.name}-one")
            one[0] = 0
            start.wait()
            storing(one, entries).store_in(manager.get_cache(target.name), **options)

    with ThreadPoolExecutor(len(batches)) as threads:
        futures = [threads.submit(store, "ABC"[n % 3], b) for n, b in enumerate(batches)]
    return [future.exception() for future in futures]


def test_appends_at_once_all_succeed(trio, new_cache):
    target = new_cache(OLD)
    batches = [{(writer, n): n for n in range(500)} for writer in range(9)]
    assert at_once(trio, target, batches, append=True) == [None] * 9
    assert target == OLD | {key: n for batch in batches for key, n in batch.items()}


@pytest.mark.parametrize("options", [{}, {"append": True}])
def test_of_fills_that_exclude_each_other_exactly_one_succeeds(trio, cache, options):
    batches = [{"shared": writer, writer: writer} for writer in range(6)]
    errors = at_once(trio, cache, batches, **options)
    (winner,) = [writer for writer, error in enumerate(errors) if error is None]
    assert sum(isinstance(error, CacheStateError) for error in errors) == 5
    assert cache == batches[winner]


def test_an_append_and_a_put_if_absent_never_both_win(trio, new_cache):
    one, target = new_cache({0: 0}), new_cache(OLD)
    rival = trio.connect("B").get_cache(target.name)
    with ThreadPoolExecutor() as threads:
        for round_ in range(15):
            keys = [(round_, n) for n in range(2000)]
            task = storing(one, dict.fromkeys(keys, 1))
            appending = threads.submit(task.store_in, target, append=True)
            # The later it begins, the nearer to the commit its first write comes.
            for _ in range(round_ * 10):
                rival.get(0)
            mine = {key: 2 for key in keys[:20] if rival.put_if_absent(key, 2)}
            assert isinstance(appending.exception(), CacheStateError) == bool(mine)
            assert target.get_all(keys) == (mine or dict.fromkeys(keys, 1))


@pytest.mark.parametrize("runner", ["grid", "local"])
def test_appending_over_a_key(new_cache, runner):
    local = LocalRunner()
    one, target = (new_cache() if runner == "grid" else local.get_cache(n) for n in "ab")
    one[0] = 0
    target.update({1.5: 1, "kept": 1})
    task = storing(one, {1.5: 2, "new": 2})
    with pytest.raises(CacheStateError, match=r"the key 1\.5 .*on_duplicate="):
        task.store_in(target, append=True)
    assert target == {1.5: 1, "kept": 1}
    task.store_in(target, append=True, on_duplicate="first")
    assert target == {1.5: 1, "kept": 1, "new": 2}
    task.store_in(target, append=True, on_duplicate="last")
    assert target == {1.5: 2, "kept": 1, "new": 2}
    with pytest.raises(ValueError, match="on_duplicate"):
        task.store_in(target, append=True, on_duplicate="newest")


def test_an_append_keeps_lifespans_apart(trio, new_cache, tmp_path):
    source, target = new_cache({"lasting": 2}), new_cache({"kept": 1})
    source.put("brief", 2, lifespan=600)
    target.put_all({"lasting": 1, **dict.fromkeys(range(2000))}, lifespan=600)
    trio.run("dump", tmp_path / "a.dump", "--cache", source.name)
    trio.run("load", tmp_path / "a.dump", "--cache", target.name, "--append", "--on-duplicate=last")
    mortal = {
        key
        for batch in target.batches()
        for key, expiry in zip(batch.keys, batch.expiries or (), strict=False)
        if expiry
    }
    assert encode("brief") in mortal and len(mortal) == 2001 and target["lasting"] == 2


def test_a_file_is_not_appended_twice_under_another_name(cluster):
    a, _ = cluster.form("AB")
    log = cluster.write("a.log", "x\n")
    cluster.run("load", log)
    cluster.run("load", cluster.write("b.log", "y\n"), "--append")
    cluster.start("C")
    cluster.wait(3)
    a.kill()
    for name in "ab":
        os.symlink(cluster.folder / f"{name}.log", link := cluster.folder / f"{name}.link")
        assert f"{name}.log is in the cache" in cluster.fails("load", link, "--append")
    assert sorted(cluster.connect().get_cache().values()) == ["x", "y"]


def test_a_dump_of_an_empty_default_cache_names_those_with_entries(cluster):
    cluster.form("A")
    cluster.run("dump", "nothing.dump")
    manager = cluster.connect()
    manager.get_cache("books")[1] = 1
    manager.get_cache("empty")
    assert cluster.fails("dump", "all.dump").endswith("one of: books\n")
    assert not (cluster.folder / "all.dump").exists()
    assert "saved 0" in cluster.run("dump", "all.dump", "--cache", "default").stderr


def test_a_view_does_not_grow_with_files_and_a_node_rejoins(make_cluster, lan):
    cluster = make_cluster(jgroups=BRISK)
    a, _, c = cluster.form("ABC", lan.add(3))
    manager = cluster.connect(a.name, a.host)
    (folder := cluster.folder / "files").mkdir()
    for number in range(50_000):
        (folder / f"{number}.txt").write_text("x")
    before = len(encode(manager.gateway.describe()))
    cluster.run("load", folder, host=a.host)
    assert len(encode(manager.gateway.describe())) < before + 50
    lan.cut([c.host])
    wait_until(lambda: len(manager.members) == 2)
    for _ in range(25):
        manager.get_cache("other").clear()
    lan.heal()
    status = cluster.wait(3, "--node", c.name, host=c.host)
    assert status["caches"]["default"]["entries"] == 50_000


def test_a_node_joins_while_fills_never_cease(make_cluster):
    cluster = make_cluster(cache={"segments": 4})
    cluster.form("A")
    manager = cluster.connect("A")
    manager.get_cache().put_all((n, bytes(1_000_000)) for n in range(160))
    one, out = manager.get_cache("one"), manager.get_cache("out")
    one[0] = 0
    cluster.start("B")

    def has_moved():
        storing(one, {1: 1}).store_in(out, replace=True)
        return [member.segments for member in status_of(manager).members] == [4, 4]

    wait_until(has_moved)
    cluster.nodes["A"].kill()
    assert sum(map(len, manager.get_cache().values())) == 160_000_000
