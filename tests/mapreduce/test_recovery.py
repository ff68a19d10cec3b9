"""Jobs through failures, stragglers and cancellation. Files are the gates that order events."""

import concurrent.futures
import json
import os
import random
import signal
import subprocess
import sys

import pytest

from gridnode.mapreduce import (
    JobCancelledError,
    JobTimeoutError,
    MapReduceTask,
    Sum,
    current_task,
)
from harness.gate import Gate
from harness.waiting import is_gone, wait_until


def thousand(cluster, master):
    cache = cluster.connect(master).get_cache()
    cache.put_all({number: number for number in range(1, 1001)})
    return cache


def gated_sum(cache, gate, phase="map", distribute=None):
    def mapper(key, value):
        if phase == "map":
            gate.pass_through()
        yield key % 50, value

    def reducer(key, values):
        gate.pass_through()
        return sum(values)

    return MapReduceTask(cache, distribute).mapped_with(mapper).reduced_with(reducer)


@pytest.mark.parametrize("phase", ["map", "reduce"])
def test_nodes_join_leave_and_die_in_mid_job(cluster, tmp_path, phase):
    cluster.form("ABCD")
    cache, nodes = thousand(cluster, "A"), cluster.nodes
    changes = {
        "join": (lambda: cluster.start("E"), 5),
        "leave": (nodes["B"].stop, 4),
        "death": (nodes["C"].kill, 3),
        "death of the master": (nodes["A"].kill, 2),
    }
    members = 4
    for name, (change, after) in changes.items():
        gate = Gate(tmp_path / name)
        future = gated_sum(cache, gate, phase, distribute=True).execute_async()
        wait_until(lambda: len(gate.waiting()) >= members)  # noqa: B023
        change()
        members = len(cluster.wait(after)["members"])
        gate.open()
        assert future.result() == {r: sum(range(r, 1001, 50)) for r in range(50)}, name


def test_a_master_that_leaves_passes_its_job_on(cluster, gate):
    cluster.form("AB")
    future = gated_sum(thousand(cluster, "A"), gate).execute_async()
    wait_until(lambda: len(gate.waiting()) == 2)
    assert cluster.nodes["A"].stop() == 0
    gate.open()
    assert sum(future.result().values()) == 500500


def test_processes_that_a_mapper_started_die_with_the_node(cluster, gate):
    (node,) = cluster.form("A")
    task = gated_sum(thousand(cluster, "A"), gate)
    future = task.mapped_with(lambda k, v, c: subprocess.run(["sleep", "100"])).execute_async()
    (child,) = wait_until(lambda: node.workers()[0].children())
    node.kill()
    wait_until(lambda: is_gone(child.pid))
    future.cancel()


def test_all_reducers_see_the_same_attempt(cluster, gate, tmp_path):
    cluster.form("ABCD")

    def reducer(key, values):
        if current_task().node_name in "CD":
            gate.pass_through()
        return list(values)

    task = MapReduceTask(thousand(cluster, "A"), True).backup_tasks(False)
    task.mapped_with(lambda key, value: [(random.randrange(200), value)]).reduced_with(reducer)
    future = task.execute_async()
    wait_until(lambda: len(gate.waiting()) == 2)
    wait_until(lambda: json.loads(cluster.run("jobs", "--json").stdout)[0]["done"] == 2)
    cluster.nodes["D"].kill()
    gate.open()
    assert sorted(n for values in future.result().values() for n in values) == list(range(1, 1001))


def test_only_the_missing_work_is_redone(cluster, gate, tmp_path):
    cluster.form("ABC")

    def mapper(key, value):
        if current_task().node_name == "C":
            gate.pass_through()
        (tmp_path / f"{key}.mapped").touch(exist_ok=False)
        yield "sum", value

    task = MapReduceTask(thousand(cluster, "A")).mapped_with(mapper).reduced_with(Sum())
    future = task.backup_tasks(False).execute_async()
    wait_until(gate.waiting)
    cluster.nodes["C"].kill()
    assert future.result() == {"sum": 500500}


