"""Nodes whose state and spills share a small disk."""

import contextlib
import os
import subprocess

import pytest

from gridnode.mapreduce import JobError, MapReduceTask
from gridnode.node import DiskFullError
from gridnode.node.cli.operate import status_of
from harness.waiting import wait_until

ENTRIES = {number: number for number in range(200)}


@pytest.fixture
def cramped(make_cluster, without):
    cluster = make_cluster(jobs={"workerMemory": "16MB"})
    command = ["mount", "-t", "tmpfs", "-o", "size=60m", "none", cluster.home()]
    if subprocess.run(command, capture_output=True).returncode:
        without("needs root, to mount a small disk")
    try:
        yield cluster
    finally:
        subprocess.run(["umount", "--lazy", cluster.home()], check=True)


def fill_up(cluster):
    path = cluster.home() / "ballast"
    with path.open("ab", buffering=0) as file, contextlib.suppress(OSError):
        for _ in range(1000):
            file.write(bytes(1 << 20))
    assert os.statvfs(path).f_bavail == 0
    return path


# A script, as a caller's own modules would need room on the nodes.
TOTAL = """
    from gridnode.mapreduce import MapReduceTask, Sum
    from gridnode.node import CacheManager
    task = MapReduceTask(CacheManager.connect().get_cache())
    print(task.mapped_with(lambda k, v: [(0, v)]).reduced_with(Sum()).execute()[0])
"""


def test_a_job_that_fills_the_disk_fails_alone(cramped):
    cramped.form("ABC")
    manager = cramped.connect()
    cache, out = manager.get_cache(), manager.get_cache("out")
    cache.put_all(ENTRIES)
    task = MapReduceTask(cache).mapped_with(lambda key, value: [(key, os.urandom(1 << 20))])
    with pytest.raises(JobError, match=r"cannot spill .*No space left"):
        task.reduced_with(lambda key, values: next(values)).store_in(out)
    cramped.wait(3)
    assert (cache, out) == (ENTRIES, {})


def test_a_cluster_works_and_fails_over_on_a_full_disk(cramped):
    a, b, _ = cramped.form("ABC")
    manager = cramped.connect(b.name)
    manager.get_cache().put_all(ENTRIES)
    fill_up(cramped)
    for worker in b.workers():
        worker.kill()
    a.kill()
    manager.get_cache("new")["k"] = 1
    assert int(cramped.script(TOTAL).stdout) == sum(ENTRIES)
    fill_up(cramped)
    cramped.wait(2)
    assert "No space left" in cramped.fails("--name", "D")


def test_views_that_outgrow_their_room_are_refused_until_there_is_more(cramped):
    a, b, _ = cramped.form("ABC")
    manager = cramped.connect(b.name)
    manager.get_cache().put_all(ENTRIES)
    ballast = fill_up(cramped)
    with pytest.raises(DiskFullError, match="state folder of"):
        for number in range(1000):
            manager.get_cache(f"{number}".ljust(255, "x"))
    assert "no room in the state folder" in str(status_of(manager).problems)
    a.kill()  # which frees the room of its record
    assert manager.get_cache() == ENTRIES
    ballast.unlink()
    wait_until(lambda: status_of(manager).safe)
    assert len(manager.get_cache("new")) == 0
