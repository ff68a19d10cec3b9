"""Nodes that start, join and leave in good order."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gridnode.mapreduce import MapReduceTask, Sum
from gridnode.node import CacheManager, NoClusterError, RefusedError
from harness.cluster import GRIDNODE
from harness.waiting import is_gone, wait_until

ENTRIES = {number: f"value {number}" for number in range(2000)}


def contents(cluster, node=None):
    with cluster.connect(node) as manager:
        return dict(manager.get_cache().items())


def test_a_joiner_gets_its_share_and_the_next_in_line_takes_over(make_cluster):
    cluster = make_cluster(cache={"owners": 1})
    (a,) = cluster.form("A")
    cluster.connect().get_cache().put_all(ENTRIES)
    for count, name in enumerate("BC", 2):
        cluster.start(name)
        status = cluster.wait(count)
    assert status["coordinator"] == "A" and status["members"][0]["pid"] == a.pid
    assert sorted(member["primary_segments"] for member in status["members"]) == [85, 85, 86]
    assert sum(member["entries"] for member in status["members"]) == len(ENTRIES)
    assert "address 127.0.0.1:" in a.log and "A, B, C (coordinator A)" in a.log
    a.signal(signal.SIGINT)
    assert a.process.wait() == 0
    assert cluster.wait(2)["coordinator"] == "B"
    assert cluster.nodes["B"].stop() == 0
    assert contents(cluster) == ENTRIES
    assert cluster.nodes["C"].stop() == 0
    assert "discards 2,000 entries of 'default'" in cluster.nodes["C"].log


@pytest.mark.parametrize("ending", ["pass", "manager.stop()", "os.kill(os.getpid(), 9)"])
def test_a_script_joins_works_and_ends_and_the_others_keep_everything(make_cluster, ending):
    cluster = make_cluster(cache={"owners": 1})
    cluster.form("A")
    script = f"""
        import os
        from gridnode.node import CacheManager
        from gridnode.mapreduce import MapReduceTask, Sum
        manager = CacheManager("infinispan.yaml")
        cache = manager.get_cache()
        cache.put_all({{n: f"value {{n}}" for n in range(2000)}})
        task = MapReduceTask(cache).mapped_with(lambda k, v: [("n", 1)]).reduced_with(Sum())
        print(len(manager.members), task.execute(), flush=True)
        {ending}
    """
    assert cluster.script(script, check=False).stdout == "2 {'n': 2000}\n"
    cluster.wait(1)
    assert contents(cluster) == ENTRIES


def test_five_start_together_and_each_writes_a_key(cluster):
    def join_and_write(number):
        manager = CacheManager(cluster.config)
        manager.get_cache()[number] = number
        return manager

    with ThreadPoolExecutor(5) as threads:
        managers = list(threads.map(join_and_write, range(5)))
        try:
            cluster.wait(5)
            assert contents(cluster) == {number: number for number in range(5)}
        finally:
            list(threads.map(CacheManager.stop, managers))


def test_the_coordinator_and_the_next_leave_at_once(make_cluster):
    cluster = make_cluster(cache={"owners": 1})
    nodes = cluster.form("ABCD")
    cluster.connect().get_cache().put_all(ENTRIES)
    for node in nodes[:2]:
        node.signal(signal.SIGTERM)
    assert [node.process.wait() for node in nodes[:2]] == [0, 0]
    assert contents(cluster) == ENTRIES


def test_a_rolling_restart_under_load_keeps_every_key(make_cluster):
    cluster = make_cluster(cache={"owners": 1})
    nodes = cluster.form("ABC")
    cache = cluster.connect().get_cache()
    cache.put_all(ENTRIES | {"n": 0})
    done = []

    def count_up():
        count = 0
        while not done:
            assert cache.replace("n", count, count + 1)
            count += 1
        return count

    with ThreadPoolExecutor() as threads:
        counting = threads.submit(count_up)
        try:
            for node in nodes:
                assert node.stop() == 0
                cluster.start(node.name).wait_for_log("view")
        finally:
            done.append(True)
    assert contents(cluster) == ENTRIES | {"n": counting.result()}


def test_other_cache_settings_and_a_taken_name_are_refused(cluster):
    cluster.form("A")
    with pytest.raises(RefusedError, match="'A' is taken"):
        CacheManager(cluster.config, name="A")
    cluster.settings["cacheContainer"]["caches"]["default"]["distributedCache"] = {"owners": 1}
    complaint = cluster.fails("--config", cluster.write_config("other.yaml"))
    assert "cache 'default': owners is 1 here but 2 in the cluster" in complaint


def test_no_cluster_and_no_such_node_are_said_plainly(trio, cluster):
    assert cluster.run("status", check=False).returncode == 3
    with pytest.raises(NoClusterError, match="there are: A, B, C"):
        trio.connect("Z")


def test_the_cluster_command_runs_separate_processes_until_ctrl_c(cluster):
    process = cluster.spawn([*GRIDNODE, "cluster", "--nodes", 3], stderr=subprocess.PIPE)
    pids = {member["pid"] for member in cluster.wait(3)["members"]}
    assert len(pids) == 3 and process.pid not in pids
    everyone = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    cluster.connect().get_cache().put_all(ENTRIES)
    os.killpg(process.pid, signal.SIGINT)
    assert "discards" in process.communicate()[1] and process.returncode == 0
    assert all(map(is_gone, everyone))


def test_private_clusters_do_not_mix():
    with CacheManager(workers=1) as first, CacheManager(workers=1) as second:
        first.get_cache()["k"] = 1
        assert len(first.members) == len(second.members) == 1
        assert dict(second.get_cache()) == {}


def test_a_killed_node_leaves_no_workers_and_the_next_start_no_files(cluster):
    (a,) = cluster.form("A")
    job = cluster.write(
        "job.py",
        """
        import pathlib, re
        def mapper(key, value, collector):
            pathlib.Path("mapping").touch()
            re.match("(a+)+b", "a" * 80)  # holds the GIL
        """,
    )
    cluster.connect().get_cache()["k"] = "v"
    cluster.spawn([*GRIDNODE, "submit", job, "--cache-file", job], stderr=subprocess.DEVNULL)
    wait_until((cluster.folder / "mapping").exists)
    workers = [worker.pid for worker in a.workers()]
    a.kill()
    wait_until(lambda: workers and all(map(is_gone, workers)))
    (b,) = cluster.form("B")
    b.stop()
    assert [path for path in cluster.home().rglob("*") if path.is_file()] == []


def test_a_replicated_cache_and_a_node_without_capacity(make_cluster):
    caches = {
        "default": {"distributedCache": {"capacityFactor": "${share:1}"}},
        "all": {"replicatedCache": {}},
    }
    cluster = make_cluster(container={"caches": caches})
    a, b, _ = cluster.form("ABC")
    cluster.start("Z", "-D", "share=0")
    manager = cluster.connect("Z")
    everywhere = manager.get_cache("all")
    everywhere.put_all(ENTRIES)
    assert [m["segments"] for m in cluster.wait(4)["members"] if m["name"] == "Z"] == [0]
    a.kill()
    b.kill()
    task = MapReduceTask(everywhere).mapped_with(lambda key, value: [("sum", key)])
    assert task.reduced_with(Sum()).execute() == {"sum": sum(ENTRIES)}


def test_importing_the_packages_stays_light():
    code = "import sys, gridnode.node, gridnode.mapreduce; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert {"yaml", "cryptography", "uvloop", "asyncio"}.isdisjoint(loaded.stdout.split())