@pytest.mark.parametrize("phase", ["map", "reduce"])
def test_a_straggler_is_overtaken_and_stopped(new_cache, gate, phase):
    def stall(stage):
        if stage == phase and current_task().node_name == "C":
            gate.pass_through()

    task = MapReduceTask(new_cache({n: n for n in range(300)}), True)
    task.mapped_with(lambda key, value: stall("map") or [(key, value)])
    task.reduced_with(lambda key, values: stall("reduce") or sum(values))
    assert task.execute() == {n: n for n in range(300)}
    assert task.counters["gridnode.backup_tasks"] > 0
    assert task.counters["gridnode.map_input_records"] == 300
    wait_until(lambda: gate.waiting() and all(map(is_gone, gate.waiting())))


@pytest.mark.parametrize("how", ["timeout", "future", "command"])
def test_stopping_a_job_stops_its_work_on_every_node(trio, new_cache, gate, how):
    cache = new_cache({n: n for n in range(300)})
    future = gated_sum(cache, gate).timeout(3 if how == "timeout" else None).execute_async()
    wait_until(lambda: len(gate.waiting()) == 3 or future.done())
    if how == "future":
        assert future.cancel() and future.cancelled()
    elif how == "command":
        (job,) = json.loads(trio.run("jobs", "--json").stdout)
        trio.run("cancel", job["id"], "--node", "B")
    errors = {"timeout": JobTimeoutError, "command": JobCancelledError}
    with pytest.raises(errors.get(how, concurrent.futures.CancelledError)):
        future.result()
    wait_until(lambda: all(map(is_gone, gate.waiting())))
    assert json.loads(trio.run("jobs", "--json").stdout) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_or_a_dead_caller_stops_the_work_and_keeps_the_data(make_cluster, number):
    cluster = make_cluster(cache={"owners": 1})
    cluster.form("A")
    script = """
        import os, pathlib, time
        from gridnode.node import CacheManager
        from gridnode.mapreduce import MapReduceTask, Sum
        def mapper(key, value):
            pathlib.Path(f"{os.getpid()}.busy").touch()
            time.sleep(600)
        with CacheManager("infinispan.yaml") as manager:
            manager.get_cache().put_all({n: n for n in range(100)})
            MapReduceTask(manager.get_cache()).mapped_with(mapper).reduced_with(Sum()).execute()
    """
    process = cluster.spawn([sys.executable, cluster.write("s.py", script)], stderr=subprocess.PIPE)
    wait_until(lambda: list(cluster.folder.glob("*.busy")))
    os.killpg(process.pid, number)
    assert ("KeyboardInterrupt" in process.communicate(timeout=30)[1]) == (number == signal.SIGINT)
    wait_until(lambda: all(is_gone(int(path.stem)) for path in cluster.folder.glob("*.busy")))
    assert dict(cluster.connect().get_cache().items()) == {n: n for n in range(100)}


def test_a_tiny_job_does_not_wait_for_a_long_one(new_cache, gate):
    cache = new_cache({n: n for n in range(300)})
    others = [gated_sum(cache, gate).on_keys([1]).execute_async() for _ in range(6)]
    long = gated_sum(cache, gate).execute_async()
    wait_until(lambda: len(gate.waiting()) == 6 + 3)
    tiny = MapReduceTask(cache).mapped_with(lambda k, v: [("n", 1)]).reduced_with(Sum())
    assert tiny.execute() == {"n": 300} and not long.done()
    gate.open()
    assert sum(long.result().values()) == sum(range(300))
    assert [future.result() for future in others] == [{1: 1}] * 6


def test_store_in_survives_a_death_and_a_failed_job_leaves_nothing(cluster, gate):
    cluster.form("ABC")
    cache, manager = thousand(cluster, "A"), cluster.connect("A")
    target = manager.get_cache("out")
    failing = gated_sum(cache, gate).mapped_with(lambda k, v: [(k, v)])
    with pytest.raises(Exception, match="ZeroDivisionError"):
        failing.reduced_with(lambda key, values: 1 / (key - 900)).store_in(target)
    assert len(target) == 0
    with concurrent.futures.ThreadPoolExecutor() as threads:
        storing = threads.submit(gated_sum(cache, gate, "reduce").store_in, target)
        wait_until(lambda: len(gate.waiting()) == 3)
        cluster.nodes["C"].kill()
        gate.open()
        storing.result()
    assert dict(target.items()) == {r: sum(range(r, 1001, 50)) for r in range(50)}
    wait_until(
        lambda: not any(info.is_staging for info in manager.gateway.describe().caches.values())
    )
