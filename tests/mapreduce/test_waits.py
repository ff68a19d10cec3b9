"""No job waits without a limit."""

import asyncio
import signal
import sys

import pytest

from gridnode.mapreduce import DistributedExecutor, GridError, JobError, MapReduceTask, Sum
from gridnode.mapreduce.agent.pool import Pool
from gridnode.mapreduce.agent.process import WorkerSetup
from gridnode.mapreduce.master.stalls import Stalls
from gridnode.node import CacheManager, NoQuorumError
from gridnode.node.cli.operate import status_of
from gridnode.node.codec import CODEC
from harness.cluster import BRISK
from harness.waiting import wait_until


def gated_sum(cache, gate):
    cache.put_all({number: number for number in range(1, 1001)})
    task = MapReduceTask(cache).mapped_with(lambda k, v: gate.pass_through() or [("sum", v)])
    return task.reduced_with(Sum())


@pytest.mark.parametrize("is_named", [True, False])
def test_a_master_that_one_member_cannot_reach_gives_its_job_up(make_cluster, lan, gate, is_named):
    cluster = make_cluster(jgroups=BRISK)
    *hosts, callers = lan.add(4)
    nodes = cluster.form("ABC", hosts)
    # Of two juniors that cannot reach each other, the last is excluded.
    manager = cluster.connect(nodes[2].name, callers)
    manager.gateway._takes_any_node = not is_named
    with callers.entered():
        future = gated_sum(manager.get_cache(), gate).execute_async()
        wait_until(lambda: len(gate.waiting()) == 3)
        lan.cut([nodes[2].host], [nodes[1].host])
        nodes[2].wait_for_log("have excluded this node")
        gate.open()
        if is_named:
            with pytest.raises(NoQuorumError, match="reach each other"):
                future.result(30)
        else:
            assert future.result(30) == {"sum": 500500}
            assert status_of(manager).node != nodes[2].name


def test_nothing_waits_for_a_frozen_node_that_cannot_be_excluded(make_cluster, gate):
    cluster = make_cluster(jgroups=BRISK)
    senior, junior = cluster.form("AB")
    cache = cluster.connect(junior.name).get_cache()
    job = gated_sum(cache, gate).execute_async()
    with DistributedExecutor(cache) as executor:
        call = executor.submit_to(senior.name, gate.pass_through)
        wait_until(lambda: len(gate.waiting()) == 3)
        senior.signal(signal.SIGSTOP)
        assert isinstance(call.exception(30), GridError)
        assert isinstance(job.exception(30), NoQuorumError)


def test_only_trouble_without_headway_ends_a_job():
    stalls = Stalls(limit_s=3)
    for second in range(100):
        stalls.note_progress(second)
        for tenth in range(10):
            stalls.note_trouble("a node died", second + tenth / 10)
    stalls.note_progress(0)  # its work is undone, and comes to the same point again and again
    with pytest.raises(JobError, match=r"no further for 3 s.*cannot fetch"):
        for hour in range(1, 5):
            stalls.note_progress(99)
            stalls.note_trouble("cannot fetch", 3600 * hour)


def test_more_jobs_than_workers_whose_mappers_each_run_a_job(cluster, gate):
    cluster.form("A")
    cache, config = cluster.connect().get_cache(), cluster.config
    cache[0] = 1

    def nested(depth):
        def mapper(key, value):
            if not depth:
                return [("sum", value)]
            gate.pass_through()
            with CacheManager.connect(config) as manager:
                task = MapReduceTask(manager.get_cache()).mapped_with(nested(depth - 1))
                return task.reduced_with(Sum()).execute().items()

        return mapper

    def start(depth):
        return MapReduceTask(cache).mapped_with(nested(depth)).reduced_with(Sum()).execute_async()

    futures = [start(1 + number % 2) for number in range(50)]
    wait_until(lambda: len(gate.waiting()) == 33, 100)  # every worker that such jobs may have
    futures.append(start(0))
    gate.open()
    assert [future.result(100) for future in futures] == [{"sum": 1}] * 51
    with pytest.raises(JobError, match="at most 8 deep"):
        start(9).result(100)


async def test_a_nested_job_fails_while_no_worker_can_start_and_runs_once_one_can(tmp_path):
    command = [sys.executable, "-P", "-m", "gridnode.node.worker"]
    pool = Pool(setup := WorkerSetup(command, CODEC, "A", 1, 1 << 30, tmp_path, tmp_path))

    async def keep_time():
        for _ in range(6000):
            pool.tick()
            await asyncio.sleep(0.01)

    clock = asyncio.create_task(keep_time())
    async with pool.worker("outer", 0):
        setup.command = [str(tmp_path / "absent")]
        with pytest.raises(JobError, match="cannot start a worker"):
            async with pool.worker("inner", 1):
                pass
        setup.command = command
        async with pool.worker("inner", 1):
            assert len(pool.workers) == 2
    clock.cancel()
    await pool.close()
