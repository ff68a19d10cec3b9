"""`fork` in a mapper and in the caller, at any moment."""

import json
import os
import signal
import subprocess
import sys

import pytest

from harness.waiting import is_gone, wait_until

PRELUDE = """
        import multiprocessing, os, pathlib, signal, sys, threading, time
        from gridnode.mapreduce import *
        from gridnode.node import CacheManager
        fork = multiprocessing.get_context("fork")
        cache = CacheManager.connect().get_cache("c-" + os.urandom(4).hex())
        cache.put_all(dict.fromkeys(range(40), 1))
        def total(mapper, cache=cache):
            return MapReduceTask(cache).mapped_with(mapper).reduced_with(Sum())
"""


def test_a_pool_in_a_mapper_looks_keys_up(trio, manager):
    script = """
        def look_up(key):
            return current_task().cache[key]
        def mapper(key, value):
            busy = threading.Thread(target=lambda: [look_up(0) for _ in range(200)])
            busy.start()
            with fork.Pool(4) as pool:
                yield "sum", sum(pool.map(look_up, range(40), 1))
            busy.join()
        local = LocalRunner().get_cache()
        local.update(cache)
        print(*(total(mapper, each).on_keys(range(6)).execute() for each in (cache, local)))
    """
    assert trio.script(PRELUDE + script).stdout == "{'sum': 240} {'sum': 240}\n"


@pytest.mark.parametrize("runner", ["grid", "local"])
def test_a_pool_in_a_job_file_runs_its_functions(trio, runner):
    job = """
        import multiprocessing
        def square(n):
            return n * n
        def mapper(key, line):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                yield line, pool.apply(square, [int(line)])
    """
    files = trio.write("pooled.py", job), "--input", trio.write("three.txt", "3\n")
    assert trio.run("submit", *map(str, files), "--runner", runner).stdout == "3\t9\n"


def test_what_a_mappers_child_emits_or_counts_is_refused_and_its_exit_is_its_own(trio, manager):
    script = """
        def mapper(key, value, collector):
            counter = current_task().counter("n")
            for lost in (lambda: collector.emit("lost", 1), counter.increment, lambda: sys.exit(3)):
                if not (child := os.fork()):
                    try:
                        lost()
                    except JobError:
                        os._exit(7)
                    os._exit(0)
                collector.emit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 1)
        local = LocalRunner().get_cache()
        local.update(cache)
        for each in (cache, local):
            print(sorted(total(mapper, each).on_keys([0]).execute().items()))
    """
    assert trio.script(PRELUDE + script).stdout == "[(3, 1), (7, 2)]\n" * 2


def test_children_work_whenever_they_are_forked(trio, manager):
    script = """
        executor, done = DistributedExecutor(cache), threading.Event()
        def everything():
            assert executor.submit(abs, -1).result() == 1
            assert total(lambda key, value: [(0, value)]).execute() == {0: 40}
            assert CacheManager.connect().get_cache(cache.name)[0] == len(cache) - 39 == 1
        def keep_busy():
            while not done.is_set():
                everything()
        everything()
        errors, statuses = [], set()
        threading.excepthook = errors.append
        busy = [threading.Thread(target=keep_busy) for _ in range(2)]
        for thread in busy:
            thread.start()
        for _ in range(25):
            (child := fork.Process(target=lambda: signal.alarm(30) or everything())).start()
            child.join()
            statuses.add(child.exitcode)
        done.set()
        for thread in busy:
            thread.join()
        print(statuses, errors)
    """
    assert trio.script(PRELUDE + script).stdout == "{0} []\n"


def test_a_child_neither_awaits_its_parents_job_nor_keeps_it_running(trio, manager, tmp_path):
    script = f"""
        def mapper(key, value, collector):
            pathlib.Path({str(tmp_path)!r}, str(os.getpid())).touch()
            time.sleep(600)
        future = total(mapper).on_keys([0]).execute_async()
        while not os.listdir({str(tmp_path)!r}):
            time.sleep(0.01)
        if not os.fork():
            print(os.getpid(), future.exception(), flush=True)
        time.sleep(600)
    """
    command = [sys.executable, trio.write("parent.py", PRELUDE + script)]
    parent = trio.spawn(command, stdout=subprocess.PIPE)
    child, complaint = parent.stdout.readline().split(" ", 1)
    try:
        assert "belongs to the process that forked" in complaint
        parent.kill()
        wait_until(lambda: all(is_gone(int(pid)) for pid in os.listdir(tmp_path)))
        assert json.loads(trio.run("jobs", "--json").stdout) == []
    finally:
        os.kill(int(child), signal.SIGKILL)


def test_a_child_that_exits_leaves_its_parents_private_cluster_alone(cluster):
    script = """
        import os, sys
        from gridnode.node import CacheManager
        with CacheManager(workers=1) as manager:
            cache = manager.get_cache()
            if not (child := os.fork()):
                cache["child"] = 1
                sys.exit()
            print(os.waitpid(child, 0)[1], dict(cache.items()))
    """
    assert cluster.script(script).stdout == "0 {'child': 1}\n"
