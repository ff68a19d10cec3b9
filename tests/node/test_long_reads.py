"""Jobs, iteration, dumps and lookups finish on the filling that they began on, or fail."""

import os
import signal
import subprocess

import pytest

from gridnode.mapreduce import DistributedExecutor, JobError, MapReduceTask, Sum, current_task
from gridnode.membership.catalog import APPENDS_KEPT
from gridnode.node import CacheChangedError, DataLostError, NoSuchCacheError, OutcomeUnknownError
from harness.cluster import GRIDNODE
from harness.waiting import wait_until

ENTRIES = {number: number for number in range(2000)}


def shifted(cache, by):
    return MapReduceTask(cache).mapped_with(lambda k, v: [(k + by, -1)]).reduced_with(Sum())


def test_a_restart_under_readers_is_an_error(cluster):
    cluster.form("AB")
    script = """
        import pathlib, time
        from gridnode.mapreduce import MapReduceTask, Sum
        from gridnode.node import CacheManager, DataLostError
        def mapper(key, value):
            pathlib.Path("mapping").touch()
            time.sleep(600)
        cache = CacheManager.connect().get_cache()
        cache.put_all({n: n for n in range(2000)})
        items = iter(cache.items())
        next(items)
        job = MapReduceTask(cache).mapped_with(mapper).reduced_with(Sum()).execute_async()
        for finish in (job.result, lambda: list(items)):
            try:
                print(len(finish()))
            except DataLostError as error:
                print(error)
    """
    command = [GRIDNODE[0], cluster.write("readers.py", script)]
    caller = cluster.spawn(command, stdout=subprocess.PIPE)
    wait_until((cluster.folder / "mapping").exists)
    caller.send_signal(signal.SIGSTOP)  # so that it finds the new nodes, and not just nobody
    cluster.restart_all()
    caller.send_signal(signal.SIGCONT)
    assert caller.communicate(timeout=60)[0].count("every node was restarted") == 2


def test_a_handle_works_again_after_a_restart_but_not_after_its_removal(cluster):
    cluster.form("A")
    manager = cluster.connect()
    read, written, cleared, mapped, removed, called = map(manager.get_cache, "abcdef")
    manager.remove_cache("e")

    def batches():
        yield from ((n, n) for n in range(140_000))  # more than it gathers
        cluster.restart_all()

    with pytest.raises((DataLostError, OutcomeUnknownError), match="restarted"):
        written.put_all(batches())
    cluster.restart_all()
    written["k"] = 1
    assert dict(read.items()) == {} and shifted(mapped, 0).execute() == {}
    cleared.clear()
    with DistributedExecutor(called) as executor:
        assert executor.submit(lambda: len(current_task().cache)).result() == 0
    assert written == {"k": 1} and manager.cache_names == ["a", "b", "c", "d", "default", "f"]
    cluster.connect().remove_cache("b")
    for cache in (removed, written):
        with pytest.raises(NoSuchCacheError):
            cache.get("k")


CHANGES = {
    "clear": lambda manager, cache: cache.clear(),
    "remove": lambda manager, cache: manager.remove_cache(cache.name),
    "replace": lambda manager, cache: shifted(cache, 0).store_in(cache, replace=True),
    "overwrite": lambda manager, cache: shifted(cache, 1000).store_in(
        cache, append=True, on_duplicate="last"
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_refill_under_readers_is_an_error(manager, new_cache, gate, change):
    cache = new_cache(ENTRIES)
    name, items = cache.name, iter(cache.items())
    next(items)
    lookups = MapReduceTask(new_cache({0: 0})).reduced_with(Sum()).skip_bad_records(10)
    lookups.mapped_with(
        lambda k, v: gate.pass_through() or [(k, current_task().get_cache(name)[5])]
    )
    future = lookups.execute_async()
    wait_until(gate.waiting)
    CHANGES[change](manager, cache)
    gate.open()
    with pytest.raises(CacheChangedError, match=name):
        list(items)
    with pytest.raises(JobError, match=f"CacheChangedError.*{name}"):
        future.result()


def test_a_refill_under_a_dump_is_an_error(trio, new_cache):
    cache = new_cache(dict.fromkeys(range(100_000), "old" * 30))
    command = [*GRIDNODE, "dump", "-", "--cache", cache.name]
    dump = trio.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    dump.stdout.buffer.read(100)  # and then it waits for room in the pipe
    shifted(cache, 0).store_in(cache, replace=True)
    dump.stdout.buffer.read()
    assert dump.wait() == 1 and "while it was being read" in dump.stderr.read()


def test_readers_pass_over_what_is_appended_meanwhile(trio, new_cache, gate, tmp_path):
    cache, other = new_cache(ENTRIES), new_cache(ENTRIES)
    items, name = iter(cache.items()), cache.name
    first = next(items)

    def look_up():
        gate.pass_through()
        seen = current_task().get_cache(name)
        return len(seen), seen.get(2000), dict(seen.items()), seen.get_all(range(1990, 2010))

    def mapper(key, value):  # a worker that dies makes the node read its segments again
        gate.pass_through()
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        yield key, value

    job = MapReduceTask(cache).mapped_with(mapper).reduced_with(Sum()).execute_async()
    with DistributedExecutor(cache) as executor:
        call = executor.submit(look_up)
        wait_until(lambda: len(gate.waiting()) == 4)
        for by in (2000, 4000):
            shifted(other, by).store_in(cache, append=True)
        shifted(other, 5000).store_in(cache, append=True, on_duplicate="first")
        gate.open()
        assert call.result() == (2000, None, ENTRIES, {n: n for n in range(1990, 2000)})
    assert job.result() == dict([first, *items]) == ENTRIES
    assert cache == ENTRIES | dict.fromkeys(range(2000, 7000), -1)


def test_a_reader_outlasts_only_so_many_appends(new_cache):
    cache, one = new_cache(ENTRIES), new_cache({0: 0})
    lasting, failing = iter(cache), iter(cache)
    first = next(lasting), next(failing)
    for number in range(APPENDS_KEPT):
        shifted(one, 2000 + number).store_in(cache, append=True)
    assert sorted([first[0], *lasting]) == list(ENTRIES)
    shifted(one, -1).store_in(cache, append=True)
    with pytest.raises(CacheChangedError, match=f"more than {APPENDS_KEPT} times"):
        list(failing)


def test_accepting_a_loss_does_not_shrink_a_read_that_began_before(make_cluster):
    cluster = make_cluster(cache={"owners": 1})
    a, b = cluster.form("AB")
    cache = cluster.connect(a.name).get_cache()
    cache.put_all(ENTRIES)
    keys = iter(cache)
    next(keys)
    b.kill()
    cluster.wait(1)
    cluster.run("accept-loss")
    with pytest.raises(CacheChangedError, match="losses were accepted"):
        list(keys)
