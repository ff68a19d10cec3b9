"""Real nodes and their disks: more data than memory, no room left, and the order of syncs."""

import contextlib
import os
import random
import re
import shutil
import subprocess
import tarfile
import zlib
from pathlib import Path

import psutil
import pytest

from gridnode.mapreduce import MapReduceTask, Sum
from gridnode.node import DiskFullError, OutcomeUnknownError
from gridnode.node.cli.operate import status_of
from harness.damage import size_of
from harness.format_1 import contents
from harness.memory import peak_bytes
from harness.waiting import wait_until


def test_data_outgrows_memory_and_its_room_on_disk_comes_back(make_cluster):
    cluster = make_cluster(persistent=True, container={"memory": {"maxSize": "24MB"}})
    (node,) = cluster.form("A")
    cache, process = cluster.connect().get_cache(), psutil.Process(node.pid)
    idle_bytes = process.memory_info().rss
    kinds = {
        "small": (1000, 80_000, None),
        "large": (400_000, 200, None),
        "timed": (4000, 20_000, 3600),
    }

    def value(key):
        return random.Random(key[1]).randbytes(kinds[key[0]][0])

    def check(keys):
        task = MapReduceTask(cache).mapped_with(lambda k, v: [(0, zlib.crc32(v, k[1]))])
        assert task.reduced_with(Sum()).execute() == {
            0: sum(zlib.crc32(value(k), k[1]) for k in keys)
        }
        assert all(cache[key] == value(key) for key in keys[::500])

    keys = [(kind, n) for kind, (_, count, _) in kinds.items() for n in range(count)]
    for kind, (_, _, lifespan) in kinds.items():
        cache.put_all(((key, value(key)) for key in keys if key[0] == kind), lifespan)
    check(keys)
    assert peak_bytes(process) - idle_bytes < 120e6  # half of the data
    (node,) = cluster.restart_all()
    assert peak_bytes(psutil.Process(node.pid)) - idle_bytes < 80e6
    for key in keys[80_000:80_200]:
        del cache[key]
    check(keys[:80_000] + keys[80_200:])
    wait_until(lambda: size_of(cluster.data_folder("A")) < 215e6)
    cache.clear()
    wait_until(lambda: size_of(cluster.data_folder("A")) < 6e6)


@pytest.fixture
def cramped(make_cluster, without, request):
    cluster = make_cluster(persistent=True, **getattr(request, "param", {}))
    disk = cluster.home() / "gridnode"
    disk.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160m", "none", disk]).returncode:
        without("needs root, to mount a small disk")
    yield cluster
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill_disk(cluster):
    ballast = cluster.home() / "gridnode" / "ballast"
    with ballast.open("ab", 0) as file, contextlib.suppress(OSError):
        for _ in range(1000):
            file.write(bytes(1 << 20))


def test_a_full_disk_refuses_writes_and_serves_reads_and_removals(cramped):
    cramped.form("AB")
    cache, stored = cramped.connect().get_cache(), {}
    with pytest.raises(DiskFullError, match="no room on the disk of"):
        for key in range(2000):
            cache[key] = value = os.urandom(200_000)
            stored[key] = value
    assert len(stored) > 100
    fill_disk(cramped)
    assert cache == stored
    for key in list(stored)[20:]:
        assert cache.pop(key) == stored.pop(key)

    def is_taken():
        with contextlib.suppress(DiskFullError):
            cache["new"] = stored["new"] = 1
            return True

    wait_until(is_taken)
    cramped.restart_all()
    assert cache == stored


def test_removals_go_on_while_another_program_takes_all_room_that_comes_free(cramped):
    cramped.form("AB")
    manager = cramped.connect()
    cache = manager.get_cache()
    cache.put_all({key: str(key) for key in range(8)})
    fill_disk(cramped)
    wait_until(lambda: "no room on the disk of: A, B" in status_of(manager).problems)
    for key in range(4):
        fill_disk(cramped)
        assert cache.pop(key) == str(key)
    assert cache == {key: str(key) for key in range(4, 8)}


@pytest.mark.parametrize("cramped", [{"transport": {"remoteTimeout": "1s"}}], indirect=True)
def test_with_no_reserve_left_a_removal_fails_once_and_names_the_disk(cramped):
    cramped.form("AB")
    manager = cramped.connect()
    cache = manager.get_cache()
    cache.put_all({key: str(key) for key in range(2000)})
    fill_disk(cramped)
    for name in "AB":
        (cramped.data_folder(name) / "reserve").unlink()
        fill_disk(cramped)
    wait_until(lambda: "no room on the disk of: A, B" in status_of(manager).problems)
    cache.gateway._find_majority = lambda _: pytest.fail("no other node can do better")
    with pytest.raises(OutcomeUnknownError, match="no room on the disk of A, B"):
        for key in range(2000):
            del cache[key]
    (cramped.home() / "gridnode" / "ballast").unlink()
    wait_until(lambda: status_of(manager).safe)
    assert cache == {each: str(each) for each in range(key + 1, 2000)}


@pytest.mark.parametrize("stop", ["kill_all", "shut_down"])
def test_a_node_starts_on_a_disk_that_others_have_filled(cramped, stop):
    cramped.form("A")
    cache, stored = cramped.connect().get_cache(), {key: str(key) for key in range(999)}
    cache.put_all(stored)
    getattr(cramped, stop)()
    fill_disk(cramped)
    cramped.start("A")
    cache = cramped.connect().get_cache()
    assert cache == stored and cache.pop(0) == "0"
    assert not cramped.data_folder(".set-aside").exists()


def test_each_owner_syncs_a_write_before_it_acknowledges_it(make_cluster, without, tmp_path):
    if not shutil.which("strace"):
        without("needs strace")
    cluster = make_cluster(persistent=True)
    nodes = cluster.form("AB")
    cache, values = cluster.connect().get_cache(), [f"marked-{n:03}" for n in range(20)]
    cache["first"] = 0
    calls = "trace=pwrite64,fsync,fdatasync,write,writev,sendto,sendmsg"
    command = ["strace", "-f", "-y", "-s", "5000", "-e", calls, "-o", tmp_path / "calls"]
    tracer = cluster.spawn([*command, *(f"-p{node.pid}" for node in nodes)], stderr=subprocess.PIPE)
    for _ in nodes:
        assert "attached" in tracer.stderr.readline()
    for value in values:
        cache[value] = value
    tracer.terminate()
    tracer.wait()

    logged, synced, pending, answers = {}, {}, {}, 0  # by node: the latest value; by thread: a node
    for line in (tmp_path / "calls").read_text().splitlines():
        thread, log = line.split()[0], re.search(r"/([AB])/log.sqlite-wal>", line)
        if log and "pwrite64" in line and (found := re.findall(r"marked-\d+", line)):
            logged[log[1]] = max(logged.get(log[1], ""), *found)
        elif log and "sync(" in line:
            pending[thread] = log[1], logged.get(log[1])
        if thread in pending and "sync" in line and line.endswith("= 0"):
            synced |= [pending.pop(thread)]
        if "Results" in line:
            assert synced == dict.fromkeys("AB", values[answers])
            answers += 1
    assert answers >= len(values) - 1


def test_a_folder_of_format_1_opens_whole(make_cluster):
    cluster = make_cluster(persistent=True, cache={"segments": 8}, transport={"cluster": "kept"})
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(cluster.data_folder(), filter="data")
    cluster.form("AB")
    manager = cluster.connect()
    found = {name: dict(manager.get_cache(name).items()) for name in manager.cache_names}
    assert found == contents()
    assert not cluster.data_folder(".set-aside").exists()
