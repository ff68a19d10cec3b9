"""Default limits in a container, and on a host that several nodes share."""

import os
import re
import sys
import urllib.request
from urllib.parse import urljoin

import psutil
import pytest

from gridnode.mapreduce import DistributedExecutor, MapReduceTask
from gridnode.node import MemoryFullError
from gridnode.node.config import resources
from gridnode.node.config.resources import NODE_BYTES, WORKER_BYTES, Resources, usable_resources
from harness.memory import peak_bytes
from harness.waiting import wait_until

MIB = 1 << 20
HALF_GIB = 512 * MIB
V2 = [("/", "", "cgroup2")]
SMALL = {"cpu.max": "100000 100000", "memory.max": HALF_GIB}
V1_SMALL = {
    "cpu,cpuacct/cpu.cfs_quota_us": 50000,
    "cpu,cpuacct/cpu.cfs_period_us": 50000,
    "memory/memory.limit_in_bytes": HALF_GIB,
}


def v1(root):
    return [(root, "cpu,cpuacct", "cgroup"), (root, "memory", "cgroup"), ("/", "new", "cgroup2")]


def made_up(folder, own, mounts, files):
    """A folder in place of /proc/self."""
    top = folder / "c group"
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"{content}\n")
    lines = [
        f"30 2 0:26 {root} {top / at} rw shared:4 - {kind} cgroup rw\n".replace("c g", r"c\040g")
        for root, at, kind in mounts
    ]
    (folder / "mountinfo").write_text("2 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + "".join(lines))
    (folder / "cgroup").write_text(own + "\n")
    return folder


@pytest.fixture
def seen(tmp_path, monkeypatch):
    """On a host of 64 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources, "PROC", tmp_path)
    return lambda *cgroups: made_up(tmp_path, *cgroups) and usable_resources()


CONTAINERS = {
    "v2": ("0::/", V2, SMALL),
    "v2, from above": (
        "0::/a/b/c",
        V2,
        {
            "a/cpu.max": "50000 100000",
            "a/memory.max": 2 * HALF_GIB,
            "a/b/memory.max": HALF_GIB,
            "a/b/c/cpu.max": "400000 100000",
            "a/b/c/memory.max": "max",
            "a/other/memory.max": MIB,
        },
    ),
    "v2, throttled": ("0::/", V2, SMALL | {"memory.max": "max", "memory.high": HALF_GIB}),
    "v1": ("4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n0::/", v1("/docker/x"), V1_SMALL),
    "v1, from above": (
        "4:memory:/a/b\n3:cpuset:/\n2:cpu,cpuacct:/c",
        v1("/"),
        V1_SMALL
        | {
            "cpu,cpuacct/c/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/c/cpu.cfs_period_us": 100000,
            "memory/a/b/memory.limit_in_bytes": 2**63 - 4096,
        },
    ),
    "v1, from out of sight": (
        "4:memory:/\n2:cpu,cpuacct:/",
        v1("/"),
        V1_SMALL
        | {
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/memory.stat": f"rss 0\nhierarchical_memory_limit {HALF_GIB}",
        },
    ),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_the_tightest_limits_of_the_cgroups_count(seen, kind):
    assert seen(*CONTAINERS[kind]) == (1, HALF_GIB)


def test_without_limits_of_its_own_a_process_has_the_host(seen):
    host = 64, psutil.virtual_memory().total
    assert usable_resources() == host
    assert seen("0::/", V2, {"cpu.max": "max 100000", "memory.max": "max"}) == host
    assert seen("0::/", V2, {"cpu.max": "1 0", "memory.max": "what?"}) == host
    assert seen("0::/../other", V2, SMALL) == host
    assert seen("0::/other", [("/docker/x", "", "cgroup2")], SMALL) == host


def test_workers_go_by_cores_and_by_memory(seen):
    assert seen("0::/", V2, {"cpu.max": "250000 100000"}).cores == 3
    assert seen("0::/", V2, {"cpu.max": "max 100000", "memory.max": HALF_GIB}).workers == 2
    assert Resources(4, 100 * MIB).workers == 1


@pytest.mark.parametrize("memory_mib", [1024, 8192, 1 << 20])
@pytest.mark.parametrize("cores", [1, 2, 64])
@pytest.mark.parametrize("nodes", [1, 3])
def test_the_default_limits_fit_the_host(memory_mib, cores, nodes):
    host = Resources(cores, memory_mib * MIB)
    entries, budget = host.limits([host.workers] * nodes)
    each = NODE_BYTES + entries + budget + host.workers * (WORKER_BYTES + budget)
    fits_at_all = nodes * (NODE_BYTES + host.workers * WORKER_BYTES) < host.memory_bytes
    assert (nodes * each <= host.memory_bytes or not fits_at_all) and min(entries, budget) > MIB


@pytest.fixture
def contained(make_cluster, tmp_path):
    """Makes clusters whose processes, and their children, see 1 CPU and so much memory."""

    def make(memory_bytes, **settings):
        made_up(tmp_path, "0::/", V2, SMALL | {"memory.max": memory_bytes})
        cluster = make_cluster(**settings)
        del cluster.settings["mapReduce"]["workers"]
        cluster.write_config("infinispan.yaml")
        return cluster

    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import pathlib, gridnode.node.config.resources as resources\n"
        f"resources.PROC = pathlib.Path({str(tmp_path)!r})\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
        yield make


def entry_limit(cluster, name="A"):
    console = next(m["console"] for m in cluster.status()["members"] if m["name"] == name)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urljoin(console, "/metrics")) as page:
        return int(
            float(re.search(r"(?m)^\w+memory_limit_bytes\S* (\S+)", page.read().decode())[1])
        )


def own_budget():
    frame = sys._getframe()
    while "watchdog" not in frame.f_locals:
        frame = frame.f_back
    return 2 * frame.f_locals["watchdog"].buffer_bytes


def worker_budget(cache):
    with DistributedExecutor(cache) as executor:
        return max(call.result() for call in executor.submit_everywhere(own_budget).values())


def shuffle(cache, megabytes):
    """Returns the bytes that nodes put on disk. The cache has one entry."""
    task = MapReduceTask(cache).reduced_with(lambda key, values: sum(map(len, values)))
    task.mapped_with(lambda k, v: ((n, os.urandom(100_000)) for n in range(10 * megabytes)))
    task.partitions(64)  # so that no reducer spills
    assert sum(task.execute().values()) == megabytes * 10**6
    return task.counters.get("gridnode.spilled_bytes", 0)


def fill(cache):
    """Returns how many entries went in."""
    with pytest.raises(MemoryFullError):
        for number in range(1000):
            cache[number] = bytes(MIB)
    return number


def test_a_node_in_a_small_container_stays_within_it(contained):
    cluster = contained(HALF_GIB)
    (node,) = cluster.form("A")
    assert cluster.status()["members"][0]["workers"] == 1
    manager = cluster.connect()
    (seed := manager.get_cache("seed"))[0] = 0
    assert fill(manager.get_cache()) > 128
    assert shuffle(seed, 300) > 0
    assert sum(map(peak_bytes, [node, *node.workers()])) < HALF_GIB
    with DistributedExecutor(seed) as executor:
        assert executor.submit(os.getenv, "OMP_NUM_THREADS").result() == "1"


def test_the_commands_go_by_the_container(contained):
    cluster = contained(HALF_GIB)
    assert "1 of the cores, and 512 MiB" in cluster.run("doctor", check=False).stdout
    private = cluster.script("""
        from gridnode.node import CacheManager
        with CacheManager() as manager:
            print(*manager.gateway.member_workers().values())
    """)
    assert private.stdout == "1\n"
    parent = cluster.spawn([*cluster.node_command, "cluster", "--nodes", 2])
    assert [member["workers"] for member in cluster.wait(2)["members"]] == [1, 1]
    wait_until(lambda: entry_limit(cluster) == Resources(1, HALF_GIB).limits([1, 1]).entries_bytes)
    parent.terminate()
    parent.wait(60)


def test_shares_follow_the_members_of_a_host_and_a_shrunken_one_loses_nothing(contained, tmp_path):
    host = Resources(1, 640 * MIB)
    alone, of_three = host.limits([1]), host.limits([1, 1, 1])
    cluster = contained(host.memory_bytes)
    cluster.form("A")
    manager = cluster.connect("A")
    cache, held = manager.get_cache(), dict.fromkeys(range(60), bytes(MIB))
    cache.put_all(held)
    (seed := manager.get_cache("seed"))[0] = 0
    assert (entry_limit(cluster), worker_budget(cache)) == alone and not shuffle(seed, 40)
    for name in "BC":  # which only the view shows
        (tmp_path / name).mkdir()
        cluster.start(name, env={"TMPDIR": str(tmp_path / name)})
    # Not until it is safe: two copies of each entry no longer fit.
    wait_until(lambda: len(cluster.status()["members"]) == 3)
    wait_until(lambda: {entry_limit(cluster, name) for name in "ABC"} == {of_three.entries_bytes})
    assert worker_budget(cache) == of_three.worker_bytes and shuffle(seed, 40)
    with pytest.raises(MemoryFullError):
        cache["more"] = bytes(of_three.entries_bytes)
    assert dict(cache.items()) == held
    assert [cluster.nodes[name].stop() for name in "BC"] == [0, 0]
    wait_until(lambda: entry_limit(cluster) == alone.entries_bytes)
    cache["more"] = 1
    assert len(cache) == 61 and worker_budget(cache) == alone.worker_bytes and not shuffle(seed, 40)


def test_nodes_of_other_clusters_count_and_explicit_settings_stay(contained):
    host = Resources(1, 2 * HALF_GIB)
    ours = contained(host.memory_bytes)
    settings = {"container": {"memory": {"maxSize": "900MB"}}, "jobs": {"workerMemory": "800MB"}}
    theirs = contained(host.memory_bytes, **settings)
    ours.form("A")
    other = theirs.start("A", "--workers", 2, env={"TMPDIR": str(ours.home())})
    theirs.wait(1)
    wait_until(lambda: entry_limit(ours) == host.limits([1, 2]).entries_bytes)
    assert entry_limit(theirs) == 900 * 10**6
    assert worker_budget(theirs.connect().get_cache()) == 800 * 10**6
    other.kill()
    wait_until(lambda: entry_limit(ours) == host.limits([1]).entries_bytes)


def test_members_on_other_hosts_take_no_share(contained, lan):
    cluster = contained(HALF_GIB)
    for node in cluster.form("AB", lan.add(2)):
        assert re.findall(r"nodes on this host: (\d+)", node.log) == ["1"]
